// A chain of elementwise operations as the small routes see it: links, over inputs that are numbered from the left.
#pragma once

#include <weft/cpu/simd/integers.hpp>
#include <weft/expr/kernel.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

template <class X>
concept is_link = node_of<X, elementwise_op>;

/// Whatever is not a link is an input: a number, a leaf, or a node of another kind.
template <class X>
inline constexpr std::size_t input_count = 1;
template <std::derived_from<elementwise_op> Op, auto Extents, class... Args>
inline constexpr std::size_t input_count<node<Op, Extents, Args...>> = (input_count<Args> + ... + 0);

/// The inputs that lie to the left of a link's argument I.
template <class X, std::size_t I>
inline constexpr std::size_t inputs_before = inputs_before<X, I - 1> + input_count<argument<I - 1, X>>;
template <class X>
inline constexpr std::size_t inputs_before<X, 0> = 0;

/// A bit for each input that is a plain number, of up to most_inputs.
template <class X>
constexpr std::uint32_t find_number_inputs() {
    if constexpr (is_link<X>) return []<std::size_t... I>(std::index_sequence<I...>) {
            return (0U | ... | (find_number_inputs<argument<I, X>>() << inputs_before<X, I>));
        }
    (every_argument<X>{});
    else return std::same_as<X, scalar> ? 1 : 0;
}
template <class X>
inline constexpr std::uint32_t number_inputs = find_number_inputs<X>();
inline constexpr std::size_t most_inputs = 31;

/// Whether a link works in floats and booleans alone, and takes each input as floats.
template <class X, std::size_t... I>
constexpr bool keeps_to_floats(std::index_sequence<I...> /*all*/) {
    using Op = typename X::op_type;
    return !lacks_kernel<Op, host_memory> && !std::same_as<given_by<Op>, i32> &&
           ((std::same_as<taken_by<Op, I>, f32> || (std::same_as<taken_by<Op, I>, bool> && is_link<argument<I, X>>)) &&
            ...);
}

/// Whether visit(input, its number) is true of every input of a chain, whose first has the number `first`.
template <class X, class Visit, std::size_t... I>
WEFT_INLINE bool all_inputs(const X& x, Visit& visit, std::size_t first, std::index_sequence<I...> /*arguments*/ = {}) {
    if constexpr (!is_link<X>)
        return visit(x, first);
    else if constexpr (sizeof...(I) < every_argument<X>::size())
        return all_inputs(x, visit, first, every_argument<X>{});
    else
        return (all_inputs(std::get<I>(x.args), visit, first + inputs_before<X, I>) && ...);
}

template <std::size_t I, class X>
WEFT_INLINE const argument<I, X>* argument_at([[maybe_unused]] const X* x) {
    if constexpr (is_plain_chain<X>)
        return nullptr;
    else
        return &std::get<I>(x->args);
}

/// One vector of a chain's values as T, from that vector of each input. For a plain chain, x may be null.
template <class T, class X, std::size_t... I>
WEFT_INLINE simd::vector_of<T> chain_value(const X* x, const simd::floats* inputs,
                                           std::index_sequence<I...> /*arguments*/ = {}) {
    if constexpr (!is_link<X>) {
        return *inputs;
    } else if constexpr (sizeof...(I) < every_argument<X>::size()) {
        return chain_value<T>(x, inputs, every_argument<X>{});
    } else {
        using Op = typename X::op_type;
        simd::vector_of<given_by<Op>> value;
        if constexpr (is_plain_chain<X>)
            value = kernel<Op, host_memory>::run(
                Op{}, chain_value<taken_by<Op, I>>(argument_at<I>(x), inputs + inputs_before<X, I>)...);
        else
            value = kernel<Op, host_memory>::run(
                x->op, chain_value<taken_by<Op, I>>(argument_at<I>(x), inputs + inputs_before<X, I>)...);
        if constexpr (std::same_as<T, given_by<Op>>)
            return value;
        else
            return simd::convert_to<T>(value);
    }
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
