// Loading: formats agree, dtypes convert, and a bad file is refused by name.
#include "llm/small_model.hpp"

#include <weft/llm/runtime/open_model.hpp>

#include <doctest/doctest.h>
#include <nn/plain_executor.hpp>
#include <support/values.hpp>

#include <limits>
#include <random>

using namespace weft;
using test::check_refusal;
using test::few_dtypes;
using test::logits_of;
using test::small_model;

namespace {

const std::string up = "model.layers.1.mlp.up_proj.weight";
const std::string down = "model.layers.1.mlp.down_proj.weight";

any_model open(const small_model& model, const load_options& options = {}) {
    return test::open(model.write(test::temp_dir()), options);
}

any_model open_gguf(const std::string& bytes) { return test::open(test::temp_dir().write("model.gguf", bytes)); }

std::string dtype_of(const any_model& model, std::string_view name) {
    for (const auto& parameter : model.info().parameters)
        if (parameter.name == name) return std::string(parameter.dtype);
    return "absent";
}

struct elsewhere : llama_spec {
    using memory = test::inverted_memory;
    using weight = f32;
};

struct fixed_spec : llama_spec {
    using weight = q8_0;
    static constexpr std::size_t dim = 32, heads = 4, kv_heads = 2;
};

/// A block that the library knows nothing of.
struct own_block {
    weights_of<model_spec, 2, 3> w;
    vector_of<model_spec, 2> decay;
    std::optional<vector_of<model_spec, 2>> absent;

    void visit(auto&& f) {
        f("w", w, split::outputs);
        f("decay", decay, split::none);
        f("absent", absent, split::none);
    }
};

}  // namespace

TEST_CASE("a folder, its weights' file and a GGUF with reordered rows and biases give the same bits") {
    const small_model model;
    const test::temp_dir folder;
    const auto expected = logits_of(test::open(model.write(folder)));
    CHECK(expected.front() != expected.back());
    CHECK(logits_of(test::open(folder / "model.safetensors")) == expected);
    CHECK(logits_of(test::open(folder.write("told by content", model.gguf()))) == expected);
}

TEST_CASE("both spellings of rope_theta give the same bits, and neither is ignored") {
    small_model model;
    const auto top_level = logits_of(open(model));
    model.config.erase("rope_theta");
    CHECK(logits_of(open(model)) != top_level);
    model.config["rope_parameters"] = {{"rope_type", "default"}, {"rope_theta", 500}};
    CHECK(logits_of(open(model)) == top_level);
    model.config["rope_theta"] = 7;
    CHECK(logits_of(open(model)) == top_level);
}

TEST_CASE("tied embeddings are held once, whichever of the two matrices the file has") {
    small_model model;
    const any_model tied = open(model);
    CHECK(tied.info().weight_bytes_per_token == tied.info().weight_bytes);
    CHECK(tied.info().multiply_adds_per_token == 2 * 32 * (32 + 16 + 16 + 32 + 3 * 64));

    const auto embedding = model.tensors["lm_head.weight"] = model.tensors["model.embed_tokens.weight"];
    CHECK(open(model).info().weight_bytes == tied.info().weight_bytes);
    model.tensors.erase("model.embed_tokens.weight");
    CHECK(logits_of(open(model)) == logits_of(tied));

    model.tensors["model.embed_tokens.weight"] = embedding;
    model.tensors["lm_head.weight"].values.back() += 1;
    const any_model apart = open(model);
    CHECK(logits_of(apart) != logits_of(tied));
    CHECK(apart.info().weight_bytes == tied.info().weight_bytes + sizeof(float) * 320 * 32);
    CHECK(apart.info().weight_bytes_per_token == tied.info().weight_bytes + sizeof(float) * 32);

    model.tensors.erase("lm_head.weight");
    model.config["tie_word_embeddings"] = false;
    check_refusal<file_error>([&] { open(model); }, {"model.safetensors", "lm_head.weight is missing"});
}

TEST_CASE("a width that the dtype does not divide takes one that fits, and the user is told") {
    std::vector<std::string> notes;
    const auto notify = [&](std::string_view note) { notes.emplace_back(note); };
    small_model model(172, 49954);
    const any_model converted = open(model, {.weights = "q4_0", .notify = notify});
    CHECK(dtype_of(converted, up) == "q4_0");
    CHECK(dtype_of(converted, "model.embed_tokens.weight") == "q4_0");
    CHECK(dtype_of(converted, down) == "f16");
    CHECK(notes == std::vector<std::string>{"model.layers.0.mlp.down_proj.weight and 1 more: held in f16, since a "
                                            "width of 172 is not whole blocks of q4_0"});

    // Neither the last column nor the last row is dropped.
    const auto before = logits_of(converted, {3});
    model.tensors["model.embed_tokens.weight"].values.back() += 1;
    CHECK(logits_of(open(model, {.weights = "q4_0"}), {3}).back() != before.back());
    model.tensors[down].values.back() += 1;
    CHECK(logits_of(open(model, {.weights = "q4_0"}), {3}).front() != before.front());

    const any_model wide = open(small_model(256), {.weights = "q6_k"});
    CHECK(dtype_of(wide, down) == "q6_k");
    CHECK(dtype_of(wide, up) == "q8_0");
}

TEST_CASE("conversion gives the same bits on any number of threads") {
    const small_model model(64, 40000);
    CHECK(logits_of(open(model, {.weights = "q8_0", .threads = 5}), {39999}) ==
          logits_of(open(model, {.weights = "q8_0", .threads = 1}), {39999}));
}

TEST_CASE("a static spec converts a sound file of another dtype, or says why it cannot") {
    const test::temp_dir folder;
    const auto typed = load<llama<fixed_spec>>(small_model().write(folder));
    CHECK(typed.blocks[1].ffn.up.weight.dtype_name() == "q8_0");
    CHECK(logits_of(typed) == logits_of(test::open(folder.path(), {.weights = "q8_0"})));

    check_refusal<value_error>([&] { load<llama<fixed_spec>>(folder.path(), {.weights = "f16"}); }, {"spec's q8_0"});
    check_refusal<unsupported_error>([&] { load<llama<fixed_spec>>(small_model(172).write(folder)); },
                                     {"model.safetensors", "down_proj", "f32", "q8_0, as the spec asks"});
    small_model other;
    other.config["num_attention_heads"] = 2;
    other.config["num_key_value_heads"] = 1;
    check_refusal<shape_error>([&] { load<llama<fixed_spec>>(other.write(folder)); },
                               {"config.json", "heads is 2", "fixes it at 4"});
}

TEST_CASE("a model loads into any memory space whose back end packs rows") {
    const test::temp_dir folder;
    const auto there = load<llama<elsewhere>>(small_model().write(folder));
    const auto here = load<llama<>, dtype_list<f32>>(folder.path());
    const auto same = [](const auto& a, const auto& b) {
        return test::plain_executor::compute(a) == test::dense_values(eval(b));
    };
    CHECK(same(there.output_norm.gain.as_leaf(), here.output_norm.gain));
    const basic_tensor<i32, test::inverted_memory, 2> rows_there{0, 5};
    const tensor<i32, 2> rows_here{0, 5};
    CHECK(same(embedding(rows_there, there.blocks[1].ffn.down.weight),
               embedding(rows_here, here.blocks[1].ffn.down.weight)));
}

TEST_CASE("a user's block loads through its visit, transposed, edited and renamed") {
    small_model file;
    file.tensors = {{"stored.w", {{3, 2}, {1, 2, 3, 4, 5, 6}}}, {"stored.decay", {{1, 1, 2}, {7, 8}}}};
    const test::temp_dir folder;
    const tensor_file tensors = read_tensors(file.write(folder));
    const auto find = [](const tensor_file& from, std::string_view name) {
        parameter_source source{.tensor = from.at(detail::message("stored.", name)), .transposed = name == "w"};
        if (name == "decay") source.edit = [](std::vector<float>& values) { values[0] = -values[0]; };
        return source;
    };
    own_block block;
    load_parameters<few_dtypes>(block, tensors, {}, {.find = find});
    const tensor<f32, 1, 2> y = linear(tensor<f32, 1, 3>{{1, 10, 100}}, block.w);
    CHECK(y(0, 0) == 531);
    CHECK(y(0, 1) == 642);
    CHECK(block.decay(0) == -7);
    CHECK(block.decay(1) == 8);
    check_refusal<file_error>([&] { load_parameters<few_dtypes>(block, tensors); }, {"tensor w is missing"});
}

TEST_CASE("a setting that would change the output is refused by name") {
    const std::pair<const char*, const char*> cases[] = {
        {R"({"model_type": "gemma"})", "model_type is \"gemma\""},
        {R"({"hidden_act": "gelu"})", "hidden_act"},
        {R"({"quantization_config": {"bits": 3}})", "quantization_config.bits"},
        {R"({"quantization_config": {"load_in_4bit": true}})", "quantization_config.load_in_4bit"},
        {R"({"partial_rotary_factor": 0.5, "rope_scaling": {"type": "linear"}})", "partial_rotary_factor"},
        {R"({"is_causal": false})", "is_causal"},
        {R"({"per_layer_config": {"1": {"skip": ["mlp"]}}})", "per_layer_config"},
        {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "rope_scaling.type is \"dynamic\""},
        {R"({"rope_parameters": {"rope_type": "longrope"}})", "rope_parameters.rope_type is \"longrope\""},
        {R"({"rope_parameters": {"full_attention": {"rope_theta": 9}}})", "rope_parameters.full_attention"},
        {R"({"model_type": "mistral", "layer_types": ["full_attention", "mamba"]})", "layer_types[1]"}};
    for (const auto& [change, named] : cases) {
        small_model model;
        model.config.merge_patch(nlohmann::json::parse(change));
        check_refusal<unsupported_error>([&] { open(model); }, {"config.json: ", named});
    }
    for (const std::string key : {"expert_count", "rope.dimension_count", "attention.value_length",
                                  "nextn_predict_layers", "rope.scaling.attn_factor"})
        check_refusal<unsupported_error>(
            [&] { open_gguf(small_model().gguf({test::gguf_key("llama." + key, 4, test::pack(2))})); },
            {"model.gguf: key llama." + key});
    const std::string gemma = test::edited(small_model().gguf(), "llama", "gemma");
    check_refusal<unsupported_error>([&] { open_gguf(gemma); }, {"model.gguf", "general.architecture", "gemma",
                                                                 "weft does not run yet", "docs/extending.md"});
}

TEST_CASE("a config that is out of range, or claims more than the file holds, names the file and the field") {
    const std::array<const char*, 3> cases[] = {
        {R"({"num_key_value_heads": 0})", "config.json", "num_key_value_heads is 0"},
        {R"({"num_key_value_heads": 3})", "config.json", "kv_heads"},
        {R"({"hidden_size": null})", "model.safetensors", "need [320, 4096]"},
        {R"({"vocab_size": 99999999999})", "config.json", "vocab_size"},
        {R"({"rope_theta": -1})", "config.json", "theta"},
        {R"({"vocab_size": 16777216})", "model.safetensors", "embed_tokens.weight has the shape [320, 32]"},
        {R"({"num_hidden_layers": 1024, "hidden_size": 1000000})", "model.safetensors", "need [320, 1000000]"},
        {R"({"num_hidden_layers": 3})", "model.safetensors", "model.layers.2.input_layernorm.weight is missing"}};
    for (const auto& [change, file, field] : cases) {
        small_model model;
        model.config.merge_patch(nlohmann::json::parse(change));
        check_refusal<file_error>([&] { open(model); }, {file, field});
    }
}

TEST_CASE("an extra tensor, another dtype, another shape and a value that is not finite each name their tensor") {
    small_model model;
    SUBCASE("extra") {
        model.add("model.layers.0.self_attn.rotary_emb.inv_freq", {4});
        CHECK(logits_of(open(model)) == logits_of(open(small_model())));
        model.add("model.layers.0.self_attn.sinks", {4});
        check_refusal<unsupported_error>([&] { open(model); }, {"model.safetensors", "self_attn.sinks"});
    }
    SUBCASE("dtype") {
        check_refusal<value_error>([&] { open(model, {.weights = "q9"}); }, {"q9", "f32, f16, q4_0, q8_0, q6_k"});
        model.tensors[up].dtype = "I32";
        check_refusal<unsupported_error>([&] { open(model); }, {up, "i32"});
    }
    SUBCASE("shape") {
        model.tensors[down].shape = {64, 32};
        check_refusal<file_error>([&] { open(model); }, {down, "[64, 32]", "[32, 64]"});
    }
    SUBCASE("values") {
        model.tensors[up].values[70] = 1e9F;
        for (const char* dtype : {"f16", "q4_0"})
            check_refusal<value_error>([&] { open(model, {.weights = dtype}); }, {up, dtype});
        model.tensors[up].values[70] = std::numeric_limits<float>::quiet_NaN();
        for (const char* dtype : {"", "f16", "q4_0"})
            check_refusal<file_error>([&] { open(model, {.weights = dtype}); }, {up, "NaN", "row 2"});
    }
}

TEST_CASE("progress rises to the total, and a stop cancels the load") {
    std::vector<std::size_t> left;
    open(small_model(), {.progress = [&](std::size_t done, std::size_t total) { left.push_back(total - done); }});
    REQUIRE(left.size() == small_model().tensors.size());
    CHECK(std::is_sorted(left.rbegin(), left.rend()));
    CHECK(left.back() == 0);

    std::stop_source source;
    const load_options stopping{.progress = [&](std::size_t, std::size_t) { source.request_stop(); },
                                .stop = source.get_token()};
    CHECK_THROWS_AS(open(small_model(), stopping), cancelled_error);
}

TEST_CASE("a model whose tokenizer is missing or damaged still gives logits, and says why it gives no text") {
    const test::temp_dir folder, elsewhere;
    const any_model bare = test::open(small_model().write(folder));
    CHECK(!bare.has_tokenizer());
    check_refusal<file_error>([&] { return bare.tokenizer(); }, {"the `tokenizer` option"});

    const auto damaged = folder.write("tokenizer.json", "{\"model\": ");
    const any_model model = test::open(folder.path());
    CHECK(logits_of(model) == logits_of(bare));
    check_refusal<file_error>([&] { return model.tokenizer(); }, {"tokenizer.json"});
    CHECK_THROWS_AS(test::open(folder.path(), {.tokenizer = damaged}), file_error);

    test::write_byte_tokenizer(elsewhere);
    CHECK(test::open(folder.path(), {.tokenizer = elsewhere.path()}).tokenizer().size() == 258);
    CHECK(test::open(elsewhere.write("beside.gguf", small_model().gguf())).tokenizer().size() == 258);
}

TEST_CASE("a state forks, rewinds and batches with the same bits, and survives a call that throws") {
    const any_model model = open(small_model());
    const test::ids tokens{3, 1, 4, 1, 5};
    const auto all = logits_of(model, tokens);
    const std::vector<float> expected(all.end() - 320, all.end());
    cpu_executor cpu({.threads = 2});
    any_state state = model.make_state({.context = 6});
    model.forward(cpu, std::span(tokens).first(2), state);
    const auto mark = state.mark();
    std::vector<any_state> forks(70, state);

    model.forward(cpu, test::ids{9, 9, 9}, state);
    CHECK_THROWS_AS(model.forward(cpu, tokens, state), context_error);
    CHECK_THROWS_AS(model.forward(cpu, test::ids{320}, state), value_error);
    CHECK(state.length() == 5);
    state.rewind(mark);
    forks.push_back(state);

    std::vector<std::vector<float>> logits(forks.size(), std::vector<float>(320));
    std::vector<sequence<any_state>> batch;
    for (std::size_t i = 0; i < forks.size(); ++i)
        batch.push_back({std::span(tokens).subspan(2), &forks[i], view<f32, dyn, dyn>(logits[i].data(), 1, 320)});
    model.forward(cpu, batch);
    for (const auto& row : logits) CHECK(row == expected);
    CHECK(state.length() == 2);
    CHECK(model.get_if<llama<>>()->config().ffn == 64);
}

TEST_CASE("a file that is cut short or altered runs to a first token, or is refused with its path") {
    const small_model model(64, 40);
    const test::temp_dir folder;
    model.write(folder);
    const std::pair<std::string, std::string> files[] = {
        {"config.json", model.config.dump()}, {"model.safetensors", model.safetensors()}, {"model.gguf", model.gguf()}};
    std::mt19937 random(8);
    for (const auto& [name, sound] : files) {
        std::size_t ran = 0;
        for (int trial = 0; trial < 600; ++trial) {
            std::string bytes = sound;
            const bool cut = trial % 6 == 0;
            const std::size_t reach = trial % 5 == 0 ? bytes.size() : std::min<std::size_t>(bytes.size(), 2600);
            const std::size_t at = random() % reach;  // mostly in the header
            if (cut)
                bytes.resize(at);
            else if (trial % 2 == 0)
                bytes[at] = "0129\0\1\x7f\xff"[random() % 8];
            else
                bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
            const auto path = folder.write(name, bytes);
            INFO(path.string(), ", trial ", trial, ", byte ", at);
            try {
                const any_model opened = test::open(name == "model.gguf" ? path : folder.path());
                CHECK(logits_of(opened, {1}).size() == opened.vocab_size());
                CHECK(!cut);
                ++ran;
            } catch (const error& problem) {
                const std::string said = problem.what();
                CHECK_MESSAGE(said.starts_with(folder.path().string()), said);
            }
        }
        CHECK(ran > 0);
        folder.write(name, sound);
    }
}
