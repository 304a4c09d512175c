// Exact dot products of byte codes with int8 inputs, in the three ways that instruction sets allow.
#pragma once

#include <weft/cpu/matmul/byte_table.hpp>
#include <weft/cpu/matmul/grid_layout.hpp>
#include <weft/cpu/matmul/int8_activations.hpp>

namespace weft::detail::inline WEFT_ISA {

/// The little about a dtype that its inner loop depends on, once its codes are bytes of `Bits` bits.
template <int Bits, std::size_t Groups, bool HasOffset>
struct byte_scheme {
    static constexpr std::size_t groups = Groups, group_steps = slice_steps / Groups;
    static constexpr bool has_offset = HasOffset;
    static constexpr bool is_signed = simd::byte_dot_is_signed && Bits == 8;  // then each byte is its code less 128
    // Without byte_dot, products gather in 16 bits, which hold 8 steps of 4-bit codes (8 * 2 * 15 * 127 = 30,480),
    // 4 steps of 5-bit codes, 2 of 6-bit codes and 1 of 7-bit codes.
    static constexpr std::size_t run_steps = std::min<std::size_t>(group_steps, Bits == 8 ? 1 : 128 >> Bits);
    // Wider codes would saturate, so both sides are widened to 16 bits: exact, at half the rate.
    static constexpr bool is_wide = !simd::has_byte_dot && Bits == 8;
    using input = std::conditional_t<is_wide, int16_slice<Groups>, int8_slice<Groups>>;
};

/// Widths that this instruction set treats alike are made one, so that they share their loops.
constexpr int scheme_bits(int bits) {
    if (simd::has_byte_dot) return simd::byte_dot_is_signed && bits == 8 ? 8 : 4;
    return std::max(4, bits);
}

template <packed_dtype T>
using scheme_of = byte_scheme<scheme_bits(byte_bits<T>()), panel_layout<T>::slice_groups, packed_traits<T>::has_offset>;

/// The codes of one slice of `Vectors` vectors of rows, one to a byte.
template <class Scheme, std::size_t Vectors>
class byte_codes {
public:
    using input = typename Scheme::input;
    using vectors = std::array<simd::ints, Vectors>;
    template <std::size_t Tokens>
    using block = std::array<vectors, Tokens>;

    WEFT_INLINE void set(std::size_t step, std::size_t v, simd::ints bytes) {
        if constexpr (Scheme::is_signed) bytes = bytes ^ simd::ints(~0x7f7f7f7f);
        codes_[step][v] = Scheme::is_wide ? bytes & simd::ints(0x00ff00ff) : bytes;
        if constexpr (Scheme::is_wide) odd_codes_[step][v] = simd::high_bytes(bytes);
    }

    /// One group's dot products with Tokens inputs, plus each input's `start`.
    template <std::size_t Tokens>
    WEFT_INLINE block<Tokens> dot(const input* inputs, std::size_t group) const {
        if constexpr (simd::has_byte_dot)
            return dot_bytes<Tokens>(inputs, group);
        else if constexpr (Scheme::is_wide)
            return dot_wide<Tokens>(inputs, group);
        else
            return dot_in_runs<Tokens>(inputs, group);
    }

private:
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

    template <std::size_t Tokens>
    WEFT_INLINE block<Tokens> dot_bytes(const input* inputs, std::size_t group) const {
        block<Tokens> dots;
        const std::size_t first = group * Scheme::group_steps;
        for_block<Tokens>([&](std::size_t t, std::size_t v) WEFT_INLINE_LAMBDA {
            dots[t][v] = simd::byte_dot(inputs[t].start[group], codes_[first][v], four_inputs(inputs[t], first));
        });
        for_steps(first + 1, Scheme::group_steps - 1, [&](std::size_t step) WEFT_INLINE_LAMBDA {
            for_block<Tokens>([&](std::size_t t, std::size_t v) WEFT_INLINE_LAMBDA {
                dots[t][v] = simd::byte_dot(dots[t][v], codes_[step][v], four_inputs(inputs[t], step));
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
            const vectors even = in_registers(codes_[step]);
            const vectors odd = in_registers(odd_codes_[step]);
            for_block<Tokens>([&](std::size_t t, std::size_t v) WEFT_INLINE_LAMBDA {
                const std::int16_t* four = &inputs[t].wide_codes[4 * step];
                dots[t][v] = simd::accumulate(dots[t][v], simd::short_dot(even[v], simd::broadcast_word(four)) +
                                                              simd::short_dot(odd[v], simd::broadcast_word(four + 2)));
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
                pairs[t][v] = simd::pair_products(codes_[first][v], four_inputs(inputs[t], first));
            });
            for_steps(first + 1, Scheme::run_steps - 1, [&](std::size_t step) WEFT_INLINE_LAMBDA {
                const vectors w = in_registers(codes_[step]);
                vectors products;  // all of a token's come before its adds, which AMD's ports like better
                for_block<Tokens>([&](std::size_t t, std::size_t v) WEFT_INLINE_LAMBDA {
                    products[v] = simd::opaque(simd::pair_products(w[v], four_inputs(inputs[t], step)));
                    if (v + 1 < Vectors) return;
                    WEFT_UNROLL
                    for (std::size_t i = 0; i < Vectors; ++i) pairs[t][i] = simd::add_pairs(pairs[t][i], products[i]);
                });
            });
            for_block<Tokens>([&](std::size_t t, std::size_t v) WEFT_INLINE_LAMBDA {
                dots[t][v] = (run == 0 ? inputs[t].start[group] : dots[t][v]) + simd::widen_pairs(pairs[t][v]);
            });
        }
        return dots;
    }

    std::array<vectors, slice_steps> codes_;  // if wide, codes 0 and 2 of each step
    std::array<vectors, Scheme::is_wide ? slice_steps : 0> odd_codes_;
};

}  // namespace weft::detail::inline WEFT_ISA
