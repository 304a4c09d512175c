// Matrices of any dtype, even one that floats cannot be encoded in.
#pragma once

#include <weft/dtype/builtin.hpp>

#include <support/values.hpp>

#include <random>

namespace weft::test {

/// Whether the largest weight that a block's scales allow is from 1 to 4.
template <packed_dtype T>
bool has_fair_scales(const block_t<T>& block) {
    using packed = detail::packed_traits<T>;
    float level = 0;
    for (int code = 0; code < 1 << dtype_traits<T>::code_bits; ++code)
        level = std::max(level, std::abs(packed::level(code)));
    float scale = 0;
    for (std::size_t g = 0; g < block_size<T> / dtype_traits<T>::group_size; ++g)
        scale = std::max(scale, std::abs(packed::group_scale(block, g)));
    return scale * level >= 1 && scale * level <= 4;
}

/// Blocks of normal values if T has an encoder, and otherwise of random bits with weights of about that size.
template <dtype T>
tensor<T, dyn, dyn> random_blocks(std::uint64_t seed, std::size_t rows, std::size_t columns, float deviation = 1) {
    tensor<T, dyn, dyn> matrix(rows, columns);
    if constexpr (writable_dtype<T>) {
        std::vector<float> values(rows * columns);
        fill_normal(values, seed, deviation);
        encode<T>(values, {reinterpret_cast<std::byte*>(matrix.data()), matrix.bytes()});
    } else {
        using packed = detail::packed_traits<T>;
        std::minstd_rand bits(static_cast<std::uint32_t>(seed));
        for (std::size_t b = 0; b < rows * columns / block_size<T>; ++b) {
            block_t<T>& block = matrix.data()[b];
            const std::size_t place = packed::has_row_scale ? b / (columns / block_size<T>) : b;
            do {
                for (std::byte& byte : std::as_writable_bytes(std::span(&block, 1))) {
                    byte = static_cast<std::byte>(bits() >> 8);
                    if (packed::has_float_codes && (byte | std::byte{0x80}) == std::byte{0xff}) byte = {};  // no NaN
                }
                if constexpr (requires { requires std::same_as<decltype(block.scale), float>; })
                    block.scale = static_cast<float>(3 + place % 5) / 999;
            } while (!has_fair_scales<T>(block));
        }
    }
    return matrix;
}

}  // namespace weft::test
