// Finding the longest of many strings that a text starts with.
#pragma once

#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// A sorted list walked as a trie: each byte of the text narrows the range of strings that still fit.
class prefix_matcher {
public:
    struct match {
        std::size_t index = 0;  // in the list given; the first of equal strings
        std::size_t size = 0;   // 0 if nothing fits
    };

    prefix_matcher() = default;

    /// Empty strings never match.
    explicit prefix_matcher(vocabulary::piece_list strings) : strings_(std::move(strings)) {
        for (std::uint32_t i = 0; i < strings_.size(); ++i) {
            if (strings_[i].empty()) continue;
            sorted_.push_back(i);
            ++starts_[byte_at(strings_[i], 0) + std::size_t{1}];
        }
        std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
        std::stable_sort(sorted_.begin(), sorted_.end(), [&](auto a, auto b) { return strings_[a] < strings_[b]; });
    }

    [[nodiscard]] bool empty() const { return sorted_.empty(); }

    /// `text` is not empty.
    [[nodiscard]] match longest(std::string_view text) const {
        const std::size_t lead = byte_at(text, 0);
        const std::uint32_t* first = sorted_.data() + starts_[lead];
        const std::uint32_t* last = sorted_.data() + starts_[lead + 1];
        match best;
        for (std::size_t depth = 1; first != last; ++depth) {  // all in the range share `depth` bytes with the text
            if (strings_[*first].size() == depth) best = {*first, depth};
            if (depth == text.size()) break;
            const int wanted = byte_at(text, depth);
            const auto next_byte = [&](std::uint32_t i) {
                return strings_[i].size() == depth ? -1 : int{byte_at(strings_[i], depth)};
            };
            first = std::partition_point(first, last, [&](std::uint32_t i) { return next_byte(i) < wanted; });
            last = std::partition_point(first, last, [&](std::uint32_t i) { return next_byte(i) == wanted; });
        }
        return best;
    }

private:
    vocabulary::piece_list strings_;
    std::vector<std::uint32_t> sorted_;
    std::array<std::uint32_t, 257> starts_{};  // where each first byte's strings begin in sorted_
};

}  // namespace weft::detail
