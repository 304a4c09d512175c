// Runs many texts through a model as one step, so that each layer has seen all of them before the next one starts.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/nn/language_model.hpp>

#include <span>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// What the head would be multiplied by. It is empty unless the logits are a plain `linear`.
struct head_input {
    const void* matrix = nullptr;
    tensor<f32, dyn, dyn> rows{};
};

/// Each text starts from a fresh state, and their rows follow each other. No logits are computed.
template <class Model>
head_input single_pass(const Model& model, cpu_executor& cpu, std::span<const std::span<const token>> texts) {
    using state = typename Model::state_type;
    if constexpr (!std::derived_from<Model, language_model_base<Model, state>>) {
        fail<unsupported_error>("calibration needs a model that derives from language_model_base");
    } else {
        auto ranks = ranks_of(model);
        if (ranks.size() > 1) fail<unsupported_error>("calibration needs a whole model, not one rank's share");
        std::size_t rows = 0;
        for (const auto& text : texts) rows += text.size();
        tensor<i32, dyn> ids(rows);
        tensor<i32, dyn> positions(rows);
        std::vector<state> states;
        std::vector<sequence_rows<state>> sequences;
        states.reserve(texts.size());
        std::size_t row = 0;
        for (const auto& text : texts) {
            states.push_back(model.make_state({.context = text.size()}));
            states.back().prepare(text.size());
            sequences.push_back({&states.back(), row, text.size(), 0});
            for (std::size_t i = 0; i < text.size(); ++i, ++row) {
                ids(row) = text[i];
                positions(row) = static_cast<i32>(i);
            }
        }
        tensor<f32, dyn, dyn> x(rows, model.width());
        model.hidden_states(cpu, step<state, decltype(ranks)>{sequences, positions, ranks}, ids.as_view(), x.as_view());

        head_input head;
        const auto logits = model.logits(x.as_view());
        if constexpr (node_of<decltype(logits), linear_op<host_memory>>) {
            head.matrix = logits.op.matrix.data.get();
            head.rows.on(cpu) = std::get<0>(logits.args);
        }
        return head;
    }
}

}  // namespace weft::detail::inline WEFT_ISA
