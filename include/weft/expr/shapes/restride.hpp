// Slices, transposes and reshapes of expressions.
//
// A change of strides goes down through elementwise nodes to the stored elements, so the result is still one loop.
// Any other node is evaluated densely, and a restride node reads that with the new strides.
#pragma once

#include <weft/expr/kernel.hpp>
#include <weft/tensor/slicing.hpp>

namespace weft::detail {

/// The dtype of an operation that only moves X's values.
template <class X>
using moved_type = std::conditional_t<scalar_dtype<value_type_of<X>>, value_type_of<X>, f32>;

/// What a kernel sees the elements of the dtype T as.
template <class T>
using element_for = std::conditional_t<std::is_integral_v<T>, T, f32>;

/// Argument: any expression. The offset and the strides count its row-major elements.
template <class T, std::size_t Rank>
struct restride_op : dense_op {
    using value_type = T;
    std::size_t offset;
    shape<Rank> strides;
    bool operator==(const restride_op&) const = default;
};

template <class X>
concept restrided = node_of<X, restride_op<value_type_of<X>, rank_of<X>>>;

/// Whether a restride node has all its argument's elements, in their order.
template <restrided X>
bool only_reshapes(const X& x) {
    const auto& sizes = x.shape();
    return x.op.offset == 0 && element_count(sizes) == element_count(std::get<0>(x.args).shape()) &&
           stretched<rank_of<X>>(sizes, x.op.strides) == stretched<rank_of<X>>(sizes, dense_strides<f32>(sizes));
}

template <auto Extents>
struct lazily_shaped {
    static constexpr std::size_t rank = Extents.size();

    template <class X>
    static auto reshaped(X x, const shape<rank>& sizes) {
        check_extents(Extents, sizes);
        return node_over(std::move(x), sizes, {0, dense_strides<f32>(sizes)});
    }

    /// x is the whole expression, which has `From` axes, or a part that broadcasts to it.
    template <std::size_t From, class X, class Place>
    WEFT_INLINE static auto rearranged(const X& x, const shape<rank>& sizes, const Place& place) {
        const auto placed = [&](const auto& strides)
                                WEFT_INLINE_LAMBDA { return place(stretched<From>(x.shape(), strides)); };
        if constexpr (stored<X> && scalar_dtype<value_type_of<X>>) {
            const relocation<rank> to = placed(x.elements.strides());
            return review<Extents>(x.elements, to.offset, sizes, to.strides).as_leaf();
        } else if constexpr (node_of<X, elementwise_op>) {
            return through<From>(x, sizes, place, every_argument<X>{});
        } else if constexpr (restrided<X>) {
            const relocation<rank> to = placed(x.op.strides);
            return node_over(std::get<0>(x.args), sizes, {x.op.offset + to.offset, to.strides});
        } else {
            return node_over(x, sizes, placed(row_major(x.shape())));
        }
    }

private:
    template <class X>
    WEFT_INLINE static auto node_over(X x, const shape<rank>& sizes, const relocation<rank>& to) {
        return make_node<Extents>(restride_op<moved_type<X>, rank>{{}, to.offset, to.strides}, sizes, std::move(x));
    }

    template <std::size_t From, class X, class Place>
    WEFT_INLINE static auto argument_of(const X& x, const shape<rank>& sizes, const Place& place) {
        if constexpr (rank_of<X> == 0)
            return x;
        else
            return rearranged<From>(x, sizes, place);
    }

    template <std::size_t From, class X, class Place, std::size_t... I>
    WEFT_INLINE static auto through(const X& x, const shape<rank>& sizes, const Place& place,
                                    std::index_sequence<I...> /*all*/) {
        return make_node<Extents>(x.op, sizes, argument_of<From>(std::get<I>(x.args), sizes, place)...);
    }
};

}  // namespace weft::detail
