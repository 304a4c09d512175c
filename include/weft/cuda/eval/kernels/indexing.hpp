// Reading and adding at indices. The host checks them first, unless a graph is being collected; so kernels check too.
#pragma once

#include <weft/cuda/eval/kernels/pickers.hpp>
#include <weft/expr/shapes/indexing.hpp>

namespace weft::detail::cuda {

template <class T, std::size_t Rank>
stored_term<T, Rank> term_with(T* data, const shape<max_rank>& strides) {
    stored_term<T, Rank> term{};
    term.data = data;
    std::copy_n(strides.begin(), Rank, term.strides.begin());
    return term;
}

/// The indices of a take or a scatter. Throws value_error for one that is out of range.
template <class X>
auto checked_indices(statement& pass, const X& x) {
    const auto& indices = std::get<1>(x.args);
    const index_layout& layout = x.op.indices;
    const dynamic_view<const i32, 1> list(pass.dense_elements(indices), element_count(indices.shape()));
    if (!pass.gpu.work.replays()) check_each_index(layout, downloaded(list), std::get<0>(x.args).shape()[layout.axis]);
    return term_with<const i32, rank_of<X>>(list.data(), layout.strides);
}

/// An index that is out of range gives NaN, or the integer 0.
template <class T, std::size_t Rank, class Picker>
struct take_picker {
    Picker x;
    stored_term<const i32, Rank> indices;
    std::size_t axis, length;

    WEFT_DEVICE T operator()(shape<Rank> at) const {
        const std::size_t position = position_of(indices[at], length);
        if (position >= length) {
            if constexpr (std::same_as<T, f32>)
                return not_a_number;
            else
                return T{};
        }
        WEFT_DEVICE_UNROLL
        for (std::size_t i = 0; i < Rank; ++i) at[i] = i == axis ? position : at[i];  // keeps `at` in registers
        return x(at);
    }
};

struct take_pickers {
    template <class X>
    static auto picker(statement& pass, const X& x) {
        const auto& from = std::get<0>(x.args);
        auto values = picker_of(pass, from);
        const std::size_t axis = x.op.indices.axis;
        return take_picker<element_of<X>, rank_of<X>, decltype(values)>{values, checked_indices(pass, x), axis,
                                                                        from.shape()[axis]};
    }
};

/// A line is the additions that differ only along the axis. Several threads read each line's indices in order, and
/// each adds only within `reach` positions of its own. So no two touch one element, and the order is the CPU's.
template <class T, std::size_t Rank>
struct scatter_kernel : kernel_base {
    stored_term<T, Rank> out;
    stored_term<const i32, Rank> indices;
    stored_term<const T, Rank> values;
    shape<Rank> lines;                                   // with 1 along the axis
    std::size_t out_stride, index_stride, value_stride;  // along the axis
    std::size_t along, length, reach, line_count, count;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() >= count) return;
        const shape<Rank> at = index_of(thread_in_grid() % line_count, lines);
        const std::size_t first = thread_in_grid() / line_count * reach;
        T* sums = &out[at];
        const i32* index = &indices[at];
        const T* value = &values[at];
        for (std::size_t j = 0; j < along; ++j) {
            const std::size_t position = position_of(index[j * index_stride], length);
            if (position - first >= reach || position >= length) continue;
            sums[position * out_stride] = wrapping_sum(sums[position * out_stride], value[j * value_stride]);
        }
    }
};

struct scatter_launch {
    template <class X>
    static void compute(statement& pass, const X& x, element_of<X>* out) {
        using T = element_of<X>;
        constexpr std::size_t rank = rank_of<X>;
        constexpr std::size_t enough_threads = 32768;  // to occupy a large device
        const auto indices = checked_indices(pass, x);
        const auto values = term_with<const T, rank>(dense_as<T>(pass, std::get<2>(x.args)), x.op.value_strides);
        const dynamic_view<T, rank> result(out, x.shape());
        pass.assign(result, std::get<0>(x.args));

        const std::size_t axis = x.op.indices.axis;
        shape<rank> lines{};
        std::copy_n(x.op.sizes.begin(), rank, lines.begin());
        const std::size_t along = std::exchange(lines[axis], 1);
        const std::size_t line_count = element_count(lines);
        if (line_count == 0 || along == 0) return;
        const std::size_t length = x.shape()[axis];
        const std::size_t reach = divide_up(length, divide_up(enough_threads, line_count));
        const std::size_t count = line_count * divide_up(length, reach);
        const stored_term<T, rank> sums(result);
        pass.gpu.work.launch_threads(scatter_kernel<T, rank>{{},
                                                             sums,
                                                             indices,
                                                             values,
                                                             lines,
                                                             sums.strides[axis],
                                                             indices.strides[axis],
                                                             values.strides[axis],
                                                             along,
                                                             length,
                                                             reach,
                                                             line_count,
                                                             count},
                                     count);
    }

private:
    template <class T, class X>
    static const T* dense_as(statement& pass, const X& x) {
        if constexpr (std::same_as<T, element_of<X>>) {
            return pass.dense_elements(x);
        } else {
            const dynamic_view<T, rank_of<X>> converted(pass.gpu.scratch.take<T>(element_count(x.shape())), x.shape());
            if (!converted.empty()) pass.assign(converted, x);
            return converted.data();
        }
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <class T>
struct kernel<detail::take_op<T>, device_memory> : detail::cuda::picker_launch<detail::cuda::take_pickers, T> {};
template <class T>
struct kernel<detail::scatter_op<T>, device_memory> : detail::cuda::scatter_launch {};

}  // namespace weft
