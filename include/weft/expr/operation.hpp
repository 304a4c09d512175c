// Makes an expression of an operation and its inputs, by the shape rule of its kind or by its own.
//
// An operation's own rule is `result_shape(input shapes...)`, which may throw. The result's extents are then all dyn,
// unless a static constexpr `result_extents(input extents...)` gives them.
#pragma once

#include <weft/expr/recurrent_state.hpp>
#include <weft/expr/values/elementwise.hpp>

namespace weft {
namespace detail {

template <class Op, class... Inputs>
concept states_shape = requires(const Op& op, const Inputs&... inputs) {
    op.result_shape(inputs.shape()...);
};

template <class Op, class First, class... Rest>
auto result_shape(const Op& op, const First& first, const Rest&... rest) {
    if constexpr (states_shape<Op, First, Rest...>)
        return op.result_shape(first.shape(), rest.shape()...);
    else
        return first.shape();
}
template <class Op>
auto result_shape(const Op& op) {
    return op.result_shape();
}

template <class Op, class... Inputs>
constexpr auto result_extents() {
    if constexpr (!states_shape<Op, Inputs...>)
        return std::tuple_element_t<0, std::tuple<Inputs...>>::extents;
    else if constexpr (requires { Op::result_extents(Inputs::extents...); })
        return Op::result_extents(Inputs::extents...);
    else
        return all_dyn<
            std::tuple_size_v<decltype(detail::result_shape(std::declval<Op>(), std::declval<Inputs>()...))>>();
}

/// Whether all axes of `input` but the last broadcast to those of `result`.
constexpr bool rows_stretch_to(std::span<const std::size_t> input, std::span<const std::size_t> result) {
    return input.empty() ||
           (!result.empty() && stretches_to(input.first(input.size() - 1), result.first(result.size() - 1)));
}

inline void check_whole_rows(std::string_view name, std::span<const std::size_t> input,
                             std::span<const std::size_t> result) {
    if (!rows_stretch_to(input, result))
        fail<shape_error>(name, ": the result is ", result, " and an input is ", input,
                          ", but all its axes before the last must broadcast to the result's");
}

inline void check_same_rows(std::string_view name, std::span<const std::size_t> input,
                            std::span<const std::size_t> first) {
    if (!stretches_to(input, first) || from_back(input) != from_back(first))
        fail<shape_error>(name, ": the first input is ", first, " and another is ", input,
                          ", but that must have the first one's last extent and broadcast to it");
}

/// A row or dense node.
template <class Op, class... Inputs>
auto shaped_node(Op op, Inputs... inputs) {
    constexpr auto extents = result_extents<Op, Inputs...>();
    const shape<extents.size()> sizes = detail::result_shape(op, inputs...);
    check_extents(extents, sizes);
    if constexpr (std::derived_from<Op, row_op>) {
        static_assert(!extents.empty(),
                      "weft: the result of a row operation needs at least one axis" WEFT_DETAIL_DYN_NOTE);
        static_assert((rows_stretch_to(Inputs::extents, extents) && ...),
                      "weft: the inputs of a row operation must broadcast to its result in every axis but the "
                      "last" WEFT_DETAIL_DYN_NOTE);
        if constexpr (states_shape<Op, Inputs...>)
            (check_whole_rows(Op::name, inputs.shape(), sizes), ...);
        else
            (check_same_rows(Op::name, inputs.shape(), sizes), ...);
    }
    return make_node<extents>(std::move(op), sizes, std::move(inputs)...);
}

/// Throws unless `sizes` has an entry for each of the result's channels along its last axis, or heads along its first.
inline void check_cut_like_state(std::string_view name, std::string_view what, std::span<const std::size_t> sizes,
                                 std::span<const std::size_t> result) {
    const bool by_heads = result.size() == 3;
    if (sizes.empty() || (by_heads ? sizes.front() : sizes.back()) != result[1])
        fail<shape_error>(name, ": the result is ", result, " and ", what, " is ", sizes, ", but its ",
                          by_heads ? "first" : "last", " extent must be the number of ",
                          by_heads ? "heads" : "channels");
}

inline void check_scan_input(std::string_view name, scan_input how, std::span<const std::size_t> input,
                             std::span<const std::size_t> result, bool own_rule) {
    if (how == scan_input::whole_row) return check_whole_rows(name, input, result);
    if (how == scan_input::like_state) return check_cut_like_state(name, "an input", input, result);
    if (!stretches_to(input, result))
        fail<shape_error>(name, own_rule ? ": the result is " : ": the first input is ", result,
                          own_rule ? " and an input is " : " and another is ", input,
                          ", which does not broadcast to it");
}

template <class Op, class State, std::size_t... I, class... Inputs>
auto scan_node(Op op, State&& state, std::index_sequence<I...> /*all*/, Inputs... inputs) {
    constexpr auto extents = result_extents<Op, Inputs...>();
    static_assert(
        extents.size() == 2 || extents.size() == 3,
        "weft: the result of a scan must be [tokens, channels] or [tokens, heads, size]" WEFT_DETAIL_DYN_NOTE);
    static_assert(
        ((scan_input_of<Op, I>() != scan_input::like_result || stretches_to(Inputs::extents, extents)) && ...),
        "weft: each input of a scan must have the result's shape, or broadcast to it" WEFT_DETAIL_DYN_NOTE);
    const shape<extents.size()> sizes = detail::result_shape(op, inputs...);
    check_extents(extents, sizes);
    (check_scan_input(Op::name, scan_input_of<Op, I>(), inputs.shape(), sizes, states_shape<Op, Inputs...>), ...);
    const auto needed = op.state_shape(inputs.shape()...);
    check_cut_like_state(Op::name, "the state", needed, sizes);
    const carried_sequences sequences = carry(Op::name, std::forward<State>(state), sizes[0], needed);
    return make_node<extents>(
        carrying_op<Op, memory_of<State>>{{}, std::move(op), sequences, scan_cut::of(needed, extents.size() == 3)},
        sizes, std::move(inputs)...);
}

}  // namespace detail

/// The lazy result of an elementwise, row or dense operation. Throws shape_error, and what its `result_shape` throws.
template <class Op, operand... Inputs>
auto make_expression(Op op, Inputs&&... inputs) {
    constexpr bool is_dense = std::derived_from<Op, dense_op>;
    constexpr bool has_kind = is_dense || std::derived_from<Op, row_op> || std::derived_from<Op, elementwise_op>;
    constexpr bool has_rule = !is_dense || detail::states_shape<Op, detail::held<Inputs>...>;
    static_assert(has_kind,
                  "weft::make_expression: the operation must derive from elementwise_op, row_op or dense_op; for a "
                  "scan_op, call make_scan");
    static_assert(has_rule, "weft::make_expression: a dense operation needs a result_shape for its inputs' shapes");
    if constexpr (detail::names_input_type<Op>)
        static_assert(
            detail::computing_dtype<typename Op::input_type> && detail::computing_dtype<typename Op::value_type>,
            "weft::make_expression: with an input_type, both it and value_type must be f32, i32 or bool");
    if constexpr (std::derived_from<Op, elementwise_op>)
        return detail::elementwise_node(std::move(op), detail::hold(std::forward<Inputs>(inputs))...);
    else if constexpr (has_kind && has_rule)
        return detail::shaped_node(std::move(op), detail::hold(std::forward<Inputs>(inputs))...);
}

/// The lazy result of a scan. `state` is `step.recurrent(layer, name)` in a block, or else a contiguous f32 tensor or
/// view of `op.state_shape(input shapes...)`, which is borrowed and must not overlap anything else in the assignment.
/// Each evaluation advances it past all the tokens, so evaluate the result once. Throws shape_error.
template <class Op, class State, operand... Inputs>
auto make_scan(Op op, State&& state, Inputs&&... inputs) {
    static_assert(std::derived_from<Op, scan_op>, "weft::make_scan: the operation must derive from scan_op");
    if constexpr (requires { Op::inputs; })
        static_assert(Op::inputs.size() == sizeof...(Inputs), "weft::make_scan: `inputs` must list every input");
    return detail::scan_node(std::move(op), std::forward<State>(state), std::index_sequence_for<Inputs...>{},
                             detail::hold(std::forward<Inputs>(inputs))...);
}

}  // namespace weft
