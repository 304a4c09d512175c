// The routed product on the matvec kernel. The host never sees a choice, so the launches depend on the shapes alone.
//
// Each pick gets a slot, which has a copy of its input and the address of its matrix. A few picks are their own slots.
// Many are grouped by expert, with each group padded to whole blocks of tokens, and their results are moved back.
#pragma once

#include <weft/cuda/eval/workers.hpp>
#include <weft/cuda/matmul/products.hpp>
#include <weft/expr/routed_linear.hpp>

namespace weft::detail::cuda {

/// Gives each pick a slot among its expert's. It is one block, with a counter for each expert in shared memory.
/// The order within a group may differ from run to run, which changes no result.
struct group_picks_kernel : kernel_base {
    static constexpr unsigned threads = 1024;

    const i32* choices;
    unsigned* slot_of;
    const std::byte** chosen;  // it is cleared, for the slots that no pick takes
    std::size_t picks, experts, chosen_count;

    WEFT_DEVICE void operator()() const {
        auto* next = shared<unsigned>();
        for (std::size_t i = threadIdx.x; i < chosen_count; i += blockDim.x) chosen[i] = nullptr;
        for (std::size_t expert = threadIdx.x; expert < experts; expert += blockDim.x) next[expert] = 0;
        __syncthreads();
        for (std::size_t pick = threadIdx.x; pick < picks; pick += blockDim.x)
            if (expert_of(pick) < experts) slot_of[pick] = atomicInc(next + expert_of(pick), ~0U);
        __syncthreads();
        unsigned start = 0;
        for (std::size_t expert = 0; threadIdx.x == 0 && expert < experts; ++expert) {
            const unsigned count = next[expert];
            next[expert] = start;
            start += (count + matvec_tokens - 1) / matvec_tokens * matvec_tokens;
        }
        __syncthreads();
        for (std::size_t pick = threadIdx.x; pick < picks; pick += blockDim.x)
            if (expert_of(pick) < experts) slot_of[pick] += next[expert_of(pick)];
    }

private:
    [[nodiscard]] WEFT_DEVICE std::size_t expert_of(std::size_t pick) const {
        return static_cast<std::size_t>(choices[pick]);
    }
};

/// What the kernels around one matvec launch share.
struct routed_slots {
    const i32* choices;
    const unsigned* slot_of;           // null if each pick is its own slot
    const std::byte* const* matrices;  // [stack][expert], and null for an expert that is left to another launch
    const std::byte** chosen;          // [stack][slot]
    float* out;                        // the stacks' columns of the result
    std::size_t stacks, experts, slots, outputs, out_stride;

    [[nodiscard]] WEFT_DEVICE std::size_t expert_of(std::size_t pick) const {
        return static_cast<std::size_t>(choices[pick]);
    }
    [[nodiscard]] WEFT_DEVICE std::size_t slot(std::size_t pick) const {
        return slot_of != nullptr ? slot_of[pick] : pick;
    }
};

/// Fills a pick's slot: its input in the matrix's order, padded with zeros to `width`. A block for each pick.
struct fill_slots_kernel : kernel_base {
    routed_slots at;
    const float* x;
    float* inputs;
    std::size_t picks_per_input, columns, width;
    std::size_t order_offset;  // from a matrix to the order of its columns, or 0 for none

    WEFT_DEVICE void operator()() const {
        const std::size_t pick = blockIdx.x;
        const std::size_t expert = at.expert_of(pick);
        const bool exists = expert < at.experts;
        if (!exists) {
            for (std::size_t i = threadIdx.x; i < at.outputs; i += blockDim.x)
                at.out[pick * at.out_stride + i] = not_a_number;
            if (at.slot_of != nullptr) return;
        }
        const std::size_t slot = at.slot(pick);
        if (threadIdx.x < at.stacks)
            at.chosen[threadIdx.x * at.slots + slot] =
                exists ? at.matrices[threadIdx.x * at.experts + expert] : nullptr;
        if (!exists || at.matrices[expert] == nullptr) return;
        const auto* order = reinterpret_cast<const i32*>(at.matrices[expert] + order_offset);
        const float* row = x + pick / picks_per_input * columns;
        for (std::size_t i = threadIdx.x; i < width; i += blockDim.x) {
            const std::size_t column = order_offset != 0 ? static_cast<std::size_t>(order[i]) : i;
            inputs[slot * width + i] = column < columns ? row[column] : 0;
        }
    }
};

/// Moves a pick's results from its slot to its row. A block for each pick.
struct ungroup_kernel : kernel_base {
    routed_slots at;
    const float* results;

    WEFT_DEVICE void operator()() const {
        const std::size_t pick = blockIdx.x;
        const std::size_t expert = at.expert_of(pick);
        if (expert >= at.experts || at.matrices[expert] == nullptr) return;
        const float* row = results + at.slot(pick) * at.outputs;
        for (std::size_t i = threadIdx.x; i < at.outputs; i += blockDim.x) at.out[pick * at.out_stride + i] = row[i];
    }
};

template <class = void>
class routed_product {
public:
    /// x, the choices and the result are dense, and there is at least one pick.
    routed_product(engine& gpu, const routed_shape& sizes, const float* x, const i32* choices)
        : gpu_(gpu), sizes_(sizes), x_(x), choices_(choices) {}

    /// Usually all the matrices are of one kind. If not, each kind in each stack has launches of its own.
    void run(float* out) const {
        if (all_alike()) return run_kind(sizes_.stacks, sizes_.stacks[0][0], out);
        for (const matrix_stack& stack : sizes_.stacks) {
            for (std::size_t expert = 0; expert < stack.count; ++expert) {
                std::size_t first = 0;
                while (!alike(stack[first], stack[expert])) ++first;
                if (first == expert) run_kind({&stack, 1}, stack[expert], out);
            }
            out += stack.rows;
        }
    }

private:
    static constexpr std::size_t most_slots = 32768;  // in one launch, since a grid has at most 65,535 layers

    static bool alike(const weight_storage& a, const weight_storage& b) {
        return a.format == b.format && a.stored_columns() == b.stored_columns() && !a.order == !b.order;
    }

    /// Whether one launch can run them all, on one copy of the input.
    [[nodiscard]] bool all_alike() const {
        const weight_storage& first = sizes_.stacks[0][0];
        if (first.order || sizes_.stacks.size() > matvec_job::most_parts) return false;
        for (const matrix_stack& stack : sizes_.stacks)
            for (std::size_t expert = 0; expert < stack.count; ++expert)
                if (!alike(stack[expert], first)) return false;
        return true;
    }

    void run_kind(std::span<const matrix_stack> stacks, const weight_storage& example, float* out) const {
        const device_arena::scope scope(gpu_.scratch);
        const device_matrix kind(example);
        const std::size_t picks = sizes_.picks;
        const std::size_t experts = sizes_.experts();
        const std::size_t outputs = routed_shape{stacks, picks, 1}.outputs();
        if (outputs == 0) return;
        const bool groups = picks > 2 * experts;  // with fewer, most of a block's tokens would be padding
        const std::size_t slots = groups ? picks + experts * (matvec_tokens - 1) : picks;
        const std::size_t width = kind.slices * slice_inputs;
        auto* chosen = gpu_.scratch.take<const std::byte*>(stacks.size() * slots);
        auto* inputs = gpu_.scratch.take<float>(checked_product(slots, width));
        unsigned* slot_of = groups ? gpu_.scratch.take<unsigned>(picks) : nullptr;
        float* results = groups ? gpu_.scratch.take<float>(checked_product(slots, outputs)) : out;
        if (groups)
            gpu_.work.launch(group_picks_kernel{{}, choices_, slot_of, chosen, picks, experts, stacks.size() * slots},
                             {1, threads_for_row(picks), experts * sizeof(unsigned)});
        const auto* matrices = gpu_.work.publish(stacks.size() * experts, [&](std::size_t i) -> const std::byte* {
            const weight_storage& matrix = stacks[i / experts][i % experts];
            return alike(matrix, example) ? matrix.data.get() : nullptr;
        });
        const routed_slots at{choices_,      slot_of, matrices, chosen,  out,
                              stacks.size(), experts, slots,    outputs, sizes_.outputs()};
        const std::size_t order_offset = kind.ordered ? kind.order_offset : 0;
        gpu_.work.launch(
            fill_slots_kernel{{}, at, x_, inputs, sizes_.picks_per_input, sizes_.inputs(), width, order_offset},
            {picks, std::min<std::size_t>(threads_for_row(width), fill_slots_kernel::threads)});
        for (std::size_t first = 0; first < slots; first += most_slots)
            multiply(stacks, kind, at, first, inputs, results);
        if (groups)
            gpu_.work.launch(ungroup_kernel{{}, at, results},
                             {picks, std::min<std::size_t>(threads_for_row(outputs), ungroup_kernel::threads)});
    }

    /// The slots from `first` on, as many as one launch takes.
    void multiply(std::span<const matrix_stack> stacks, const device_matrix& kind, const routed_slots& at,
                  std::size_t first, const float* inputs, float* results) const {
        const std::size_t width = kind.slices * slice_inputs;
        const std::size_t stride = at.slot_of != nullptr ? at.outputs : at.out_stride;
        matvec_job job{.columns = static_cast<unsigned>(width),
                       .tokens = static_cast<unsigned>(std::min(most_slots, at.slots - first)),
                       .tokens_apart = at.slot_of == nullptr ? 1U : 0U};
        float* out = results + first * stride;
        for (const matrix_stack& stack : stacks) {
            job.parts[job.count] = {.input = {.x = inputs + first * width, .stride = width},
                                    .output = {.out = out, .stride = stride, .columns = stack.rows},
                                    .first_panel = job.panels,
                                    .new_input = 1,
                                    .chosen = at.chosen + job.count * at.slots + first};
            ++job.count;
            job.panels += static_cast<unsigned>(divide_up(stack.rows, panel_rows));
            out += stack.rows;
        }
        if (!kind.format.matvec(gpu_.work, job, gpu_.activations))
            fail<shape_error>("routed_linear: a row of ", width, " inputs does not fit in this device's shared memory");
    }

    engine& gpu_;
    routed_shape sizes_;
    const float* x_;
    const i32* choices_;
};

}  // namespace weft::detail::cuda
