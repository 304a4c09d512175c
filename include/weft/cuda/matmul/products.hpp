// Runs products with weights: straight from the panels for a few rows, and through cuBLAS for many.
#pragma once

#include <weft/cuda/engine.hpp>
#include <weft/cuda/eval/row_kernels.hpp>
#include <weft/cuda/matmul/packing.hpp>

namespace weft::detail::cuda {

/// One or two matrices of the same shape and dtype on one input, and what follows them.
struct product {
    std::array<const weight_storage*, 2> matrices{};
    product_input input;
    product_output output;

    [[nodiscard]] unsigned count() const { return matrices[1] != nullptr ? 2 : 1; }
};

/// Makes an input plain: normalised, in the matrix's order, and padded with zeros to `width`. With `scales`, each row
/// is divided by a power of two and stored as f16. A block for each row.
struct dense_input_kernel : kernel_base {
    static constexpr unsigned threads = 1024;

    product_input in;
    const i32* order;
    void* out;
    float* scales;
    std::size_t columns, width;

    WEFT_DEVICE void operator()() const {
        const float* x = in.x + blockIdx.x * in.stride;
        const auto gained = [&](std::size_t i) { return in.gain != nullptr ? x[i] * in.gain[i] : x[i]; };
        float squares = 0;
        float peak = 0;
        for (std::size_t i = threadIdx.x; i < columns; i += blockDim.x) {
            squares += x[i] * x[i];
            peak = fmaxf(peak, fabsf(gained(i)));
        }
        float factor = 1;
        if (in.gain != nullptr) factor = rsqrtf(over_block(squares, plus{}) / static_cast<float>(columns) + in.eps);
        if (scales != nullptr) {
            const float scale = half_range_scale(over_block(peak, greater{}));
            if (threadIdx.x == 0) scales[blockIdx.x] = scale * factor;
            factor = 1 / scale;
        }
        for (std::size_t i = threadIdx.x; i < width; i += blockDim.x) {
            const std::size_t column = order != nullptr ? static_cast<std::size_t>(order[i]) : i;
            const float value = column < columns ? gained(column) * factor : 0;
            if (scales != nullptr)
                static_cast<f16*>(out)[blockIdx.x * width + i] = from_float<f16>(value);
            else
                static_cast<float*>(out)[blockIdx.x * width + i] = value;
        }
    }
};

struct dense_input {
    void* values = nullptr;
    float* scales = nullptr;

    dense_input(engine& gpu, const product& p, std::size_t tokens, bool halves) {
        const device_matrix matrix(*p.matrices[0]);
        const std::size_t width = matrix.slices * slice_inputs;
        values = gpu.scratch.take<std::byte>(checked_product(tokens, width * (halves ? 2 : 4)));
        if (halves) scales = gpu.scratch.take<float>(tokens);
        gpu.work.launch(dense_input_kernel{{}, p.input, matrix.order(), values, scales, p.matrices[0]->columns, width},
                        {tokens, threads_for_row(width), over_block_bytes});
    }
};

/// Takes cuBLAS's sums, [tokens, columns] for each matrix, to the output. A thread for each.
struct finish_kernel : kernel_base {
    product_output output;
    std::array<const float*, 2> sums, row_scales;
    const float* token_scales;
    std::size_t count;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() >= count) return;
        const std::size_t token = thread_in_grid() / output.columns;
        const std::size_t column = thread_in_grid() % output.columns;
        const auto sum = [&](const float* raw, const float* scales) {
            return token_scales != nullptr ? raw[thread_in_grid()] * scales[column] * token_scales[token]
                                           : raw[thread_in_grid()];
        };
        output.store(token, column, output.load(token, column), sum(sums[0], row_scales[0]),
                     sums[1] != nullptr ? sum(sums[1], row_scales[1]) : 1);
    }
};

/// Weights are expanded to f16 for the tensor cores, unless they or the activations are to be f32.
inline void multiply_dense(engine& gpu, const product& p, std::size_t tokens) {
    constexpr std::size_t most_expanded = std::size_t{1} << 26;  // values at a time
    const device_arena::scope scope(gpu.scratch);
    const bool halves = gpu.activations == activation_dtype::int8 && p.matrices[0]->format->name != "f32";
    const dense_input x(gpu, p, tokens, halves);
    const std::size_t rows = p.output.columns;
    finish_kernel finish{{}, p.output, {}, {}, x.scales, tokens * rows};
    for (unsigned m = 0; m < p.count(); ++m) {
        const device_matrix w(*p.matrices[m]);
        const std::size_t width = w.slices * slice_inputs;
        const std::size_t step = std::min(rows, round_up(most_expanded / width, panel_rows));
        auto* sums = gpu.scratch.take<float>(tokens * rows);
        const device_arena::scope while_expanded(gpu.scratch);
        auto* expanded = gpu.scratch.take<std::byte>(step * width * (halves ? 2 : 4));
        for (std::size_t first = 0; first < rows; first += step) {
            const std::size_t count = std::min(step, rows - first);
            w.format.expand(gpu.work, {w.panels, halves ? w.row_scales() : nullptr, nullptr, nullptr, expanded, count,
                                       first, rows, w.slices, width});
            gpu.products.multiply(gpu.work, {x.values, expanded, sums + first, tokens, width, count, rows, 1, halves});
        }
        finish.sums[m] = sums;
        finish.row_scales[m] = w.row_scales();
    }
    gpu.work.launch_threads(finish, finish.count);
}

/// Whether the matvec kernel can read a product's input as it is.
inline bool loads_as_vectors(const product& p) {
    const auto addresses = reinterpret_cast<std::uintptr_t>(p.input.x) | reinterpret_cast<std::uintptr_t>(p.input.gain);
    return addresses % sizeof(float4) == 0 && (p.input.stride | p.matrices[0]->columns) % 4 == 0 &&
           !p.matrices[0]->order;
}

/// Runs products that each have `tokens` rows. Neighbours that are alike share a launch.
[[gnu::noinline]] inline void multiply(engine& gpu, std::span<const product> all, std::size_t tokens) {
    constexpr std::size_t most_direct_tokens =
        24;  // past this, expanding the weights once costs less than rereading them
    while (!all.empty()) {
        const device_matrix first(*all[0].matrices[0]);
        matvec_job job{.matrices = all[0].count(),
                       .columns = static_cast<unsigned>(round_up(first.columns, 4)),
                       .tokens = static_cast<unsigned>(tokens)};
        const bool direct = tokens <= most_direct_tokens || first.columns == 0;
        for (const product& p : all.first(direct ? std::min<std::size_t>(all.size(), matvec_job::most_parts) : 0)) {
            const device_matrix w(*p.matrices[0]);
            if (&w.format != &first.format || w.columns != first.columns || p.count() != job.matrices) break;
            matvec_job::part& part = job.parts[job.count];
            part = {{w.panels, p.matrices[p.count() - 1]->data.get()}, p.input, p.output, job.panels, 1};
            if (!loads_as_vectors(p))
                part.input = {static_cast<const float*>(dense_input(gpu, p, tokens, false).values), nullptr,
                              w.slices * slice_inputs};
            if (job.count++ > 0) part.new_input = (&part)[-1].new_input + (part.input == (&part)[-1].input ? 0 : 1);
            job.panels += static_cast<unsigned>(divide_up(w.rows, panel_rows));
        }
        const std::size_t taken = std::max(1U, job.count);
        if (!direct || !first.format.matvec(gpu.work, job, gpu.activations))
            for (const product& p : all.first(taken)) multiply_dense(gpu, p, tokens);
        all = all.subspan(taken);
    }
}

}  // namespace weft::detail::cuda
