// What weights of any dtype must do on the CPU.
#pragma once

#include <doctest/doctest.h>
#include <support/numbers.hpp>
#include <support/random_blocks.hpp>
#include <support/reference.hpp>

namespace weft::test {

/// Inputs that int8 holds exactly, so that the integer loop has the same right answer as the float one.
inline tensor<f32, dyn, dyn> exact_in_int8(std::size_t tokens, std::size_t inputs) {
    tensor<f32, dyn, dyn> x = normal(1, tokens, inputs);
    for (std::size_t i = 0; i < x.size(); ++i) {
        const float code = i % inputs % 32 == 3 ? -127 : std::clamp(std::round(x.data()[i] * 60), -127.0F, 127.0F);
        x.data()[i] = std::ldexp(code, -9 - static_cast<int>((i / inputs + i % inputs / 32) % 3));
    }
    return x;
}

inline tensor<f32, dyn, dyn> multiply(const cpu_options& options, const tensor<f32, dyn, dyn>& x, const any_weights& w,
                                      std::size_t chunk = 1000) {
    cpu_executor cpu(options);
    tensor<f32, dyn, dyn> y(x.extent(0), w.rows());
    for (std::size_t first = 0; first < x.extent(0); first += chunk) {
        const std::size_t end = std::min(x.extent(0), first + chunk);
        slice(y, first, end).on(cpu) = linear(slice(x, first, end), w);
    }
    return y;
}

inline void check_weights(const any_weights& w, const std::vector<double>& decoded, bool rounds_inputs) {
    CAPTURE(w.rows());
    const tensor<i32, dyn> last{static_cast<i32>(w.rows() - 1)};
    CHECK(values(embedding(last, w)) == reference::part(decoded, w.rows() - 1, w.columns()));
    const tensor<f32, dyn, dyn> exact = exact_in_int8(11, w.columns());
    const tensor<f32, dyn, dyn> x = normal(2, 71, w.columns()) / 8;
    const std::vector<double> right = reference::linear(values(x), decoded, w.columns());
    for (const auto activations : {activation_dtype::int8, activation_dtype::float32}) {
        CHECK(max_error(multiply({1, activations}, exact, w), reference::linear(values(exact), decoded, w.columns())) <
              2e-5);
        const tensor<f32, dyn, dyn> y = multiply({1, activations}, x, w);
        const bool rounded = rounds_inputs && activations == activation_dtype::int8;
        CHECK(max_error(y, right) < (rounded ? 0.1 : 2e-5));
        CHECK((max_error(y, right) > 1e-3) == rounded);
        for (const std::size_t chunk : {1U, 2U, 4U, 7U, 9U})
            CHECK(test::same_bits(y, multiply({1, activations}, x, w, chunk)));
        CHECK(test::same_bits(y, multiply({3, activations}, x, w)));
    }
}

/// Checks random weights of at least so many columns.
template <dtype T>
void check_dtype(std::size_t rows, std::size_t columns) {
    CAPTURE(dtype_name<T>);
    const tensor<T, dyn, dyn> blocks = random_blocks<T>(3, rows, detail::round_up(columns, block_size<T>));
    std::vector<float> decoded(blocks.size());
    decode<T>({reinterpret_cast<const std::byte*>(blocks.data()), blocks.bytes()}, decoded);
    check_weights(any_weights(blocks), {decoded.begin(), decoded.end()},
                  packed_dtype<T> && !detail::scaled_fp8_dtype<T>);
}

}  // namespace weft::test
