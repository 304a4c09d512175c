// The matmul's integer inner loop. Sums within a group are exact, and each output is one float chain over the groups:
//     total = fma(dot * input scale, weight scale, total),  then  total = fma(-sum of inputs, weight offset, total)
#pragma once

#include <weft/cpu/matmul/byte_codes.hpp>
#include <weft/cpu/matmul/byte_table.hpp>
#include <weft/cpu/matmul/slice_reader.hpp>

namespace weft::detail::inline WEFT_ISA {

/// One slice of `Vectors` vectors of rows, unpacked to bytes.
template <class Scheme, std::size_t Vectors>
struct byte_slice {
    using input = typename Scheme::input;

    byte_codes<Scheme, Vectors> codes;
    std::array<std::array<simd::floats, Vectors>, Scheme::groups> scale, offset;

    template <packed_dtype T>
    WEFT_INLINE void unpack(const slice_reader<T>& reader, std::size_t v) {
        WEFT_UNROLL
        for (std::size_t step = 0; step < slice_steps; ++step) {
            simd::ints bytes = reader.codes(step);
            if constexpr (packed_traits<T>::has_values)
                bytes = simd::look_up_bytes(byte_table_of<T>.bytes.data(), bytes);
            codes.set(step, v, bytes);
        }
        WEFT_UNROLL
        for (std::size_t group = 0; group < Scheme::groups; ++group) {
            scale[group][v] = reader.scale(group);
            if constexpr (float_table<T>) scale[group][v] = simd::product(scale[group][v], byte_table_of<T>.unit);
            if constexpr (Scheme::has_offset) offset[group][v] = reader.offset(group);
        }
    }

    /// Adds this slice's products with Tokens inputs to the sums, which total(token, vector) points at.
    template <std::size_t Tokens, class Total>
    WEFT_INLINE void tile(const input* inputs, Total total) const {
        WEFT_UNROLL
        for (std::size_t group = 0; group < Scheme::groups; ++group) {
            const auto dots = codes.template dot<Tokens>(inputs, group);
            WEFT_UNROLL
            for (std::size_t t = 0; t < Tokens; ++t) {
                const simd::floats input_scale(inputs[t].scale);
                const simd::floats input_bias(inputs[t].bias);
                const simd::floats minus_sum(inputs[t].minus_sum[group]);
                WEFT_UNROLL
                for (std::size_t v = 0; v < Vectors; ++v) {
                    const simd::floats biased = simd::from_bits(dots[t][v]);
                    const simd::floats scaled = simd::has_fma ? simd::fma(biased, input_scale, input_bias)
                                                              : simd::product(biased - simd::integer_bias, input_scale);
                    simd::floats sum = simd::fma(scaled, scale[group][v], simd::load(total(t, v)));
                    if constexpr (Scheme::has_offset) sum = simd::fma(minus_sum, offset[group][v], sum);
                    simd::store(total(t, v), sum);
                }
            }
        }
    }

    /// Lets a block of tokens pass by. It is compiled once for all the dtypes of a scheme.
    [[gnu::noinline]] void multiply(const panel_set<simd::tile_panels> set, const input* inputs, const panel_job& job,
                                    slice_prefetcher next) const {
        const std::size_t stride = job.out_stride;
        for_each_token_tile<simd::integer_tile_tokens, false>(
            job.tokens, [&](auto size, std::size_t first) WEFT_INLINE_LAMBDA {
                next.step();
                asm volatile("" ::: "memory");  // or the compiler hoists the slice out of this loop, and spills it
                tile<size>(inputs + first, [&](std::size_t t, std::size_t v)
                                               WEFT_INLINE_LAMBDA { return set.sums(v) + (first + t) * stride; });
            });
    }
};

}  // namespace weft::detail::inline WEFT_ISA
