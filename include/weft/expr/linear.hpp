// Matrix products.
#pragma once

#include <weft/expr/creation/rules.hpp>
#include <weft/tensor/slicing.hpp>
#include <weft/tensor/weights.hpp>

#include <optional>

namespace weft {

/// What quantised weights are multiplied by. Float weights always meet f32.
enum class activation_dtype {
    int8,     ///< the fast path: each 32 inputs are rounded to bytes with one f32 scale, as is a table of floats
    float32,  ///< inputs stay as they are, and weights are decoded
};

namespace detail {

/// Arguments: the input and the bias, which is empty for none.
template <class Memory>
struct linear_op : product_op {
    using memory = Memory;
    weight_storage matrix;
    bool operator==(const linear_op&) const = default;
};

/// Arguments: the input, the bias, and a plain matrix: [outputs, inputs], or [inputs, outputs] if InputsFirst.
template <bool InputsFirst>
struct plain_linear_op : product_op {};

/// Arguments: [..., m, k] and [..., k, n].
struct batched_matmul_op : dense_op {};

/// Arguments: [..., m, k] or [k], and [k].
struct matrix_vector_op : dense_op {};

/// Arguments: [k] and a batch, [..., k, n].
struct vector_matrix_op : dense_op {};

/// Any product of integers, modulo 2^32. Arguments: as matmul's, or if Transposed, [..., k] and [n, k].
template <bool Transposed>
struct integer_product_op : dense_op {
    using value_type = i32;
};

/// An empty vector, in the memory space of a product's sides.
template <class... Memories>
WEFT_INLINE auto no_bias() {
    using memory = typename common_memory<Memories...>::type;
    if constexpr (std::is_void_v<memory>)
        return generated<f32>(sized<all_dyn<1>()>{}, constant_rule<f32>{0});
    else
        return basic_view<const f32, memory, dyn>(trusted{}, nullptr, {0}, {1}).as_leaf();
}

template <std::size_t InputWidth, std::size_t WeightColumns>  // bare numbers, so that the compiler prints both
constexpr void check_linear_extents() {
    static_assert(may_equal(InputWidth, WeightColumns),
                  "weft::linear: the input's last extent must equal the number of weight columns" WEFT_DETAIL_DYN_NOTE);
}

template <std::size_t LeftColumns, std::size_t RightRows>
constexpr void check_matmul_extents() {
    static_assert(
        may_equal(LeftColumns, RightRows),
        "weft::matmul: the left side's last extent must equal the right side's number of rows" WEFT_DETAIL_DYN_NOTE);
}

template <class W>
concept matrix_operand = is_weights<std::remove_cvref_t<W>> || expression<W>;

template <class X, class W>
concept integer_sides = expression<W> && of_integers<X> && of_integers<W>;

/// BiasIsFloat is false if there is no bias, or one of integers.
template <bool BiasIsFloat, class X, class W, class Bias>
WEFT_INLINE auto linear_node(X x, W&& w, Bias bias, bool has_bias) {
    static_assert(
        rank_of<X> > 0 && rank_of<W> == 2,
        "weft::linear: the input must be [..., inputs] and the weights [outputs, inputs]" WEFT_DETAIL_DYN_NOTE);
    constexpr std::size_t outputs = from_back(extents_of<W>, 1);
    check_linear_extents<from_back(X::extents), from_back(extents_of<W>)>();
    static_assert(may_equal(Bias::extents, shape<1>{outputs}),
                  "weft::linear: the bias must be a vector with an entry for each weight row" WEFT_DETAIL_DYN_NOTE);
    if constexpr (!all_static<X, W>) {
        if (from_back(x.shape()) != from_back(w.shape()))
            fail<shape_error>("linear: the input is ", x.shape(), " and the weights are ", w.shape(),
                              ", but their last extents must be equal");
    }
    if (has_bias && from_back(bias.shape()) != from_back(w.shape(), 1))
        fail<shape_error>("linear: the bias is ", bias.shape(), " and the weights are ", w.shape(),
                          ", but their first extents must be equal");
    constexpr auto extents = with_last(X::extents, outputs);
    const auto sizes = with_last(x.shape(), from_back(w.shape(), 1));
    if constexpr (integer_sides<X, W> && !BiasIsFloat) {
        auto product = make_node<extents>(integer_product_op<true>{}, sizes, std::move(x), hold(std::forward<W>(w)));
        if constexpr (of_integers<Bias>)
            return std::move(product) + std::move(bias);
        else
            return product;
    } else if constexpr (expression<W>) {
        return make_node<extents>(plain_linear_op<false>{}, sizes, std::move(x), std::move(bias),
                                  hold(std::forward<W>(w)));
    } else {
        return make_node<extents>(linear_op<memory_of<W>>{{}, loaded_storage("linear", w)}, sizes, std::move(x),
                                  std::move(bias));
    }
}

/// The shape of [..., m, k] times [..., k, n]. A vector has no m, or no n.
template <std::size_t A, std::size_t B>
constexpr auto product_shape(const shape<A>& a, const shape<B>& b) {
    if constexpr (B == 1)
        return without_axis(a, A - 1);
    else if constexpr (A == 1)
        return without_axis(b, B - 2);
    else
        return broadcast(with_last(a, 1), with_extent(b, B - 2, 1));
}

template <std::size_t A, std::size_t B>
constexpr bool batches_broadcast(const shape<A>& a, const shape<B>& b) {
    if constexpr (A <= 2 || B <= 2)
        return true;
    else
        return stretches_to(with_last(a, 1), product_shape(a, b)) &&
               stretches_to(with_extent(b, B - 2, 1), product_shape(a, b));
}

template <class A, class B>
WEFT_INLINE auto matmul_node([[maybe_unused]] std::string_view name, A a, B b) {
    constexpr std::size_t summed = rank_of<B> == 1 ? 0 : 1;  // the right side's axis, from the back
    check_matmul_extents<from_back(A::extents), from_back(B::extents, summed)>();
    static_assert(batches_broadcast(A::extents, B::extents),
                  "weft::matmul: the leading axes do not broadcast" WEFT_DETAIL_DYN_NOTE);
    if constexpr (!all_static<A, B>) {
        if (from_back(a.shape()) != from_back(b.shape(), summed))
            fail<shape_error>(name, ": the sides are ", a.shape(), " and ", b.shape(),
                              rank_of<B> == 1 ? ", but their last extents must be equal"
                                              : ", but the left's columns must equal the right's rows");
        if (!batches_broadcast(a.shape(), b.shape()))
            fail<shape_error>(name, ": the leading axes of ", a.shape(), " and ", b.shape(), " do not broadcast");
    }
    constexpr auto extents = product_shape(A::extents, B::extents);
    auto sizes = extents;
    if constexpr (!all_static<A, B>) sizes = product_shape(a.shape(), b.shape());
    if constexpr (integer_sides<A, B>)
        return make_node<extents>(integer_product_op<false>{}, sizes, std::move(a), std::move(b));
    else if constexpr (rank_of<B> == 1)
        return make_node<extents>(matrix_vector_op{}, sizes, std::move(a), std::move(b));
    else if constexpr (rank_of<B> == 2)
        return make_node<extents>(plain_linear_op<true>{}, sizes, std::move(a), no_bias<memory_of<A>, memory_of<B>>(),
                                  std::move(b));
    else if constexpr (rank_of<A> == 1)
        return make_node<extents>(vector_matrix_op{}, sizes, std::move(a), std::move(b));
    else
        return make_node<extents>(batched_matmul_op{}, sizes, std::move(a), std::move(b));
}

}  // namespace detail

/// x times the transpose of w: [..., inputs] and [outputs, inputs] give [..., outputs]. Throws shape_error.
/// w is `weights`, or a plain matrix, which is then repacked on every evaluation. Integers alone give exact i32.
template <expression X, detail::matrix_operand W>
WEFT_INLINE auto linear(X&& x, W&& w) {
    return detail::linear_node<false>(detail::hold(std::forward<X>(x)), std::forward<W>(w),
                                      detail::no_bias<detail::memory_of<X>, detail::memory_of<W>>(), false);
}

/// The same, plus a bias of [outputs].
template <expression X, detail::matrix_operand W, expression Bias>
WEFT_INLINE auto linear(X&& x, W&& w, Bias&& bias) {
    return detail::linear_node<!detail::of_integers<Bias>>(detail::hold(std::forward<X>(x)), std::forward<W>(w),
                                                           detail::hold(std::forward<Bias>(bias)), true);
}

/// The same, plus a bias if there is one.
template <expression X, detail::matrix_operand W, class Memory, std::size_t Outputs>
WEFT_INLINE auto linear(X&& x, W&& w, const std::optional<basic_tensor<f32, Memory, Outputs>>& bias) {
    using vector = basic_view<const f32, Memory, dyn>;
    return detail::linear_node<true>(detail::hold(std::forward<X>(x)), std::forward<W>(w),
                                     bias ? vector(*bias).as_leaf() : detail::no_bias<Memory>(), bias.has_value());
}
template <expression X, detail::matrix_operand W, class Bias>
void linear(X&& x, W&& w, const std::optional<Bias>&& bias) = delete;  // the bias would be gone before it is read

/// [..., m, k] times [..., k, n] gives [..., m, n], broadcasting the leading axes. Either side may be a vector of [k],
/// and the result then lacks m or n. Integers give exact i32, which wraps. Throws shape_error.
template <expression A, expression B>
WEFT_INLINE auto matmul(A&& a, B&& b) {
    constexpr bool ranks_fit = detail::rank_of<A> != 0 && detail::rank_of<B> != 0;
    static_assert(ranks_fit, "weft::matmul: each side needs at least one axis; to scale, use *" WEFT_DETAIL_DYN_NOTE);
    if constexpr (ranks_fit)
        return detail::matmul_node("matmul", detail::hold(std::forward<A>(a)), detail::hold(std::forward<B>(b)));
}

/// The sum of the products of two vectors, with no axes. As in NumPy it is also matmul, if b is a vector or a matrix.
template <expression A, expression B>
WEFT_INLINE auto dot(A&& a, B&& b) {
    constexpr bool ranks_fit = detail::rank_of<A> != 0 && (detail::rank_of<B> == 1 || detail::rank_of<B> == 2);
    static_assert(
        ranks_fit,
        "weft::dot: the sides must be [..., k] and [k] or [k, n]; for batches, use matmul" WEFT_DETAIL_DYN_NOTE);
    if constexpr (ranks_fit)
        return detail::matmul_node("dot", detail::hold(std::forward<A>(a)), detail::hold(std::forward<B>(b)));
}

/// [m] and [n] give [m, n], whose element (i, j) is a[i] * b[j]. It fuses as `*` does.
template <expression A, expression B>
WEFT_INLINE auto outer(A&& a, B&& b) {
    constexpr bool ranks_fit = detail::rank_of<A> == 1 && detail::rank_of<B> == 1;
    static_assert(ranks_fit, "weft::outer: both sides must be vectors; reshape them first" WEFT_DETAIL_DYN_NOTE);
    if constexpr (ranks_fit && detail::stored<detail::held<A>>)  // holding a temporary tensor keeps it alive
        return weft::expand_dims<1>(detail::hold(std::forward<A>(a)).elements) * std::forward<B>(b);
    else if constexpr (ranks_fit)
        return weft::expand_dims<1>(std::forward<A>(a)) * std::forward<B>(b);
}

}  // namespace weft
