// Views of other libraries' arrays. Each is known by its members, so none of their headers is needed.
#pragma once

#include <weft/tensor/tensor.hpp>

namespace weft {
namespace detail {

template <class X>
concept like_eigen = requires(X& x) {
    typename X::PlainObject;
    X::RowsAtCompileTime;
    { *x.data() } -> std::convertible_to<typename X::Scalar>;
    x.rowStride();
};

template <class X>
concept like_mdspan = requires(X& x) {
    std::integral_constant<std::size_t, X::rank()>{};
    x.extent(0);
    requires std::is_pointer_v<std::remove_cvref_t<decltype(x.data_handle())>>;
};

template <class X>
concept like_span = std::ranges::contiguous_range<X> && std::ranges::sized_range<X>;

template <std::integral Integer>
std::size_t to_stride(Integer stride, std::size_t extent) {
    if (extent <= 1) return 1;  // it is never used
    if (std::cmp_less(stride, 0))
        fail<shape_error>("view_of: a stride is ", stride,
                          ", but none may be negative; view the original, and flip it");
    return static_cast<std::size_t>(stride);
}

template <auto Extents, class T>
auto foreign_view(T* data, const shape<Extents.size()>& sizes, const shape<Extents.size()>& strides) {
    constexpr bool is_dtype = scalar_dtype<std::remove_const_t<T>>;
    static_assert(is_dtype, "weft::view_of: the elements must be float, std::int32_t, std::int8_t, bool, f16 or bf16");
    if constexpr (is_dtype) return view_for<T, host_memory, Extents>(data, sizes, strides);
}

template <class X>
auto view_of_eigen(X& x) {
    constexpr auto extent = [](int size) { return size < 0 ? dyn : static_cast<std::size_t>(size); };
    if constexpr (X::IsVectorAtCompileTime != 0) {
        const std::size_t size = to_extent(x.size());
        return foreign_view<shape<1>{extent(X::SizeAtCompileTime)}>(x.data(), {size},
                                                                    {to_stride(x.innerStride(), size)});
    } else {
        const shape<2> sizes{to_extent(x.rows()), to_extent(x.cols())};
        return foreign_view<shape<2>{extent(X::RowsAtCompileTime), extent(X::ColsAtCompileTime)}>(
            x.data(), sizes, {to_stride(x.rowStride(), sizes[0]), to_stride(x.colStride(), sizes[1])});
    }
}

template <class X>
constexpr auto static_extents_of() {
    auto extents = all_dyn<X::rank()>();  // std::dynamic_extent is dyn
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
        if constexpr (requires { X::static_extent(0); })
            extents[axis] = X::static_extent(axis);
        else if constexpr (requires { X::extents_type::static_extent(0); })
            extents[axis] = X::extents_type::static_extent(axis);
    }
    return extents;
}

template <class X>
auto view_of_mdspan(X& x) {
    if constexpr (requires { typename X::reference; })
        static_assert(std::is_lvalue_reference_v<typename X::reference>,
                      "weft::view_of: this accessor computes its elements, and a view would read the stored ones");
    shape<X::rank()> sizes{};
    shape<X::rank()> strides{};
    if constexpr (X::rank() > 0) {
        for (decltype(X::rank()) axis = 0; axis < X::rank(); ++axis) {
            const auto at = static_cast<std::size_t>(axis);
            sizes[at] = to_extent(x.extent(axis));
            strides[at] = to_stride(x.stride(axis), sizes[at]);
        }
    }
    return foreign_view<static_extents_of<X>()>(x.data_handle(), sizes, strides);
}

template <class X>
auto view_of_range(X& x) {
    const std::span elements(x);  // it finds the extent of an array
    return foreign_view<shape<1>{decltype(elements)::extent}>(elements.data(), {elements.size()}, {1});
}

/// Whether the elements may go when the X does. A type that only points at them has nothing to free, and lets them be
/// written through a const X too.
template <class X>
constexpr bool owns_elements() {
    if constexpr (like_eigen<X>)
        return std::derived_from<X, typename X::PlainObject> || !std::is_trivially_destructible_v<X>;
    else if constexpr (like_mdspan<X>)
        return !std::is_trivially_destructible_v<X> || !requires(X & x, const X& fixed) {
            { fixed.data_handle() } -> std::same_as<decltype(x.data_handle())>;
        };
    else
        return !std::ranges::borrowed_range<X>;
}

}  // namespace detail

/// A view of the elements of a contiguous range, of a type like std::mdspan, or of an Eigen matrix, map or block.
/// Nothing is copied. Static extents and const carry over. Throws shape_error for a negative stride.
template <class X>
auto view_of(X&& x) {
    using namespace detail;
    using type = std::remove_reference_t<X>;
    if constexpr (expression<X> && requires { x.as_view(); }) {
        return std::forward<X>(x).as_view();
    } else if constexpr (!like_eigen<type> && !like_mdspan<type> && !like_span<type>) {
        static_assert(std::is_void_v<X>,
                      "weft::view_of: it takes a contiguous range, a type like std::mdspan, or Eigen elements that are "
                      "stored; evaluate an expression first");
    } else {
        static_assert(std::is_lvalue_reference_v<X> || !owns_elements<std::remove_const_t<type>>(),
                      "weft::view_of: a view of a temporary that owns its elements would dangle; give it a name first");
        if constexpr (like_eigen<type>)
            return view_of_eigen(x);
        else if constexpr (like_mdspan<type>)
            return view_of_mdspan(x);
        else
            return view_of_range(x);
    }
}

}  // namespace weft
