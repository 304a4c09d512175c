// SmolLM2-135M with its shapes and dtype fixed at compile time, and a sampling loop written out:
// example-static_llama FOLDER
#include <weft/llm.hpp>

#include <iostream>
#include <vector>

struct smollm2 : weft::llama_spec {
    using weight = weft::q8_0;  // the only kernels that are compiled in
    using kv = weft::f16;
    using ranks = weft::single_rank;
    static constexpr std::size_t dim = 576, heads = 9, kv_heads = 3, ffn = 1536;
};

int main(int argc, char** argv) try {
    const char* folder = argc > 1 ? argv[1] : "SmolLM2-135M-Instruct";
    const auto model = weft::load<weft::llama<smollm2>>(folder);  // converts to q8_0; throws if the shapes disagree
    const weft::tokenizer words = weft::open_tokenizer(folder);

    weft::cpu_executor cpu;
    auto state = model.make_state();
    weft::tensor<weft::f32, weft::dyn> logits;
    weft::sampler greedy({.temperature = 0}, words.size());

    std::vector<weft::token> tokens = words.encode("The capital of France is");
    while (tokens.size() < 32) {
        model.forward(cpu, std::span(tokens).subspan(state.length()), state, logits);
        tokens.push_back(greedy.sample({logits.data(), logits.size()}));
    }
    std::cout << words.decode(tokens) << '\n';
} catch (const weft::error& problem) {
    std::cerr << problem.what() << '\n';
    return 2;
}
