// Files that the first release wrote must open whole, and give the same values, for ever. See README.md.
#include "llm/small_model.hpp"

#include <weft/io/calibration_cache.hpp>
#include <weft/io/npy.hpp>
#include <weft/llm/convert.hpp>
#include <weft/llm/runtime/states/state_file.hpp>
#include <weft/text/chat_format.hpp>

#include <doctest/doctest.h>

#include <array>
#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

using namespace weft;

namespace {

constexpr std::size_t fixture_vocab = 48, tokens_in_state = 5;
constexpr std::array<token, 8> recorded_tokens{1, 20, 5, 33, 7, 47, 12, 9};

std::filesystem::path fixture(std::string_view name) {
    return std::filesystem::absolute(__FILE__).parent_path() / "files" / name;
}

std::vector<float> recorded_logits(std::string_view name) {
    const stored_tensor array = read_npy(fixture(name));
    REQUIRE(array.dtype == "f32");
    REQUIRE(array.shape == std::vector<std::size_t>{recorded_tokens.size(), fixture_vocab});
    std::vector<float> values(recorded_tokens.size() * fixture_vocab);
    decode<f32>(array.bytes, values);
    return values;
}

/// Feeds the tokens that the state does not hold yet, and gives the largest error of their logits.
float error_from(const any_model& model, any_state state, std::string_view recorded) {
    const auto rest = std::span<const token>(recorded_tokens).subspan(state.length());
    std::vector<float> logits(rest.size() * fixture_vocab);
    cpu_executor cpu({.threads = 1, .activations = activation_dtype::float32});
    model.forward(cpu, rest, state, view<f32, dyn, dyn>(logits.data(), rest.size(), fixture_vocab));
    const std::vector<float> all = recorded_logits(recorded);
    const auto right = std::span(all).last(logits.size());
    float largest = 0;
    for (std::size_t i = 0; i < right.size(); ++i) {
        const float difference = std::abs(logits[i] - right[i]);
        if (std::isnan(difference) || difference > largest) largest = difference;
    }
    return largest;
}

}  // namespace

TEST_CASE("compatibility: the .npy files hold what transformers and RWKV's float64 loops gave") {
    CHECK(std::abs(recorded_logits("llama.npy").front() + 0.123725F) < 1e-4F);
    CHECK(std::abs(recorded_logits("llama.npy").back() - 0.937855F) < 1e-4F);
    CHECK(std::abs(recorded_logits("rwkv.npy").front() - 1.271504F) < 1e-4F);
    CHECK(std::abs(recorded_logits("rwkv.npy").back() - 1.025912F) < 1e-4F);
}

TEST_CASE("compatibility: a LLaMA in each format gives its logits, KV scales, ids and chat format") {
    const test::temp_dir scratch;  // the tests have no kernels for TurboMind's int4, and its values are exact in f16
    convert(fixture("turbomind-int4"), scratch / "int4.gguf", {.weights = "f16", .threads = 1});
    for (const auto& path : {fixture("llama.gguf"), fixture("llama"), fixture("turbomind"), scratch / "int4.gguf"}) {
        CAPTURE(path);
        const any_model model = test::open(path);
        CHECK(error_from(model, model.make_state({.kv = kv_dtype::float32}), "llama.npy") < 1e-4F);
        CHECK(model.make_state().context() == 64);
        CHECK(model.get_if<llama<>>()->config().cache_scales ==
              std::vector<kv_head_scales>(2, {{0.046875F}, {0.0390625F}}));

        const tokenizer& words = model.tokenizer();
        const bool scored = path.filename() == "turbomind";  // SentencePiece's, which collapses spaces
        CHECK(words.encode(scored ? "the  cat" : " the cat", {.add_special = true}) == test::ids{1, 29, 31, 32, 3, 22});
        CHECK(words.stop_tokens() == test::ids{2});
        CHECK(words.size() == 33);
        CHECK(chat_format(words).name() == "chatml");
    }
}

TEST_CASE("compatibility: YaRN's betas and attention factor in a GGUF keep their meaning, also when converted") {
    const test::temp_dir scratch;
    convert(fixture("llama-yarn.gguf"), scratch / "again.gguf", {.threads = 1});
    convert(scratch / "again.gguf", scratch / "folder", {.weights = "f32", .threads = 1});
    for (const auto& path : {fixture("llama-yarn.gguf"), scratch / "again.gguf", scratch / "folder"}) {
        CAPTURE(path);
        const any_model model = test::open(path);
        CHECK(error_from(model, model.make_state({.kv = kv_dtype::float32}), "llama-yarn.npy") < 1e-4F);
    }
}

TEST_CASE("compatibility: an RWKV in each format gives its logits and ids") {
    for (const std::string name : {"rwkv.bin", "rwkv.gguf", "rwkv"}) {
        CAPTURE(name);
        const any_model model = test::open(fixture(name));
        CHECK(error_from(model, model.make_state(), "rwkv.npy") < 1e-4F);
        if (name == "rwkv.bin") continue;
        const tokenizer words = open_tokenizer(fixture(name));
        CHECK(words.encode("the cat\n") == test::ids{31, 32, 3, 22, 1});
        CHECK(words.piece(2) == "\xff");
    }
}

TEST_CASE("compatibility: a model goes on from each state file") {
    struct saved {
        std::string state, model, logits;
        float rounding;  // about twice what the state's dtype cost when the file was made
    };
    for (const saved& one : {saved{"llama-f32.state", "llama.gguf", "llama.npy", 1e-4F},
                             saved{"llama-version-2.state", "llama.gguf", "llama.npy", 1e-4F},
                             saved{"llama-f16.state", "llama.gguf", "llama.npy", 0.004F},
                             saved{"llama-q8_0.state", "llama.gguf", "llama.npy", 0.06F},
                             saved{"llama-i8.state", "llama.gguf", "llama.npy", 0.06F},
                             saved{"rwkv.state", "rwkv.bin", "rwkv.npy", 1e-4F}}) {
        CAPTURE(one.state);
        const any_model model = test::open(fixture(one.model));
        const any_state state = load_state(model, fixture(one.state));
        CHECK(state.length() == tokens_in_state);
        CHECK(error_from(model, state, one.logits) < one.rounding);
    }
}

TEST_CASE("compatibility: a windowed model goes on from a file of its whole history, and from one of its window") {
    const test::temp_dir folder;
    std::filesystem::copy(fixture("llama/model.safetensors"), folder.path());
    auto config = nlohmann::json::parse(test::read_bytes(fixture("llama/config.json")));
    config.update({{"model_type", "mistral"}, {"architectures", {"MistralForCausalLM"}}, {"sliding_window", 3}});
    folder.write("config.json", config.dump());
    const any_model model = test::open(folder.path());
    CHECK(error_from(model, model.make_state({.kv = kv_dtype::float32}), "mistral.npy") < 1e-4F);
    for (const char* name : {"mistral-version-1.state", "mistral-version-3.state"}) {
        CAPTURE(name);
        const any_state state = load_state(model, fixture(name));
        CHECK(state.length() == tokens_in_state);
        CHECK(error_from(model, state, "mistral.npy") < 1e-4F);
    }
}

TEST_CASE("compatibility: a calibration cache gives its scales") {
    const calibration_cache recorded{
        .version = "8600", .algorithm = "MinMaxCalibration", .scales = {{"input", 0.0078125F}, {"conv 1: out", 0.3F}}};
    CHECK(read_calibration_cache(fixture("calibration.cache")) == recorded);
}
