// The product of each row with the experts that it has chosen.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/dtype/integer.hpp>
#include <weft/expr/kernel.hpp>
#include <weft/expr/linear.hpp>
#include <weft/tensor/stacked_weights.hpp>

namespace weft {
namespace detail {

/// Arguments: the input and the choices.
template <class Memory, std::size_t Stacks>
struct routed_linear_op : dense_op {
    using memory = Memory;
    std::array<matrix_stack, Stacks> stacks;
    bool operator==(const routed_linear_op&) const = default;
};

/// The sizes of a routed product. A pick is one row's one choice, and has one row of the result.
struct routed_shape {
    std::span<const matrix_stack> stacks;
    std::size_t picks;
    std::size_t picks_per_input;  // that share one row of the input

    [[nodiscard]] std::size_t experts() const { return stacks[0].count; }
    [[nodiscard]] std::size_t input_rows() const { return picks / picks_per_input; }
    [[nodiscard]] std::size_t inputs() const { return stacks[0].columns; }
    [[nodiscard]] std::size_t outputs() const {
        std::size_t total = 0;
        for (const matrix_stack& stack : stacks) total += stack.rows;
        return total;
    }

    /// For an input and choices of these shapes.
    static routed_shape of(std::span<const matrix_stack> stacks, std::span<const std::size_t> input,
                           std::span<const std::size_t> choices) {
        return {stacks, choices[0] * choices[1], input.size() == 2 ? choices[1] : 1};
    }
};

inline void check_routed_shapes(std::span<const std::size_t> input, std::span<const std::size_t> choices,
                                std::span<const matrix_stack> stacks) {
    if (input[0] != choices[0] || (input.size() == 3 && input[1] != choices[1]))
        fail<shape_error>("routed_linear: the input is ", input, " and the choices are ", choices,
                          ", but the input must be [rows, inputs] or [rows, k, inputs] for choices of [rows, k]");
    for (const matrix_stack& stack : stacks) {
        const shape<3> sizes{stack.count, stack.rows, stack.columns};
        if (stack.columns != input.back())
            fail<shape_error>("routed_linear: the input is ", input, " and the weights are ", sizes,
                              ", but their last extents must be equal");
        if (stack.count != stacks[0].count)
            fail<shape_error>("routed_linear: one stack has ", stacks[0].count, " experts and another has ",
                              stack.count);
        if (stack.count < 1 || stack.count > most_experts)
            fail<shape_error>("routed_linear: the weights are ", sizes, ", but there must be from 1 to ", most_experts,
                              " experts");
    }
}

[[noreturn, gnu::cold]] inline void fail_choice(i32 choice, std::size_t pick, std::size_t experts) {
    fail<value_error>("routed_linear: choice ", choice, " at index ", pick, " is not one of the ", experts, " experts");
}

}  // namespace detail

/// result[r, j] = linear(x[r], w[choices[r, j]]). The choices are i32, [rows, k], and the result is [rows, k, outputs].
/// x is [rows, inputs], or [rows, k, inputs] to give each choice an input of its own. With several stacks, their
/// results lie side by side along the last axis, and they run as one product. The stacks are borrowed.
/// Throws shape_error. Evaluation throws value_error for a choice that is not an expert.
template <expression X, expression Choices, class First, class... Rest>
auto routed_linear(X&& x, Choices&& choices, First&& w, Rest&&... more) {
    using namespace detail;
    constexpr bool are_stacks =
        (is_stacked_weights<std::remove_cvref_t<First>> && ... && is_stacked_weights<std::remove_cvref_t<Rest>>);
    constexpr bool ranks_fit = (rank_of<X> == 2 || rank_of<X> == 3) && rank_of<Choices> == 2;
    static_assert(are_stacks, "weft::routed_linear: the weights must be stacked_weights");
    static_assert(ranks_fit,
                  "weft::routed_linear: the input must be [rows, inputs] or [rows, k, inputs], and the choices [rows, "
                  "k]" WEFT_DETAIL_DYN_NOTE);
    static_assert(std::same_as<typename std::remove_cvref_t<Choices>::value_type, i32>,
                  "weft::routed_linear: the choices must be i32");
    static_assert((std::is_lvalue_reference_v<First> && ... && std::is_lvalue_reference_v<Rest>),
                  "weft::routed_linear: stacked weights are borrowed, so they must have a name");
    if constexpr (are_stacks && ranks_fit) {
        check_linear_extents<from_back(extents_of<X>), from_back(extents_of<First>)>();
        (check_linear_extents<from_back(extents_of<X>), from_back(extents_of<Rest>)>(), ...);
        using memory = typename common_memory<memory_of<First>, memory_of<Rest>...>::type;
        const routed_linear_op<memory, 1 + sizeof...(Rest)> op{{}, {w.borrowed(), more.borrowed()...}};
        check_routed_shapes(x.shape(), choices.shape(), op.stacks);
        constexpr bool is_static = ((extents_of<First>[1] != dyn) && ... && (extents_of<Rest>[1] != dyn));
        constexpr std::size_t width = is_static ? (extents_of<First>[1] + ... + extents_of<Rest>[1]) : dyn;
        const auto sizes = with_appended(choices.shape(), (w.rows() + ... + more.rows()));
        return make_node<with_appended(extents_of<Choices>, width)>(op, sizes, hold(std::forward<X>(x)),
                                                                    hold(std::forward<Choices>(choices)));
    }
}

}  // namespace weft
