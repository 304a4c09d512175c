// Generators and sessions, on a small LLaMA and on a recurrent model that says what a test tells it to.
#include "llm/generate/writers.hpp"

#include <weft/llm/generate/generator.hpp>
#include <weft/llm/generate/session.hpp>

#include <doctest/doctest.h>
#include <support/allocations.hpp>

#include <set>
#include <thread>

using namespace weft;
using detail::vocabulary;
using test::byte_llama;
using test::chatml;
using test::check_refusal;
using test::ids;
using test::letters;
using test::letters_only;

namespace {

/// Like a recurrent state, it can go back only to a copy of itself.
struct recording {
    using memory = host_memory;
    ids tokens;
    std::size_t limit;

    [[nodiscard]] std::size_t length() const { return tokens.size(); }
    [[nodiscard]] std::size_t context() const { return limit; }
    [[nodiscard]] std::size_t bytes() const { return tokens.size() * sizeof(token); }
    [[nodiscard]] ids mark() const { return tokens; }
    void rewind(const ids& to) { tokens = to; }
    void reset() { tokens.clear(); }
};

struct script {
    ids to_say;  // over and over
    std::size_t said = 0, fed = 0;
    std::vector<ids> asked{};  // what the state held each time that logits were wanted
};

struct scripted_model {
    using state_type = recording;
    script* lines;

    [[nodiscard]] static std::size_t vocab_size() { return 270; }
    [[nodiscard]] static recording make_state(const state_options& options) {
        return {{}, options.context > 0 ? options.context : 100000};
    }
    void forward(cpu_executor& /*cpu*/, std::span<const sequence<recording>> batch) const {
        for (const auto& [tokens, state, logits] : batch) {
            state->tokens.insert(state->tokens.end(), tokens.begin(), tokens.end());
            REQUIRE(state->length() <= state->context());
            lines->fed += tokens.size();
            if (logits.empty()) continue;
            std::fill_n(logits.data(), vocab_size(), 0.0F);
            logits(0, lines->to_say[lines->said++ % lines->to_say.size()]) = 100;
            lines->asked.push_back(state->tokens);
        }
    }
};

constexpr token start = 256, end_of_text = 257, im_end = 259, eot = 262;

any_model saying(script& lines, const generation_defaults& own = {}) {
    vocabulary vocab = test::byte_vocabulary(
        {"<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"});
    vocab.bos = start;
    vocab.eos = end_of_text;
    vocab.add_bos = true;
    vocab.stop_tokens = {end_of_text};
    vocab.defaults = own;
    return any_model(scripted_model{&lines}, tokenizer(vocab));
}

ids spelled(std::string_view text, const ids& then = {}) {
    ids tokens;
    for (const char byte : text) tokens.push_back(static_cast<unsigned char>(byte));
    tokens.insert(tokens.end(), then.begin(), then.end());
    return tokens;
}

/// Makes the letters nearly as likely as each other, so that each sampling option shows in the text.
void sloping_letters(std::span<float> logits, std::span<const token> tokens) {
    letters_only(logits, tokens);
    for (std::size_t id = 'a'; id <= 'z'; ++id) logits[id] = 4 - 0.1F * static_cast<float>(id - 'a');
}

}  // namespace

TEST_CASE("generation streams whole characters, and reports why it ended") {
    script lines{spelled("aé€ STOP b", {end_of_text})};
    generator plain(saying(lines));
    const auto run = [&](const generation_options& options) {
        lines.said = 0;
        return plain.generate("hi", options).finish();
    };
    std::vector<std::string> pieces;
    for (const std::string_view piece : plain.generate("hi", {.max_tokens = 6})) pieces.emplace_back(piece);
    CHECK(pieces == std::vector<std::string>{"a", "é", "€"});
    CHECK(lines.asked.front() == ids{start, 'h', 'i'});

    const generation_result whole = run({});
    CHECK(whole.text == "aé€ STOP b");
    CHECK(whole.reason == stop_reason::stop_token);
    CHECK(whole.prompt_tokens == 3);
    CHECK(whole.generated_tokens == 14);
    CHECK(run({.stop_strings = {"STOP"}}).text == "aé€ ");
    CHECK(run({.stop_strings = {"STOP"}}).reason == stop_reason::stop_string);
    CHECK(run({.stop_strings = {"b!"}}).text == whole.text);
    CHECK(run({.stop_tokens = {' '}}).text == "aé€");
    CHECK(run({.max_tokens = 2}).text == "a\ufffd");
    CHECK(run({.max_tokens = 2}).reason == stop_reason::max_tokens);
    CHECK(run({.max_tokens = 0}).generated_tokens == 0);
}

TEST_CASE("a full context ends a reply with its reason, and refuses a turn without changing the conversation") {
    script lines{spelled("x")};
    session chat(saying(lines), {.chat = chatml, .state = {.context = 40}});
    const generation_result reply = chat.reply("Hi").finish();
    CHECK(reply.reason == stop_reason::context_full);
    CHECK(lines.asked.back().size() == 40);
    check_refusal<context_error>([&] { return chat.reply("More"); }, {"the context is full", "at most 40"});
    CHECK(chat.messages() == std::vector<chat_message>{{"user", "Hi"}, {"assistant", reply.text}});
}

TEST_CASE("a stop token cancels between tokens and within a prompt, and the generator goes on working") {
    script lines{spelled("abc")};
    generator plain(saying(lines));
    std::stop_source source;
    generation text = plain.generate("hi", {.stop = source.get_token()});
    for (const std::string_view piece : text)
        if (piece == "b") source.request_stop();
    CHECK(text.result().text == "ab");
    CHECK(text.result().reason == stop_reason::cancelled);

    lines.fed = 0;
    const std::string prompt(1000, 'p');
    CHECK(plain.generate(prompt, {.stop = source.get_token()}).finish().reason == stop_reason::cancelled);
    CHECK(lines.fed == 0);
    CHECK(plain.generate(prompt, {.max_tokens = 1}).finish().text == "c");
    CHECK(lines.asked.back().size() == 1001);
}

TEST_CASE("leaving the loop early, or by an exception, keeps a valid turn, and a reply with no text leaves none") {
    script lines{spelled("Hello there", {im_end})};
    const any_model model = saying(lines);
    session chat(model, {.system = "Be brief.", .chat = chatml});
    for (const std::string_view piece : chat.reply("One"))
        if (piece == "o") break;
    CHECK(chat.last_reply().reason == stop_reason::cancelled);

    const auto throw_at_h = [](std::span<float> logits, std::span<const token>) {
        if (logits['h'] > 0) throw value_error("mine");
    };
    CHECK_THROWS_AS(chat.reply("Two", {.edit_logits = throw_at_h}).finish(), value_error);
    generation overtaken = chat.reply("Three");
    const std::size_t asked = lines.asked.size();
    CHECK(chat.reply("Four").finish().text == "ere");
    CHECK(overtaken.finish().text.empty());

    const std::vector<chat_message> talk{{"system", "Be brief."}, {"user", "One"},     {"assistant", "Hello"},
                                         {"user", "Two"},         {"assistant", " t"}, {"user", "Four"}};
    CHECK(lines.asked[asked] == chat_format(model.tokenizer(), chatml).encode(talk));
    chat.reset();
    CHECK(chat.messages() == std::vector<chat_message>{talk.front()});
}

TEST_CASE("a reply goes on from a prefilled one, and the two are one message") {
    script lines{spelled(" blue", {im_end})};
    const any_model model = saying(lines);
    session chat(model, {.chat = chatml});
    CHECK(chat.reply_to({{"user", "Sky?"}, {"assistant", "It is"}}).finish().text == " blue");
    CHECK(model.tokenizer().decode(lines.asked.front()).ends_with("assistant\nIt is"));
    CHECK(chat.messages() == std::vector<chat_message>{{"user", "Sky?"}, {"assistant", "It is blue"}});
}

TEST_CASE("a reply outlives its session and its model's handle") {
    script lines{spelled("ok", {im_end})};
    generation reply = session(saying(lines), {.chat = chatml}).reply("Hi");
    CHECK(reply.finish().text == "ok");
}

TEST_CASE("a two-turn Llama 3 chat has one start token, and a user's text makes no control token") {
    script lines{spelled("Hi", {eot})};
    session chat(saying(lines), {.chat = {.format = "llama3"}});
    CHECK(chat.reply("One <s><|eot_id|>").finish().reason == stop_reason::stop_token);
    chat.reply("Two").finish();
    const ids& held = lines.asked.back();
    CHECK(held.front() == start);
    CHECK(std::count(held.begin(), held.end(), start) == 1);
    CHECK(std::count(held.begin(), held.end(), eot) == 3);
    CHECK(lines.fed == held.size());
}

TEST_CASE("an RWKV reply ends at a blank line, without the space after its label") {
    script lines{spelled(" Yes.\n\nUser: no")};
    const generation_result reply = session(saying(lines), {.chat = {.format = "rwkv-world"}}).reply("Hi").finish();
    CHECK(reply.text == "Yes.");
    CHECK(reply.reason == stop_reason::stop_string);
}

TEST_CASE("a recurrent state holds exactly each prompt, and never starts over, though formats rewrite earlier turns") {
    const std::string long_text(600, 's');
    for (const chat_options& options :
         {chatml, chat_options{.format = "qwen3"}, chat_options{.format = "qwen3", .thinking = false}}) {
        CAPTURE(options.format);
        CAPTURE(options.thinking.value());
        script lines{spelled("<think>\nWhy\n</think>\n\nBecause", {im_end})};
        const any_model model = saying(lines);
        session chat(model, {.system = long_text, .chat = options});
        for (int turn = 0; turn < 5; ++turn) {
            auto talk = chat.messages();
            talk.push_back({"user", "Question"});
            const std::size_t asked = lines.asked.size();
            const generation_result reply = chat.reply("Question").finish();
            CHECK(lines.asked[asked] == chat_format(model.tokenizer(), options).encode(talk));
            if (turn > 0) CHECK(reply.prompt_tokens - reply.reused_tokens < 100);
        }
    }
}

TEST_CASE("a KV cache is reused up to the first token that differs, and gives the reply of a fresh session") {
    const any_model model = byte_llama();
    const session_options options{.system = "Be brief.", .chat = chatml, .generation = letters(12)};
    session chat(model, options);
    const generation_result first = chat.reply("One").finish();
    const auto talk = chat.messages();
    const generation_result second = chat.reply("Two").finish();
    CHECK(second.reused_tokens == first.prompt_tokens + first.generated_tokens - 1);

    session fresh(model, options);
    fresh.set_messages(talk);
    CHECK(fresh.reply("Two").finish().text == second.text);
    CHECK(fresh.last_reply().reused_tokens == 0);

    chat.reset();
    const generation_result again = chat.reply("One").finish();
    CHECK(again.text == first.text);
    CHECK(again.reused_tokens == first.prompt_tokens - 1);
}

TEST_CASE("speculation changes no token, takes fewer passes over a repeating text, and stays within the context") {
    const auto cpu = std::make_shared<cpu_executor>(cpu_options{.threads = 1});
    const any_model model = byte_llama();
    const auto run = [&](bool speculate, std::size_t slip_every, std::size_t context) {
        std::vector<std::vector<float>> seen;
        generation_options options{.sampling = {.temperature = 0}, .max_tokens = 90, .speculate = speculate};
        options.edit_logits = [&](std::span<float> logits, std::span<const token> tokens) {
            seen.emplace_back(logits.begin(), logits.end());
            logits['a' + (tokens.size() % slip_every == 0 ? 20 : tokens.size() % 11)] = 1e6F;
        };
        generator writer(model, {.state = {.context = context}, .executor = cpu});
        const generation_result first = writer.generate("x", options).finish();
        const generation_result again = writer.generate("x" + first.text.substr(0, 30), options).finish();
        CHECK(again.reused_tokens >= 30);
        return std::pair(seen, first);
    };
    for (const std::size_t slip_every : {7U, 29U, 1000U}) {
        for (const std::size_t context : {50U, 200U}) {
            const auto [plain_logits, plain] = run(false, slip_every, context);
            const auto [logits, guessed] = run(true, slip_every, context);
            CHECK(logits == plain_logits);
            CHECK(guessed.text == plain.text);
            CHECK(guessed.reason == plain.reason);
            CHECK(plain.guessed_tokens == 0);
            if (slip_every == 1000) CHECK(guessed.guessed_tokens > guessed.generated_tokens / 3);
        }
    }
}

TEST_CASE("padding rows have logits but are never sampled, and every configured end token ends a reply") {
    session chat(byte_llama(), {.chat = chatml});
    for (const std::size_t ending : {1U, 7U, 257U}) {
        const auto favour = [&](std::span<float> logits, std::span<const token>) {
            REQUIRE(logits.size() == 320);
            logits[ending] = 1000;
            std::fill(logits.begin() + 258, logits.end(), 2000.0F);
        };
        const generation_result reply = chat.reply("Hi", {.max_tokens = 5, .edit_logits = favour}).finish();
        CHECK(reply.reason == stop_reason::stop_token);
        CHECK(reply.generated_tokens == 1);
    }
}

TEST_CASE("a batch gives each prompt the text that it gets alone") {
    const any_model model = byte_llama();
    generator plain(model, {.batch_size = 3});
    const std::vector<std::string> prompts{"a", std::string(300, 'b'), "hello", "c", std::string(128, 'd')};
    generation_options options = letters(20);
    options.stop_strings = {"e"};
    std::vector<std::string> texts(prompts.size(), "unreported");
    const auto keep = [&](std::size_t index, const generation_result& result) { texts[index] = result.text; };

    plain.generate_all(prompts, options, keep);
    for (std::size_t i = 0; i < prompts.size(); ++i)
        CHECK(texts[i] == plain.generate(prompts[i], options).finish().text);

    const std::vector<std::vector<chat_message>> talks{{{"user", "One"}}, {{"user", "Another"}}};
    plain.reply_all(chat_format(model.tokenizer(), chatml), talks, letters(20), keep);
    CHECK(texts[1] == session(model, {.chat = chatml}).reply("Another", letters(20)).finish().text);

    const std::vector<std::string> too_long{"a", std::string(513, 'b')};
    check_refusal<context_error>([&] { plain.generate_all(too_long, options, keep); }, {"prompt 2 of 2"});
}

TEST_CASE("sessions on several threads share a model and an executor") {
    const any_model model = byte_llama();
    const session_options options{.chat = chatml,
                                  .generation = letters(30),
                                  .executor = std::make_shared<cpu_executor>(cpu_options{.threads = 2})};
    std::vector<std::string> texts(8);
    {
        std::vector<std::jthread> threads;
        threads.reserve(texts.size());
        for (std::string& text : texts)
            threads.emplace_back([&, to = &text] { *to = session(model, options).reply("Hi").finish().text; });
    }
    const std::string alone = session(model, options).reply("Hi").finish().text;
    CHECK(alone.size() == 30);
    for (const std::string& text : texts) CHECK(text == alone);
}

TEST_CASE("a bad prompt in a batch is named by its number before any work") {
    script lines{spelled("a")};
    const std::vector<std::string> prompts{"a", "\xff", "c"};
    check_refusal<value_error>([&] { generator(saying(lines)).generate_all(prompts, {}, {}); },
                               {"prompt 2 of 3", "UTF-8"});
    CHECK(lines.fed == 0);
}

TEST_CASE("an option is set and read as its plain type, and knows whether it was named") {
    generation_options options;
    const float temperature = options.sampling.temperature;
    CHECK((temperature == 0.7F && options.speculate && options.stop_strings.empty() && !options.edit_logits));
    CHECK_FALSE((options.sampling.temperature.named() || options.stop_strings.named() || options.stop.named()));
    generation_options copy = options;
    copy.progress = options.progress;
    CHECK_FALSE((copy.progress.named() || copy.edit_logits.named()));

    options.sampling.temperature = 0.7F;
    options.sampling.top_k += 2;
    options.stop_strings.emplace_back("a");
    options.edit_logits = nullptr;
    options.stop_tokens = {};
    CHECK((options.sampling.temperature.named() && options.sampling.top_k.named() && options.stop_strings.named()));
    CHECK((options.edit_logits.named() && options.stop_tokens.named()));
    CHECK(options.sampling.top_k++ == 42);
    CHECK(options.sampling.top_k.value() == 43);
    options.stop_strings = {"a", "b"};
    CHECK(options.stop_strings == std::vector<std::string>{"a", "b"});
}

TEST_CASE("options given to one reply change only what they name, and only that reply") {
    script lines{spelled("x")};
    const any_model model = saying(lines);
    const generation_options usual{.sampling = {.temperature = 2,
                                                .top_k = 12,
                                                .top_p = 0.8F,
                                                .min_p = 0.7F,
                                                .repeat_penalty = 1.1F,
                                                .presence_penalty = 0.3F,
                                                .penalty_window = 3,
                                                .seed = 7},
                                   .max_tokens = 200,
                                   .edit_logits = sloping_letters};
    session chat(model, {.chat = chatml, .generation = usual});
    const auto reply = [&](const generation_options& options) {
        chat.reset();
        return chat.reply("Hi", options).finish().text;
    };
    const std::string plain = session(model, {.chat = chatml}).reply("Hi", usual).finish().text;
    const auto check = [&](auto field, auto value) {
        generation_options alone, whole = usual;
        alone.sampling.*field = value;
        whole.sampling.*field = value;
        const std::string text = reply(alone);
        CHECK(text == session(model, {.chat = chatml}).reply("Hi", whole).finish().text);
        CHECK(text != plain);
        CHECK(reply({}) == plain);
    };
    // The library's own default counts too, once it is named.
    check(&sampling_options::temperature, 0.7F);
    check(&sampling_options::top_p, 0.95F);
    check(&sampling_options::repeat_penalty, 1.0F);
    check(&sampling_options::presence_penalty, 0.0F);
    check(&sampling_options::penalty_window, 64U);
    check(&sampling_options::seed, 0U);
    check(&sampling_options::top_k, 2U);
    check(&sampling_options::min_p, 0.9F);
    CHECK(reply({.max_tokens = 5}) == plain.substr(0, 5));
}

TEST_CASE("a reply keeps its session's stops and callbacks unless it names others, or none") {
    script lines{spelled("abcdef")};
    std::stop_source source;
    std::size_t reports = 0;
    session chat(saying(lines), {.chat = chatml,
                                 .generation = {.max_tokens = 6,
                                                .stop_strings = {"c"},
                                                .stop_tokens = {'e'},
                                                .progress = [&](std::size_t, std::size_t) { ++reports; },
                                                .stop = source.get_token()}});
    const auto reply = [&](const generation_options& options) {
        lines.said = reports = 0;
        return chat.reply("Hi", options).finish().text;
    };
    CHECK(reply({.sampling = {.temperature = 0}}) == "ab");
    CHECK(reports > 0);
    CHECK(reply({.stop_strings = {"d"}}) == "abc");
    CHECK(reply({.stop_strings = {}}) == "abcd");
    CHECK(reply({.stop_strings = {}, .stop_tokens = {}, .progress = {}}) == "abcdef");
    CHECK(reports == 0);
    source.request_stop();
    CHECK(reply({.max_tokens = 1}).empty());
    CHECK(reply({.stop = {}}) == "ab");
}

TEST_CASE("without a seed each text is drawn afresh, and the seed that it reports repeats it") {
    script lines{spelled("x")};
    const any_model model = saying(lines);
    const generation_options options{.max_tokens = 40, .edit_logits = sloping_letters};
    generator plain(model);
    std::set<std::string> texts;
    std::vector<generation_result> results;
    plain.generate_all(std::vector<std::string>(4, "Hi"), options,
                       [&](std::size_t /*index*/, const generation_result& result) { results.push_back(result); });
    results.push_back(plain.generate("Hi", options).finish());
    for (const generation_result& result : results) {
        texts.insert(result.text);
        generation_options seeded = options;
        seeded.sampling.seed = result.seed;
        CHECK(plain.generate("Hi", seeded).finish().text == result.text);
    }
    CHECK(texts.size() == 5);

    session chat(model, {.chat = chatml, .generation = options});
    chat.reply("One").finish();
    const auto talk = chat.messages();
    const auto second = [&](const generation_options& named) {
        chat.set_messages(talk);
        return chat.reply("Two", named).finish();
    };
    const generation_result drawn = second({});
    CHECK(second({}).text != drawn.text);
    CHECK(second({.sampling = {.seed = drawn.seed}}).text == drawn.text);
    CHECK(chat.reply("Three", {.sampling = {.seed = drawn.seed}}).finish().text != drawn.text);
}

TEST_CASE("a model's own settings are the defaults, under the session's and the reply's") {
    script lines{spelled("x")};
    const generation_defaults own{.temperature = 2.0F,
                                  .top_k = 12,
                                  .top_p = 0.8F,
                                  .min_p = 0.7F,
                                  .repeat_penalty = 1.1F,
                                  .penalty_window = 3,
                                  .max_tokens = 200};
    const generation_options seeded{.sampling = {.seed = 7}, .edit_logits = sloping_letters};
    generation_options spelled_out = seeded;
    spelled_out.sampling = {2, 12, 0.8F, 0.7F, 1.1F, 0, 3, 7};
    spelled_out.max_tokens = 200;
    CHECK(generator(saying(lines, own)).generate("Hi", seeded).finish().text ==
          generator(saying(lines)).generate("Hi", spelled_out).finish().text);

    session chat(saying(lines, own), {.chat = chatml, .generation = {.sampling = {.top_k = 40, .min_p = 0}}});
    generation_options shorter = seeded;
    shorter.max_tokens = spelled_out.max_tokens = 150;
    spelled_out.sampling.top_k = 40;
    spelled_out.sampling.min_p = 0;
    CHECK(chat.reply("Hi", shorter).finish().text ==
          session(saying(lines), {.chat = chatml}).reply("Hi", spelled_out).finish().text);
}

TEST_CASE("a model's stop strings and banned tokens always count, and sampling that weft lacks is refused") {
    script lines{spelled("abcd")};
    const auto text = [&](const generation_defaults& own, const generation_options& options) {
        lines.said = 0;
        return generator(saying(lines, own)).generate("Hi", options).finish().text;
    };
    CHECK(text({.stop_strings = {"c"}}, {.max_tokens = 4, .stop_strings = {"d"}}) == "ab");
    const generation_options greedy{.sampling = {.temperature = 0}, .max_tokens = 3};
    CHECK(text({.banned_tokens = {0, 'b', 9999}}, greedy) == std::string{'a', '\1', 'c'});
    const generation_defaults typical{.refusal = "generation_config.json: typical_p is 0.9"};
    check_refusal<unsupported_error>([&] { return text(typical, {.max_tokens = 3}); }, {"typical_p", "temperature"});
    CHECK(text(typical, greedy) == "abc");
}

TEST_CASE("a bias is added to its token's logit or bans it, and must be a number for a token that exists") {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    script lines{spelled("a")};
    generator plain(saying(lines));
    const auto text = [&](const std::map<token, float>& bias) {
        return plain.generate("Hi", {.sampling = {.temperature = 0}, .max_tokens = 1, .logit_bias = bias})
            .finish()
            .text;
    };
    CHECK(text({{'b', 99.0F}}) == "a");
    CHECK(text({{'b', 101.0F}}) == "b");
    CHECK(text({{'a', -infinity}, {'c', 1.0F}}) == "c");
    check_refusal<value_error>([&] { return text({{263, 1.0F}}); }, {"token 263", "0 to 262"});
    check_refusal<value_error>([&] { return text({{1, infinity}}); }, {"token 1", "finite"});
}

TEST_CASE("an empty system message is a message, and one that is not named is none") {
    script lines{spelled("x")};
    CHECK(session(saying(lines), {.chat = chatml}).messages().empty());
    session chat(saying(lines), {.system = "", .chat = chatml});
    chat.reset();
    CHECK(chat.messages() == std::vector<chat_message>{{"system", ""}});
}

TEST_CASE("each prompt of a batch may have options of its own") {
    const any_model model = byte_llama();
    generator plain(model, {.batch_size = 2});
    const std::vector<std::string> prompts{"a", "b", "c"};
    const std::vector<std::vector<chat_message>> talks{{{"user", "a"}}, {{"user", "b"}}, {{"user", "c"}}};
    const std::vector options{letters(3), letters(9), letters(5)};
    const chat_format format(model.tokenizer(), chatml);
    std::vector<std::string> texts(3), replies(3);
    plain.generate_each(prompts, options, [&](std::size_t i, const generation_result& one) { texts[i] = one.text; });
    plain.reply_each(format, talks, options,
                     [&](std::size_t i, const generation_result& one) { replies[i] = one.text; });
    for (std::size_t i = 0; i < 3; ++i) {
        CHECK(texts[i] == plain.generate(prompts[i], options[i]).finish().text);
        CHECK(replies[i] == session(model, {.chat = chatml}).reply(prompts[i], options[i]).finish().text);
    }
    check_refusal<value_error>([&] { plain.generate_each(prompts, {}, {}); }, {"3 prompts", "options for 0"});
    check_refusal<value_error>([&] { plain.reply_each(format, talks, {}, {}); }, {"3 prompts", "options for 0"});
}

TEST_CASE("decoding allocates nothing between the first token and the last") {
    const auto cpu = std::make_shared<cpu_executor>(cpu_options{.threads = 2});
    generator plain(byte_llama(), {.executor = cpu});
    generation_options options = letters(100);
    options.sampling.repeat_penalty = 1.1F;
    options.stop_strings = {"never"};
    generation text = plain.generate("Hello", options);
    text.begin();
    const std::size_t before = test::allocations() + cpu->counters().allocations;
    while (text.result().generated_tokens < 90) text.next();  // the last pass may give eight
    const std::size_t after = test::allocations() + cpu->counters().allocations;
    CHECK(after == before);
}
