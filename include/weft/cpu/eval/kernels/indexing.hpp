// Reading and adding at indices, all of which are checked before any is used.
#pragma once

#include <weft/cpu/eval/kernels/movers.hpp>
#include <weft/expr/shapes/indexing.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// Throws value_error for the first index that is out of range.
template <class = void>
[[gnu::noinline]] void check_indices(const index_layout& layout, std::span<const i32> indices, std::size_t size) {
    // An index is in range if it or its complement, whichever is not negative, is below the size.
    simd::ints greatest(0);
    std::size_t i = 0;
    for (; i + simd::lanes <= indices.size(); i += simd::lanes) {
        const auto some = simd::ints::load_unaligned(&indices[i]);
        greatest = xsimd::max(greatest, xsimd::max(some, ~some));
    }
    i32 worst = 0;
    for (const i32 lane : std::bit_cast<std::array<i32, simd::lanes>>(greatest)) worst = std::max(worst, lane);
    for (; i < indices.size(); ++i) worst = std::max({worst, indices[i], ~indices[i]});
    if (static_cast<std::size_t>(worst) >= size) check_each_index(layout, indices, size);
}

/// The indices of a take or a scatter, in row-major order.
template <class X>
const i32* checked_indices(engine& cpu, const X& x) {
    const auto& indices = std::get<1>(x.args);
    const i32* list = dense_elements(cpu, indices);
    const index_layout& layout = x.op.indices;
    check_indices(layout, {list, element_count(indices.shape())}, std::get<0>(x.args).shape()[layout.axis]);
    return list;
}

template <class T>
class take_mover {
public:
    /// The layout and the result's `sizes` must outlive the mover.
    take_mover(const index_layout& layout, const i32* indices, std::span<const std::size_t> sizes, const strided& from)
        : layout_(&layout),
          indices_(indices),
          sizes_(sizes),
          data_(from.data),
          reader_(from),
          last_(sizes.size() - 1),
          length_(from.extents[layout.axis]) {
        for (std::size_t axis = 0; axis <= last_; ++axis) strides_[axis] = from.byte_stride(last_ - axis);
        axis_stride_ = std::exchange(strides_[layout.axis], 0);
    }

    WEFT_INLINE void operator()(const run_of_row& run, T* out) const {
        const std::size_t pace = layout_->strides[last_];
        const std::size_t length = length_;
        const row_place start = place_of(run.row);
        const std::byte* row = start.row;
        const i32* indices = start.indices + run.first * pace;
        const auto position = [=](std::size_t i) { return position_of(indices[i * pace], length); };
        if (layout_->axis == last_) {
            const auto same_row = [=](std::size_t /*i*/) { return row; };
            reader_.pick(run.count, out, same_row, position);
        } else if (pace == 0) {
            reader_.read(row + position(0) * axis_stride_, run.first, run.count, out);
        } else {
            const auto chosen_row = [=, stride = axis_stride_](std::size_t i) { return row + position(i) * stride; };
            reader_.pick(run.count, out, chosen_row, [first = run.first](std::size_t i) { return first + i; });
        }
    }

    [[nodiscard]] bool has_short_rows() const {
        return layout_->axis != last_ && layout_->strides[last_] == 0 && reader_.is_plain(sizes_[last_]);
    }

    void short_rows(std::size_t first, std::size_t count, T* out) const {
        const auto [row, indices] = place_of(first);
        const std::size_t pace = layout_->strides[last_ - 1];
        const std::size_t row_stride = strides_[last_ - 1];
        const std::size_t stride = axis_stride_;
        const std::size_t length = length_;
        const std::size_t bytes = sizes_[last_] * sizeof(T);
        for (std::size_t i = 0; i < count; ++i)
            copy_short(reinterpret_cast<std::byte*>(out) + i * bytes,
                       row + i * row_stride + position_of(indices[i * pace], length) * stride, bytes);
    }

private:
    struct row_place {
        const std::byte* row;  // for an index of 0
        const i32* indices;
    };

    [[nodiscard]] WEFT_INLINE row_place place_of(std::size_t row) const {
        row_place place{data_, indices_};
        for_each_row_axis(sizes_, row, [&](std::size_t axis, std::size_t index) WEFT_INLINE_LAMBDA {
            place.row += index * strides_[axis];
            place.indices += index * layout_->strides[axis];
        });
        return place;
    }

    const index_layout* layout_;
    const i32* indices_;
    std::span<const std::size_t> sizes_;
    const std::byte* data_;
    row_reader<T> reader_;
    std::size_t last_, length_, axis_stride_;
    shape<max_rank> strides_{};  // in bytes, and 0 along the axis
};

struct take_movers {
    template <class X>
    static auto mover(engine& cpu, const X& x) {
        const strided from = elements_of(cpu, std::get<0>(x.args));
        return take_mover<element_of<X>>(x.op.indices, checked_indices(cpu, x), x.shape(), from);
    }
};

/// Makes a scatter's additions. All that reach one element differ only along the axis, and one task makes them in
/// that order. So tasks are cut along the other axes alone, and their number changes no bit.
template <class T>
class scatterer {
public:
    scatterer(const scatter_op<T>& op, const i32* indices, const T* values, T* out, const strided& result)
        : op_(op), indices_(indices), values_(values), out_(out), result_(result), last_(result.rank - 1) {}

    [[gnu::noinline]] void run(thread_pool& pool) const {
        const std::size_t all = element_count(std::span(op_.sizes).first(result_.rank));
        if (all == 0) return;
        const std::size_t along = op_.sizes[op_.indices.axis];
        const std::size_t columns = op_.indices.axis == last_ ? 1 : op_.sizes[last_];
        const std::size_t groups = all / along / columns;
        const std::size_t wanted = std::min(divide_up(pool.size(), groups), divide_up(along * columns, task_elements));
        const std::size_t width = std::min(columns, round_up(divide_up(columns, wanted), simd::line_bytes / sizeof(T)));
        const std::size_t strips = divide_up(columns, width);
        const std::size_t each = divide_up(task_elements, along * width);
        pool.run(divide_up(groups * strips, each), [&](std::size_t task, std::size_t /*thread*/) {
            for (std::size_t item = task * each; item < std::min(groups * strips, (task + 1) * each); ++item) {
                const std::size_t first = item % strips * width;
                add_strip(item / strips, first, std::min(width, columns - first));
            }
        });
    }

private:
    /// `group` counts through all axes but the indexed one and the last.
    void add_strip(std::size_t group, std::size_t first, std::size_t count) const {
        const std::size_t axis = op_.indices.axis;
        const std::size_t index_step = op_.indices.strides[last_];
        const std::size_t value_step = op_.value_strides[last_];
        const i32* indices = indices_ + first * index_step;
        const T* values = values_ + first * value_step;
        T* out = out_ + first;
        for (std::size_t other = last_; other-- > 0;) {
            if (other == axis) continue;
            const std::size_t index = group % op_.sizes[other];
            group /= op_.sizes[other];
            indices += index * op_.indices.strides[other];
            values += index * op_.value_strides[other];
            out += index * result_.strides[other];
        }
        const std::size_t along = op_.sizes[axis];
        const std::size_t length = result_.extents[axis];
        const std::size_t stride = result_.strides[axis];
        const std::size_t index_stride = op_.indices.strides[axis];
        const std::size_t value_stride = op_.value_strides[axis];
        const auto add = [=](std::size_t j, std::size_t column) WEFT_INLINE_LAMBDA {
            T& sum = out[position_of(indices[j * index_stride + column * index_step], length) * stride + column];
            sum = wrapping_sum(sum, values[j * value_stride + column * value_step]);
        };
        if (count == 1) {
            for (std::size_t j = 0; j < along; ++j) add(j, 0);
        } else if (index_step == 0 && count >= simd::lanes) {
            for (std::size_t j = 0; j < along; ++j)
                add_row(out + position_of(indices[j * index_stride], length) * stride, values + j * value_stride,
                        value_step, count);
        } else {
            for (std::size_t j = 0; j < along; ++j)
                for (std::size_t column = 0; column < count; ++column) add(j, column);
        }
    }

    /// `step` is 1, or 0 for one value.
    static void add_row(T* out, const T* values, std::size_t step, std::size_t count) {
        using vector = simd::vector_of<T>;
        std::size_t i = 0;
        for (; i + simd::lanes <= count; i += simd::lanes) {
            const vector added = step == 0 ? vector(*values) : vector::load_unaligned(values + i);
            const vector before = vector::load_unaligned(out + i);
            if constexpr (std::same_as<T, f32>)
                (before + added).store_unaligned(out + i);
            else
                simd::wrapping_add(before, added).store_unaligned(out + i);
        }
        for (; i < count; ++i) out[i] = wrapping_sum(out[i], values[i * step]);
    }

    const scatter_op<T>& op_;
    const i32* indices_;
    const T* values_;
    T* out_;
    const strided& result_;
    std::size_t last_;
};

struct scatter_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, element_of<X>* out) {
        using T = element_of<X>;
        const i32* indices = checked_indices(pass.cpu, x);
        const T* values = dense_as<T>(pass.cpu, std::get<2>(x.args));
        assign(pass.cpu, dense_view(out, x.shape()), std::get<0>(x.args));
        const strided result = dense_of(out, x.shape());
        scatterer<T>(x.op, indices, values, out, result).run(pass.cpu.pool);
    }

private:
    template <class T, class X>
    static const T* dense_as(engine& cpu, const X& x) {
        if constexpr (std::same_as<T, element_of<X>>) {
            return dense_elements(cpu, x);
        } else {
            const auto converted = dense_view(cpu.scratch.take<T>(element_count(x.shape())), x.shape());
            if (!converted.empty()) assign(cpu, converted, x);
            return converted.data();
        }
    }
};

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS

namespace weft {

template <class T>
struct kernel<detail::take_op<T>, host_memory> : detail::mover_kernel<detail::take_movers> {};
template <class T>
struct kernel<detail::scatter_op<T>, host_memory> : detail::scatter_kernel {};

}  // namespace weft
