// Guesses the next tokens from where the last few have been seen before.
#pragma once

#include <weft/text/token.hpp>

#include <algorithm>
#include <span>

namespace weft::detail {

/// A token checked beside another costs about a sixth of a pass, so a guess pays only if it is often right. Longer
/// matches get longer drafts, and each draft that is wrong from its start asks a longer match of the next.
class drafter {
public:
    static constexpr std::size_t most_tokens = 7;

    /// What followed the longest earlier occurrence of the end of `tokens`, the latest on a tie. It may be empty.
    [[nodiscard]] std::span<const token> draft(std::span<const token> tokens) const {
        std::size_t best_end = 0;
        std::size_t best = 0;
        for (std::size_t end = tokens.size(); end-- > 1 && best < longest_match;) {
            std::size_t length = 0;
            while (length < std::min(end, longest_match) &&
                   tokens[end - 1 - length] == tokens[tokens.size() - 1 - length])
                ++length;
            if (length <= best) continue;
            best = length;
            best_end = end;
        }
        if (best < needed_match_) return {};
        return tokens.subspan(best_end, std::min({best - 2, most_tokens, tokens.size() - best_end}));
    }

    void learn(bool first_was_right) {
        needed_match_ = first_was_right ? shortest_match : std::min(needed_match_ + 1, longest_match);
    }

private:
    static constexpr std::size_t shortest_match = 3, longest_match = most_tokens + 2;

    std::size_t needed_match_ = shortest_match;
};

}  // namespace weft::detail
