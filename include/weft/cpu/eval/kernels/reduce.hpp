// The reduction kernels. How a sum is split depends on the shape alone, never on the threads.
#pragma once

#include <weft/cpu/eval/evaluate.hpp>
#include <weft/cpu/simd/math.hpp>
#include <weft/expr/axes/reduction.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Calls f(start, combine) with a reduction's neutral value and its operation.
template <class F>
void with_combiner(reduction kind, F f) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    if (kind == reduction::max)
        f(-infinity, simd::maximum);
    else if (kind == reduction::min)
        f(infinity, simd::minimum);
    else
        f(0.0F, simd::plus);
}

template <class Combine>
float reduce_run(const float* values, std::size_t n, float start, Combine combine) {
    const auto step = [&](simd::floats total, auto chunk) {
        return combine(total, chunk.padded(chunk.load(values), start));
    };
    return simd::fold(n, start, step, combine);
}

/// Each row's own reduction, repeated along it. It is found as the row is read, which leaves the row in the cache.
template <class = void>
class row_reduction_source final : public source {
public:
    row_reduction_source(reduction kind, reader x, std::size_t columns) : kind_(kind), x_(x), columns_(columns) {}

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        const float* values = x_.read({run.row, 0, columns_}, work);
        float result = 0;
        with_combiner(kind_, [&](float start, auto combine) { result = reduce_run(values, columns_, start, combine); });
        const simd::floats repeated(kind_ == reduction::mean ? result / static_cast<float>(columns_) : result);
        simd::for_each_chunk(run.count, [&](auto chunk) { chunk.store(out, repeated); });
        return out;
    }
    [[nodiscard]] bool repeats() const override { return true; }

private:
    reduction kind_;
    reader x_;
    std::size_t columns_;
};

/// Reduces runs of rows to one number each, and then each group of `group_rows` rows' numbers to an output.
template <class Combine>
void reduce_rows(frame& in, reader x, std::size_t group_rows, float start, Combine combine, float* out) {
    const auto reduce = [&](const float* values, std::size_t n) { return reduce_run(values, n, start, combine); };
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
template <class = void>
void reduce(const reduce_op& op, frame& in, reader x, float* out, std::size_t outputs) {
    const std::size_t length = element_count(in.sizes.subspan(op.first_axis, op.end_axis - op.first_axis));
    with_combiner(op.kind, [&](float start, auto combine) {
        if (length == 0)
            std::fill_n(out, outputs, start);
        else if (op.end_axis == in.sizes.size())
            reduce_rows(in, x, length / in.columns, start, combine, out);
        else
            reduce_across_rows(in, x, length, row_count(in.sizes.subspan(op.end_axis)), start, combine, out);
    });
    if (op.kind == reduction::mean)
        simd::for_each_chunk(
            outputs, [&](auto chunk) { chunk.store(out, simd::divide(chunk.load(out), static_cast<float>(length))); });
}

struct reduce_kernel {
    template <class X>
    static const source* fuse(const X& x, frame& in) {
        const auto& input = std::get<0>(x.args);
        const bool per_row = x.op.first_axis + 1 == in.sizes.size() && x.shape().size() == in.sizes.size();
        if (per_row && same_shape(input.shape(), in.sizes) && in.columns <= frame::longest_row && in.claim_whole_rows())
            return &in.make<row_reduction_source<>>(x.op.kind, in.buffered(bind(input, in)), in.columns);
        return nullptr;
    }

    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const auto& input = std::get<0>(x.args);
        frame in(pass, input.shape(), frame::cut::runs);
        const reader rows = in.buffered(bind(input, in));
        reduce(x.op, in, rows, out, element_count(x.shape()));
    }
};

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <>
struct kernel<detail::reduce_op, host_memory> : detail::reduce_kernel {};

}  // namespace weft
