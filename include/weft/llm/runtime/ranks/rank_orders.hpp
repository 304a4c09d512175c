// The orders by which rank 0 has the other ranks repeat what it does to a model's states.
#pragma once

#include <weft/expr/collective.hpp>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

namespace weft::detail {

/// Each is followed by the words in its comment. Rank 0 numbers the states, the marks and the adapters.
enum class order : std::uint64_t {
    make,     // state, kv dtype + 1 or else 0, context
    copy,     // state, the state to copy
    mark,     // mark, state
    mark_at,  // mark, state, length
    rewind,   // state, mark
    reset,    // state
    drop,     // state, mark or adapter
    open,     // adapter, its digest, the length of its path, each byte of that; a barrier follows
    adapt,    // state, the number of parts, and for each: adapter, the bits of its scale
    forward,  // the number of sequences, and for each: state, rows of logits, the number of tokens, the tokens
    encode,   // the encoder_output, the number of texts, and for each: the number of tokens and of types, then both
    end,
};

/// Makes every rank's words rank 0's. A decode step fits the first of the two broadcasts, and so takes only that one.
inline void broadcast_words(rank_group& ranks, std::vector<std::uint64_t>& words) {
    std::array<std::uint64_t, 32> head{words.size()};
    constexpr std::size_t room = head.size() - 1;
    std::copy_n(words.begin(), std::min(room, words.size()), head.begin() + 1);
    ranks.broadcast(std::as_writable_bytes(std::span(head)));
    words.resize(head[0]);
    std::copy_n(head.begin() + 1, std::min(room, words.size()), words.begin());
    if (words.size() > room) ranks.broadcast(std::as_writable_bytes(std::span(words).subspan(room)));
}

/// Rank 0's end. Orders wait here until the next pass, since only a pass needs the other ranks to be up to date.
class order_queue {
public:
    explicit order_queue(rank_group& ranks) : ranks_(ranks) {}
    order_queue(const order_queue&) = delete;
    order_queue& operator=(const order_queue&) = delete;

    /// Dismisses the other ranks, unless they may be in the middle of a pass.
    ~order_queue() {
        if (broken_) return;
        try {
            words_.assign(1, static_cast<std::uint64_t>(order::end));
            broadcast_words(ranks_, words_);
        } catch (const std::exception&) {
            return;  // they have gone already
        }
    }

    /// Adds an order that makes a state, a mark or an adapter, and gives its number.
    template <class... Words>
    std::uint64_t make(order what, Words... rest) {
        const std::lock_guard turn(mutex_);
        add(what, ++last_number_, rest...);
        return last_number_;
    }

    template <std::integral... Words>
    void add(order what, Words... rest) {
        const std::lock_guard turn(mutex_);
        words_.insert(words_.end(), {static_cast<std::uint64_t>(what), static_cast<std::uint64_t>(rest)...});
    }

    void add(order what, std::uint64_t subject, const std::vector<std::uint64_t>& rest) {
        const std::lock_guard turn(mutex_);
        add(what, subject);
        words_.insert(words_.end(), rest.begin(), rest.end());
    }

    /// Has the other ranks obey all orders now, the last of which ends in a barrier. add_last() adds that one.
    template <class Add>
    void send_and_wait(const Add& add_last) {
        send_and_run([&](std::vector<std::uint64_t>& /*words*/) { add_last(); }, [&] { ranks_.barrier(); });
    }

    /// write(words) adds the last order, and run() is this rank's part in it. One thread does this at a time.
    template <class Write, class Run>
    void send_and_run(const Write& write, const Run& run) {
        const std::lock_guard turn(mutex_);
        if (std::exchange(broken_, true)) fail<rank_error>("the ranks cannot go on after a pass that failed");
        write(words_);
        broadcast_words(ranks_, words_);
        words_.clear();
        run();
        broken_ = false;
    }

private:
    rank_group& ranks_;
    std::recursive_mutex mutex_;
    std::vector<std::uint64_t> words_;
    std::uint64_t last_number_ = 0;
    bool broken_ = false;
};

}  // namespace weft::detail
