// A user's own small model, with whatever mix of slots a test asks for.
#pragma once

#include <support/numbers.hpp>

#include <vector>

namespace weft::test {

/// Each layer attends, with values of another size than its keys, and may then mix in each row's predecessor.
struct slotted_model : language_model_base<slotted_model, model_state> {
    static constexpr std::size_t vocab = 260, heads = 2, key_size = 8, value_size = 4, dim = heads * key_size;

    std::vector<attention_options> layers;
    bool shifts;
    bool says_causal = true;
    tensor<f32, dyn, dyn> table = normal(1, vocab, dim);
    /// If not null, the rows of each step are added to it. A step throws once it holds `fail_at` of them.
    std::vector<std::size_t>* steps = nullptr;
    std::size_t fail_at = 0;

    explicit slotted_model(std::vector<attention_options> each_layer, bool with_shifts = false)
        : layers(std::move(each_layer)), shifts(with_shifts) {}

    static std::size_t vocab_size() { return vocab; }
    static std::size_t width() { return dim; }

    [[nodiscard]] model_state make_state(const state_options& options = {}) const {
        state_layout slots{.kind = "slotted", .type = options.kv.value_or(kv_dtype::float32), .causal = says_causal};
        if (options.context > 0) slots.context = options.context;
        for (std::size_t layer = 0; layer < layers.size(); ++layer) {
            const std::vector<kv_head_scales> scales(heads, {{0.125F}, {0.25F, static_cast<float>(layer)}});
            slots.add(layer, kv_slot{heads, key_size, value_size, layers[layer].window, scales});
            if (shifts) slots.add(layer, recurrent_slot{"last", {dim}, std::vector<float>(dim, 0.5F)});
        }
        return model_state(slots);
    }

    void hidden_states(cpu_executor& cpu, const auto& step, const auto& tokens, view<f32, dyn, dyn> x) const {
        const std::size_t rows = x.extent(0);
        const auto by_heads = reshape(x, rows, heads, key_size);
        auto mixed = cpu.scratch<f32, dyn, dyn, dyn>(rows, heads, value_size);
        auto earlier = cpu.scratch<f32, dyn, dyn>(rows, dim);
        x.on(cpu) = embedding(tokens, table);
        for (std::size_t layer = 0; layer < layers.size(); ++layer) {
            step.cache(layer).append(cpu, by_heads, slice<2>(by_heads, value_size, key_size));
            mixed.on(cpu) = attention(by_heads, step.cache(layer), layers[layer]);
            slice<2>(by_heads, 0, value_size).on(cpu) -= mixed;
            if (!shifts) continue;
            earlier.on(cpu) = token_shift(x, step.recurrent(layer, "last"));
            x.on(cpu) -= earlier;
        }
        if (steps == nullptr) return;
        steps->push_back(rows);
        if (steps->size() == fail_at) throw value_error("this step fails");
    }

    [[nodiscard]] auto logits(const expression auto& x) const { return linear(x, table); }
    void visit(auto&& f) { f("table", table, split::none); }
};

inline std::vector<token> varied_tokens(std::size_t count, std::size_t seed = 0) {
    std::vector<token> tokens(count);
    for (std::size_t i = 0; i < count; ++i) tokens[i] = static_cast<token>((i * i + i / 5 + 7 * seed) % 251);
    return tokens;
}

/// Feeds the tokens, and gives the last one's logits.
inline std::vector<double> last_logits(const slotted_model& model, model_state& state, std::span<const token> tokens) {
    cpu_executor cpu({.threads = 1});
    tensor<f32, dyn> logits;
    model.forward(cpu, tokens, state, logits);
    return values(logits);
}

}  // namespace weft::test
