// Small models and one way to run them, for any executor.
#pragma once

#include <weft/models/granite_moe.hpp>
#include <weft/models/llama.hpp>
#include <weft/models/rwkv.hpp>

#include <support/randomised.hpp>

namespace weft::test {

inline rwkv_config small_rwkv(rwkv_version version) {
    return {.version = version,
            .dim = 48,
            .head_size = 24,
            .ffn = 70,
            .layers = 2,
            .vocab = small_vocab,
            .mix_rank = 5,
            .decay_rank = 6,
            .rate_rank = 7,
            .value_rank = 8,
            .gate_rank = 9};
}

inline granite_moe_family::settings small_granite() {
    return {{.dim = 64, .heads = 4, .kv_heads = 2, .ffn = 32, .layers = 2, .vocab = small_vocab},
            {.count = 5, .active = 3},
            3,
            0.2F,
            0.7F,
            1.5F};
}

/// Every logit of two sequences, fed together: prompts of 27 and 3 tokens, and then 5 tokens of each, one at a time.
template <class Model>
std::vector<double> logits_of_two(const Model& model, auto& exec) {
    using state = typename Model::state_type;
    std::array states{model.make_state({.kv = kv_dtype::float32}), model.make_state({.kv = kv_dtype::float32})};
    std::array<token, 64> tokens{};
    for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<token>((i * i + 7) % small_vocab);
    basic_tensor<f32, typename state::memory, dyn, dyn> logits(30, small_vocab);
    std::vector<double> all;
    for (std::size_t step = 0; step < 6; ++step) {
        const std::size_t first = step == 0 ? 27 : 1, both = step == 0 ? 30 : 2;
        const auto fed = std::span(tokens).subspan(all.size() / small_vocab, both);
        model.forward(exec, std::array{sequence<state>{fed.first(first), &states[0], slice(logits, 0, first)},
                                       sequence<state>{fed.subspan(first), &states[1], slice(logits, first, both)}});
        std::vector<float> got(both * small_vocab);
        state::memory::download(got.data(), logits.data(), got.size() * sizeof(float));
        all.insert(all.end(), got.begin(), got.end());
    }
    return all;
}

/// The same on the CPU executor, with f32 activations.
std::vector<double> cpu_logits(const llama_config& config, bool quantised);
std::vector<double> cpu_logits(const granite_moe_family::settings& config);
std::vector<double> cpu_logits(const rwkv_config& config);

}  // namespace weft::test
