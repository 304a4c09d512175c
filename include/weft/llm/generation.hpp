// A text that is generated as it is read.
#pragma once

#include <weft/llm/continuation.hpp>
#include <weft/llm/prefix_cache.hpp>

#include <iterator>
#include <memory>
#include <string_view>
#include <utility>

namespace weft::inline WEFT_ISA {

/// A range of pieces of text, to be read once. Each is whole characters, never empty, and lasts until the next. It
/// keeps alive what it needs. It is cancelled when it is destroyed, and when its maker starts another.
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
    generation& operator=(generation other) noexcept {
        std::swap(cache_, other.cache_);
        std::swap(run_, other.run_);
        piece_start_ = other.piece_start_;
        return *this;
    }
    ~generation() {
        if (run_) run_->cancel();
    }

    /// Runs the model up to the next piece that has not been read.
    iterator begin() { return ++iterator(this); }
    [[nodiscard]] static std::default_sentinel_t end() { return {}; }

    /// The text, the counts and the stop reason, as they are so far.
    [[nodiscard]] const generation_result& result() const { return run_->result; }

    /// Generates all that is left.
    generation_result finish() {
        while (!run_->finished()) advance();
        return result();
    }

private:
    friend class generator;
    friend class session;

    generation(std::shared_ptr<detail::prefix_cache> cache, std::shared_ptr<detail::continuation> run)
        : cache_(std::move(cache)), run_(std::move(run)) {}

    [[nodiscard]] std::string_view piece() const { return std::string_view(result().text).substr(piece_start_); }

    void advance() {
        piece_start_ = result().text.size();
        try {
            while (!run_->finished() && piece().empty()) next_token();
        } catch (...) {
            run_->cancel();
            throw;
        }
    }

    void next_token() {
        if (run_->stop().stop_requested()) return run_->cancel();
        const bool first = result().generated_tokens == 0;
        const std::int64_t start = detail::steady_nanoseconds();
        if (first)
            run_->result.reused_tokens = cache_->start(run_->tokens(), run_->stop(), run_->progress());
        else if (cache_->extend(run_->tokens(), run_->guess_limit()))
            ++run_->result.guessed_tokens;
        if (run_->stop().stop_requested()) return;
        run_->advance(cache_->logits());
        const double seconds = static_cast<double>(detail::steady_nanoseconds() - start) * 1e-9;
        (first ? run_->result.prompt_seconds : run_->result.decode_seconds) += seconds;
    }

    std::shared_ptr<detail::prefix_cache> cache_;
    std::shared_ptr<detail::continuation> run_;
    std::size_t piece_start_ = 0;
};

}  // namespace weft::inline WEFT_ISA
