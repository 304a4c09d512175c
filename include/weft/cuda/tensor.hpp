// Tensors, views and weights on a GPU, and copies to and from the host.
#pragma once

#include <weft/cuda/executor.hpp>

namespace weft {

template <class T, std::size_t... Extents>
using device_tensor = basic_tensor<T, device_memory, Extents...>;

template <class T, std::size_t... Extents>
using device_view = basic_view<T, device_memory, Extents...>;

template <class T, std::size_t Rows, std::size_t Columns>
using device_weights = basic_weights<T, device_memory, Rows, Columns>;

template <class T, std::size_t Rows, std::size_t Columns>
using device_stacked_weights = basic_stacked_weights<T, device_memory, Rows, Columns>;

namespace detail::cuda {

template <class To, class X>
auto moved_to(const X& x, const auto& move) {
    tensor_for<typename X::value_type, To, X::extents> result(x.shape());
    if constexpr (requires { x.bytes(); })
        move(result.data(), x.data(), result.bytes());
    else
        move(result.data(), eval(x).data(), result.bytes());
    return result;
}

}  // namespace detail::cuda

/// A copy on the device of a host tensor, with its dtype and extents. A view or an expression is evaluated first, which
/// needs <weft/weft.hpp>. Throws cuda_error.
template <expression X>
auto to_device(const X& x) {
    static_assert(std::same_as<detail::home_of<X>, host_memory>, "weft::to_device: the values must be on the host");
    if constexpr (std::is_void_v<typename X::memory>)  // such as zeros or rand, which are made there
        return detail::tensor_for<typename X::value_type, device_memory, X::extents>(x);
    else
        return detail::cuda::moved_to<device_memory>(x, device_memory::upload);
}

/// A copy on the host of a tensor, view or expression on the device. It waits for the work so far. Throws cuda_error.
template <expression X>
auto to_host(const X& x) {
    static_assert(std::same_as<typename X::memory, device_memory>, "weft::to_host: the values must be on the device");
    return detail::cuda::moved_to<host_memory>(x, device_memory::download);
}

}  // namespace weft
