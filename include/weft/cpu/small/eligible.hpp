// Which expressions the small routes take. It follows from their types alone.
#pragma once

#include <weft/cpu/small/links.hpp>
#include <weft/expr/axes/reduction.hpp>
#include <weft/expr/linear.hpp>
#include <weft/expr/shapes/restride.hpp>

namespace weft::detail::inline WEFT_ISA {

/// The routes that can evaluate an expression.
struct small_routes {
    bool registers = false;   // inline code, which needs every part to have few elements and static extents
    bool short_path = false;  // loops over pointers, with room on the stack

    constexpr small_routes operator&(const small_routes& other) const {
        return {registers && other.registers, short_path && other.short_path};
    }
};

/// An 8 x 8 matrix. The inline code of a product grows with the cube of its side, and soon loses to a loop.
inline constexpr std::size_t most_in_registers = 64;

template <class X>
concept plain_product = node_of<X, plain_linear_op<true>> || node_of<X, plain_linear_op<false>>;

template <class X>
concept float_leaf = stored<X> && std::same_as<typename X::value_type, f32>;

template <class X>
concept float_sum = node_of<X, reduce_op<reduction::sum, f32>> || node_of<X, reduce_op<reduction::mean, f32>>;

template <class X>
concept plain_generator = node_of<X, generator_op<constant_rule<f32>>> || node_of<X, generator_op<diagonal_rule>>;

template <std::size_t Rank>
constexpr small_routes routes_for(const shape<Rank>& extents) {
    const std::size_t count = static_count(extents);
    return {count > 0 && count <= most_in_registers, true};
}

template <class X>
inline constexpr small_routes routes_of = std::same_as<X, scalar> || float_leaf<X> ? routes_for(X::extents)
                                                                                   : small_routes{};

template <class X, class... Args>
constexpr small_routes routes_of_node() {
    constexpr small_routes own = routes_for(X::extents);
    constexpr small_routes only_registers{.registers = true};
    if constexpr (is_link<X>) {
        if constexpr (sizeof...(Args) > 0 && input_count<X> <= most_inputs && keeps_to_floats<X>(every_argument<X>{}))
            return (own & ... & routes_of<Args>);
    } else if constexpr (plain_product<X>) {
        using Bias = argument<1, X>;  // a leaf's extent is dyn where the product may have none
        return own & routes_of<argument<0, X>> & routes_of<argument<2, X>> & (float_leaf<Bias> ? own : routes_of<Bias>);
    } else if constexpr (node_of<X, batched_matmul_op> || node_of<X, matrix_vector_op> ||
                         node_of<X, restride_op<f32, rank_of<X>>>) {
        return (own & ... & routes_of<Args>);
    } else if constexpr (float_sum<X> || plain_generator<X>) {
        if constexpr (((rank_of<Args> <= 2) && ...)) return ((own & only_registers) & ... & routes_of<Args>);
    }
    return {};
}

template <class Op, auto Extents, class... Args>
inline constexpr small_routes routes_of<node<Op, Extents, Args...>> =
    routes_of_node<node<Op, Extents, Args...>, Args...>();

template <class View, class X>
inline constexpr small_routes routes_to = std::same_as<typename View::value_type, f32>
                                              ? routes_for(View::extents) & routes_of<X>
                                              : small_routes{};

/// Whether an executor's observers might want to see a part of X.
template <class X>
inline constexpr bool may_be_observed = false;
template <class Op, auto Extents, class... Args>
inline constexpr bool may_be_observed<node<Op, Extents, Args...>> = (std::derived_from<Op, product_op> || ... ||
                                                                     may_be_observed<Args>);

}  // namespace weft::detail::inline WEFT_ISA
