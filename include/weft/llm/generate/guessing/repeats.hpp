// Guesses the next tokens from where the last few have been seen before.
#pragma once

#include <weft/text/token.hpp>

#include <algorithm>
#include <cstddef>
#include <span>

namespace weft::detail {

inline constexpr std::size_t shortest_repeat = 3, longest_repeat = 9;

struct repeat {
    std::size_t matched = 0;  // of the last tokens, up to longest_repeat
    std::span<const token> sequel{};
};

/// What followed the longest earlier occurrence of the end of `tokens`, the latest on a tie. It may be empty.
inline repeat find_repeat(std::span<const token> tokens) {
    repeat best;
    for (std::size_t end = tokens.size(); end-- > 1 && best.matched < longest_repeat;) {
        std::size_t length = 0;
        while (length < std::min(end, longest_repeat) && tokens[end - 1 - length] == tokens[tokens.size() - 1 - length])
            ++length;
        if (length >= shortest_repeat && length > best.matched) best = {length, tokens.subspan(end)};
    }
    return best;
}

}  // namespace weft::detail
