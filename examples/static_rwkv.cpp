// RWKV-7 World 0.1B with its version, shapes and dtypes fixed at compile time, and its state forked:
// example-static_rwkv MODEL rwkv_vocab_v20230424.txt
#include <weft/llm.hpp>

#include <iostream>
#include <vector>

struct rwkv7_small : weft::rwkv_spec {
    using weight = weft::q8_0;  // these two are the only kernels that are compiled in
    using low_rank_weight = weft::f16;
    static constexpr auto version = weft::rwkv_version::v7;
    static constexpr std::size_t dim = 768, head_size = 64, ffn = 3072;
};

int main(int argc, char** argv) try {
    if (argc != 3) {
        std::cerr << "usage: example-static_rwkv MODEL VOCABULARY\n";
        return 2;
    }
    const auto model = weft::load<weft::rwkv<rwkv7_small>>(argv[1]);  // converts; throws if the shapes disagree
    const weft::tokenizer words = weft::open_tokenizer(argv[2]);

    weft::cpu_executor cpu;
    weft::rwkv_state opening = model.make_state();
    model.forward(cpu, words.encode("The capital of"), opening);

    weft::tensor<weft::f32, weft::dyn> logits;
    weft::sampler greedy({.temperature = 0}, words.size());
    for (const char* ending : {" France is", " Japan is"}) {
        weft::rwkv_state state = opening;  // the same size, however long the opening is
        std::vector<weft::token> tokens = words.encode(ending);
        while (tokens.size() < 16) {
            model.forward(cpu, std::span(tokens).subspan(state.length() - opening.length()), state, logits);
            tokens.push_back(greedy.sample({logits.data(), logits.size()}));
        }
        std::cout << "The capital of" << words.decode(tokens) << '\n';
    }
} catch (const weft::error& problem) {
    std::cerr << problem.what() << '\n';
    return 2;
}
