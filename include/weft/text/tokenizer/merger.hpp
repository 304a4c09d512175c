// The loop of byte-pair encoding: join the best pair of neighbours until none is left, in time linear in a word's
// length.
#pragma once

#include <weft/text/token.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace weft::detail {

/// A run [begin, end) of a word's first symbols, joined into one.
struct symbol {
    token id;
    std::uint32_t begin, end;
};

/// What two neighbours join into, if `id` is a token. The lowest rank goes first, and the leftmost on a tie.
struct joined {
    token id = no_token;
    std::uint32_t rank = 0;
};

/// Holds the buffers that merging reuses from word to word.
class merger {
public:
    /// Merges a word. `join(left, right)` takes two symbols and returns a `joined`. The result lasts until the next
    /// call.
    ///
    /// A long word goes in overlapping windows, which keeps the heap small and changes nothing. A row of symbols is the
    /// word's encoding exactly when each two neighbours, merged on their own, come out as those two. So a window may
    /// start at any symbol of the result so far, and is right if it finds that symbol again. If not, the overlap
    /// doubles.
    template <class Join>
    std::span<const symbol> merge(std::span<const token> word, Join join) {
        constexpr std::size_t window = 256;  // its heap and symbols fit the first-level cache
        result_.clear();
        result_.reserve(word.size());  // growing would copy a long word's symbols into fresh pages again and again
        std::size_t overlap = 4;
        for (std::size_t done = 0; done < word.size();) {
            const std::size_t kept = result_.size() - std::min(overlap, result_.size());
            const std::size_t begin = kept == 0 ? 0 : result_[kept].begin;
            const std::size_t end = std::min(word.size(), done + std::max(window, done - begin));
            merge_window(word, static_cast<std::uint32_t>(begin), static_cast<std::uint32_t>(end), join);
            if (kept > 0 && nodes_[0].value.end != result_[kept].end) {
                overlap *= 2;
                continue;
            }
            result_.resize(kept);
            for (std::size_t at = 0; at < nodes_.size(); at = nodes_[at].value.end - begin)
                result_.push_back(nodes_[at].value);
            done = end;
        }
        return result_;
    }

private:
    struct node {
        symbol value;
        std::uint32_t previous;
        joined with_next;
    };

    /// Leaves each final symbol in nodes_, at its `begin` less the window's.
    template <class Join>
    void merge_window(std::span<const token> word, std::uint32_t begin, std::uint32_t end, Join join) {
        const auto offer = [&](std::uint32_t at) {
            node& left = nodes_[at];
            left.with_next = left.value.end == end ? joined{} : join(left.value, nodes_[left.value.end - begin].value);
            if (left.with_next.id == no_token) return;
            heap_.push_back(std::uint64_t{left.with_next.rank} << 32 | at);
            std::push_heap(heap_.begin(), heap_.end(), std::greater{});
        };
        nodes_.clear();
        for (std::uint32_t i = begin; i < end; ++i) nodes_.push_back({{word[i], i, i + 1}, i - begin - 1, {}});
        for (std::uint32_t at = 0; at + 1 < nodes_.size(); ++at) offer(at);

        while (!heap_.empty()) {
            std::pop_heap(heap_.begin(), heap_.end(), std::greater{});
            const auto at = static_cast<std::uint32_t>(heap_.back());
            const auto rank = static_cast<std::uint32_t>(heap_.back() >> 32);
            heap_.pop_back();
            node& left = nodes_[at];
            if (left.with_next.id == no_token || left.with_next.rank != rank) continue;  // a side has merged since
            node& right = nodes_[left.value.end - begin];
            left.value = {left.with_next.id, left.value.begin, right.value.end};
            right.with_next = {};
            if (left.value.end < end) nodes_[left.value.end - begin].previous = at;
            offer(at);
            if (at > 0) offer(left.previous);
        }
    }

    std::vector<node> nodes_;
    std::vector<std::uint64_t> heap_;  // rank in the high half, node in the low
    std::vector<symbol> result_;
};

}  // namespace weft::detail
