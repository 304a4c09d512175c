// The inner loops of products with a vector.
#pragma once

#include <weft/cpu/simd/simd.hpp>

#include <algorithm>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// Pairs of rows of n floats: pair i starts at a + i * a_stride and at b + i * b_stride.
struct row_pairs {
    const float *a, *b;
    std::size_t a_stride, b_stride, n, count;
};

/// simd::reduce_each of vectors in which only the first Live lanes are not zero, without the work on the others.
template <std::size_t Live, std::size_t Count>
WEFT_INLINE simd::floats sum_each(const std::array<simd::floats, Count>& rows) {
    if constexpr (Live == simd::lanes) {
        return simd::reduce_each(rows, simd::plus);
    } else {
        std::array<simd::floats, Count / 2> joined_rows;
        WEFT_UNROLL
        for (std::size_t i = 0; i < Count / 2; ++i) joined_rows[i] = simd::zip_low(rows[i], rows[i + Count / 2]);
        return sum_each<2 * Live>(joined_rows);
    }
}

/// dot_pairs for the first `count` pairs, a multiple of the lanes, if they share one b that is shorter than a vector.
template <std::size_t Live>
WEFT_INLINE void dot_short_rows(const row_pairs& pairs, std::size_t count, float* out) {
    const simd::floats b = simd::load_first(pairs.b, pairs.n);
    const float* a = pairs.a;
    for (std::size_t first = 0; first < count; first += simd::lanes) {
        std::array<simd::floats, simd::lanes> products;
        WEFT_UNROLL
        for (std::size_t i = 0; i < simd::lanes; ++i)
            products[i] = simd::product(simd::load_first(a + (first + i) * pairs.a_stride, pairs.n), b);
        simd::store(out + first, sum_each<Live>(products) + simd::floats(0));  // no -0, as after a short chunk
    }
}

/// The same for rows of two with no gaps, which are taken apart in registers.
WEFT_INLINE void dot_twos(const row_pairs& pairs, std::size_t count, float* out) {
    const simd::floats b0(pairs.b[0]);
    const simd::floats b1(pairs.b[1]);
    for (std::size_t first = 0; first < count; first += simd::lanes) {
        simd::floats even = simd::load(pairs.a + 2 * first);
        simd::floats odd = simd::load(pairs.a + 2 * first + simd::lanes);
        WEFT_UNROLL
        for (std::size_t round = 1; round < simd::lanes; round *= 2) {
            const simd::floats low = simd::zip_low(even, odd);
            odd = simd::zip_high(even, odd);
            even = low;
        }
        simd::store(out + first, simd::product(even, b0) + simd::product(odd, b1) + simd::floats(0));
    }
}

/// out[i] = the sum of pair i's products.
template <class = void>
[[gnu::noinline]] void dot_pairs(const row_pairs pairs, float* out) {
    constexpr std::size_t together = 4;  // chains that hide an fma's latency, and streams from memory
    std::size_t first = 0;
    if (pairs.n < simd::lanes && pairs.b_stride == 0) {
        first = pairs.count - pairs.count % simd::lanes;
        if (pairs.n == 2 && pairs.a_stride == 2)
            dot_twos(pairs, first, out);
        else if (pairs.n <= simd::lanes / 4)
            dot_short_rows<simd::lanes / 4>(pairs, first, out);
        else
            dot_short_rows<simd::lanes>(pairs, first, out);
    }
    for (; first < pairs.count; first += simd::lanes) {
        const std::size_t count = std::min(simd::lanes, pairs.count - first);
        std::array<simd::floats, simd::lanes> totals;
        for (std::size_t group = 0; group < simd::lanes; group += together) {
            std::array<const float*, together> a, b;
            std::array<simd::floats, together> sums;
            WEFT_UNROLL
            for (std::size_t i = 0; i < together; ++i) {
                const std::size_t pair = first + std::min(group + i, count - 1);  // the last is repeated
                a[i] = pairs.a + pair * pairs.a_stride;
                b[i] = pairs.b + pair * pairs.b_stride;
                sums[i] = simd::floats(0);
            }
            simd::for_each_chunk(group < count ? pairs.n : 0, [&](auto chunk) WEFT_INLINE_LAMBDA {
                WEFT_UNROLL
                for (std::size_t i = 0; i < together; ++i)
                    sums[i] = simd::fma(chunk.load(a[i]), chunk.load(b[i]), sums[i]);
            });
            WEFT_UNROLL
            for (std::size_t i = 0; i < together; ++i) totals[group + i] = sums[i];
        }
        const simd::floats results = simd::reduce_each(totals, simd::plus);
        if (count == simd::lanes)
            simd::store(out + first, results);
        else
            simd::store_first(out + first, results, count);
    }
}

/// sums[i] = fma(lines[j][i], factors[j * factor_step], sums[i]) for each j in turn. `sums` is whole vectors.
template <std::size_t Count>
WEFT_INLINE void add_lines(const std::array<const float*, Count>& lines, const float* factors, std::size_t factor_step,
                           std::size_t n, bool from_zero, float* sums) {
    std::array<simd::floats, Count> weights;
    WEFT_UNROLL
    for (std::size_t j = 0; j < Count; ++j) weights[j] = simd::floats(factors[j * factor_step]);
    simd::for_each_chunk(n, [&](auto chunk) WEFT_INLINE_LAMBDA {
        simd::floats sum = from_zero ? simd::floats(0) : simd::load(sums + chunk.at);
        WEFT_UNROLL
        for (std::size_t j = 0; j < Count; ++j) sum = simd::fma(chunk.load(lines[j]), weights[j], sum);
        simd::store(sums + chunk.at, sum);
    });
}

/// to += line. Both are whole vectors.
inline void add_line(const float* line, std::size_t count, float* to) {
    for (std::size_t i = 0; i < count; i += simd::lanes) simd::store(to + i, simd::load(to + i) + simd::load(line + i));
}

/// The sum of the vectors, in the order in which simd::sum adds lanes.
template <std::size_t Count>
WEFT_INLINE simd::floats add_halves(const std::array<simd::floats, Count>& all) {
    if constexpr (Count == 1) {
        return all[0];
    } else {
        std::array<simd::floats, Count / 2> half;
        WEFT_UNROLL
        for (std::size_t i = 0; i < Count / 2; ++i) half[i] = all[i] + all[i + Count / 2];
        return add_halves(half);
    }
}

/// `count` outputs of a matrix whose n columns are contiguous and `step` apart, with dot_pairs' bits. What is a lane
/// there is a register here. If n is at most Chains, that many will do.
template <std::size_t Chains>
[[gnu::noinline]] void dot_columns(const float* matrix, std::size_t step, const float* vector, std::size_t n,
                                   std::size_t count, float* out) {
    const simd::floats zero(n % simd::lanes == 0 ? -0.0F : 0.0F);  // as a short chunk adds
    simd::for_each_chunk(count, [&](auto chunk) WEFT_INLINE_LAMBDA {
        std::array<simd::floats, Chains> sums;
        WEFT_UNROLL
        for (std::size_t i = 0; i < Chains; ++i) sums[i] = simd::floats(0);
        for (std::size_t k = 0; k < n; k += Chains) {
            WEFT_UNROLL
            for (std::size_t i = 0; i < Chains; ++i)
                if (k + i < n)
                    sums[i] = simd::fma(chunk.load(matrix + (k + i) * step), simd::floats(vector[k + i]), sums[i]);
        }
        chunk.store(out, add_halves(sums) + zero);
    });
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
