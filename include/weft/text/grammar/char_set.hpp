// Sets of Unicode characters.
#pragma once

#include <weft/core/error.hpp>

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::grammar {

inline constexpr char32_t last_char = 0x10ffff;

/// Ranges in order, which neither touch nor overlap.
class char_set {
public:
    struct range {
        char32_t low, high;
    };

    char_set() = default;
    char_set(char32_t low, char32_t high) { add(low, high); }

    static char_set all() { return {0, last_char}; }
    static char_set of(std::u32string_view chars) {
        char_set set;
        for (const char32_t c : chars) set.add(c, c);
        return set;
    }

    void add(char32_t low, char32_t high) {
        if (low > high) return;
        const auto first = ranges_.begin() + (reaching(low == 0 ? 0 : low - 1) - ranges_.cbegin());
        auto last = first;
        for (; last != ranges_.end() && last->low <= high + 1; ++last) {
            low = std::min(low, last->low);
            high = std::max(high, last->high);
        }
        if (first != last) {
            *first = {low, high};
            ranges_.erase(first + 1, last);
            return;
        }
        if (ranges_.size() == most_ranges)
            fail<value_error>("a class of characters passes the limit of ", most_ranges, " ranges");
        ranges_.insert(first, range{low, high});
    }

    [[nodiscard]] const std::vector<range>& ranges() const { return ranges_; }
    [[nodiscard]] bool empty() const { return ranges_.empty(); }

    [[nodiscard]] bool has_any(char32_t low, char32_t high) const {
        const auto found = reaching(low);
        return found != ranges_.end() && found->low <= high;
    }
    [[nodiscard]] bool has_all(char32_t low, char32_t high) const {
        const auto found = reaching(low);
        return found != ranges_.end() && found->low <= low && found->high >= high;
    }
    [[nodiscard]] bool has(char32_t c) const { return has_any(c, c); }

    char_set operator~() const {
        char_set rest;
        char32_t from = 0;
        for (const range& part : ranges_) {
            if (part.low > from) rest.ranges_.push_back({from, part.low - 1});
            from = part.high + 1;
        }
        rest.add(from, last_char);
        return rest;
    }
    char_set& operator|=(const char_set& other) {
        for (const range& part : other.ranges_) add(part.low, part.high);
        return *this;
    }
    char_set operator|(const char_set& other) const { return char_set(*this) |= other; }
    char_set operator&(const char_set& other) const { return ~(~*this | ~other); }

private:
    static constexpr std::size_t most_ranges = 32768;  // since adding one may move all the others

    /// The first range that ends at `c` or later.
    [[nodiscard]] std::vector<range>::const_iterator reaching(char32_t c) const {
        return std::partition_point(ranges_.begin(), ranges_.end(), [c](const range& part) { return part.high < c; });
    }

    std::vector<range> ranges_;
};

}  // namespace weft::detail::grammar
