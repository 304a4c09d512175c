// A typed tensor to and from NumPy's .npy, in one call each.
#pragma once

#include <weft/dtype/integer.hpp>
#include <weft/io/npy/values.hpp>
#include <weft/tensor/tensor.hpp>

namespace weft {
namespace detail {

/// Throws shape_error unless the array has a shape that these extents allow.
inline void check_npy_shape(const stored_tensor& array, std::span<const std::size_t> extents) {
    if (array.shape.size() != extents.size())
        fail<shape_error>(array.path(), ": shape is ", array.shape, ", which has ", array.shape.size(),
                          " axes, but the tensor has ", extents.size());
    for (std::size_t axis = 0; axis < extents.size(); ++axis)
        if (!may_equal(extents[axis], array.shape[axis]))
            fail<shape_error>(array.path(), ": shape is ", array.shape, ", but the tensor's type fixes axis ", axis,
                              " at ", extents[axis]);
}

template <class T>
concept numpy_dtype = std::is_arithmetic_v<T> || std::same_as<T, f16>;

/// Writes row-major elements that are in any memory space.
template <class Memory, class T>
void write_dense_npy(const std::filesystem::path& path, const T* elements, std::span<const std::size_t> sizes) {
    const std::size_t bytes = element_count(sizes) * sizeof(T);
    const buffer<host_memory> copy(std::same_as<Memory, host_memory> ? 0 : bytes);
    if (copy.size() > 0) Memory::download(copy.data(), elements, bytes);
    npy_writer file(path, dtype_name<T>, {sizes.begin(), sizes.end()});
    file.write({copy.size() > 0 ? copy.data() : reinterpret_cast<const std::byte*>(elements), bytes});
    file.finish();
}

}  // namespace detail

/// Reads a file as a tensor: `load_npy<f32, dyn, 3>(path)`, or with the tensor's type,
/// `load_npy<device_tensor<f32, dyn, 3>>(path)`. Floats are rounded to a float dtype; every other conversion is exact.
/// Throws shape_error for another rank or static extent, value_error for a value that the dtype lacks,
/// unsupported_error for an array that is not of plain numbers, and file_error.
template <class T, std::size_t... Extents>
auto load_npy(const std::filesystem::path& path) {
    using result_type = std::conditional_t<expression<T>, T, tensor<T, Extents...>>;
    using element = typename result_type::value_type;
    using memory = typename result_type::memory;
    static_assert(scalar_dtype<element>, "weft::load_npy: the dtype must be a scalar one; load f32, and assign that");
    const detail::npy_array array = detail::open_npy(path);
    detail::check_npy_shape(array.tensor, result_type::extents);
    shape<result_type::rank> sizes{};
    std::copy(array.tensor.shape.begin(), array.tensor.shape.end(), sizes.begin());
    result_type result(sizes);
    if constexpr (scalar_dtype<element> && std::same_as<memory, host_memory>) {
        detail::convert_npy(array, result.data());
    } else if constexpr (scalar_dtype<element>) {
        const detail::buffer<host_memory> converted(result.bytes());
        detail::convert_npy(array, reinterpret_cast<element*>(converted.data()));
        memory::upload(result.data(), converted.data(), result.bytes());
    }
    return result;
}

/// Writes a tensor, a view or an expression, from the host or a GPU. A dtype that NumPy lacks is written as f32. The
/// file appears whole or not at all. Throws file_error.
template <expression X>
void save_npy(const std::filesystem::path& path, const X& x) {
    using T = std::conditional_t<detail::numpy_dtype<typename X::value_type>, typename X::value_type, f32>;
    using memory = detail::home_of<X>;
    constexpr bool keeps_dtype = std::same_as<T, typename X::value_type>;
    if constexpr (keeps_dtype && requires { x.bytes(); }) {  // a tensor, which needs no executor
        detail::write_dense_npy<memory>(path, x.data(), x.shape());
    } else {
        if constexpr (keeps_dtype && requires { x.is_contiguous(); }) {
            if (x.is_contiguous()) return detail::write_dense_npy<memory>(path, x.data(), x.shape());
        }
        const detail::tensor_for<T, memory, X::extents> dense = x;
        detail::write_dense_npy<memory>(path, dense.data(), dense.shape());
    }
}

/// Writes a contiguous tensor or view as it is, and so needs no executor. Throws shape_error if there are gaps between
/// its elements, and as npy_writer does.
template <expression X>
requires scalar_dtype<typename X::value_type> && std::same_as<typename X::memory, host_memory>
void write_npy(const std::filesystem::path& path, const X& x) {
    if (!x.as_view().is_contiguous())
        detail::fail<shape_error>("write_npy: the view has gaps between its elements; use save_npy");
    detail::write_dense_npy<host_memory>(path, x.data(), x.shape());
}

}  // namespace weft
