// The calls that run a model, with its type erased. They hold its arithmetic, which `weft::compiled` builds apart from
// the code that makes and lists the model.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/llm/runtime/any_state.hpp>
#include <weft/llm/runtime/single_pass.hpp>
#include <weft/nn/encoder_input.hpp>

#include <array>
#include <memory_resource>
#include <span>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// Each is null if the model cannot do that.
struct model_passes {
    void (*forward)(const void* model, cpu_executor&, std::span<const sequence<any_state>>) = nullptr;
    void (*encode)(const void* model, cpu_executor&, std::span<const encoder_input>, encoder_output,
                   const view<f32, dyn, dyn>&) = nullptr;
    head_input (*single_pass)(const void* model, cpu_executor&, std::span<const std::span<const token>>) = nullptr;
};

template <class Model>
void forward_pass(const void* held, cpu_executor& cpu, std::span<const sequence<any_state>> batch) {
    using state = typename Model::state_type;
    const Model& model = *static_cast<const Model*>(held);
    if constexpr (std::same_as<state, any_state>) {
        model.forward(cpu, batch);
    } else {
        // A batch of up to 64 stays off the heap.
        alignas(sequence<state>) std::array<std::byte, 64 * sizeof(sequence<state>)> room;
        std::pmr::monotonic_buffer_resource memory(room.data(), room.size(), std::pmr::new_delete_resource());
        std::pmr::vector<sequence<state>> typed(&memory);
        typed.reserve(batch.size());
        for (const auto& [tokens, any, logits] : batch) {
            state* own = any != nullptr ? any->template get_if<state>() : nullptr;
            if (own == nullptr) fail<value_error>("forward: a sequence has no state of this kind of model");
            typed.push_back({tokens, own, logits});
        }
        model.forward(cpu, std::span<const sequence<state>>(typed));
    }
}

template <class Model>
concept runs_texts = requires(const Model& model, cpu_executor& cpu, std::span<const encoder_input> batch,
                              const view<f32, dyn, dyn>& out) {
    model.run(cpu, batch, encoder_output::states, out);
};

template <class Model>
void encode_pass(const void* held, cpu_executor& cpu, std::span<const encoder_input> batch,
                 [[maybe_unused]] encoder_output what, const view<f32, dyn, dyn>& out) {
    const Model& model = *static_cast<const Model*>(held);
    if constexpr (runs_texts<Model>)
        model.run(cpu, batch, what, out);
    else
        model.final_states(cpu, batch, out);
}

template <class Model>
model_passes passes_of() {
    model_passes passes;
    if constexpr (language_model<Model>) {
        passes.forward = forward_pass<Model>;
        passes.single_pass = [](const void* held, cpu_executor& cpu, std::span<const std::span<const token>> texts) {
            return single_pass(*static_cast<const Model*>(held), cpu, texts);
        };
    }
    if constexpr (runs_texts<Model> || requires(const Model& model) { model.output_norm; })
        passes.encode = encode_pass<Model>;
    return passes;
}

}  // namespace weft::detail::inline WEFT_ISA
