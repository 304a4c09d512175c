// What one rendering of a template may spend, and the ways in which it fails.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>

#include <algorithm>
#include <cstddef>
#include <utility>

namespace weft::detail::jinja {

/// The template did what Jinja does not allow, such as adding a string to a number.
struct fault : error {
    using error::error;
};

/// The template called raise_exception: it does not accept the conversation.
struct raised : error {
    using error::error;
};

/// While one exists, its thread's work is counted against it. It is not passed around, so that no operation on a value
/// can forget it. Limits grow with the input, since an honest template's work does.
class budget {
public:
    explicit budget(std::size_t input_bytes)
        : most_steps_(std::min(limits::template_steps + 256 * input_bytes, limits::template_steps_ever)),
          most_text_(limits::template_text_bytes + 8 * input_bytes),
          outer_(std::exchange(current(), this)) {}
    budget(const budget&) = delete;
    budget& operator=(const budget&) = delete;
    ~budget() { current() = outer_; }

    static void spend(std::size_t steps) {
        budget* self = current();
        if (self == nullptr) return;
        if (steps > self->most_steps_ - self->steps_)
            fail<unsupported_error>("it takes more than the limit of ", self->most_steps_, " steps");
        self->steps_ += steps;
    }

    /// For copying or comparing so many bytes.
    static void spend_bytes(std::size_t bytes) { spend(1 + bytes / 64); }

    /// For going through so many bytes one at a time.
    static void spend_chars(std::size_t bytes) { spend(1 + bytes / 8); }

    static void check_text(std::size_t bytes) {
        if (const budget* self = current(); self != nullptr && bytes > self->most_text_)
            fail<unsupported_error>("it writes more than the limit of ", self->most_text_, " bytes");
    }

    /// Memory that counts until it is given back. It must not outlive the budget under which it was made.
    class holding {
    public:
        holding() = default;
        holding(const holding&) = delete;
        holding& operator=(const holding&) = delete;
        ~holding() {
            if (owner_ != nullptr) owner_->held_ -= bytes_;
        }

        void add(std::size_t bytes) {
            if (owner_ == nullptr) return;
            if (owner_->held_ + bytes > 16 * owner_->most_text_)
                fail<unsupported_error>("its values take more than the limit of ", 16 * owner_->most_text_, " bytes");
            owner_->held_ += bytes;
            bytes_ += bytes;
        }

    private:
        budget* owner_ = current();
        std::size_t bytes_ = 0;
    };

private:
    static budget*& current() {
        thread_local budget* running = nullptr;
        return running;
    }

    std::size_t most_steps_, most_text_;
    std::size_t steps_ = 0, held_ = 0;
    budget* outer_;
};

inline void check_depth(std::size_t depth, std::size_t most) {
    if (depth > most) fail<unsupported_error>("it is nested deeper than the limit of ", most, " levels");
}

/// One level of recursion.
class nesting {
public:
    nesting(std::size_t& depth, std::size_t most) : depth_(depth) { check_depth(++depth_, most); }
    nesting(const nesting&) = delete;
    nesting& operator=(const nesting&) = delete;
    ~nesting() { --depth_; }

private:
    std::size_t& depth_;
};

}  // namespace weft::detail::jinja
