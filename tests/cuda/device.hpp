// What the CUDA tests share. They run on a GPU when nvcc builds them, and otherwise on the harness.
#pragma once

#include <weft/cuda.hpp>

#include <doctest/doctest.h>
#include <support/reference.hpp>
#include <support/values.hpp>

namespace weft::test {

using reference::numbers;
using device_matrix = device_tensor<f32, dyn, dyn>;

template <class T = f32, std::integral... Sizes>
auto device_from(const std::vector<float>& values, Sizes... sizes) {
    tensor<T, (static_cast<void>(sizeof(Sizes)), dyn)...> x(sizes...);
    encode<T>(values, {reinterpret_cast<std::byte*>(x.data()), x.bytes()});
    return to_device(x);
}

inline std::vector<float> normal_values(std::uint64_t seed, std::size_t count, float deviation = 1) {
    std::vector<float> values(count);
    fill_normal(values, seed, deviation);
    return values;
}

template <class T = f32, std::integral... Sizes>
auto device_normal(std::uint64_t seed, Sizes... sizes) {
    return device_from<T>(normal_values(seed, (static_cast<std::size_t>(sizes) * ... * 1)), sizes...);
}

/// A tensor's or an expression's elements, in float64.
template <expression X>
numbers read(const X& x) {
    return dense_values(to_host(x));
}

/// f(i) for each i below `count`.
numbers table_of(std::size_t count, const auto& f) {
    numbers all(count);
    for (std::size_t i = 0; i < count; ++i) all[i] = f(i);
    return all;
}

}  // namespace weft::test
