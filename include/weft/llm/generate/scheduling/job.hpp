// One request, as the thread that generates its text and the thread that reads it share it.
#pragma once

#include <weft/llm/generate/continuation.hpp>

#include <atomic>
#include <cstddef>
#include <exception>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

namespace weft::detail {

/// The writer may be many tokens ahead. The reader has a result of its own, which catches up a token at a time, so
/// what it sees does not depend on who else ran the model.
class job {
public:
    explicit job(continuation text) : run_(std::move(text)), seen_(run_.result) {
        seen_.text.reserve(run_.result.text.capacity());
        seen_.reasoning.reserve(run_.result.reasoning.capacity());
        seen_.tokens.reserve(run_.result.tokens.capacity());
        unread_.reserve(16);
    }

    // --- For any thread

    void ask_to_stop() noexcept { stop_asked_ = true; }
    [[nodiscard]] bool should_stop() const { return stop_asked_ || run_.stop().stop_requested(); }

    // --- For the writer

    /// Only the writer changes it, so the writer may read it with no lock.
    [[nodiscard]] const continuation& run() const { return run_; }

    /// Calls change(continuation&), and lets the reader have what that has added.
    void write(const auto& change) {
        const std::lock_guard turn(mutex_);
        change(run_);
        unread_.push_back(extent_of(run_.result));
    }

    /// Does work that calls the request's callbacks, unless it has been asked to stop. See wait_for_callbacks.
    void unless_stopped(const auto& work) {
        const std::lock_guard turn(mutex_);
        if (!should_stop()) work();
    }

    /// Ends the text where it is. Its reader then gets `failure`, if there is one.
    void end(const std::exception_ptr& failure = nullptr) {
        if (run_.finished()) return;
        write([&](continuation& text) {
            text.cancel();
            failure_ = failure;
        });
    }

    // --- For the reader

    [[nodiscard]] const generation_result& seen() const { return seen_; }
    [[nodiscard]] bool is_read() const { return seen_.reason != stop_reason::none; }

    /// Whether there is nothing to wait for: read() has a token or an ending, or all has been read.
    [[nodiscard]] bool is_ready() {
        const std::lock_guard turn(mutex_);
        return is_read() || should_stop() || !unread_.empty();
    }

    /// Adds the next token or the ending to seen(), if there is one yet. Throws what ended the text.
    bool read() {
        if (should_stop()) leave();
        if (is_read()) return false;
        const std::lock_guard turn(mutex_);
        if (unread_.empty()) return false;
        catch_up(unread_[next_unread_]);
        if (++next_unread_ == unread_.size()) {
            unread_.clear();
            next_unread_ = 0;
        }
        if (is_read() && failure_) std::rethrow_exception(failure_);
        return true;
    }

    /// Ends the text where it has been read to.
    void leave() noexcept {
        ask_to_stop();
        if (is_read()) return;
        seen_.reason = stop_reason::cancelled;
        seen_.incomplete = run_.is_constrained();
    }

    /// Once it has been asked to stop: returns when no callback runs on another thread, after which none will.
    void wait_for_callbacks() noexcept { const std::lock_guard turn(mutex_); }

private:
    /// A result at one moment. Its texts and lists only grow, so their sizes say enough.
    struct extent {
        std::size_t text, reasoning, tool_calls, tokens, logprobs, reused_tokens, guessed_tokens;
        double prompt_seconds, decode_seconds;
        stop_reason reason;
        bool incomplete;
    };

    static extent extent_of(const generation_result& now) {
        return {now.text.size(),     now.reasoning.size(), now.tool_calls.size(), now.tokens.size(),
                now.logprobs.size(), now.reused_tokens,    now.guessed_tokens,    now.prompt_seconds,
                now.decode_seconds,  now.reason,           now.incomplete};
    }

    void catch_up(const extent& to) {
        const auto extend = [](auto& own, const auto& whole, std::size_t size) {
            own.insert(own.end(), whole.data() + own.size(), whole.data() + size);
        };
        extend(seen_.text, run_.result.text, to.text);
        extend(seen_.reasoning, run_.result.reasoning, to.reasoning);
        extend(seen_.tool_calls, run_.result.tool_calls, to.tool_calls);
        extend(seen_.tokens, run_.result.tokens, to.tokens);
        extend(seen_.logprobs, run_.result.logprobs, to.logprobs);
        seen_.generated_tokens = to.tokens;
        seen_.reused_tokens = to.reused_tokens;
        seen_.guessed_tokens = to.guessed_tokens;
        seen_.prompt_seconds = to.prompt_seconds;
        seen_.decode_seconds = to.decode_seconds;
        seen_.reason = to.reason;
        seen_.incomplete = to.incomplete;
    }

    std::recursive_mutex mutex_;  // for all but the last two; a callback may destroy its own generation
    continuation run_;
    std::vector<extent> unread_;
    std::size_t next_unread_ = 0;
    std::exception_ptr failure_;
    generation_result seen_;
    std::atomic<bool> stop_asked_ = false;
};

}  // namespace weft::detail
