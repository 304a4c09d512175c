// A program that generates for a long time holds no more memory at the end than after its first turns.
#include "llm/small_model.hpp"

#include <weft/llm/generate/session.hpp>

#include <doctest/doctest.h>
#include <support/allocations.hpp>

#include <filesystem>

using namespace weft;

namespace {

#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#define WEFT_TEST_CLANG_TSAN
#endif
#endif

// A sanitizer looks for leaks itself, and makes each token cost many times as much.
#if defined(WEFT_DETAIL_ASAN) || defined(__SANITIZE_THREAD__) || defined(WEFT_TEST_CLANG_TSAN)
constexpr std::size_t tokens_to_generate = 500;
#else
constexpr std::size_t tokens_to_generate = 50'000;
#endif

/// Two whole turns, one that is left early, and a reset. Returns the tokens that were generated.
std::size_t converse(session& chat, std::uint64_t seed) {
    generation_options options{.sampling = {.top_k = 4, .seed = seed}, .max_tokens = 20, .stop_strings = {"never"}};
    std::size_t generated = chat.reply("a", options).finish().generated_tokens;
    options.sampling.temperature = 0;  // it soon repeats itself, which a KV cache then guesses
    options.max_tokens = 200;
    options.edit_logits = [](std::span<float> logits, std::span<const token>) { logits[0] = logits[2] = -1e9F; };
    generated += chat.reply("b", options).finish().generated_tokens;
    chat.reply("c", options).begin();
    chat.reset();
    return generated;
}

}  // namespace

TEST_CASE("50000 generated tokens leak nothing") {
    const auto files = std::filesystem::absolute(__FILE__).parent_path() / "../../compatibility/files";
    for (const std::string name : {"llama.gguf", "rwkv.gguf"}) {
        CAPTURE(name);
        const any_model model = test::open(files / name, {.tokenizer = files / "llama.gguf"});
        const auto cpu = std::make_shared<cpu_executor>(cpu_options{.threads = 1});
        session chat(model, {.state = {.context = 512}, .executor = cpu});
        for (int warm_up = 0; warm_up < 2; ++warm_up) converse(chat, 0);
        const test::heap_use before = test::live_allocations();
        for (std::size_t generated = 0; generated < tokens_to_generate;) generated += converse(chat, generated);
        converse(chat, 0);
        const test::heap_use after = test::live_allocations();
        CHECK(after.blocks == before.blocks);
        CHECK(after.bytes < before.bytes + 1024);  // malloc may round a block of the same size differently
    }
}
