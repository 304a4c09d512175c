// Rotary position embedding.
#pragma once

#include <weft/expr/gather.hpp>

namespace weft {

struct rope_options {
    bool interleaved = false;  ///< pair elements (2i, 2i + 1) rather than (i, i + size / 2)
    float scale = 1;           ///< multiplies the result, as YaRN needs

    bool operator==(const rope_options&) const = default;
};

namespace detail {

/// Arguments: x, the positions and the frequencies.
struct rope_op : basic_op {
    rope_options options;
    bool operator==(const rope_op&) const = default;
};

}  // namespace detail

/// Turns pair i of each head by the angle position * frequencies[i], which is rounded to f32 as in transformers.
/// x is [tokens, ..., size], positions are i32 [tokens] and frequencies are [size / 2]. Throws shape_error.
template <expression X, expression Positions, expression Frequencies>
auto rope(X&& x, Positions&& positions, Frequencies&& frequencies, const rope_options& options = {}) {
    using namespace detail;
    constexpr std::size_t size = from_back(extents_of<X>);
    static_assert(stored_indices<Positions>, "weft::rope: the positions must be a tensor or view of i32");
    static_assert(
        rank_of<X> >= 2 && may_equal(extents_of<Positions>, shape<1>{from_back(extents_of<X>, rank_of<X> - 1)}) &&
            (size == dyn || size % 2 == 0) &&
            may_equal(extents_of<Frequencies>, shape<1>{size == dyn ? dyn : size / 2}),
        "weft::rope: the input must be [tokens, ..., size], the positions [tokens] and the frequencies [size / 2]");
    const auto sizes = x.shape();
    if (positions.shape()[0] != sizes[0] || 2 * frequencies.shape()[0] != sizes.back())
        fail<shape_error>("rope: the input is ", sizes, ", the positions ", positions.shape(), " and the frequencies ",
                          frequencies.shape(), ", but they must be [tokens, ..., size], [tokens] and [size / 2]");
    return make_node<extents_of<X>>(rope_op{{}, options}, sizes, hold(std::forward<X>(x)),
                                    hold(std::forward<Positions>(positions)),
                                    hold(std::forward<Frequencies>(frequencies)));
}

}  // namespace weft
