// A program that was written against the first release's public interface. Add to it, but never change a line to
// make it pass: a user's program would have broken too.
#include <weft/io/calibration_cache.hpp>
#include <weft/llm.hpp>
#include <weft/quant/calibrator.hpp>
#include <weft/quant/classifier_meter.hpp>
#include <weft/quant/gptq.hpp>
#include <weft/quant/rounding_meter.hpp>

#ifdef WEFT_COMPILED  // there <weft/llm.hpp> leaves out the reader of each format
#include <weft/io/gguf.hpp>
#include <weft/io/json.hpp>
#include <weft/io/npy.hpp>
#include <weft/io/safetensors.hpp>
#endif

#include <support/files.hpp>

#include <doctest/doctest.h>
#include <iomanip>
#include <sstream>

using namespace weft;

namespace {

using matrix = tensor<f32, dyn, dyn>;

matrix waves(std::size_t rows, std::size_t columns, float seed) {
    matrix x(rows, columns);
    for (std::size_t i = 0; i < x.size(); ++i) x.data()[i] = std::sin(seed + static_cast<float>(i * i % 1009)) / 4;
    return x;
}

float distance(const matrix& a, const matrix& b) { return item(max(abs(a - b))); }

/// A LLaMA of one layer in a Hugging Face folder, whose tokens are the 256 bytes and ChatML's two.
void write_model(const test::temp_dir& folder) {
    const llama<> shapes({.dim = 32, .heads = 2, .ffn = 64, .layers = 1, .vocab = 258, .tied_embeddings = true});
    std::vector<tensor_header> headers;
    visit_parameters(shapes, [&](std::string_view name, const auto& member, const placement& /*where*/) {
        const auto sizes = member.shape();
        headers.push_back({std::string(name), "f32", {sizes.begin(), sizes.end()}});
    });
    safetensors_writer file(folder / "model.safetensors", headers, {{"format", "pt"}});
    float seed = 0;
    for (const tensor_header& header : headers) {
        const matrix values = waves(header.shape.size() == 2 ? header.shape[0] : 1, header.shape.back(), ++seed);
        file.write(std::as_bytes(std::span(values.data(), values.size())));
    }
    file.finish();
    folder.write("config.json", R"({"model_type": "llama", "hidden_size": 32, "num_attention_heads": 2,
        "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 258, "tie_word_embeddings": true,
        "max_position_embeddings": 256, "rms_norm_eps": 1e-5})");
    std::string vocab;
    for (int byte = 0, shifted = 256; byte < 256; ++byte) {
        const bool itself = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
        std::ostringstream entry;
        entry << (byte > 0 ? "," : "") << R"("\u)" << std::hex << std::setfill('0') << std::setw(4)
              << (itself ? byte : shifted++) << R"(":)" << std::dec << byte;
        vocab += entry.str();
    }
    folder.write("tokenizer.json", R"({"added_tokens": [{"id": 256, "content": "<|im_start|>", "special": true},
        {"id": 257, "content": "<|im_end|>", "special": true}], "decoder": {"type": "ByteLevel"},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
        "model": {"type": "BPE", "merges": [], "vocab": {)" +
                                       vocab + "}}}");
}

any_model open_small(const std::filesystem::path& path, const load_options& options = {}) {
    return open_model<dtype_list<f32, f16, q4_0, q8_0, q6_k>>(path, options);
}

matrix all_logits(const any_model& model, std::span<const token> tokens) {
    cpu_executor cpu({.threads = 1, .activations = activation_dtype::float32});
    any_state state = model.make_state({.kv = kv_dtype::float32, .context = 64});
    matrix logits(tokens.size(), model.vocab_size());
    model.forward(cpu, tokens, state, logits);
    return logits;
}

template <class Spec>
struct own_block {
    vector_of<Spec, 32> gain;
    weights_of<Spec, dyn, dyn> up{64, 32};

    void visit(auto&& f) {
        f("post_attention_layernorm.weight", gain, split::none);
        f("mlp.up_proj.weight", up, by_outputs(share_of(64, rank_place{})));
    }
};

}  // namespace

TEST_CASE("release 0.1: tensors, views and expressions") {
    const tensor<f32, 2, 3> a{{1, 2, 3}, {4, 5, 6}};
    tensor<f32, dyn, 3> x(2);
    cpu_executor cpu({.threads = 2});
    x.on(cpu) = a;
    slice<1>(x, 0, 1) += 1;
    const view<const f32, dyn, dyn> borrowed(x.data(), 3, 2);
    CHECK((borrowed(1, 1) == 5 && transpose(x)(0, 1) == 5 && reshape<6>(x)(5) == 6 && x[1](2) == 6));
    CHECK((x.shape() == shape<2>{2, 3} && x.extent(0) == 2 && x.size() == 6 && x.bytes() == 24));
    CHECK(to_string(sum<-1>(a, keepdims), {.precision = 2}) == "[[ 6.]\n [15.]]");
    CHECK(item(mean(map([](float v) { return 2 * v; }, lerp(relu(-a), maximum(a, 0), 0.5F)))) == 3.5F);
    CHECK(item(sum(softmax(concat(silu(a), gelu(a))))) == doctest::Approx(2));
    CHECK(item(sum(square(rms_norm(a, tensor<f32, 3>{1, 1, 1}, 0)))) == doctest::Approx(6));
    CHECK(eval(cpu, cast<f16>(matmul(a, transpose(a))))(1, 1) == 77);
    CHECK(eval(embedding(tensor<i32, 1>{1}, a))(0, 0) == 4);
    CHECK(eval(attention(a, a, a, {.causal = true, .window = 0, .scale = 1}))(0, 2) == 3);
    CHECK_THROWS_AS(x + matrix(2, 2), shape_error);

    const matrix plain = waves(16, 64, 1), input = waves(3, 64, 2);
    const tensor<q8_0, dyn, dyn> blocks = plain;
    const any_weights w = weights<q8_0, 16, 64>(blocks);
    CHECK((w.rows() == 16 && w.columns() == 64 && w.dtype_name() == dtype_name<q8_0> && block_size<q8_0> == 32));
    CHECK(distance(linear(input, w), linear(input, plain)) < 0.01F);
    input_moments moments(64);
    moments.add(cpu, input);
    CHECK(distance(gptq<q8_0>(cpu, plain, moments, {.damping = 1}), plain) < 0.01F);
    CHECK((cpu.threads() == 2 && cpu.counters().allocations > 0 && usable_cores() > 0 && cpu_can_run(instruction_set)));
}

TEST_CASE("release 0.1: calibration and int8") {
    const test::temp_dir folder;
    const matrix x = waves(4, 8, 1), w = waves(2, 8, 2), y = linear(x, w);
    calibrator calibrated({{"x", {dyn, 8}}}, {.method = observer_method::minmax, .symmetric = true});
    calibrated.add({{"x", x}}, [&](const calibration_batch& /*batch*/) { calibrated.observe("y", y); });
    write_calibration_cache(folder / "cache", {.scales = calibrated.scales()});
    calibrated.use_scales(read_calibration_cache(folder / "cache").scales);
    const quantization in = calibrated.parameters("x"), out = calibrated.parameters("y");
    const matrix rounded =
        dequantize(linear(quantize(x, in), int8_weights<>(w, {}, {.input = in, .output = out})), out);
    classifier_meter errors;
    errors.add({rounded.data(), 8}, {y.data(), 8});
    CHECK((errors.failures(1e-4).empty() && errors.metrics().samples == 1));
    rounding_meter lost(in);
    lost.add({x.data(), x.size()});
    CHECK(lost.metrics().clipped_share == 0);

    const conv_weights<f32> ones(eval(tensor<f32, 1, 1, 3, 3>() + 1), {}, {.stride = 1, .padding = 1});
    CHECK(item(sum(max_pool2d(conv2d<channels_first>(tensor<f32, 1, 1, 2, 2>() + 1, ones), {.size = 2}))) == 4);
}

TEST_CASE("release 0.1: files, models, states and conversion") {
    const test::temp_dir folder, out;
    write_model(folder);
    CHECK(read_json(folder / "config.json")["hidden_size"].as<int>() == 32);
    CHECK(read_safetensors(folder.path()).metadata.at("format") == "pt");
    const any_model model = open_small(folder.path(), {.threads = 1});
    CHECK((model.info().architecture == "llama" && model.vocab_size() == 258 && model.has_tokenizer()));
    const std::vector<token> tokens = model.tokenizer().encode("weft", {.add_special = false});
    CHECK(model.tokenizer().decode(tokens) == "weft");
    const matrix logits = all_logits(model, tokens);
    write_npy(out / "logits.npy", logits);
    CHECK(read_npy(out / "logits.npy").shape == std::vector<std::size_t>{4, 258});

    cpu_executor cpu({.threads = 1});
    const auto typed = load<llama<>, dtype_list<f32>>(folder.path());
    kv_cache cache = typed.make_state({.kv = kv_dtype::float32});
    const auto start = cache.mark();
    std::size_t products = 0;
    matrix again;
    {
        const auto watching = cpu.observe(typed, {.linear = [&](const linear_call& /*call*/) { ++products; }});
        typed.forward(cpu, tokens, cache, again);
    }
    CHECK((distance(again, logits) == 0 && products == 8 && typed.config().dim == 32));
    save_state(typed, cache, out / "state");
    cache.rewind(start);
    CHECK((cache.length() == 0 && load_state(model, out / "state").length() == 4));

    own_block<model_spec> block;
    const auto find = [](const tensor_file& file, std::string_view name) {
        return parameter_source{.tensor = file.at("model.layers.0." + std::string(name))};
    };
    load_parameters<dtype_list<f32>>(block, read_tensors(folder.path()), {},
                                     {.find = find, .ignore = [](std::string_view /*name*/) { return true; }});
    CHECK((block.up.has_values() && block.gain(3) == typed.blocks[0].ffn_norm(3)));

    const convert_report report = convert(folder.path(), out / "model.gguf", {.weights = "q8_0", .threads = 1});
    CHECK((report.format == "gguf" && report.matrices.size() == 8));
    CHECK(read_gguf(out / "model.gguf").metadata.get<std::string>("general.architecture") == "llama");
    const matrix smaller = all_logits(open_small(out / "model.gguf"), tokens);
    error_meter meter;
    meter.add({smaller[3].data(), 258}, {logits[3].data(), 258});
    CHECK((meter.metrics().max_error > 0 && exceeded_limits(meter.metrics(), {.kl = 1e-3}).empty()));
    CHECK_THROWS_AS(open_small(out / "absent"), file_error);
}

TEST_CASE("release 0.1: sampling, generation and sessions") {
    const test::temp_dir folder;
    write_model(folder);
    const any_model model = open_small(folder.path(), {.weights = "q4_0"});
    const auto only_z = [](std::span<float> logits, std::span<const token> /*so_far*/) { logits['z'] = 1e6F; };
    const generation_options options{.sampling = {.temperature = 0.5F, .top_k = 5, .top_p = 0.9F, .seed = 1},
                                     .max_tokens = 3,
                                     .edit_logits = only_z};
    const auto cpu = std::make_shared<cpu_executor>(cpu_options{.threads = 1});

    session chat(model, {.system = "Hi.", .chat = {.format = "chatml"}, .generation = options, .executor = cpu});
    std::string text;
    for (const std::string_view piece : chat.reply("Why?")) text += piece;
    CHECK((text == "zzz" && chat.messages().size() == 3 && chat.last_reply().reason == stop_reason::max_tokens));
    chat.set_messages({{"user", "a"}});
    CHECK(chat_format(open_tokenizer(folder.path()), {.format = "chatml"}).render(chat.messages()) ==
          "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n");
    CHECK_THROWS_AS(static_cast<void>(generator(model, {.state = {.context = 2}}).generate("long")), context_error);

    generator writer(model, {.executor = cpu, .batch_size = 2});
    const generation_result result = writer.generate("ab", options).finish();
    CHECK((result.prompt_tokens == 2 && result.generated_tokens == 3 && result.decode_speed() > 0));
    writer.generate_all(std::vector<std::string>{"a", "b"}, options,
                        [&](std::size_t /*index*/, const generation_result& one) { text += one.text; });
    CHECK(text == std::string(9, 'z'));

    std::array logits{0.0F, 2.0F, 1.0F};
    CHECK(sampler({.temperature = 0}).sample(logits) == 1);
    CHECK(stream_decoder(model.tokenizer()).push('a') == "a");
    CHECK(stop_filter({"c"}).push("abcd") == "ab");
}

TEST_CASE("release 0.1: RWKV's shapes and state") {
    const rwkv<> model({.version = rwkv_version::v7, .dim = 64, .head_size = 32, .layers = 2, .vocab = 10});
    const rwkv_state state = model.make_state();
    CHECK((state.values().size() == 2UL * (2 * 64 + 2 * 32 * 32) && name_of(model.config().version) == "7"));
    tensor<f32, dyn> last{7};
    const matrix shifted = token_shift(matrix{{1}, {2}}, last);
    CHECK((shifted(0, 0) == 7 && shifted(1, 0) == 1 && last(0) == 2));
}
