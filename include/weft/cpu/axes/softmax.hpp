// softmax and its logarithm where a row at a time will not do: over other axes than the last, or of very short rows.
#pragma once

#include <weft/cpu/axes/folds.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// What is taken from the elements before exp. For softmax it is finite, so that -infinity minus it is not NaN.
template <bool Log>
WEFT_INLINE simd::floats softmax_shift(simd::floats greatest) {
    return Log ? greatest : simd::at_least(simd::floats(std::numeric_limits<float>::lowest()), greatest);
}

/// What the sum of the exponentials becomes: a logarithm to subtract, or a factor.
template <bool Log>
WEFT_INLINE simd::floats softmax_norm(simd::floats total) {
    if constexpr (Log)
        return simd::log(total);
    else
        return xsimd::select(total == simd::floats(0), total, simd::divide(simd::floats(1), total));
}

/// out = f(x, y), where x has the shape of `groups` and y has one value for each of their results. `out` may be x.
struct spread_pass {
    const float *x, *y;
    float* out;
    void (*apply)(const float* x, const float* y, float* out, std::size_t count);

    /// A block is some of the last two axes, of which y follows one and repeats along the other.
    template <class = void>
    [[gnu::noinline]] void run(statement& pass, const axis_groups& groups) const {
        const bool follows_rows = groups.sizes[6] == 1;
        const std::size_t rows = groups.sizes[follows_rows ? 4 : 5];
        const std::size_t columns = groups.sizes[follows_rows ? 5 : 6];
        const std::size_t width = std::min(columns, frame::run_columns);
        const std::size_t height = std::min(rows, frame::run_columns / width);
        const std::size_t strips = divide_up(columns, width);
        const std::size_t bands = divide_up(rows, height);
        const std::size_t blocks = groups.length() * groups.results() / (rows * columns) * bands * strips;
        const std::size_t buffer = pass.reserve(width * height);
        pass.for_each(blocks, width * height, [&](std::size_t index, const workspace& work) {
            const std::size_t column = index % strips * width;
            const std::size_t row = index / strips % bands * height;
            const std::size_t first = (index / strips / bands * rows + row) * columns + column;
            const std::size_t w = std::min(width, columns - column);
            const std::size_t h = std::min(height, rows - row);
            float* copies = work.floats + buffer;
            spread(y + groups.result_of(first), follows_rows, h, w, copies);
            apply(x + first, copies, out + first, h * w);
        });
    }

private:
    template <class = void>
    static void spread(const float* from, bool follows_rows, std::size_t rows, std::size_t columns, float* to) {
        if (columns < 8) {
            for (std::size_t j = 0; j < columns; ++j)
                for (std::size_t i = 0; i < rows; ++i) to[i * columns + j] = from[follows_rows ? i : j];
            return;
        }
        for (std::size_t i = 0; i < rows; ++i) {
            simd::for_each_chunk(columns, [&](auto chunk) WEFT_INLINE_LAMBDA {
                chunk.store(to + i * columns, follows_rows ? simd::floats(from[i]) : chunk.load(from));
            });
        }
    }
};

template <class F>
void apply_to_pairs(const float* x, const float* y, float* out, std::size_t count) {
    simd::for_each_chunk(count,
                         [&](auto chunk) WEFT_INLINE_LAMBDA { chunk.store(out, F{}(chunk.load(x), chunk.load(y))); });
}

/// The exponentials of stored floats, so that they can be summed without being stored.
template <class = void>
class exponentials_source final : public source {
public:
    explicit exponentials_source(const float* x) : x_(x) {}

    const float* read(const run_of_row& run, float* out, const workspace& /*work*/) const override {
        const float* x = x_ + run.first;
        simd::for_each_chunk(run.count, [&](auto chunk) { chunk.store(out, simd::exp(chunk.load(x))); });
        return out;
    }

private:
    const float* x_;
};

/// Writes softmax or its logarithm over some axes of x, whose shape is `sizes`.
template <bool Log>
[[gnu::noinline]] void softmax_along(statement& pass, const word_reader& input, std::span<const std::size_t> sizes,
                                     axis_set axes, float* out) {
    using simd::floats;
    const axis_groups groups(sizes, axes);
    const std::size_t count = groups.results();
    const float* x = dense_words(pass, input, element_count(sizes), out);
    float* y = pass.cpu.scratch.take<float>(count);
    const auto minus = [](floats a, floats b) WEFT_INLINE_LAMBDA { return a - b; };
    fold_axes<reduction::max, f32>(pass, word_reader(x), groups, 1, y);
    if constexpr (Log) {
        spread_pass{x, y, out, apply_to_pairs<decltype(minus)>}.run(pass, groups);
        const frame flat(pass, sizes, frame::cut::runs);
        const exponentials_source<> exponentials(out);
        fold_axes<reduction::sum, f32>(pass, {exponentials, flat, false}, groups, 1, y);
    } else {
        const auto weight = [](floats a, floats top)
                                WEFT_INLINE_LAMBDA { return simd::exp(a - softmax_shift<Log>(top)); };
        spread_pass{x, y, out, apply_to_pairs<decltype(weight)>}.run(pass, groups);
        fold_axes<reduction::sum, f32>(pass, word_reader(out), groups, 1, y);
    }
    simd::for_each_chunk(count, [&](auto chunk) { chunk.store(y, softmax_norm<Log>(chunk.load(y))); });
    const auto times = [](floats a, floats b) WEFT_INLINE_LAMBDA { return a * b; };
    spread_pass{out, y, out, apply_to_pairs<std::conditional_t<Log, decltype(minus), decltype(times)>>}.run(pass,
                                                                                                            groups);
}

/// softmax of a vector of rows of n, which is below the number of lanes. Element i of each is at x + i * stride.
/// The sums go in the order of simd::reduce, so each row has the bits that it would have alone.
template <bool Log>
WEFT_INLINE void softmax_of_columns(float* x, std::size_t n, std::size_t stride) {
    simd::floats top = simd::load(x);
    for (std::size_t i = 1; i < n; ++i) top = simd::greater(top, simd::load(x + i * stride));
    top = softmax_shift<Log>(top);
    std::array<simd::floats, simd::lanes> sums;
    for (std::size_t i = 0; i < n; ++i) {
        const simd::floats shifted = simd::load(x + i * stride) - top;
        sums[i] = simd::exp(shifted);
        simd::store(x + i * stride, Log ? shifted : sums[i]);
    }
    for (std::size_t half = simd::lanes / 2, left = n; half > 0; left = std::min(left, half), half /= 2)
        for (std::size_t i = half; i < left; ++i) sums[i - half] += sums[i];
    const simd::floats norm = softmax_norm<Log>(sums[0]);
    for (std::size_t i = 0; i < n; ++i) {
        const simd::floats value = simd::load(x + i * stride);
        simd::store(x + i * stride, Log ? value - norm : value * norm);
    }
}

/// Writes [rows, n], a row in each lane. A row of `out` may be where that row of x is read from.
template <bool Log>
[[gnu::noinline]] void softmax_of_short_rows(statement& pass, const word_reader& x, std::size_t rows, std::size_t n,
                                             float* out) {
    constexpr std::size_t batch = 256;
    const std::size_t buffer = x.reserve(pass, batch * n);
    const std::size_t copy = pass.reserve(batch * n);
    pass.for_each(divide_up(rows, batch), 4 * batch * n, [&](std::size_t index, const workspace& work) {
        const std::size_t first = index * batch * n;
        const std::size_t count = std::min(batch, rows - index * batch);
        const std::size_t stride = round_up(count, simd::lanes);
        const float* from = x.read(first, count * n, work.floats + buffer, work);
        float* turned = work.floats + copy;
        for (std::size_t i = 0; i < n; ++i) {
            for (std::size_t row = 0; row < count; ++row) turned[i * stride + row] = from[row * n + i];
            for (std::size_t row = count; row < stride; ++row) turned[i * stride + row] = 0;
        }
        for (std::size_t row = 0; row < count; row += simd::lanes) softmax_of_columns<Log>(turned + row, n, stride);
        for (std::size_t i = 0; i < n; ++i)
            for (std::size_t row = 0; row < count; ++row) out[first + row * n + i] = turned[i * stride + row];
    });
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
