// runs_model VERSION FOLDER: writes a model there whose logits are known, and succeeds if weft gives them,
// and the text that follows from them.
#include <weft/llm.hpp>

#include <nlohmann/json.hpp>

#include <fstream>
#include <iostream>

namespace {

constexpr std::size_t dim = 32;

/// Token i is the i-th unit vector. Attention takes the mean of the tokens so far, and the feed-forward adds nothing.
void write_model(const std::filesystem::path& folder) {
    nlohmann::json header;
    std::vector<float> data;
    const auto add = [&](const std::string& name, const std::vector<std::size_t>& shape, float diagonal) {
        const std::size_t start = data.size(), stride = shape.size() == 1 ? 1 : dim + 1;
        data.resize(start + (dim - 1) * stride + 1);
        for (std::size_t i = 0; i < dim; ++i) data[start + i * stride] = diagonal;
        header["model." + name + ".weight"] = {
            {"dtype", "F32"}, {"shape", shape}, {"data_offsets", {4 * start, 4 * data.size()}}};
    };
    for (const char* name : {"self_attn.q_proj", "self_attn.k_proj", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"})
        add(std::string("layers.0.") + name, {dim, dim}, 0);
    for (const char* name : {"embed_tokens", "layers.0.self_attn.v_proj", "layers.0.self_attn.o_proj"})
        add(name, {dim, dim}, 1);
    for (const char* name : {"layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"})
        add(name, {dim}, 1);

    std::filesystem::create_directories(folder);
    std::ofstream(folder / "config.json") << R"({"model_type": "llama", "hidden_size": 32, "num_attention_heads": 2,
        "num_hidden_layers": 1, "intermediate_size": 32, "vocab_size": 32, "tie_word_embeddings": true,
        "max_position_embeddings": 64, "rms_norm_eps": 1e-9})";
    const std::string text = header.dump();
    const std::uint64_t length = text.size();
    std::ofstream file(folder / "model.safetensors", std::ios::binary);
    file.write(reinterpret_cast<const char*>(&length), sizeof length) << text;
    file.write(reinterpret_cast<const char*>(data.data()), static_cast<std::streamsize>(4 * data.size()));
}

/// Token i is the character 'A' + i. The normaliser needs utf8proc, and the splitting PCRE2.
void write_tokenizer(const std::filesystem::path& folder) {
    nlohmann::json tokenizer = nlohmann::json::parse(R"({"normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
        "decoder": {"type": "ByteLevel"}, "model": {"type": "BPE", "merges": []}})");
    for (std::size_t i = 0; i < dim; ++i) tokenizer["model"]["vocab"][std::string(1, static_cast<char>('A' + i))] = i;
    std::ofstream(folder / "tokenizer.json") << tokenizer;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 3 || weft::version != argv[1]) return 1;
#if defined(__x86_64__) && !defined(__AVX2__)
    if (__builtin_cpu_supports("avx2")) return 1;  // weft::native must bring this CPU's instructions
#endif
    write_model(argv[2]);
    write_tokenizer(argv[2]);
    const weft::any_model model = weft::open_model<weft::dtype_list<weft::f32>>(argv[2]);
    weft::cpu_executor cpu({.threads = 2});
    weft::any_state state = model.make_state({.kv = weft::kv_dtype::float32});
    weft::tensor<weft::f32, weft::dyn> logits(dim);
    model.forward(cpu, std::array<weft::token, 2>{3, 7}, state, logits);

    const double earlier = std::sqrt(dim) / 2, last = 1 + earlier, scale = std::sqrt(dim) / std::hypot(earlier, last);
    for (std::size_t i = 0; i < dim; ++i) {
        const double expected = scale * (i == 3 ? earlier : i == 7 ? last : 0);
        if (std::abs(logits(i) - expected) < 1e-5) continue;
        std::cerr << "logit " << i << " is " << logits(i) << ", not " << expected << '\n';
        return 1;
    }

    weft::generator writer(model);
    std::string text;
    for (const std::string_view piece : writer.generate("D\u212a", {.sampling = {.temperature = 0}, .max_tokens = 3}))
        text += piece;
    std::cout << text << '\n';
    return text == "KKK" ? 0 : 1;  // the Kelvin sign is normalised to K
}
