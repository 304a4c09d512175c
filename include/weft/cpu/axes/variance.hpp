// Sums of squared deviations from the mean, in one reading of the input.
//
// A piece is gone over twice while it is in the cache. Its rounded mean is the centre c, and with d = x - c its true
// mean is c + sum(d) / n and its squared deviations are sum(d^2) - sum(d)^2 / n. Pieces are then joined in f64.
#pragma once

#include <weft/cpu/axes/folds.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// Each piece gives its centre, its mean less that, and its squared deviations.
template <class T = f32>
struct deviation_kernels {
    using total = fold_kernels<reduction::sum, T>;

    WEFT_INLINE static simd::floats corrected(simd::floats squares, simd::floats sum, simd::floats offset) {
        const simd::floats excess = simd::product(sum, offset);
        const auto overflowed = squares > simd::floats(std::numeric_limits<float>::max());
        return xsimd::select(overflowed, squares, simd::at_least(simd::floats(0), squares - excess));
    }

    static void along(const piece& p) {
        const auto n = static_cast<float>(p.length);
        for (std::size_t i = 0; i < p.count; ++i) {
            const float* x = p.words + i * p.stride;
            const float centre = total::of_line(x, p.length) / n;
            const auto deviation = [&](auto chunk) WEFT_INLINE_LAMBDA {
                return chunk.padded(chunk.load(x) - simd::floats(centre), 0);
            };
            simd::floats sums(0);
            const auto add = [&](simd::floats squares, auto chunk) WEFT_INLINE_LAMBDA {
                sums += deviation(chunk);
                return simd::fma(deviation(chunk), deviation(chunk), squares);
            };
            const float squares = simd::fold(p.length, 0, add, simd::plus);
            const float sum = simd::sum(sums);
            p.out[i] = centre;
            p.out[p.plane + i] = sum / n;
            p.out[2 * p.plane + i] = simd::to_array(corrected(squares, sum, sum / n))[0];
        }
    }

    static void across(const piece& p) {
        const simd::floats n(static_cast<float>(p.length));
        simd::for_each_chunk(p.count, [p, n](auto chunk) WEFT_INLINE_LAMBDA {
            const simd::floats centre = simd::divide(total::of_columns(p, chunk), n);
            simd::floats sum(0);
            simd::floats squares(0);
            for (std::size_t i = 0; i < p.length; ++i) {
                const simd::floats deviation = chunk.load(p.words + i * p.stride) - centre;
                sum += deviation;
                squares = simd::fma(deviation, deviation, squares);
            }
            const simd::floats offset = simd::divide(sum, n);
            chunk.store(p.out, centre);
            chunk.store(p.out + p.plane, offset);
            chunk.store(p.out + 2 * p.plane, corrected(squares, sum, offset));
        });
    }

    static constexpr piece_kernels all{along, across, across};
};

/// The squared deviations of one result, from the three planes that its pieces wrote.
template <class = void>
float join_deviations(const float* planes, const piece_cut& cut, const axis_groups& groups, std::size_t result) {
    const auto& sizes = groups.sizes;
    const std::size_t step4 = cut.pieces * cut.inner;  // each from one index of its group to the next
    const std::size_t step3 = step4 * sizes[4];
    const std::size_t step1 = step3 * sizes[3] * sizes[2];
    const std::size_t outer = result / cut.inner;
    const float* first = planes + result % cut.inner + outer % sizes[4] * step4 +
                         outer / sizes[4] % sizes[2] * step3 * sizes[3] +
                         outer / sizes[4] / sizes[2] * step1 * sizes[1];
    const std::size_t plane = cut.results();
    const double origin = *first;
    double sum = 0;
    double squares = 0;
    for (std::size_t i = 0; i < sizes[1]; ++i) {
        for (std::size_t j = 0; j < sizes[3]; ++j) {
            const float* part = first + i * step1 + j * step3;
            for (std::size_t start = 0; start < cut.length; start += cut.each, part += cut.inner) {
                const double mean = part[0] - origin + part[plane];
                const double weighted = mean * static_cast<double>(std::min(cut.each, cut.length - start));
                sum += weighted;
                squares += part[2 * plane] + weighted * mean;
            }
        }
    }
    return static_cast<float>(std::max(squares - sum * sum / static_cast<double>(groups.length()), 0.0));
}

/// Writes sum((x - mean)^2) for each result. x's last extent is `row`.
template <class T = f32>
[[gnu::noinline]] void sum_deviations(statement& pass, const word_reader& x, const axis_groups& groups, std::size_t row,
                                      float* out) {
    if (groups.length() == 0) {
        std::fill_n(out, groups.results(), 0.0F);
        return;
    }
    const piece_cut cut(groups.last(), row);
    const piece_kernels& kernels = deviation_kernels<T>::all;
    if (cut.pieces == 1 && groups.has_one_group()) return piece_round<>(pass, x, cut, kernels, out, 0).run();
    float* planes = pass.cpu.scratch.take<float>(3 * cut.results());
    piece_round<>(pass, x, cut, kernels, planes, cut.results()).run();
    pass.for_each(groups.results(), 8 * cut.results() / groups.results(),
                  [&](std::size_t i, const workspace& /*work*/) { out[i] = join_deviations(planes, cut, groups, i); });
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
