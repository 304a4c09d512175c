// Sessions that fork, share a scheduler, and go through files.
#include "llm/generate/writers.hpp"

#include <weft/llm/generate/session.hpp>
#include <weft/llm/runtime/states/state_file.hpp>

#include <doctest/doctest.h>

#include <thread>

using namespace weft;
using test::byte_llama;
using test::chatml;
using test::check_refusal;
using test::every_kind_of_state;
using test::letters;

namespace {

session_options brief() {
    session_options options{.system = std::string(100, 's'), .chat = chatml, .generation = letters(12)};
    options.generation.logprobs = true;
    return options;
}

/// What a session that has computed nothing replies to `text` after the conversation of `chat`.
std::vector<token_logprobs> from_scratch(const any_model& model, const session& chat, std::string_view text) {
    session fresh(model, brief());
    fresh.set_messages(chat.messages());
    return fresh.reply(text).finish().logprobs;
}

}  // namespace

TEST_CASE("a fork goes its own way on another thread, without computing the conversation again") {
    for (const any_model& model : every_kind_of_state()) {
        session chat(model, brief());
        const generation_result first = chat.reply("One").finish();
        const auto expected = std::pair(from_scratch(model, chat, "Left"), from_scratch(model, chat, "Right"));
        session twin = chat.fork();
        {
            const std::jthread other([&] { twin.reply("Right").finish(); });
            chat.reply("Left").finish();
        }
        CHECK(chat.last_reply().logprobs == expected.first);
        CHECK(twin.last_reply().logprobs == expected.second);
        CHECK(twin.last_reply().reused_tokens == first.prompt_tokens + first.generated_tokens - 1);
        CHECK((chat.messages()[3].content == "Left" && twin.messages()[3].content == "Right"));
    }
}

TEST_CASE("a saved session loads with its messages and its state, and goes on with the same bits") {
    const test::temp_dir folder;
    for (const any_model& model : every_kind_of_state()) {
        session chat(model, brief());
        const generation_result first = chat.reply("One \"é\"\n<|im_end|>").finish();
        const std::size_t held = first.prompt_tokens + first.generated_tokens - 1;
        chat.save(folder / "talk");
        CHECK(load_state(model, folder / "talk").length() == held);

        session later(model, brief());
        CHECK(later.load(folder / "talk") == held);
        CHECK(later.messages() == chat.messages());
        CHECK(later.reply("Two").finish().logprobs == from_scratch(model, chat, "Two"));
        CHECK(later.last_reply().reused_tokens == held);
    }
}

TEST_CASE("a session's messages load without a state that does not suit, and a damaged file changes nothing") {
    const test::temp_dir folder;
    const any_model model = byte_llama();
    session chat(model, brief());
    chat.save(folder / "new");
    chat.reply("One").finish();
    chat.save(folder / "talk");

    const auto check_only_messages = [&](session other) {
        CHECK(other.load(folder / "talk") == 0);
        CHECK(other.messages() == chat.messages());
    };
    check_only_messages(session(every_kind_of_state().back(), brief()));
    check_only_messages(session(model, {.chat = chatml, .state = {.kv = kv_dtype::float32}}));
    check_only_messages(session(model, {.chat = chatml, .state = {.context = 50}}));

    const std::string whole = test::read_bytes(folder / "talk");
    const auto check_damage = [&](std::size_t place, char byte, std::string_view cause) {
        std::string bytes = whole;
        bytes.at(place) = byte;
        check_refusal<file_error>([&] { return chat.load(folder.write("damaged", bytes)); }, {"damaged: ", cause});
        CHECK(chat.messages().size() == 3);
    };
    check_damage(whole.find("One"), 'o', "session_checksum");
    check_damage(whole.size() - 200, static_cast<char>(whole[whole.size() - 200] + 1), "checksum");
    check_damage(whole.find("\"session\"") + 1, 'S', "no saved session");
    std::string later = whole;
    later.at(later.find("\"session\":\"1") + 11) = '2';
    check_refusal<unsupported_error>([&] { return chat.load(folder.write("later", later)); }, {"version is 2"});

    CHECK(chat.load(folder / "new") == 0);
    CHECK(chat.messages().size() == 1);
}

TEST_CASE("sessions on one scheduler share their system message, but nobody starts from a loaded state") {
    const test::temp_dir folder;
    const any_model model = byte_llama();
    const scheduler many(model);
    session first(many, brief());
    session second(many, brief());
    first.reply("One").finish();
    CHECK(second.reply("Two").finish().reused_tokens > 100);
    CHECK(second.fork().reply("Three").finish().logprobs == from_scratch(model, second, "Three"));
    second.save(folder / "talk");

    const scheduler others(model);
    session loader(others, brief());
    CHECK(loader.load(folder / "talk") > 100);
    CHECK(session(others, brief()).reply("Two").finish().reused_tokens == 0);
    check_refusal<value_error>([&] { return session(many, {.chat = chatml, .state = {.context = 9}}); }, {"`state`"});
}

TEST_CASE("the tokens that are left are just those that the next message and its reply can take") {
    session chat(byte_llama(), {.chat = chatml, .generation = letters(10), .state = {.context = 120}});
    chat.reply("One").finish();
    const std::size_t left = chat.tokens_left();
    check_refusal<context_error>([&] { return chat.reply(std::string(left + 1, 'x')); }, {"121 tokens"});
    CHECK(chat.reply(std::string(left, 'x')).finish().prompt_tokens == 120);
    CHECK(chat.tokens_left() == 0);
}

TEST_CASE("a reader can wait for a step at a time, and cancel between two") {
    session chat(byte_llama(), brief());
    generation reply = chat.reply(std::string(300, 'x'));
    CHECK_FALSE(reply.wait_for(0));
    CHECK(reply.wait_for(0));
    CHECK(reply.result().tokens.empty());
    CHECK(reply.next()->tokens.size() == 1);
    reply.cancel();
    CHECK_FALSE(reply.next());
    CHECK(reply.result().reason == stop_reason::cancelled);
    CHECK(chat.messages().back().content.size() == 1);
}

TEST_CASE("a prompt that is cancelled leaves no turn, and what it computed is used again") {
    session chat(byte_llama(), brief());
    const std::vector<chat_message> before = chat.messages();
    std::stop_source source;
    const auto stop_midway = [&](std::size_t fed, std::size_t /*in_all*/) {
        if (fed > 0) source.request_stop();
    };
    const std::string text(300, 'x');
    CHECK(chat.reply(text, {.progress = stop_midway, .stop = source.get_token()}).finish().reason ==
          stop_reason::cancelled);
    CHECK(chat.messages() == before);
    CHECK(chat.reply(text).finish().reused_tokens == 256);
    CHECK(chat.messages().size() == 3);
}
