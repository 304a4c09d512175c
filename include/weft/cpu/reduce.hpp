// The reduction kernels. How a sum is split depends on the shape alone, never on the threads.
#pragma once

#include <weft/cpu/row_kernels.hpp>
#include <weft/expr/reduction.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Reduces runs of rows to one number each, and then each group of `group_rows` rows' numbers to an output.
template <class Combine>
void reduce_rows(frame& in, reader x, std::size_t group_rows, float start, Combine combine, float* out) {
    const auto reduce = [&](const float* values, std::size_t n) {
        return simd::fold(
            n, start,
            [&](simd::floats total, auto chunk) { return combine(total, chunk.padded(chunk.load(values), start)); },
            combine);
    };
    const std::size_t runs = divide_up(in.columns, in.width);
    const std::size_t group = group_rows * runs;
    float* parts = group == 1 ? out : in.pass.cpu.scratch.take<float>(in.rows * runs);
    in.pass.for_each(in.rows * runs, in.width, [&](std::size_t index, const workspace& work) {
        const std::size_t first = runs == 1 ? 0 : index % runs * in.width;
        const std::size_t count = std::min(in.width, in.columns - first);
        parts[index] = reduce(x.read({runs == 1 ? index : index / runs, first, count}, work), count);
    });
    if (group > 1)
        for (std::size_t i = 0; i < in.rows / group_rows; ++i) out[i] = reduce(parts + i * group, group);
}

/// Reduces [outer, length, inner rows, columns] over its second axis, a row at a time.
template <class Combine>
void reduce_across_rows(frame& in, reader x, std::size_t length, std::size_t inner, float start, Combine combine,
                        float* out) {
    constexpr std::size_t block = 256;  // rows that are summed apart first, which keeps a long sum's error small
    const std::size_t runs = divide_up(in.columns, in.width);
    const std::size_t buffer = in.pass.reserve(in.width);
    in.pass.for_each(in.rows / length * runs, length * in.width, [&](std::size_t index, const workspace& work) {
        const std::size_t row = index / runs;
        const std::size_t first = index % runs * in.width;
        const std::size_t count = std::min(in.width, in.columns - first);
        const auto merge = [&](float* to, const float* from) {
            simd::for_each_chunk(count,
                                 [&](auto chunk) { chunk.store(to, combine(chunk.load(to), chunk.load(from))); });
        };
        float* total = out + row * in.columns + first;
        float* part = work.floats + buffer;
        std::fill_n(total, count, start);
        for (std::size_t begin = 0; begin < length; begin += block) {
            std::fill_n(part, count, start);
            for (std::size_t i = begin; i < std::min(length, begin + block); ++i)
                merge(part, x.read({(row / inner * length + i) * inner + row % inner, first, count}, work));
            merge(total, part);
        }
    });
}

/// Writes a reduction's `outputs` dense results.
inline void reduce(const reduce_op& op, frame& in, reader x, float* out, std::size_t outputs) {
    const std::size_t length = element_count(in.sizes.subspan(op.first_axis, op.end_axis - op.first_axis));
    const auto run = [&](float start, auto combine) {
        if (length == 0)
            std::fill_n(out, outputs, start);
        else if (op.end_axis == in.sizes.size())
            reduce_rows(in, x, length / in.columns, start, combine, out);
        else
            reduce_across_rows(in, x, length, row_count(in.sizes.subspan(op.end_axis)), start, combine, out);
    };
    constexpr float infinity = std::numeric_limits<float>::infinity();
    if (op.kind == reduction::max)
        run(-infinity, simd::maximum);
    else if (op.kind == reduction::min)
        run(infinity, simd::minimum);
    else
        run(0, simd::plus);
    if (op.kind == reduction::mean)
        simd::for_each_chunk(outputs,
                             [&](auto chunk) { chunk.store(out, chunk.load(out) / static_cast<float>(length)); });
}

}  // namespace weft::detail::inline WEFT_ISA
