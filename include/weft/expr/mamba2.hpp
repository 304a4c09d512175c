// Mamba-2's recurrence, a state-space model whose decay is one number for each head and token.
#pragma once

#include <weft/expr/operation.hpp>

namespace weft {
namespace detail {

/// Its arguments are those of the function below.
struct mamba2_op : scan_op {
    static constexpr std::string_view name = "mamba2_scan";
};

/// The shape of the state. Throws shape_error unless the inputs fit each other.
inline shape<3> mamba2_state_shape(const shape<3>& x, const shape<2>& dt, const shape<1>& a, const shape<3>& b,
                                   const shape<3>& c, const shape<1>& skip) {
    const auto refuse = [&](const auto&... parts) { fail<shape_error>("mamba2_scan: x is ", x, " and ", parts...); };
    if (dt != shape<2>{x[0], x[1]}) refuse("dt is ", dt, ", but that must be [tokens, heads]");
    if (a[0] != x[1] || skip[0] != x[1]) refuse("a and skip are ", a, " and ", skip, ", but those must be [heads]");
    if (b != c || b[0] != x[0] || b[1] == 0 || x[1] % b[1] != 0 || b[2] == 0)
        refuse("b and c are ", b, " and ", c,
               ", but those must be [tokens, groups, state size], with as many heads in each group");
    return {x[1], b[2], x[2]};
}

}  // namespace detail

/// In each head, with its group's b and c,
///     S = exp(dt a) S + b^T (dt x),  and then  y = c S + skip x.
/// x and the result are [tokens, heads, size], dt is [tokens, heads], a and skip are [heads], and b and c are
/// [tokens, groups, state size]. Head h is in group h / (heads / groups). The state is [heads, state size, size], at
/// first 0, and is as for make_scan. Throws shape_error.
template <expression X, expression Dt, expression A, expression B, expression C, expression Skip, class State>
auto mamba2_scan(X&& x, Dt&& dt, A&& a, B&& b, C&& c, Skip&& skip, State&& state) {
    using namespace detail;
    constexpr bool fits = rank_of<X> == 3 && rank_of<Dt> == 2 && rank_of<A> == 1 && rank_of<B> == 3 &&
                          rank_of<C> == 3 && rank_of<Skip> == 1;
    static_assert(fits,
                  "weft::mamba2_scan: x must be [tokens, heads, size], dt [tokens, heads], a and skip [heads], and b "
                  "and c [tokens, groups, state size]" WEFT_DETAIL_DYN_NOTE);
    if constexpr (fits) {
        const shape<3> sizes = x.shape();
        const shape<3> needed = mamba2_state_shape(sizes, dt.shape(), a.shape(), b.shape(), c.shape(), skip.shape());
        const carried_sequences sequences = carry(mamba2_op::name, std::forward<State>(state), sizes[0], needed);
        return make_node<extents_of<X>>(
            carrying_op<mamba2_op, memory_of<State>>{{}, {}, sequences, scan_cut::of(needed, true)}, sizes,
            hold(std::forward<X>(x)), hold(std::forward<Dt>(dt)), hold(std::forward<A>(a)), hold(std::forward<B>(b)),
            hold(std::forward<C>(c)), hold(std::forward<Skip>(skip)));
    }
}

}  // namespace weft
