// Which heads, rows and columns of a model each rank holds.
#pragma once

#include <weft/core/error.hpp>

#include <algorithm>
#include <numeric>

namespace weft {

/// Where one rank stands among those that share a model.
struct rank_place {
    std::size_t rank = 0, size = 1;
    /// Inputs that should stay on one rank because they are quantised together. It must be the same on every rank.
    std::size_t block = 32;

    bool operator==(const rank_place&) const = default;
};

/// `count` of `whole` things, from `first` on.
struct share {
    std::size_t first = 0, count = 0, whole = 0;
    /// There were too few to go round. The rank holds a copy of another's, so that nothing of its own is empty, and
    /// must add nothing to the sum over the ranks.
    bool silent = false;

    [[nodiscard]] constexpr std::size_t end() const { return first + count; }
    /// The same share, counted in things that are `factor` times smaller: from heads to their rows.
    [[nodiscard]] constexpr share times(std::size_t factor) const {
        return {first * factor, count * factor, whole * factor, silent};
    }
    bool operator==(const share&) const = default;
};

/// Of the U units in `whole`, rank r of N gets those from U r / N up to U (r + 1) / N. Throws value_error unless the
/// rank is below the size, and `whole` is one or more whole units.
constexpr share share_of(std::size_t whole, const rank_place& place, std::size_t unit = 1) {
    if (place.rank >= place.size)
        detail::fail<value_error>("share_of: there is no rank ", place.rank, " among ", place.size);
    if (unit == 0 || whole == 0 || whole % unit != 0)
        detail::fail<value_error>("share_of: ", whole, " is not one or more whole units of ", unit);
    const std::size_t units = whole / unit;
    const std::size_t first = units * place.rank / place.size;
    const std::size_t end = units * (place.rank + 1) / place.size;
    return share{first, std::max<std::size_t>(end - first, 1), units, end == first}.times(unit);
}

/// A share of `count` things that each feed `width` inputs of one matrix. It is cut between that matrix's blocks if
/// that leaves some for every rank, and otherwise as near to that as does.
constexpr share share_in_blocks(std::size_t count, std::size_t width, const rank_place& place) {
    const std::size_t block = std::max<std::size_t>(place.block, 1);
    std::size_t unit = std::gcd(count, block / std::gcd(block, width));
    while (unit > 1 && count / unit < place.size) unit = unit % 2 == 0 ? unit / 2 : 1;
    return share_of(count, place, unit);
}

}  // namespace weft
