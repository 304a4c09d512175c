// The matmul's integer inner loop. Sums within a group are exact, and each output is one float chain over the groups:
//     total = fma(dot * input scale, weight scale, total),  then  total = fma(-sum of inputs, weight offset, total)
#pragma once

#include <weft/cpu/int8_activations.hpp>
#include <weft/cpu/panel_job.hpp>

namespace weft::detail::inline WEFT_ISA {

/// The little about a dtype that its inner loop depends on, once its codes are bytes of `Bits` bits.
template <int Bits, std::size_t Groups, bool HasOffset>
struct byte_scheme {
    static constexpr std::size_t groups = Groups, group_steps = slice_steps / Groups;
    static constexpr bool has_offset = HasOffset;
    static constexpr bool is_signed = simd::byte_dot_is_signed && Bits == 8;  // then each byte is its code less 128
    // Without byte_dot, products gather in 16 bits, which hold 8 steps of 4-bit codes (8 * 2 * 15 * 127 = 30,480),
    // 4 steps of 5-bit codes and 2 of 6-bit codes.
    static constexpr std::size_t run_steps = std::min<std::size_t>(group_steps, Bits == 6 ? 2 : Bits == 5 ? 4 : 8);
    // Wider codes would saturate, so both sides are widened to 16 bits: exact, at half the rate.
    static constexpr bool is_wide = !simd::has_byte_dot && Bits > 6;
    using input = std::conditional_t<is_wide, int16_slice<Groups>, int8_slice<Groups>>;
};

template <packed_dtype T>
inline constexpr int byte_bits = packed_traits<T>::has_values ? 8 : std::max(4, dtype_traits<T>::code_bits);

template <packed_dtype T>
using scheme_of = byte_scheme<byte_bits<T>, panel_layout<T>::slice_groups, packed_traits<T>::has_offset>;

/// One slice of `Vectors` vectors of rows, unpacked to bytes.
template <class Scheme, std::size_t Vectors>
struct byte_slice {
    using input = typename Scheme::input;
    using vectors = std::array<simd::ints, Vectors>;

    std::array<vectors, slice_steps> codes;  // if wide, codes 0 and 2 of each step
    std::array<vectors, Scheme::is_wide ? slice_steps : 0> odd_codes;
    std::array<std::array<simd::floats, Vectors>, Scheme::groups> scale, offset;

    template <packed_dtype T>
    WEFT_INLINE void unpack(const slice_reader<T>& reader, std::size_t v) {
        WEFT_UNROLL
        for (std::size_t step = 0; step < slice_steps; ++step) {
            simd::ints bytes = reader.codes(step);
            if constexpr (packed_traits<T>::has_values) bytes = simd::look_up_bytes(unsigned_values<T>.data(), bytes);
            if constexpr (Scheme::is_signed) bytes = bytes ^ simd::ints(~0x7f7f7f7f);
            codes[step][v] = Scheme::is_wide ? bytes & simd::ints(0x00ff00ff) : bytes;
            if constexpr (Scheme::is_wide) odd_codes[step][v] = simd::high_bytes(bytes);
        }
        WEFT_UNROLL
        for (std::size_t group = 0; group < Scheme::groups; ++group) {
            scale[group][v] = reader.scale(group);
            if constexpr (Scheme::has_offset) offset[group][v] = reader.offset(group);
        }
    }

    /// Adds this slice's products with Tokens inputs to the sums, which total(token, vector) points at.
    template <std::size_t Tokens, class Total>
    WEFT_INLINE void tile(const input* inputs, Total total) const {
        WEFT_UNROLL
        for (std::size_t group = 0; group < Scheme::groups; ++group) {
            const auto dots = dot<Tokens>(inputs, group);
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
        for_each_token_tile<simd::integer_tile_tokens>(
            job.tokens, [&](auto size, std::size_t first) WEFT_INLINE_LAMBDA {
                next.step();
                asm volatile("" ::: "memory");  // or the compiler hoists the slice out of this loop, and spills it
                tile<size>(inputs + first, [&](std::size_t t, std::size_t v)
                                               WEFT_INLINE_LAMBDA { return set.sums(v) + (first + t) * stride; });
            });
    }

private:
    template <std::size_t Tokens>
    using block = std::array<std::array<simd::ints, Vectors>, Tokens>;

    template <class T>
    static constexpr auto unsigned_values = [] {
        std::array<std::uint8_t, 16> table{};
        for (std::size_t i = 0; i < dtype_traits<T>::values.size(); ++i)
            table[i] = static_cast<std::uint8_t>(dtype_traits<T>::values[i] + 128);
        return table;
    }();

    /// Calls step(i) for `count` steps from `first`.
    template <class Step>
    WEFT_INLINE static void for_steps(std::size_t first, std::size_t count, Step step) {
        if constexpr (Vectors == 1) {
            WEFT_UNROLL
            for (std::size_t i = 0; i < count; ++i) step(first + i);
        } else {  // a prompt's tile gains nothing from unrolling, and would compile slowly
#pragma GCC unroll 1
            for (std::size_t i = 0; i < count; ++i) step(first + i);
        }
    }

    /// Or the compiler reads them from memory at each use, and runs out of loads.
    WEFT_INLINE static vectors in_registers(const vectors& from) {
        vectors loaded;
        WEFT_UNROLL
        for (std::size_t v = 0; v < Vectors; ++v) loaded[v] = Vectors == 1 ? from[v] : simd::opaque(from[v]);
        return loaded;
    }

    /// Calls visit(t, v) over a block.
    template <std::size_t Tokens, class Visit>
    WEFT_INLINE static void for_block(Visit visit) {
        WEFT_UNROLL
        for (std::size_t i = 0; i < Tokens * Vectors; ++i) visit(i / Vectors, i % Vectors);
    }

    WEFT_INLINE static simd::ints four_inputs(const input& from, std::size_t step) {
        return simd::broadcast_word(&from.codes[4 * step]);
    }

    /// Each of these three gives one group's integer dot products, plus each input's `start`.
    template <std::size_t Tokens>
    WEFT_INLINE block<Tokens> dot_bytes(const input* inputs, std::size_t group) const {
        block<Tokens> dots;
        const std::size_t first = group * Scheme::group_steps;
        for_block<Tokens>([&](std::size_t t, std::size_t v) WEFT_INLINE_LAMBDA {
            dots[t][v] = simd::byte_dot(inputs[t].start[group], codes[first][v], four_inputs(inputs[t], first));
        });
        for_steps(first + 1, Scheme::group_steps - 1, [&](std::size_t step) WEFT_INLINE_LAMBDA {
            for_block<Tokens>([&](std::size_t t, std::size_t v) WEFT_INLINE_LAMBDA {
                dots[t][v] = simd::byte_dot(dots[t][v], codes[step][v], four_inputs(inputs[t], step));
            });
        });
        return dots;
    }

    template <std::size_t Tokens>
    WEFT_INLINE block<Tokens> dot_wide(const input* inputs, std::size_t group) const {
        block<Tokens> dots;
        for_block<Tokens>([&](std::size_t t, std::size_t v)
                              WEFT_INLINE_LAMBDA { dots[t][v] = inputs[t].start[group]; });
        for_steps(group * Scheme::group_steps, Scheme::group_steps, [&](std::size_t step) WEFT_INLINE_LAMBDA {
            const vectors even = in_registers(codes[step]);
            const vectors odd = in_registers(odd_codes[step]);
            for_block<Tokens>([&](std::size_t t, std::size_t v) WEFT_INLINE_LAMBDA {
                const std::int16_t* four = &inputs[t].wide_codes[4 * step];
                dots[t][v] = simd::opaque(dots[t][v] + (simd::short_dot(even[v], simd::broadcast_word(four)) +
                                                        simd::short_dot(odd[v], simd::broadcast_word(four + 2))));
            });
        });
        return dots;
    }

    template <std::size_t Tokens>
    WEFT_INLINE block<Tokens> dot_in_runs(const input* inputs, std::size_t group) const {
        block<Tokens> dots;
        WEFT_UNROLL
        for (std::size_t run = 0; run < Scheme::group_steps; run += Scheme::run_steps) {
            const std::size_t first = group * Scheme::group_steps + run;
            block<Tokens> pairs;
            for_block<Tokens>([&](std::size_t t, std::size_t v) WEFT_INLINE_LAMBDA {
                pairs[t][v] = simd::pair_products(codes[first][v], four_inputs(inputs[t], first));
            });
            for_steps(first + 1, Scheme::run_steps - 1, [&](std::size_t step) WEFT_INLINE_LAMBDA {
                const vectors w = in_registers(codes[step]);
                vectors products;  // all of a token's come before its adds, which AMD's ports like better
                for_block<Tokens>([&](std::size_t t, std::size_t v) WEFT_INLINE_LAMBDA {
                    products[v] = simd::opaque(simd::pair_products(w[v], four_inputs(inputs[t], step)));
                    if (v + 1 < Vectors) return;
                    WEFT_UNROLL
                    for (std::size_t i = 0; i < Vectors; ++i) pairs[t][i] = simd::add_pairs(pairs[t][i], products[i]);
                });
            });
            for_block<Tokens>([&](std::size_t t, std::size_t v) WEFT_INLINE_LAMBDA {
                dots[t][v] = (run == 0 ? inputs[t].start[group] : dots[t][v]) + simd::widen_pairs(pairs[t][v], 1);
            });
        }
        return dots;
    }

    template <std::size_t Tokens>
    WEFT_INLINE block<Tokens> dot(const input* inputs, std::size_t group) const {
        if constexpr (simd::has_byte_dot)
            return dot_bytes<Tokens>(inputs, group);
        else if constexpr (Scheme::is_wide)
            return dot_wide<Tokens>(inputs, group);
        else
            return dot_in_runs<Tokens>(inputs, group);
    }
};

/// For a few tokens, each slice goes from memory through registers to the sums. `tokens` may be an integral_constant.
template <packed_dtype T>
[[gnu::noinline]] void multiply_few_tokens(const panel_job& job, const auto tokens) {
    const std::size_t stride = job.out_stride;
    using slice_type = byte_slice<scheme_of<T>, 1>;
    constexpr std::size_t slice_bytes = panel_layout<T>::slice_bytes;
    const auto* inputs = reinterpret_cast<const typename slice_type::input*>(job.activations);
    for_each_panel_set<decode_streams>(
        job.panels, job.panel_bytes, job.panel_count, job.out, [&](const auto& set) WEFT_INLINE_LAMBDA {
            for (std::size_t slice = 0; slice < job.slices; ++slice) {
                const auto* const input = inputs + slice * tokens;
                const auto first = *input;  // a copy, which the compiler may keep in registers
                for (std::size_t p = 0; p < decode_streams; ++p) {
                    WEFT_UNROLL
                    for (std::size_t line = 0; line < slice_bytes; line += simd::line_bytes)
                        simd::prefetch(set.data[p], slice * slice_bytes + prefetch_bytes + line);
                    for (std::size_t v = 0; v < panel_vectors; ++v) {
                        slice_type unpacked;
                        unpacked.unpack(slice_reader<T>(set.data[p], slice, v), 0);
                        for (std::size_t t = 0; t < tokens; ++t) {
                            float* sums = set.out[p] + t * stride + v * simd::lanes;
                            unpacked.template tile<1>(std::is_class_v<decltype(tokens)> ? &first : input + t,
                                                      [&](std::size_t, std::size_t)
                                                          WEFT_INLINE_LAMBDA { return sums; });
                        }
                    }
                }
            }
        });
}

/// For more, each slice is unpacked once into the first-level cache, so a dtype that is awkward to unpack costs little.
template <packed_dtype T>
void multiply_integers(const panel_job& job) {
    if (job.tokens == 1) return multiply_few_tokens<T>(job, std::integral_constant<std::size_t, 1>{});
    if (job.tokens <= few_tokens) return multiply_few_tokens<T>(job, job.tokens);
    using slice_type = byte_slice<scheme_of<T>, tile_vectors>;
    constexpr std::size_t slice_bytes = panel_layout<T>::slice_bytes;
    const std::size_t bytes_per_tile = divide_up(slice_bytes, divide_up(job.tokens, simd::integer_tile_tokens));
    const auto* inputs = reinterpret_cast<const typename slice_type::input*>(job.activations);
    slice_type unpacked;
    for_each_panel_set<simd::tile_panels>(job.panels, job.panel_bytes, job.panel_count, job.out, [&](const auto& set) {
        for (std::size_t slice = 0; slice < job.slices; ++slice) {
            for (std::size_t v = 0; v < tile_vectors; ++v)
                unpacked.unpack(slice_reader<T>(set.data[v / panel_vectors], slice, v), v);
            unpacked.multiply(set, inputs + slice * job.tokens, job,
                              slice_prefetcher::after(set, slice, slice_bytes, bytes_per_tile));
        }
    });
}

/// Whether every level of a dtype is an integer, as the integer loop needs.
template <class T>
concept integer_levels = packed_dtype<T> &&(!packed_traits<T>::has_values || requires {
    requires std::same_as<typename decltype(dtype_traits<T>::values)::value_type, std::int8_t>;
});

template <integer_levels T>
constexpr panel_kernel integer_kernel() {
    constexpr std::size_t groups = scheme_of<T>::groups;
    constexpr int zero_code =
        packed_traits<T>::zero_code + (packed_traits<T>::has_values ? 128 : 0) - (scheme_of<T>::is_signed ? 128 : 0);
    constexpr auto pack = scheme_of<T>::is_wide ? pack_int16<groups> : pack_int8<groups>;
    return {{pack, sizeof(typename scheme_of<T>::input), zero_code}, multiply_integers<T>};
}

}  // namespace weft::detail::inline WEFT_ISA
