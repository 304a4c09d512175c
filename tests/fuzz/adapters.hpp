// The fuzzer's target for LoRA adapters, and its seeds.
#pragma once

#include "fuzz/model_seeds.hpp"
#include "llm/open.hpp"

#include <weft/llm/runtime/adapters/open_adapter.hpp>

#include <array>
#include <filesystem>
#include <string>
#include <vector>

namespace weft::test {

/// Opens the adapter for `base`, which is opened once and must be tiny_llama(8), and runs two tokens with it.
inline void run_adapter(const std::filesystem::path& base, const std::filesystem::path& path) {
    static const any_model model = open(base);
    static cpu_executor cpu({.threads = 1});
    any_state state = model.make_state({.kv = kv_dtype::float32, .adapter = open_adapter(model, path)});
    std::vector<float> logits(model.vocab_size());
    model.forward(cpu, std::array<token, 2>{0, 7}, state, view<f32, dyn>(logits.data(), logits.size()));
}

namespace seeds {

inline bundles adapters() {
    const std::string config = bundle_part("adapter_config.json", R"({"peft_type":"LORA","r":2,"lora_alpha":3,
        "target_modules":["k_proj","embed_tokens"],"exclude_modules":".*mlp.*","use_rslora":true,"use_dora":false,
        "rank_pattern":{"^model.embed_\\w+":3},"alpha_pattern":{"[qk]_proj":0.5},"init_lora_weights":"gaussian"})");
    const std::string key = "base_model.model.model.layers.0.self_attn.k_proj.lora_";
    const std::string table = "base_model.model.model.embed_tokens.";
    const std::string factors = tensor_line(key + "A.weight", "f32", {2, 8}) +
                                tensor_line(key + "B.weight", "bf16", {4, 2}) +
                                tensor_line(table + "lora_embedding_A", "f16", {3, 8}) +
                                tensor_line(table + "lora_embedding_B", "f32", {8, 3}) +
                                tensor_line(table + "base_layer.weight", "f32", {8, 8});
    std::string gguf =
        "K general.architecture str llama\nK general.type str adapter\nK adapter.type str lora\n"
        "K adapter.lora.alpha f32 4\n";
    gguf += tensor_line("blk.0.attn_k.weight.lora_a", "f32", {2, 8});
    gguf += tensor_line("blk.0.attn_k.weight.lora_b", "f16", {4, 2});
    gguf += tensor_line("token_embd.weight.lora_a", "f32", {8, 3});
    gguf += tensor_line("token_embd.weight.lora_b", "f32", {8, 3});
    return {config + bundle_part("adapter_model.safetensors safetensors", factors), bundle_part("main gguf", gguf)};
}

}  // namespace seeds
}  // namespace weft::test
