// Matrix products.
#pragma once

#include <weft/expr/kernel.hpp>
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

template <class Memory>
auto no_bias() {
    return basic_view<const f32, Memory, dyn>(nullptr, 0).as_leaf();
}

template <std::size_t InputWidth, std::size_t WeightColumns>  // bare numbers, so that the compiler prints both
constexpr void check_linear_extents() {
    static_assert(may_equal(InputWidth, WeightColumns),
                  "weft::linear: the input's last extent must equal the number of weight columns");
}

template <std::size_t LeftColumns, std::size_t RightRows>
constexpr void check_matmul_extents() {
    static_assert(may_equal(LeftColumns, RightRows),
                  "weft::matmul: the left side's last extent must equal the right side's number of rows");
}

template <class W>
concept matrix_operand = is_weights<std::remove_cvref_t<W>> || expression<W>;

template <class X, class W, class Bias>
auto linear_node(X x, W&& w, Bias bias, bool has_bias) {
    static_assert(rank_of<X> > 0 && rank_of<W> == 2,
                  "weft::linear: the input must be [..., inputs] and the weights [outputs, inputs]");
    constexpr std::size_t outputs = from_back(extents_of<W>, 1);
    check_linear_extents<from_back(X::extents), from_back(extents_of<W>)>();
    static_assert(may_equal(Bias::extents, shape<1>{outputs}),
                  "weft::linear: the bias must be a vector with an entry for each weight row");
    if (from_back(x.shape()) != from_back(w.shape()))
        fail<shape_error>("linear: the input is ", x.shape(), " and the weights are ", w.shape(),
                          ", but their last extents must be equal");
    if (has_bias && from_back(bias.shape()) != from_back(w.shape(), 1))
        fail<shape_error>("linear: the bias is ", bias.shape(), " and the weights are ", w.shape(),
                          ", but their first extents must be equal");
    constexpr auto extents = with_last(X::extents, outputs);
    const auto sizes = with_last(x.shape(), from_back(w.shape(), 1));
    if constexpr (expression<W>)
        return make_node<extents>(plain_linear_op<false>{}, sizes, std::move(x), std::move(bias),
                                  hold(std::forward<W>(w)));
    else
        return make_node<extents>(linear_op<memory_of<W>>{{}, loaded_storage("linear", w)}, sizes, std::move(x),
                                  std::move(bias));
}

/// The shape of [..., m, k] times [..., k, n].
template <std::size_t A, std::size_t B>
constexpr auto batched_shape(const shape<A>& a, const shape<B>& b) {
    return broadcast(with_last(a, 1), with_extent(b, B - 2, 1));
}

template <std::size_t A, std::size_t B>
constexpr bool batches_broadcast(const shape<A>& a, const shape<B>& b) {
    return stretches_to(with_last(a, 1), batched_shape(a, b)) &&
           stretches_to(with_extent(b, B - 2, 1), batched_shape(a, b));
}

}  // namespace detail

/// x times the transpose of w: [..., inputs] and [outputs, inputs] give [..., outputs]. Throws shape_error.
/// w is `weights`, or a plain matrix, which is then repacked on every evaluation.
template <expression X, detail::matrix_operand W>
auto linear(X&& x, W&& w) {
    return detail::linear_node(detail::hold(std::forward<X>(x)), std::forward<W>(w),
                               detail::no_bias<detail::memory_of<W>>(), false);
}

/// The same, plus a bias of [outputs].
template <expression X, detail::matrix_operand W, expression Bias>
auto linear(X&& x, W&& w, Bias&& bias) {
    return detail::linear_node(detail::hold(std::forward<X>(x)), std::forward<W>(w),
                               detail::hold(std::forward<Bias>(bias)), true);
}

/// The same, plus a bias if there is one.
template <expression X, detail::matrix_operand W, class Memory, std::size_t Outputs>
auto linear(X&& x, W&& w, const std::optional<basic_tensor<f32, Memory, Outputs>>& bias) {
    using vector = basic_view<const f32, Memory, dyn>;
    return detail::linear_node(detail::hold(std::forward<X>(x)), std::forward<W>(w),
                               bias ? vector(*bias).as_leaf() : detail::no_bias<Memory>(), bias.has_value());
}
template <expression X, detail::matrix_operand W, class Bias>
void linear(X&& x, W&& w, const std::optional<Bias>&& bias) = delete;  // the bias would be gone before it is read

/// [..., m, k] times [..., k, n] gives [..., m, n], broadcasting the leading axes. Against a single matrix, the left
/// side may also be a vector. Throws shape_error.
template <expression A, expression B>
auto matmul(A&& a, B&& b) {
    using namespace detail;
    constexpr bool ranks_fit = rank_of<B> >= 2 && rank_of<A> >= (rank_of<B> == 2 ? 1 : 2);
    static_assert(ranks_fit, "weft::matmul: the sides must be [..., m, k] and [..., k, n]");
    if constexpr (ranks_fit) {
        check_matmul_extents<from_back(extents_of<A>), from_back(extents_of<B>, 1)>();
        if (from_back(a.shape()) != from_back(b.shape(), 1))
            fail<shape_error>("matmul: the sides are ", a.shape(), " and ", b.shape(),
                              ", but the left's columns must equal the right's rows");
        if constexpr (rank_of<B> == 2) {
            const auto sizes = with_last(a.shape(), from_back(b.shape()));
            return make_node<with_last(extents_of<A>, from_back(extents_of<B>))>(
                plain_linear_op<true>{}, sizes, hold(std::forward<A>(a)), no_bias<memory_of<B>>(),
                hold(std::forward<B>(b)));
        } else {
            static_assert(batches_broadcast(extents_of<A>, extents_of<B>),
                          "weft::matmul: the leading axes do not broadcast");
            if (!batches_broadcast(a.shape(), b.shape()))
                fail<shape_error>("matmul: the leading axes of ", a.shape(), " and ", b.shape(), " do not broadcast");
            const auto sizes = batched_shape(a.shape(), b.shape());
            return make_node<batched_shape(extents_of<A>, extents_of<B>)>(
                batched_matmul_op{}, sizes, hold(std::forward<A>(a)), hold(std::forward<B>(b)));
        }
    }
}

}  // namespace weft
