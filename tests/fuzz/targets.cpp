// Uses each kind of file as a program would.
#include "fuzz/targets.hpp"

#include "llm/open.hpp"

#include <weft/io/calibration_cache.hpp>
#include <weft/io/read_tensors.hpp>
#include <weft/llm/runtime/states/state_file.hpp>
#include <weft/text/chat_format.hpp>
#include <weft/text/open_tokenizer.hpp>
#include <weft/text/template/jinja.hpp>

#include <stdexcept>

namespace weft::test {
namespace {

/// Two tokens at once, and then the first that is decoded.
void feed(const any_model& model, any_state& state) {
    static cpu_executor cpu({.threads = 1});
    const std::array<token, 2> prompt{0, static_cast<token>(model.vocab_size() - 1)};
    std::vector<float> logits(model.vocab_size());
    model.forward(cpu, prompt, state);
    model.forward(cpu, std::span(prompt).first(1), state, view<f32, dyn>(logits.data(), logits.size()));
}

void chat(const tokenizer& words, const std::string& format, const std::string& text) {
    const std::vector<chat_message> talk{{"system", "a"}, {"user", text}, {"assistant", "b"}, {"user", "ab"}};
    static_cast<void>(words.decode(chat_format(words, {.format = format}).encode(talk), {.show_control = true}));
}

const any_model& kept_model(const std::filesystem::path& models, bool recurrent) {
    static const std::array both{open(models / "llama"), open(models / "rwkv")};
    return both[recurrent ? 1 : 0];
}

}  // namespace

void run_model(const std::filesystem::path& path, const std::string& weights) {
    const any_model model = open(path, {.weights = weights, .notify = [](std::string_view /*note*/) {}});
    if (const auto& sizes = model.info().encoder) {
        cpu_executor cpu({.threads = 1});
        const std::array<token, 1> text{static_cast<token>(model.vocab_size() - 1)};
        tensor<f32, dyn, dyn> states(1, sizes->width), scores(1, sizes->labels);
        model.encode(cpu, std::array{encoder_input{text}}, states);
        if (sizes->labels > 0) model.classify(cpu, std::array{encoder_input{text}}, scores);
        return;
    }
    any_state state = model.make_state();
    feed(model, state);
}

void run_tensors(const std::filesystem::path& path) {
    const tensor_file file = read_tensors(path);
    for (const stored_tensor& tensor : file.tensors()) {
        [[maybe_unused]] static volatile std::byte last;  // so that a tensor which ends outside its file is read there
        if (!tensor.bytes.empty()) last = tensor.bytes.back();
    }
}

void run_tokenizer(const std::filesystem::path& path, const std::string& text) {
    const tokenizer words = open_tokenizer(path);
    std::vector<token> some;
    for (std::size_t id = 0; id < std::min<std::size_t>(words.size(), 32); ++id) some.push_back(static_cast<token>(id));
    some.push_back(static_cast<token>(words.size() - 1));
    const std::string own_pieces = words.decode(some, {.show_control = true});
    for (const bool special : {false, true})
        static_cast<void>(words.decode(words.encode(text + own_pieces, {special, special})));
    static_cast<void>(words.decode(words.encode_cut(text, 5).tokens));
    if (!detail::vocabulary_of(words).pair_layout.empty())
        static_cast<void>(words.decode(words.encode_pair(text, own_pieces, 8).tokens));
    try {
        const auto formats = chat_format::names();
        chat(words, std::string(formats[text.size() % formats.size()]), text);
    } catch (const unsupported_error&) {  // few vocabularies have a given format's tokens
    } catch (const value_error&) {        // or every byte
    }
}

void run_chat_template(const std::filesystem::path& path) { chat(open_tokenizer(path), "", "a b"); }

void run_jinja(const std::string& source) {
    static_cast<void>(detail::render_template(source, R"({"add_generation_prompt": true, "eos_token": "</s>",
        "tools": [{"name": "f", "parameters": {"a": [1, -2.5, null], "b": {}}}],
        "messages": [{"role": "system", "content": " a "}, {"role": "user", "content": "é b"}]})"));
}

void run_calibration_cache(const std::filesystem::path& path) {
    const calibration_cache cache = read_calibration_cache(path);
    write_calibration_cache(path, cache);
    if (read_calibration_cache(path).scales.size() != cache.scales.size())
        throw std::logic_error("a calibration cache did not read back");
}

void run_state(const std::filesystem::path& models, const std::filesystem::path& path, bool recurrent, bool narrowed) {
    const any_model& model = kept_model(models, recurrent);
    any_state state = load_state(model, path, narrowed ? state_options{.kv = kv_dtype::float16} : state_options{});
    feed(model, state);
}

void save_seed_state(const std::filesystem::path& models, const std::string& kv, const std::filesystem::path& path) {
    const any_model& model = kept_model(models, kv.empty());
    any_state state = model.make_state({.kv = detail::kv_dtype_named(kv)});
    feed(model, state);
    save_state(model, state, path);
}

}  // namespace weft::test
