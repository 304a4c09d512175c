// The kernel of every reduction, which chooses among those in cpu/axes/.
#pragma once

#include <weft/cpu/axes/extremes.hpp>
#include <weft/cpu/axes/truth.hpp>
#include <weft/cpu/axes/variance.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

constexpr bool divides(reduction kind) { return kind == reduction::mean || finds_spread(kind); }

/// A mean is a sum until it is divided.
constexpr reduction folded_as(reduction kind) { return kind == reduction::mean ? reduction::sum : kind; }

/// Turns a sum into the mean, the variance or its root.
template <reduction Kind>
WEFT_INLINE simd::floats finished(simd::floats total, [[maybe_unused]] float divisor) {
    if constexpr (Kind == reduction::stddev)
        return simd::square_root(simd::divide(total, divisor));
    else if constexpr (divides(Kind))
        return simd::divide(total, divisor);
    else
        return total;
}

/// Each row's own reduction, repeated along it. It is found as the row is read, which leaves the row in the cache.
template <reduction Kind>
class row_reduction_source final : public source {
public:
    row_reduction_source(reader x, std::size_t columns, float divisor) : x_(x), columns_(columns), divisor_(divisor) {}

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        float result = 0;
        const piece row{x_.read({run.row, 0, columns_}, work), columns_, columns_, 1, 0, &result, 0};
        if constexpr (finds_spread(Kind))
            deviation_kernels<>::along(row);
        else
            fold_kernels<folded_as(Kind), f32>::along(row);
        const simd::floats repeated = finished<Kind>(result, divisor_);
        simd::for_each_chunk(run.count, [&](auto chunk) { chunk.store(out, repeated); });
        return out;
    }
    [[nodiscard]] bool repeats() const override { return true; }

private:
    reader x_;
    std::size_t columns_;
    float divisor_;
};

/// Writes the results of a reduction of words of T, whose shape is `sizes`.
template <class T, reduction Kind, class Result>
[[gnu::noinline]] void reduce_words(statement& pass, const reduce_op<Kind, Result>& op, const word_reader& x,
                                    std::span<const std::size_t> sizes, Result* out) {
    const axis_groups groups(sizes, op.axes);
    const std::size_t row = from_back(sizes);
    float* words = words_for(pass.cpu, out, groups.results());
    if constexpr (finds_index(Kind))
        find_extremes<Kind == reduction::argmax, T>(pass, x, groups.last(), row, words);
    else if constexpr (finds_spread(Kind))
        sum_deviations(pass, x, groups, row, words);
    else
        fold_axes<folded_as(Kind), T>(pass, x, groups, row, words);
    if constexpr (divides(Kind)) {
        const float divisor = op.divisor(groups.length());
        simd::for_each_chunk(groups.results(),
                             [&](auto chunk) { chunk.store(words, finished<Kind>(chunk.load(words), divisor)); });
    }
    narrow_words(words, out, groups.results());
}

template <reduction Kind, class Result>
struct reduce_kernel {
    template <class X>
    requires std::same_as<Result, f32>
    static const source* fuse(const X& x, frame& in) {
        const auto& input = std::get<0>(x.args);
        // Lines shorter than a vector are reduced many at a time, which only a fold does in the order of a single one.
        constexpr std::size_t shortest = finds_spread(Kind) || Kind == reduction::logsumexp ? simd::lanes : 0;
        const bool per_row = x.op.axes == only_last_axis(in.sizes.size()) && x.shape().size() == in.sizes.size();
        const bool fits = in.columns >= shortest && in.columns <= frame::longest_row;
        if (!per_row || !fits || !same_shape(input.shape(), in.sizes) || !in.claim_whole_rows()) return nullptr;
        return &in.make<row_reduction_source<Kind>>(in.buffered(bind(input, in)), in.columns, x.op.divisor(in.columns));
    }

    template <class X>
    static void compute(statement& pass, const X& x, Result* out) {
        using Input = argument<0, X>;
        const Input& input = std::get<0>(x.args);
        if constexpr (finds_truth(Kind) && stored<Input> && of_booleans<Input>) {
            if (const axis_groups groups(input.shape(), x.op.axes);
                input.elements.is_contiguous() && suits_bytes(groups))
                return reduce_truths<Kind == reduction::all>(pass, input.elements.data(), groups.last(), out);
        }
        if constexpr (Kind == reduction::sum && stored<Input> && of_booleans<Input>) {
            const axis_groups groups(input.shape(), x.op.axes);
            if (input.elements.is_contiguous() && suits_bytes(groups) && groups.last().inner == 1)
                return sum_truths(pass, input.elements.data(), groups.last().outer, groups.last().length, out);
        }
        using T = reduced_as<Kind, Input>;
        reduce_words<T>(pass, x.op, words_of<T>(input, pass), input.shape(), out);
    }
};

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS

namespace weft {

template <detail::reduction Kind, class T>
struct kernel<detail::reduce_op<Kind, T>, host_memory> : detail::reduce_kernel<Kind, T> {};

}  // namespace weft
