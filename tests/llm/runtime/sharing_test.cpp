// Eight threads share one model and its tokenizer. The stage `tsan` is what finds a race here.
#include "llm/small_model.hpp"

#include <weft/llm/generate/session.hpp>
#include <weft/weft.hpp>

#include <doctest/doctest.h>
#include <support/randomised.hpp>

#include <latch>
#include <limits>
#include <thread>

using namespace weft;

namespace {

constexpr std::size_t users = 8;

/// Its matrices are large enough for an executor to share them out between its threads.
any_model opened_llama() {
    const test::temp_dir folder;
    test::write_byte_tokenizer(folder);
    return test::open(test::small_model(512).write(folder), {.weights = "q8_0"});
}

any_model random_rwkv(rwkv_version which) {
    const rwkv<> empty({.version = which,
                        .dim = 32,
                        .head_size = 16,
                        .ffn = 512,
                        .layers = 2,
                        .vocab = 258,
                        .mix_rank = 5,
                        .decay_rank = 6,
                        .rate_rank = 7,
                        .value_rank = 8,
                        .gate_rank = 9});
    return any_model(test::randomised<f32>(empty), opened_llama().tokenizer());
}

struct outcome {
    std::string decoded, replies;
    std::vector<float> logits;

    bool operator==(const outcome&) const = default;
};

void letters_only(std::span<float> logits, std::span<const token> /*tokens*/) {
    for (std::size_t id = 0; id < logits.size(); ++id)
        if (id < 'a' || id > 'z') logits[id] = -std::numeric_limits<float>::infinity();
}

/// Tokenises, goes on from a copy of a shared state, and holds a conversation.
outcome use(const any_model& model, const any_state& start, const std::shared_ptr<cpu_executor>& cpu,
            std::size_t user) {
    const std::string text = "Hello, número " + std::to_string(user);
    const std::vector<token> tokens = model.tokenizer().encode(text);
    outcome result{model.tokenizer().decode(tokens), "", std::vector<float>(model.vocab_size())};

    any_state state = start;
    model.forward(*cpu, tokens, state, view<f32, dyn>(result.logits.data(), result.logits.size()));

    const generation_options letters{.sampling = {.seed = user}, .max_tokens = 3, .edit_logits = letters_only};
    session chat(model, {.chat = {.format = "chatml"}, .generation = letters, .executor = cpu});
    for (const char* turn : {"A", "B"}) result.replies += chat.reply(turn).finish().text;
    return result;
}

/// Even users have executors of their own, and odd ones share one. They go first, so that they meet whatever is set
/// up at its first use.
void check_shared(const any_model& model) {
    const auto executor = [](std::size_t threads) { return std::make_shared<cpu_executor>(cpu_options{threads}); };
    const auto shared = executor(3);
    any_state start = model.make_state();
    model.forward(*shared, std::array<token, 3>{1, 2, 3}, start);

    std::vector<outcome> together(users);
    {
        std::latch ready(users);
        std::array<std::jthread, users> threads;
        for (std::size_t user = 0; user < users; ++user)
            threads[user] = std::jthread([&, user] {
                ready.arrive_and_wait();
                together[user] = use(model, start, user % 2 == 0 ? executor(2) : shared, user);
            });
    }
    for (std::size_t user = 0; user < users; ++user) {
        CAPTURE(user);
        CHECK(together[user].decoded == "Hello, número " + std::to_string(user));
        CHECK(together[user].replies.size() == 6);
        CHECK(together[user] == use(model, start, executor(1), user));
    }
    CHECK(together[0].logits != together[1].logits);
}

}  // namespace

TEST_CASE("eight threads share a LLaMA, and each gets the bits that it would get alone") {
    check_shared(opened_llama());
}

TEST_CASE("eight threads share an RWKV, and each gets the bits that it would get alone") {
    for (const rwkv_version which : {rwkv_version::v4, rwkv_version::v6, rwkv_version::v7}) {
        CAPTURE(name_of(which));
        check_shared(random_rwkv(which));
    }
}
