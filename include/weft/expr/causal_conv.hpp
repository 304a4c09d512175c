// The short convolution over tokens that hybrid models put before a recurrence, or use in its place.
#pragma once

#include <weft/expr/operation.hpp>
#include <weft/tensor/slicing.hpp>

namespace weft {
namespace detail {

/// Its inputs are x and the taps as [width, channels].
struct causal_conv_op : scan_op {
    static constexpr std::string_view name = "causal_conv";
    static constexpr std::array inputs{scan_input::like_result, scan_input::like_state};

    static constexpr shape<2> state_shape(const shape<2>& x, const shape<2>& taps) { return {taps[0] - 1, x[1]}; }
};

inline void check_causal_conv(const shape<2>& x, const shape<2>& taps) {
    if (taps[0] != x[1] || taps[1] == 0)
        fail<shape_error>("causal_conv: the input is ", x, " and the taps are ", taps,
                          ", but each channel needs a row of one or more taps");
}

}  // namespace detail

/// Each channel's weighted sum of its last `width` inputs:
///     y[t, c] = sum over k of taps[c, k] x[t - (width - 1) + k, c].
/// x and the result are [tokens, channels], and taps is [channels, width]. The state is [width - 1, channels]: the rows
/// before x, oldest first, and at first 0. It is as for make_scan. Throws shape_error.
template <expression X, expression Taps, class State>
auto causal_conv(X&& x, Taps&& taps, State&& state) {
    using namespace detail;
    static_assert(rank_of<X> == 2, "weft::causal_conv: the input must be [tokens, channels]" WEFT_DETAIL_DYN_NOTE);
    static_assert(rank_of<Taps> == 2, "weft::causal_conv: the taps must be [channels, width]" WEFT_DETAIL_DYN_NOTE);
    check_causal_conv(x.shape(), taps.shape());
    return make_scan(detail::causal_conv_op{}, std::forward<State>(state), std::forward<X>(x),
                     transpose(std::forward<Taps>(taps)));
}

}  // namespace weft
