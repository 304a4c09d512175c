// draft_driver MODEL TOKENS.npy HIDDEN.npy OUT.npy: writes the logits of Qwen3.5's drafting layer. It feeds the rows in
// two calls, so that the second reads the layer's cache.
#include <weft/io/npy.hpp>
#include <weft/llm/runtime/loading/load.hpp>
#include <weft/models/qwen3_5.hpp>

#include <cstdio>

int main(int count, char** words) {
    using namespace weft;
    if (count != 5) return 2;
    try {
        const auto model = load<qwen3_5_family::model<nn::transformer_spec>>(words[1]);
        const auto tokens = load_npy<i32, dyn>(words[2]);
        auto hidden = load_npy<f32, dyn, dyn>(words[3]);
        cpu_executor cpu({.threads = 2, .activations = activation_dtype::float32});
        auto state = model.make_draft_state({.kv = kv_dtype::float32});
        for (const auto& [first, end] : {shape<2>{0, tokens.size() / 2}, {tokens.size() / 2, tokens.size()}})
            model.run_draft(cpu, {tokens.data() + first, end - first}, slice(hidden, first, end), state);
        tensor<f32, dyn, dyn> logits(tokens.size(), model.vocab_size());
        logits.on(cpu) = linear(hidden, model.head_weights());
        save_npy(words[4], logits);
    } catch (const std::exception& problem) {
        std::fprintf(stderr, "%s\n", problem.what());
        return 2;
    }
    return 0;
}
