// A text that is generated as it is read.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/cpu/simd/target.hpp>
#include <weft/llm/generate/generation_options.hpp>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace weft::detail {
class continuation;
class job;
inline namespace WEFT_ISA {
class dispatcher;
}  // namespace WEFT_ISA
}  // namespace weft::detail

namespace weft::inline WEFT_ISA {

/// A range of pieces of text, to be read once. Each is whole characters, never empty, and lasts until the next. It
/// keeps alive what it needs, and is for one thread at a time. It is cancelled when it is destroyed, and when its
/// session or generator starts another.
class generation {
public:
    /// An input iterator. Advancing it runs the model, and throws what that or `edit_logits` does.
    class iterator {
    public:
        using value_type = std::string_view;
        using difference_type = std::ptrdiff_t;

        std::string_view operator*() const { return owner_->piece(); }
        iterator& operator++() {
            owner_->advance();
            return *this;
        }
        void operator++(int) { ++*this; }
        bool operator==(std::default_sentinel_t /*end*/) const { return owner_->piece().empty(); }

    private:
        friend generation;
        explicit iterator(generation* owner) : owner_(owner) {}
        generation* owner_;
    };

    generation(generation&&) noexcept = default;
    WEFT_API generation& operator=(generation other) noexcept;
    /// Waits if another thread is in one of its callbacks, so those may refer to whatever outlives it.
    WEFT_API ~generation();

    /// Runs the model up to the next piece that has not been read.
    iterator begin() { return ++iterator(this); }
    [[nodiscard]] static std::default_sentinel_t end() { return {}; }

    /// The text, the counts and the stop reason, as they are so far.
    [[nodiscard]] WEFT_API const generation_result& result() const;

    /// Generates all that is left.
    WEFT_API generation_result finish();

    /// Runs the model for one more token, and gives what that adds: text, reasoning or a tool call, if any. Once the
    /// text has ended it gives nothing. Throws as an iterator does.
    WEFT_API std::optional<generation_update> next();

    /// Gives all that a scheduler's steps have added since it was last read, and runs nothing. Throws likewise.
    WEFT_API generation_update poll();

    /// Runs the model until `next()` would return at once, and says whether it got that far. It gives up at the first
    /// end of a step after so many seconds. For a reader that has other things to see to during a long prompt.
    WEFT_API bool wait_for(double seconds);

    /// Ends the text at what has been read. Unlike the rest, any thread may call this.
    WEFT_API void cancel() const noexcept;

    /// Internal: cancels it, and spares its destructor that wait. It may then only be destroyed.
    WEFT_API void abandon() noexcept;

    /// For `scheduler::cancel`.
    [[nodiscard]] std::uint64_t id() const { return id_; }

private:
    friend class generator;
    friend class scheduler;
    friend class session;

    WEFT_API generation(std::shared_ptr<detail::dispatcher> dispatcher, detail::continuation text,
                        const std::string& scope);

    [[nodiscard]] WEFT_API std::string_view piece() const;
    WEFT_API void advance();
    WEFT_API void wait_for_token();

    std::shared_ptr<detail::dispatcher> dispatcher_;
    std::shared_ptr<detail::job> job_;
    std::uint64_t id_;
    std::size_t piece_start_ = 0;
};

}  // namespace weft::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/generate/definitions/generation.hpp>
#endif
