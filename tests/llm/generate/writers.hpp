// Small models that generate, and options under which their texts are easy to compare.
#pragma once

#include "llm/small_adapter.hpp"
#include "llm/small_model.hpp"
#include "support/slotted_model.hpp"

#include <weft/llm/generate/generation_options.hpp>
#include <weft/text/chat_format.hpp>

#include <limits>
#include <span>

namespace weft::test {

inline const chat_options chatml{.format = "chatml"};

/// 320 rows of embeddings, and 258 tokens.
inline any_model byte_llama() {
    const temp_dir folder;
    write_byte_tokenizer(folder);
    small_model model;
    model.config["eos_token_id"] = 1;
    folder.write("generation_config.json", R"({"eos_token_id": [1, 7]})");
    return open(model.write(folder));
}

/// Leaves only lower-case letters, so that a reply neither stops nor changes when it is encoded again.
inline void letters_only(std::span<float> logits, std::span<const token> /*tokens*/) {
    for (std::size_t id = 0; id < logits.size(); ++id)
        if (id < 'a' || id > 'z') logits[id] = -std::numeric_limits<float>::infinity();
}

inline generation_options letters(std::size_t count) {
    return {.sampling = {.temperature = 2, .seed = 5}, .max_tokens = count, .edit_logits = letters_only};
}

/// A user's own model that has `weights`, for an adapter to change: a slotted one, and then one more product.
struct projected_model : language_model_base<projected_model, model_state> {
    static constexpr std::size_t dim = slotted_model::dim;

    slotted_model inner;
    weights<f32, dyn, dyn> projection{normal(2, dim, dim)};

    explicit projected_model(slotted_model before) : inner(std::move(before)) {}

    static std::size_t vocab_size() { return slotted_model::vocab; }
    static std::size_t width() { return dim; }
    [[nodiscard]] model_state make_state(const state_options& options = {}) const { return inner.make_state(options); }

    void hidden_states(cpu_executor& cpu, const auto& step, const auto& tokens, view<f32, dyn, dyn> x) const {
        inner.hidden_states(cpu, step, tokens, x);
        x.on(cpu) = linear(x, projection) / 4;
    }

    [[nodiscard]] auto logits(const expression auto& x) const { return inner.logits(x); }
    void visit(auto&& f) { f("projection.weight", projection, split::none); }
};

/// `model`, with a token for each byte and ChatML's two.
template <language_model Model>
any_model with_bytes(Model model) {
    return any_model(std::move(model), tokenizer(byte_vocabulary({"<|im_start|>", "<|im_end|>"})));
}

/// One with a KV cache, one with a window, and one with recurrent values too.
inline std::vector<any_model> every_kind_of_state() {
    return {byte_llama(), with_bytes(slotted_model({{.causal = true, .window = 20}, {.causal = true}})),
            with_bytes(slotted_model({{.causal = true}}, true))};
}

struct adapted_model {
    any_model model;
    std::vector<adapter> adapters;  // none, two of their own, and a sum
};

/// The same kinds, each with adapters.
inline std::vector<adapted_model> every_kind_with_adapters() {
    const auto with = [](const any_model& model, const small_adapter& first, const small_adapter& second) {
        const adapter one = first.open_for(model);
        const adapter other = second.open_for(model);
        return adapted_model{model, {{}, one, other, one.scaled(0.5F) + other}};
    };
    const auto projected = [&](slotted_model inner) {
        const std::vector<small_adapter::module> modules{{"projection", slotted_model::dim, slotted_model::dim}};
        return with(with_bytes(projected_model(std::move(inner))), {2, modules}, {3, modules});
    };
    return {with(byte_llama(), small_adapter::of(small_model(), 4), small_adapter::of(small_model(), 17, false)),
            projected(slotted_model({{.causal = true, .window = 20}, {.causal = true}})),
            projected(slotted_model({{.causal = true}}, true))};
}

}  // namespace weft::test
