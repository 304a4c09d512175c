// A model's files mean what their writer means: which settings count, and where the weights are found.
#include "llm/small_model.hpp"

#include <weft/llm/convert.hpp>
#include <weft/llm/runtime/open_model.hpp>

#include <doctest/doctest.h>
#include <support/values.hpp>

#include <cmath>
#include <string>
#include <vector>

using namespace weft;
using test::check_refusal;
using test::gguf_key;
using test::logits_of;
using test::pack;
using test::small_model;

namespace {

small_model with_settings(std::string_view change) {
    small_model model;
    model.config.update(nlohmann::json::parse(change));
    return model;
}

any_model open(const small_model& model, const load_options& options = {}) {
    return test::open(model.write(test::temp_dir()), options);
}

any_model open_gguf(const std::vector<std::string>& keys) {
    return test::open(test::temp_dir().write("model.gguf", small_model().gguf(keys)));
}

llama_config config_in(const any_model& model) { return model.get_if<llama<>>()->config(); }
llama_config config_with(std::string_view change) { return config_in(open(with_settings(change))); }

std::string real_key(const std::string& name, float value) { return gguf_key("llama." + name, 6, pack(value)); }

/// The rotary settings of a file that has YaRN with a factor of 4, and more keys.
rope_config yarn_with(std::vector<std::string> keys) {
    keys.push_back(gguf_key("llama.rope.scaling.type", 8, test::gguf_string("yarn")));
    keys.push_back(real_key("rope.scaling.factor", 4));
    return config_in(open_gguf(keys)).rope;
}

constexpr float usual_yarn_scale = 1.1386294F;  // 1 + 0.1 ln 4

}  // namespace

TEST_CASE("config.json: what transformers ignores changes nothing") {
    const llama_config plain = config_with("{}");
    for (const char* change :
         {R"({"partial_rotary_factor": 0.5, "rope_interleaved": true, "use_bidirectional_attention": true})",
          R"({"rope_scaling": {"rope_type": "default", "factor": 9, "unknown": 1}})",
          R"({"rope_theta": 7, "rope_scaling": {}, "rope_parameters": {"rope_theta": 500}})",
          R"({"rope_scaling": {"type": "default"}, "rope_parameters": {"rope_theta": 7}})",
          R"({"sliding_window": 2, "per_layer_config": {}})"}) {
        CAPTURE(change);
        CHECK(config_with(change) == plain);
    }
}

TEST_CASE("config.json: YaRN's settings have transformers' precedence") {
    const auto rope = [](std::string_view members, std::string_view outer = "") {
        return config_with(detail::message(R"({"rope_scaling": {"type": "yarn", )", members, '}', outer, '}')).rope;
    };
    CHECK(rope(R"("factor": 4, "attn_factor": 0.878, "mscale": 2, "beta_fast": 0)") == rope(R"("factor": 4)"));
    CHECK(std::abs(rope(R"("factor": 4, "mscale": 2, "mscale_all_dim": 1)").scale() - 1.1217511F) < 1e-6F);
    CHECK(rope(R"("factor": 4, "mscale": 2, "mscale_all_dim": 1, "attention_factor": 0.5)").scale() == 0.5F);
    CHECK(!rope(R"("factor": 4, "truncate": null)").truncate);
    const rope_config implied = rope(R"("factor": null, "original_max_position_embeddings": 32)",
                                     R"(, "original_max_position_embeddings": 64)");
    CHECK(implied.original_context == 64);
    CHECK(implied.factor == 8);
}

TEST_CASE("a ministral is a mistral with layer_types, and a llama in GGUF") {
    small_model model = with_settings(R"({"sliding_window": 3, "layer_types": ["attention", "sliding_attention"]})");
    std::erase_if(model.tensors, [](const auto& entry) { return entry.first.ends_with(".bias"); });
    for (const char* type : {"mistral", "ministral"}) {
        model.config["model_type"] = type;
        CHECK(config_in(open(model)).windows == std::vector<std::size_t>{0, 3});
    }
    model.config.erase("layer_types");
    const test::temp_dir input, output;
    convert(model.write(input), output / "model.gguf", {.threads = 1});
    CHECK(logits_of(test::open(output / "model.gguf")) == logits_of(open(model)));
}

TEST_CASE("GGUF: keys that llama.cpp does not read change nothing, and sizes may be listed for each layer") {
    const llama_config plain = config_in(open_gguf({}));
    CHECK(config_in(open_gguf({real_key("logit_scale", 2), real_key("rope.scaling.yarn_ext_factor", 0.5F),
                               gguf_key("llama.vocab_size", 4, pack(7))})) == plain);

    const auto open_listed = [](int first, int second) {
        const std::string sound =
            small_model().gguf({gguf_key("llama.feed_forward_lengtH", 9, pack(4, std::size_t{2}, first, second))});
        const std::string listed =
            test::edited(test::edited(sound, "forward_length", "forward_unused"), "lengtH", "length");
        return test::open(test::temp_dir().write("model.gguf", listed));
    };
    CHECK(config_in(open_listed(64, 64)) == plain);
    check_refusal<unsupported_error>([&] { open_listed(64, 32); }, {"feed_forward_length differs from layer to layer"});
    check_refusal<unsupported_error>([] { open_gguf({gguf_key("prism.hadamard.version", 4, pack(1))}); },
                                     {"key prism.hadamard.version"});
}

TEST_CASE("GGUF: attn_factor multiplies YaRN's scale, and the converter's yarn_attn_factor does not") {
    const std::string copied = real_key("rope.scaling.yarn_attn_factor", 0.878F);
    CHECK(std::abs(yarn_with({copied}).scale() - usual_yarn_scale) < 1e-6F);
    const rope_config tuned =
        yarn_with({gguf_key("llama.rope.scaling.yarn_truncate", 7, std::string(1, '\0')), copied,
                   real_key("rope.scaling.yarn_beta_fast", 4), real_key("rope.scaling.yarn_beta_slow", 2),
                   real_key("rope.scaling.attn_factor", 2)});
    CHECK(std::abs(tuned.scale() - 2 * usual_yarn_scale) < 1e-6F);
    CHECK(tuned.beta_fast == 4);
    CHECK(tuned.beta_slow == 2);
    CHECK(!tuned.truncate);
}

TEST_CASE("a base model's prefix may be missing or doubled, and a tensor outside the model is left out with a note") {
    const small_model sound;
    const std::vector<float> expected = logits_of(open(sound));
    for (const std::string prefix : {"", "model.model."}) {
        small_model renamed = sound;
        renamed.tensors.clear();
        for (const auto& [name, tensor] : sound.tensors) renamed.tensors[prefix + name.substr(6)] = tensor;
        CHECK(logits_of(open(renamed)) == expected);

        renamed.add("v_head.summary.weight", {1, small_model::dim});
        renamed.add(prefix + "layers.2.input_layernorm.weight", {small_model::dim});
        std::vector<std::string> notes;
        CHECK(logits_of(open(renamed, {.notify = [&](std::string_view note) { notes.emplace_back(note); }})) ==
              expected);
        REQUIRE(notes.size() == 1);
        CHECK(notes[0].find("layers.2.input_layernorm.weight and 1 more: left out") != std::string::npos);

        for (const std::string& inside :
             {prefix + "layers.1.mlp.scale", prefix + "norm.bias", std::string("lm_head.bias")}) {
            small_model other = renamed;
            other.add(inside, {small_model::dim});
            check_refusal<unsupported_error>([&] { open(other); }, {inside + " is no part of this model"});
        }
    }
}

TEST_CASE("config.json may point to other weights and to another config, and a copy of it does not") {
    small_model model;
    const std::vector<float> expected = logits_of(open(model));
    const test::temp_dir folder, output;
    model.config["transformers_weights"] = "tuned/weights.safetensors";
    folder.write("tuned/weights.safetensors", model.safetensors());
    folder.write("config.4.0.0.json", model.config.dump());
    model.tensors["model.norm.weight"].values[0] += 1;
    model.config["rope_theta"] = 7;
    model.config["configuration_files"] = {"config.4.0.0.json", "config.99.0.0.json"};
    CHECK(logits_of(test::open(model.write(folder))) == expected);
    convert(folder.path(), output / "copy", {.threads = 1});
    CHECK(test::read_bytes(output / "copy/config.json").find("transformers_weights") == std::string::npos);
    CHECK(logits_of(test::open(output / "copy")) == expected);
}

TEST_CASE("an adapter is refused, beside the weights or among them") {
    small_model model;
    const test::temp_dir folder;
    folder.write("adapter_config.json", R"({"peft_type": "LORA"})");
    check_refusal<unsupported_error>([&] { test::open(folder.path()); }, {"adapter_config.json", "merge"});
    for (const auto& path : {model.write(folder), folder / "model.safetensors"})
        check_refusal<unsupported_error>([&] { test::open(path); }, {"adapter_config.json", "merge"});
    model.add("base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight", {4, small_model::dim});
    check_refusal<unsupported_error>([&] { open(model); }, {"lora_A.weight is part of an adapter"});
}

TEST_CASE("MLX's packed weights are refused by name, with either form of its settings") {
    for (const char* key : {"quantization", "quantization_config"}) {
        small_model model;
        model.config[key] = {{"group_size", 32}, {"bits", 4}};
        model.add("model.embed_tokens.weight", {320, 4});
        model.tensors["model.embed_tokens.weight"].dtype = "U32";
        model.add("model.embed_tokens.scales", {320, 1});
        check_refusal<unsupported_error>([&] { open(model); }, {"embed_tokens.weight is packed by MLX's quantization"});
    }
}
