// Rotary position embedding.
#pragma once

#include <weft/expr/gather.hpp>

namespace weft {

struct rope_options {
    bool interleaved = false;  ///< pair elements (2i, 2i + 1) rather than (i, i + size / 2)
    float scale = 1;           ///< multiplies the result, as YaRN needs
    bool partial = false;  ///< n frequencies turn a head's first 2n elements, and the rest pass unchanged and unscaled

    bool operator==(const rope_options&) const = default;
};

namespace detail {

/// Arguments: x, the positions and the frequencies. Its kernels find the last two for a row themselves.
struct rope_op : row_op {
    rope_options options;
    bool operator==(const rope_op&) const = default;
};

}  // namespace detail

/// Turns pair i of each head by the angle position * frequencies[i], which is rounded to f32 as in transformers.
/// x is [tokens, ..., size], positions are i32 [tokens] and frequencies are [size / 2], or with `partial` no
/// more than that. Throws shape_error.
template <expression X, expression Positions, expression Frequencies>
auto rope(X&& x, Positions&& positions, Frequencies&& frequencies, const rope_options& options = {}) {
    using namespace detail;
    constexpr std::size_t size = from_back(extents_of<X>);
    constexpr std::size_t pairs = from_back(extents_of<Frequencies>);
    static_assert(std::same_as<value_type_of<Positions>, i32>, "weft::rope: the positions must be i32");
    static_assert(rank_of<X> >= 2 &&
                      may_equal(extents_of<Positions>, shape<1>{from_back(extents_of<X>, rank_of<X> - 1)}) &&
                      rank_of<Frequencies> == 1 && (size == dyn || pairs == dyn || 2 * pairs <= size),
                  "weft::rope: the input must be [tokens, ..., size], the positions [tokens] and the frequencies [size "
                  "/ 2]" WEFT_DETAIL_DYN_NOTE);
    const auto sizes = x.shape();
    const std::size_t turned = 2 * frequencies.shape()[0];
    if (positions.shape()[0] != sizes[0] || (options.partial ? turned > sizes.back() : turned != sizes.back()))
        fail<shape_error>("rope: the input is ", sizes, ", the positions ", positions.shape(), " and the frequencies ",
                          frequencies.shape(), ", but they must be [tokens, ..., size], [tokens] and ",
                          options.partial ? "at most " : "", "[size / 2]");
    return make_node<extents_of<X>>(rope_op{{}, options}, sizes, hold(std::forward<X>(x)),
                                    hold(std::forward<Positions>(positions)),
                                    hold(std::forward<Frequencies>(frequencies)));
}

}  // namespace weft
