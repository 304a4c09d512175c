// A small random LLaMA that a test can alter, and write as a Hugging Face folder or as GGUF.
#pragma once

#include "io/samples.hpp"
#include "llm/gguf_names.hpp"
#include "llm/open.hpp"
#include "support/files.hpp"
#include "text/fixtures.hpp"

#include <nlohmann/json.hpp>

#include <map>
#include <random>
#include <string>
#include <vector>

namespace weft::test {

struct small_model {
    struct array {
        std::vector<std::size_t> shape;
        std::vector<float> values;
        std::string dtype = "F32";  // as safetensors spells it; it must take four bytes
    };

    static constexpr std::size_t dim = 32, heads = 4, kv_heads = 2, head_size = 8, layers = 2;
    std::size_t ffn;
    nlohmann::json config;
    std::map<std::string, array> tensors;

    explicit small_model(std::size_t ffn_width = 64, std::size_t vocab = 320) : ffn(ffn_width) {
        config = {{"model_type", "llama"},
                  {"hidden_size", dim},
                  {"num_attention_heads", heads},
                  {"num_key_value_heads", kv_heads},
                  {"num_hidden_layers", layers},
                  {"intermediate_size", ffn},
                  {"vocab_size", vocab},
                  {"tie_word_embeddings", true},
                  {"max_position_embeddings", 512},
                  {"rope_theta", 500},
                  {"attention_bias", true},
                  {"rms_norm_eps", 1e-5}};
        add("model.embed_tokens.weight", {vocab, dim});
        add("model.norm.weight", {dim});
        for (std::size_t layer = 0; layer < layers; ++layer) {
            const std::string prefix = detail::message("model.layers.", layer, '.');
            add(prefix + "input_layernorm.weight", {dim});
            add(prefix + "post_attention_layernorm.weight", {dim});
            for (const char which : {'q', 'k', 'v', 'o'}) {
                const std::size_t rows = which == 'k' || which == 'v' ? kv_heads * head_size : dim;
                add(prefix + "self_attn." + which + "_proj.weight", {rows, dim});
                add(prefix + "self_attn." + which + "_proj.bias", {rows});
            }
            add(prefix + "mlp.gate_proj.weight", {ffn, dim});
            add(prefix + "mlp.up_proj.weight", {ffn, dim});
            add(prefix + "mlp.down_proj.weight", {dim, ffn});
        }
    }

    void add(const std::string& name, const std::vector<std::size_t>& shape) {
        std::mt19937 random(static_cast<unsigned>(tensors.size()));
        std::vector<float> values(shape.front() * (shape.size() > 1 ? shape.back() : 1));
        for (float& value : values) value = static_cast<float>(random() % 2001) / 2000 - (shape.size() > 1 ? 0.5F : 0);
        tensors[name] = {shape, values};
    }

    [[nodiscard]] std::string safetensors() const {
        nlohmann::json header;
        std::string data;
        for (const auto& [name, tensor] : tensors) {
            const std::size_t start = data.size();
            data += detail::as_text(std::as_bytes(std::span(tensor.values)));
            header[name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {start, data.size()}}};
        }
        return safetensors_bytes(header.dump(), 0) + data;
    }

    const std::filesystem::path& write(const temp_dir& folder) const {
        folder.write("config.json", config.dump());
        folder.write("model.safetensors", safetensors());
        return folder.path();
    }

    /// The same model with the config that it was made with, and more keys.
    [[nodiscard]] std::string gguf(std::vector<std::string> keys = {}) const {
        constexpr int u64 = 10, float32 = 6, text = 8;
        const std::map<std::string, std::size_t> sizes{
            {"embedding_length", dim}, {"attention.head_count", heads}, {"attention.head_count_kv", kv_heads},
            {"block_count", layers},   {"feed_forward_length", ffn},    {"context_length", 512}};
        keys.push_back(gguf_key("general.architecture", text, gguf_string("llama")));
        for (const auto& [name, size] : sizes) keys.push_back(gguf_key("llama." + name, u64, pack(size)));
        keys.push_back(gguf_key("llama.attention.layer_norm_rms_epsilon", float32, pack(1e-5F)));
        keys.push_back(gguf_key("llama.rope.freq_base", float32, pack(500.0F)));
        std::vector<std::string> entries;
        std::string data;
        for (const auto& [name, tensor] : tensors) {
            const std::string stored = llama_gguf_name(name);
            const std::size_t rows = tensor.shape.front();
            const std::size_t columns = tensor.values.size() / rows;
            entries.push_back(tensor.shape.size() == 2 ? gguf_matrix(stored, rows, columns, 0, data.size())
                                                       : gguf_string(stored) + pack(1, rows, 0, data.size()));
            const bool turned = name.find("q_proj") != name.npos || name.find("k_proj") != name.npos;
            for (std::size_t row = 0; row < rows; ++row) {
                const std::size_t pair = row % head_size / 2;
                const std::size_t from = turned ? row - row % head_size + pair + row % 2 * head_size / 2 : row;
                data += detail::as_text(std::as_bytes(std::span(tensor.values).subspan(from * columns, columns)));
            }
            data.append(-data.size() % 32, '\0');
        }
        return gguf_bytes(keys, entries, data);
    }
};

/// Writes a tokenizer in which each byte is its own id, and ChatML's two control tokens are 256 and 257.
inline void write_byte_tokenizer(const temp_dir& folder) {
    const vocabulary bytes = byte_vocabulary();
    auto json = nlohmann::json::parse(R"({
        "added_tokens": [{"id": 256, "content": "<|im_start|>", "special": true, "normalized": false},
                         {"id": 257, "content": "<|im_end|>", "special": true, "normalized": false}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
        "decoder": {"type": "ByteLevel"},
        "model": {"type": "BPE", "merges": []}})");
    for (std::size_t id = 0; id < 256; ++id) json["model"]["vocab"][std::string(bytes.pieces[id])] = id;
    folder.write("tokenizer.json", json.dump());
}

/// The logits after each token, row after row.
inline std::vector<float> logits_of(const auto& model, const ids& tokens = {3, 1, 4, 1, 5, 9, 2, 6}) {
    cpu_executor cpu({.threads = 1});
    auto state = model.make_state();
    std::vector<float> logits(tokens.size() * model.vocab_size());
    model.forward(cpu, tokens, state, view<f32, dyn, dyn>(logits.data(), tokens.size(), model.vocab_size()));
    return logits;
}

}  // namespace weft::test
