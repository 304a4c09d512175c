// The four kinds of operation, and the template that says how a memory space computes one.
#pragma once

#include <weft/expr/node.hpp>

namespace weft {

// An operation is a struct of settings that derives from one of these. docs/operations.md has one of each.

/// Each element of the result needs that element of each input, after broadcasting. Its kernel gets and gives
/// f32, unless it names an `input_type` of f32, i32 or bool: it then gets that, and gives its `value_type`.
struct elementwise_op : detail::basic_op {};

/// Each row of the result needs that whole row of each input. A row runs along the last axis.
struct row_op : detail::basic_op {};

/// The result needs all of its inputs, stored. Its `value_type` may be f32, i32, i8 or bool.
struct dense_op : detail::basic_op {};

/// The result is [tokens, channels] or [tokens, heads, size]. Each token advances a state, of which every channel or
/// every head has a part that no other touches: along the state's last axis for channels, and its first for heads.
struct scan_op : detail::basic_op {};

/// How a scan reads one of its inputs. An operation lists one for each in `inputs`; with no list, all are like_result.
enum class scan_input {
    like_result,  ///< it broadcasts to the result, and is cut as that is
    whole_row,    ///< its last axis has any extent and is never cut; the other axes broadcast to the result's
    like_state,   ///< it is the same for every token, and is cut as the state is
};

/// How Op is computed in a memory space. Specialise it with a static `run`, whose arguments follow from Op's kind.
/// A row kernel that is right even when its result is one of its inputs may say `static constexpr bool in_place =
/// true`.
template <class Op, class Memory>
struct kernel {
    using unspecialised = void;
};

namespace detail {

template <class X, class Memory>
using kernel_for = kernel<typename X::op_type, Memory>;

template <class Op>
concept names_input_type = requires {
    typename Op::input_type;
};

/// What an elementwise kernel gives, and what it gets as its input I. Evaluators convert between one and the next.
template <class Op>
using given_by = std::conditional_t<names_input_type<Op>, typename Op::value_type, f32>;

template <class Op, std::size_t I>
struct taken {
    using type = f32;
};
template <names_input_type Op, std::size_t I>
struct taken<Op, I> {
    using type = typename Op::input_type;
};
template <names_input_type Op>
requires requires { typename Op::first_input_type; }
struct taken<Op, 0> {
    using type = typename Op::first_input_type;
};
template <class Op, std::size_t I>
using taken_by = typename taken<Op, I>::type;

/// Whether every operation in an expression can be computed in a memory space.
template <class X, class Memory>
inline constexpr bool has_kernels = true;
template <class Op, class Memory>
concept lacks_kernel = requires {
    typename kernel<Op, Memory>::unspecialised;
};
template <class Op, auto Extents, class... Args, class Memory>
inline constexpr bool has_kernels<node<Op, Extents, Args...>, Memory> = (!lacks_kernel<Op, Memory> && ... &&
                                                                         has_kernels<Args, Memory>);

/// An Op that multiplies each row of its first argument by one matrix, and adds its second. Evaluators know these.
struct product_op : basic_op {};

/// A node whose Op may say, when it is evaluated, that it is just its one argument. It then fuses as that would.
template <class X>
concept may_pass_through = requires(const X& x) {
    x.op.passes_through();
};

template <std::size_t I, class X>
using argument = std::tuple_element_t<I, decltype(X::args)>;

template <class X>
using every_argument = std::make_index_sequence<std::tuple_size_v<decltype(X::args)>>;

/// What a dense kernel sees an expression's elements as.
template <class X>
using element_of = std::conditional_t<std::is_integral_v<typename X::value_type>, typename X::value_type, f32>;

/// How a scan reads its input I.
template <class Op, std::size_t I>
constexpr scan_input scan_input_of() {
    if constexpr (requires { Op::inputs; })
        return Op::inputs[I];
    else
        return scan_input::like_result;
}

}  // namespace detail
}  // namespace weft
