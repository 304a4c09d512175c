// State files and generation, for a user's model with any mix of slots.
#include "support/files.hpp"
#include "support/slotted_model.hpp"
#include "text/fixtures.hpp"

#include <weft/io/safetensors.hpp>
#include <weft/llm/generate/generator.hpp>
#include <weft/llm/runtime/states/state_file.hpp>

#include <doctest/doctest.h>

using namespace weft;
using test::last_logits;
using test::slotted_model;
using test::varied_tokens;

namespace {

constexpr attention_options unwindowed{.causal = true};
constexpr attention_options narrow{.causal = true, .window = 20};

any_model with_bytes(const slotted_model& model) { return any_model(model, tokenizer(test::byte_vocabulary())); }

/// Writes a cycle of 11 letters, which is worth guessing, and keeps every row of logits.
generation_options cycling(std::vector<std::vector<float>>& seen, std::size_t count) {
    generation_options options{.sampling = {.temperature = 0}, .max_tokens = count};
    options.edit_logits = [&seen](std::span<float> logits, std::span<const token> tokens) {
        seen.emplace_back(logits.begin(), logits.end());
        logits['a' + (tokens.size() % 37 == 0 ? 20 : tokens.size() % 11)] = 1e6F;
    };
    return options;
}

}  // namespace

TEST_CASE("a state with any mix of slots resumes from its file with the same bits, and holds only each window") {
    const test::temp_dir folder;
    const auto path = folder / "state";
    const slotted_model model({narrow, unwindowed}, true);
    for (const kv_dtype kv : {kv_dtype::float16, kv_dtype::q8, kv_dtype::int8}) {
        for (const std::size_t length : {0U, 20U, 84U, 200U}) {
            CAPTURE(length);
            model_state state = model.make_state({.kv = kv});
            if (length > 0) last_logits(model, state, varied_tokens(length));
            save_state(model, state, path);
            const auto file = read_safetensors(path);
            CHECK(file.metadata.at("version") == "3");
            CHECK(file.at("layers.0.values").shape ==
                  std::vector<std::size_t>{std::min<std::size_t>(length, 20), 2, 4});
            CHECK(file.at("layers.1.keys").shape == std::vector<std::size_t>{length, 2, 8});

            model_state resumed = load_state(model, path);
            model_state moved = detail::moved_state<host_memory>(state, host_memory::copy);
            CHECK(resumed.layout() == state.layout());
            const auto right = last_logits(model, state, varied_tokens(3, 1));
            CHECK(last_logits(model, resumed, varied_tokens(3, 1)) == right);
            CHECK(last_logits(model, moved, varied_tokens(3, 1)) == right);
        }
    }
    CHECK(load_state(with_bytes(model), path).length() == 200);
    CHECK_THROWS_WITH_AS(static_cast<void>(load_state(slotted_model({unwindowed, unwindowed}, true), path)),
                         doctest::Contains("layers.0.keys is [20, 2, 8] of i8, but it must be [200, 2, 8]"),
                         file_error);
}

TEST_CASE("a loaded window does not claim the positions that its file left out") {
    const test::temp_dir folder;
    const slotted_model model({narrow});
    model_state state = model.make_state();
    last_logits(model, state, varied_tokens(50));
    save_state(model, state, folder / "state");
    CHECK(state.mark_at(49));
    CHECK_FALSE(load_state(model, folder / "state").mark_at(49));
}

TEST_CASE("a windowed model speculates, and reuses a prompt whose pages a long reply has left behind") {
    const any_model model = with_bytes(slotted_model({narrow, unwindowed}));
    const auto cpu = std::make_shared<cpu_executor>(cpu_options{.threads = 1});
    std::vector<token> prompt = varied_tokens(150);
    std::vector<std::vector<float>> seen;
    std::vector<std::vector<float>> right;
    generator writer(model, {.executor = cpu});
    for (const std::size_t kept : {150U, 140U, 60U}) {
        CAPTURE(kept);
        std::fill(prompt.begin() + static_cast<std::ptrdiff_t>(kept), prompt.end(), static_cast<token>(kept));
        const generation_result result = writer.generate(prompt, cycling(seen, 170)).finish();
        CHECK(result.guessed_tokens > 50);
        CHECK(result.reused_tokens == (kept == 140 ? 150 - 32 : 0));
        generation_options plain = cycling(right, 170);
        plain.speculate = false;
        generator(model, {.executor = cpu}).generate(prompt, plain).finish();
        CHECK(seen == right);
    }
}

TEST_CASE("a generator feeds a model that is not causal each prompt whole, and no guesses") {
    const slotted_model typed({attention_options{}, attention_options{}});
    const auto cpu = std::make_shared<cpu_executor>(cpu_options{.threads = 1});
    generator writer(with_bytes(typed), {.executor = cpu});
    std::string prompt;
    for (const token id : varied_tokens(300)) prompt += static_cast<char>('a' + id % 26);
    for (const bool batched : {false, false, true}) {
        prompt += "more";
        std::vector<std::vector<float>> seen;
        if (batched)
            writer.generate_all(std::array{prompt}, cycling(seen, 30), [](std::size_t, const generation_result&) {});
        else
            CHECK(writer.generate(prompt, cycling(seen, 30)).finish().guessed_tokens == 0);
        model_state state = typed.make_state();
        const auto right = last_logits(typed, state, std::vector<token>(prompt.begin(), prompt.end()));
        REQUIRE(seen.size() == 30);
        CHECK(std::vector<double>(seen[0].begin(), seen[0].end()) == right);
    }
}
