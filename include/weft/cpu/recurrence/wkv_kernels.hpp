// One token of each RWKV recurrence, on a state that is advanced in place. `y` overlaps nothing else.
// The order of every sum depends on n alone, so neither threads nor the cutting of a prompt can change a bit.
#pragma once

#include <weft/cpu/simd/math.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// exp(a - top) and exp(b - top), where top = max(a, b). One of them is 1, so one exp gives both.
struct scaled_pair {
    WEFT_INLINE scaled_pair(simd::floats a, simd::floats b) {
        const simd::floats lesser = simd::exp(-xsimd::abs(a - b));
        first = xsimd::select(a > b, simd::floats(1), lesser);
        second = xsimd::select(a > b, lesser, simd::floats(1));
        top = xsimd::select(a > b, a, b);
    }
    simd::floats first, second, top;
};

/// y = (e^p a + e^(u+k) v) / (e^p b + e^(u+k)), and then e^p a = e^(p+w) a + e^k v and e^p b = e^(p+w) b + e^k.
/// All are [n].
template <class = void>
[[gnu::noinline]] void wkv4_token(std::size_t n, float* numerators, float* denominators, float* exponents, float* y,
                                  const float* k, const float* v, const float* w, const float* u) {
    simd::for_each_chunk(n, [&](auto chunk) WEFT_INLINE_LAMBDA {
        const simd::floats a = chunk.load(numerators);
        const simd::floats b = chunk.load(denominators);
        const simd::floats p = chunk.load(exponents);
        const simd::floats key = chunk.load(k);
        const simd::floats value = chunk.load(v);
        const scaled_pair now(p, chunk.load(u) + key);
        chunk.store(y, simd::divide(simd::fma(now.first, a, simd::product(now.second, value)),
                                    simd::fma(now.first, b, now.second)));
        const scaled_pair next(p + chunk.load(w), key);
        chunk.store(numerators, simd::fma(next.first, a, simd::product(next.second, value)));
        chunk.store(denominators, simd::fma(next.first, b, next.second));
        chunk.store(exponents, next.top);
    });
}

/// y[j] = v[j] sum(r u k) + sum over i of r[i] S[i, j], and then S[i, j] = w[i] S[i, j] + k[i] v[j].
/// S is [n, n] and the others are [n]. Each lane has a column, and sums it from the top.
template <class = void>
[[gnu::noinline]] void wkv6_token(std::size_t n, float* state, float* y, const float* r, const float* k, const float* v,
                                  const float* w, const float* u) {
    const auto add_bonus = [&](simd::floats sum, auto chunk) {
        return simd::fma(simd::product(chunk.load(r), chunk.load(u)), chunk.load(k), sum);
    };
    const simd::floats bonus(simd::fold(n, 0, add_bonus, simd::plus));
    const auto advance = [&]<class Chunk, std::size_t Count>(const std::array<Chunk, Count>& chunks) {
        std::array<simd::floats, Count> values;
        std::array<simd::floats, Count> sums;
        WEFT_UNROLL
        for (std::size_t c = 0; c < Count; ++c) {
            values[c] = chunks[c].load(v);
            sums[c] = simd::product(values[c], bonus);
        }
        for (std::size_t i = 0; i < n; ++i) {
            const simd::floats receptance(r[i]);
            const simd::floats key(k[i]);
            const simd::floats decay(w[i]);
            WEFT_UNROLL
            for (std::size_t c = 0; c < Count; ++c) {
                const simd::floats old = chunks[c].load(state + i * n);
                sums[c] = simd::fma(receptance, old, sums[c]);
                chunks[c].store(state + i * n, simd::fma(decay, old, simd::product(key, values[c])));
            }
        }
        WEFT_UNROLL
        for (std::size_t c = 0; c < Count; ++c) chunks[c].store(y, sums[c]);
    };
    // Four vectors at a time share each broadcast, and hide the latency of their sums.
    constexpr std::size_t lanes = simd::lanes;
    std::size_t at = 0;
    for (; at + 4 * lanes <= n; at += 4 * lanes)
        advance(std::array<simd::whole_chunk, 4>{{{at}, {at + lanes}, {at + 2 * lanes}, {at + 3 * lanes}}});
    for (; at + lanes <= n; at += lanes) advance(std::array{simd::whole_chunk{at}});
    if (at < n) advance(std::array{simd::short_chunk{at, n - at}});
}

/// s[i] = sum over j of S[i, j] kappa[j], then S[i, j] = S[i, j] w[j] - s[i] kappa[j] a[j] + v[i] k[j], and then
/// y[i] = sum over j of S[i, j] r[j]. S is [n, n] and the others are [n].
/// Rows go a vector's worth at a time, so that their sums across lanes are taken together.
template <class = void>
WEFT_INLINE void delta_rule(std::size_t n, float* state, float* y, const float* r, const float* k, const float* v,
                            const float* w, const float* kappa, const float* a) {
    simd::for_each_chunk(n, [&](auto rows) WEFT_INLINE_LAMBDA {
        std::array<simd::floats, simd::lanes> sums;
        const auto for_each_row = [&](auto body) WEFT_INLINE_LAMBDA {
            float* row = state + rows.at * n;
            WEFT_UNROLL
            for (std::size_t i = 0; i < simd::lanes; ++i, row += n) {
                if constexpr (std::same_as<decltype(rows), simd::short_chunk>)
                    if (i == rows.count) break;
                body(i, row);
            }
        };
        const auto take_sums = [&]() WEFT_INLINE_LAMBDA { return simd::reduce_each(sums, simd::plus); };
        const auto clear_sums = [&]() WEFT_INLINE_LAMBDA {
            WEFT_UNROLL
            for (std::size_t i = 0; i < simd::lanes; ++i) sums[i] = simd::floats(0);
        };

        clear_sums();
        simd::for_each_chunk(n, [&](auto columns) WEFT_INLINE_LAMBDA {
            const simd::floats unit_key = columns.load(kappa);
            for_each_row([&](std::size_t i, const float* row)
                             WEFT_INLINE_LAMBDA { sums[i] = simd::fma(columns.load(row), unit_key, sums[i]); });
        });
        const auto removed = simd::to_array(-take_sums());

        clear_sums();
        simd::for_each_chunk(n, [&](auto columns) WEFT_INLINE_LAMBDA {
            const simd::floats decay = columns.load(w);
            const simd::floats rate = simd::product(columns.load(kappa), columns.load(a));
            const simd::floats key = columns.load(k);
            const simd::floats receptance = columns.load(r);
            for_each_row([&](std::size_t i, float* row) WEFT_INLINE_LAMBDA {
                const simd::floats kept =
                    simd::fma(simd::floats(removed[i]), rate, simd::product(columns.load(row), decay));
                const simd::floats next = simd::fma(simd::floats(v[rows.at + i]), key, kept);
                columns.store(row, next);
                sums[i] = simd::fma(next, receptance, sums[i]);
            });
        });
        rows.store(y, take_sums());
    });
}

template <class = void>
[[gnu::noinline]] void wkv7_token(std::size_t n, float* state, float* y, const float* r, const float* k, const float* v,
                                  const float* w, const float* kappa, const float* a) {
    // Published models have heads of 64. With that known, the rows are fixed offsets, and need no register each.
    if (n == 64) return delta_rule(64, state, y, r, k, v, w, kappa, a);
    delta_rule(n, state, y, r, k, v, w, kappa, a);
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
