// GPT-2, which the library knows nothing about. It continues a prompt, and can save the prompt's logits:
//     example-gpt2 FOLDER PROMPT [OUT.npy]
// `hf download openai-community/gpt2 config.json tokenizer.json model.safetensors` gets the folder.
#include <weft/io/json.hpp>
#include <weft/io/npy.hpp>
#include <weft/llm.hpp>

#include <iostream>

using namespace weft;

struct gpt2_config {
    std::size_t dim, heads, layers, vocab, context;
    float eps;
};

struct norm {
    tensor<f32, dyn> gain, bias;
    float eps;

    explicit norm(const gpt2_config& c) : gain(c.dim), bias(c.dim), eps(c.eps) {}
    auto operator()(const auto& x) const { return layer_norm(x, gain, bias, eps); }
    void visit(auto&& f) { f("weight", gain, split::none), f("bias", bias, split::none); }
};

struct dense {
    any_weights w;
    tensor<f32, dyn> bias;

    dense(std::size_t outputs, std::size_t inputs) : w(outputs, inputs), bias(outputs) {}
    auto operator()(const auto& x) const { return linear(x, w, bias); }
    void visit(auto&& f) { f("weight", w, split::none), f("bias", bias, split::none); }
};

struct gpt2_block {
    gpt2_config c;
    norm attention_norm{c}, ffn_norm{c};
    dense to_qkv{3 * c.dim, c.dim}, out{c.dim, c.dim}, up{4 * c.dim, c.dim}, down{c.dim, 4 * c.dim};

    void forward(executor auto& exec, const auto& cache, view<f32, dyn, dyn> x) const {
        const std::size_t tokens = x.extent(0);
        auto qkv = exec.template scratch<f32, dyn, dyn>(tokens, 3 * c.dim);
        auto mixed = exec.template scratch<f32, dyn, dyn>(tokens, c.dim);
        auto hidden = exec.template scratch<f32, dyn, dyn>(tokens, 4 * c.dim);
        const auto parts = transpose<0, 1>(reshape(qkv, tokens, 3, c.heads, c.dim / c.heads));  // q, k and v
        qkv.on(exec) = to_qkv(attention_norm(x));
        cache.append(exec, parts[1], parts[2]);
        reshape(mixed, tokens, c.heads, c.dim / c.heads).on(exec) = attention(parts[0], cache, {.causal = true});
        x.on(exec) += out(mixed);
        hidden.on(exec) = gelu_tanh(up(ffn_norm(x)));
        x.on(exec) += down(hidden);
    }

    void visit(auto&& f) {
        attention_norm.visit(with_prefix("ln_1.", f));
        to_qkv.visit(with_prefix("attn.c_attn.", f));
        out.visit(with_prefix("attn.c_proj.", f));
        ffn_norm.visit(with_prefix("ln_2.", f));
        up.visit(with_prefix("mlp.c_fc.", f));
        down.visit(with_prefix("mlp.c_proj.", f));
    }
};

struct gpt2 : language_model_base<gpt2, kv_cache> {
    gpt2_config c;
    any_weights embeddings{c.vocab, c.dim}, positions{c.context, c.dim};
    std::vector<gpt2_block> blocks{c.layers, gpt2_block{c}};
    norm output_norm{c};

    explicit gpt2(const gpt2_config& config) : c(config) {}
    [[nodiscard]] std::size_t vocab_size() const { return c.vocab; }
    [[nodiscard]] std::size_t width() const { return c.dim; }
    [[nodiscard]] kv_cache make_state(const state_options& options = {}) const {
        const std::size_t context = options.context > 0 ? std::min(options.context, c.context) : c.context;
        return kv_cache({c.layers, c.heads, c.dim / c.heads, context, options.kv.value_or(kv_dtype::float32)});
    }

    void hidden_states(executor auto& exec, const auto& step, const auto& ids, view<f32, dyn, dyn> x) const {
        x.on(exec) = embedding(ids, embeddings) + embedding(step.positions, positions);
        for (std::size_t layer = 0; layer < c.layers; ++layer) blocks[layer].forward(exec, step.cache(layer), x);
    }
    [[nodiscard]] auto logits(const auto& x) const { return linear(output_norm(x), embeddings); }

    void visit(auto&& f) {
        f("wte.weight", embeddings, split::none);
        f("wpe.weight", positions, split::none);
        for (std::size_t i = 0; i < c.layers; ++i) blocks[i].visit(with_prefix("h." + std::to_string(i) + ".", f));
        output_norm.visit(with_prefix("ln_f.", f));
    }
};

gpt2 load_gpt2(const std::filesystem::path& folder) {
    const json_field config = read_json(folder / "config.json");
    const auto size = [&](std::string_view key) -> std::size_t {
        if (config[key].as<std::uint16_t>() == 0) config[key].refuse("is 0");
        return config[key].as<std::uint16_t>();
    };
    if (config["activation_function"].as<std::string>() != "gelu_new")
        config["activation_function"].refuse("must be gelu_new");
    gpt2 model({size("n_embd"), size("n_head"), size("n_layer"), size("vocab_size"), size("n_positions"),
                config["layer_norm_epsilon"].as<float>()});

    const auto find = [](const tensor_file& file, std::string_view name) {
        const std::string prefix = file.find("wte.weight") != nullptr ? "" : "transformer.";
        const stored_tensor& stored = file.at(prefix + std::string(name));
        // The blocks' matrices are stored as [inputs, outputs].
        return parameter_source{.tensor = stored, .transposed = name.starts_with("h.") && stored.shape.size() == 2};
    };
    const auto is_causal_mask = [](std::string_view name) { return name.ends_with(".attn.bias"); };
    load_parameters<dtype_list<f32>>(model, read_tensors(folder), {.weights = "f32"}, {find, is_causal_mask});
    return model;
}

int main(int argc, char** argv) try {
    if (argc < 3 || (argc > 3 && !std::string_view(argv[3]).ends_with(".npy")))  // so that it is none of the inputs
        throw value_error("usage: example-gpt2 FOLDER PROMPT [OUT.npy]");
    const any_model model(load_gpt2(argv[1]), open_tokenizer(argv[1]));
    const std::vector<token> prompt = model.tokenizer().encode(argv[2]);

    if (argc > 3) {
        cpu_executor cpu;
        any_state state = model.make_state();
        tensor<f32, dyn, dyn> logits(prompt.size(), model.vocab_size());
        model.forward(cpu, prompt, state, logits);
        write_npy(argv[3], logits);
    }

    generator writer(model);
    generation text = writer.generate(prompt, {.sampling = {.temperature = 0}, .max_tokens = 64, .speculate = false});
    for (const std::string_view piece : text) std::cout << piece << std::flush;
    std::cout << '\n';
    std::cerr << text.result().decode_speed() << " tokens a second\n";
} catch (const std::exception& problem) {
    std::cerr << problem.what() << '\n';
    return 2;
}
