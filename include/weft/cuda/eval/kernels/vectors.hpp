// Products that read their sides in place: those with a vector, those of integers, and conv1d.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/contraction.hpp>
#include <weft/expr/conv1d.hpp>

namespace weft::detail::cuda {

/// sums[piece][element] is one piece of an element's sum, as a Sum: float, or i32 that wraps. A warp takes a piece
/// whose terms are contiguous, and otherwise a thread does, so that loads are adjacent either way.
template <class A, class B, class Sum>
struct contraction_kernel : kernel_base {
    const A* left;
    const B* right;
    Sum* sums;
    contraction plan;
    std::size_t elements, piece, pieces, lanes;

    WEFT_DEVICE void operator()() const {
        const std::size_t result = thread_in_grid() / lanes;
        if (result >= elements * pieces) return;
        const std::size_t element = result % elements;
        const std::size_t batch = element / plan.columns / plan.rows;
        const std::size_t row = plan.start(plan.left, batch) + element / plan.columns % plan.rows * plan.left.line;
        const std::size_t column = plan.start(plan.right, batch) + element % plan.columns * plan.right.line;
        const std::size_t first = result / elements * piece;
        const std::size_t end = first + piece < plan.depth ? first + piece : plan.depth;
        Sum sum = 0;
        for (std::size_t k = first + thread_in_grid() % lanes; k < end; k += lanes)
            sum = multiply_add(left[row + k * plan.left.step], right[column + k * plan.right.step], sum);
        for (int distance = static_cast<int>(lanes) / 2; distance > 0; distance /= 2)
            sum = multiply_add(Sum{1}, __shfl_xor_sync(whole_warp, sum, distance), sum);
        if (thread_in_grid() % lanes == 0) sums[result] = sum;
    }

private:
    WEFT_DEVICE static Sum multiply_add(auto a, auto b, Sum sum) {
        if constexpr (std::is_integral_v<Sum>)
            return static_cast<Sum>(static_cast<unsigned>(a) * static_cast<unsigned>(b) + static_cast<unsigned>(sum));
        else
            return fmaf(to_float(a), to_float(b), sum);
    }
};

template <class Sum>
struct add_pieces_kernel : kernel_base {
    const Sum* sums;
    Sum* out;
    std::size_t elements, pieces;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() >= elements) return;
        std::conditional_t<std::is_integral_v<Sum>, std::int64_t, double> total = 0;
        for (std::size_t piece = 0; piece < pieces; ++piece) total += sums[piece * elements + thread_in_grid()];
        out[thread_in_grid()] = static_cast<Sum>(total);
    }
};

/// Long sums are cut into pieces, which both fills the device and keeps their error small.
template <class A, class B, class Sum>
void contract(engine& gpu, const A* left, const B* right, const contraction& plan, Sum* out) {
    constexpr std::size_t most_pieces = 512;
    constexpr std::size_t enough_threads = 65536;
    const std::size_t elements = plan.batches * plan.rows * plan.columns;
    const bool by_warp = plan.depth >= warp_size && (plan.rows == 1 || plan.left.step == 1) &&
                         (plan.columns == 1 || plan.right.step == 1);
    const std::size_t lanes = by_warp ? warp_size : 1;
    // Only integers' sums may be cut by the number of results, since their order changes nothing.
    const std::size_t most = std::is_integral_v<Sum> && elements >= enough_threads ? 1 : most_pieces;
    const std::size_t piece = std::max<std::size_t>(by_warp ? 2048 : 256, round_up(divide_up(plan.depth, most), lanes));
    const std::size_t pieces = std::max<std::size_t>(divide_up(plan.depth, piece), 1);
    Sum* sums = pieces == 1 ? out : gpu.scratch.take<Sum>(elements * pieces);
    gpu.work.launch_threads(contraction_kernel<A, B, Sum>{{}, left, right, sums, plan, elements, piece, pieces, lanes},
                            elements * pieces * lanes);
    if (pieces > 1) gpu.work.launch_threads(add_pieces_kernel<Sum>{{}, sums, out, elements, pieces}, elements);
}

template <bool Transposed>
struct contraction_launch {
    template <class X>
    static void compute(statement& pass, const X& x, element_of<X>* out) {
        const auto a = readable(pass, std::get<0>(x.args));
        const auto b = readable(pass, std::get<1>(x.args));
        contract(pass.gpu, a.data(), b.data(),
                 contraction({a.shape(), a.strides()}, {b.shape(), b.strides()}, Transposed), out);
    }

private:
    template <class X>
    static auto readable(statement& pass, const X& x) {
        if constexpr (stored<X> && scalar_dtype<typename X::value_type>)
            return x.elements;
        else
            return dynamic_view<const element_of<X>, rank_of<X>>(pass.dense_elements(x), x.shape());
    }
};

/// A thread for each position of up to Outputs channels, which share what it loads.
template <std::size_t Outputs>
struct conv1d_kernel : kernel_base {
    const float *x, *filters, *bias;
    float* out;
    conv1d_plan plan;
    std::size_t count;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() >= count) return;
        const std::size_t position = thread_in_grid() % plan.positions;
        const std::size_t row = thread_in_grid() / plan.positions * Outputs;  // of the result, over all the batch
        const std::size_t filter = row % (plan.options.groups * plan.outputs);
        const std::size_t terms = plan.inputs * plan.taps;
        std::array<float, Outputs> sums{};
        WEFT_DEVICE_UNROLL
        for (std::size_t o = 0; o < Outputs; ++o) sums[o] = bias == nullptr ? 0.0F : bias[filter + o];
        for (std::size_t channel = 0; channel < plan.inputs; ++channel) {
            const std::size_t start = (row / plan.outputs * plan.inputs + channel) * plan.length;
            for (std::size_t tap = 0; tap < plan.taps; ++tap) {
                const std::size_t at =  // wraps if it is before the first sample
                    position * plan.options.stride + tap * plan.options.dilation - plan.options.padding;
                const float sample = at < plan.length ? x[start + at] : 0.0F;
                WEFT_DEVICE_UNROLL
                for (std::size_t o = 0; o < Outputs; ++o)
                    sums[o] = fmaf(filters[(filter + o) * terms + channel * plan.taps + tap], sample, sums[o]);
            }
        }
        WEFT_DEVICE_UNROLL
        for (std::size_t o = 0; o < Outputs; ++o) out[(row + o) * plan.positions + position] = sums[o];
    }
};

struct conv1d_launch {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const float* input = pass.dense_floats(std::get<0>(x.args));
        const float* filters = pass.dense_floats(std::get<1>(x.args));
        const auto& bias = std::get<2>(x.args);
        const float* offsets = bias.shape()[0] == 0 ? nullptr : pass.dense_floats(bias);
        const std::size_t count = element_count(x.shape());
        if (x.op.plan.outputs % 8 == 0)
            pass.gpu.work.launch_threads(conv1d_kernel<8>{{}, input, filters, offsets, out, x.op.plan, count / 8},
                                         count / 8);
        else
            pass.gpu.work.launch_threads(conv1d_kernel<1>{{}, input, filters, offsets, out, x.op.plan, count}, count);
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <>
struct kernel<detail::matrix_vector_op, device_memory> : detail::cuda::contraction_launch<false> {};
template <>
struct kernel<detail::vector_matrix_op, device_memory> : detail::cuda::contraction_launch<false> {};
template <bool Transposed>
struct kernel<detail::integer_product_op<Transposed>, device_memory> : detail::cuda::contraction_launch<Transposed> {};
template <>
struct kernel<detail::conv1d_op, device_memory> : detail::cuda::conv1d_launch {};

}  // namespace weft
