#include <weft/llm/generate/continuation.hpp>
#include <weft/text/reply_parser.hpp>

#include <doctest/doctest.h>

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "support/allocations.hpp"
#include "text/fixtures.hpp"

namespace {

using namespace weft;
using test::check_refusal;
using test::ids;

constexpr const char* two_tools = R"([{"name": "f", "parameters": {"properties": {"s": {"type": "string"},
    "n": {"type": "integer"}, "u": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}, {"name": "g"}])";
constexpr std::string_view hermes_signs = "<tool_call> arguments </think>";
constexpr std::string_view harmony_signs = "<|channel|><|message|>";
const std::string hermes_g = R"(<tool_call>{"name": "g", "arguments": {}}</tool_call>)";

/// A model whose template holds `signs`, and writes the messages' texts and then `opening`.
struct scripted_chat {
    explicit scripted_chat(std::string_view signs, const chat_options& options = {.tools = two_tools},
                           std::initializer_list<std::string_view> controls = {"<end>"}, std::string_view opening = "")
        : words(with_signs(signs, controls, opening)), format(words, options) {}

    static detail::vocabulary with_signs(std::string_view signs, std::initializer_list<std::string_view> controls,
                                         std::string_view opening) {
        detail::vocabulary vocab = test::byte_vocabulary(controls);
        vocab.stop_tokens = {256};
        vocab.chat_template =
            detail::message("{# ", signs, " #}{% for m in messages %}{{ m.content }}<end>{% endfor %}", opening);
        return vocab;
    }

    static std::string summary(const generation_result& reply) {
        std::string text = reply.reasoning + "|" + reply.text + "|";
        for (const tool_call& call : reply.tool_calls) text += call.name + call.arguments;
        return text;
    }

    [[nodiscard]] ids encoded(std::string_view text) const { return words.encode(text, {.parse_control = true}); }

    /// "reasoning|text|calls", which must be the same wherever the reply is cut.
    [[nodiscard]] std::string parts(const ids& reply) const {
        const chat_prompt prompt = format.prompt(talk);
        std::set<std::string> results;
        for (std::size_t cut = 0; cut <= reply.size() + 1; ++cut) {
            reply_parser parser(format, talk, prompt);
            generation_result all;
            const auto add = [&](const reply_piece& piece) {
                all.text += piece.text;
                all.reasoning += piece.reasoning;
                all.tool_calls.insert(all.tool_calls.end(), piece.tool_calls.begin(), piece.tool_calls.end());
            };
            if (cut > reply.size()) {
                for (const token id : reply) add(parser.push(id));
            } else {
                add(parser.push(std::span(reply).first(cut)));
                add(parser.push(std::span(reply).subspan(cut)));
            }
            add(parser.finish());
            results.insert(summary(all));
        }
        CHECK(results.size() == 1);
        return *results.begin();
    }
    [[nodiscard]] std::string parts(std::string_view reply) const { return parts(encoded(reply)); }

    /// The model wants to write `wish` and stop. Where it may not, it takes the lowest id that it may.
    [[nodiscard]] generation_result generate(std::string_view wish, generation_options options = {}) const {
        options.sampling.temperature = 0;
        const ids wanted = encoded(wish);
        detail::continuation run = detail::continue_chat(words, format, talk, options, 500);
        for (std::size_t at = 0; !run.finished(); ++at) {
            std::vector<float> logits(words.size());
            logits[at < wanted.size() ? detail::index_of(wanted[at]) : 256] = 1;
            run.advance(logits);
        }
        return run.result;
    }
    [[nodiscard]] std::string says(std::string_view wish, const generation_options& options = {}) const {
        const generation_result reply = generate(wish, options);
        return summary(reply) + (reply.incomplete ? " cut" : "");
    }

    tokenizer words;
    chat_format format;
    std::vector<chat_message> talk{{"user", "Q"}};
};

}  // namespace

TEST_CASE("reasoning is taken from the start of a reply, or from where the prompt opened it") {
    const scripted_chat chat(hermes_signs, {});
    CHECK(chat.parts("\n<think>\né < b\n\nc\n</think>\n\n  A</think> \n") == "é < b\n\nc|  A</think> \n|");
    CHECK(chat.parts("<think>cut </thi") == "cut </thi||");
    CHECK(chat.parts(" <thin") == "| <thin|");
    CHECK(chat.parts("A<think>B</think>") == "|A<think>B</think>|");
    CHECK(chat.parts(hermes_g) == "|" + hermes_g + "|");  // it has no tools
    CHECK(scripted_chat("no marks", {}).parts("<think>R</think>") == "|<think>R</think>|");
    CHECK(scripted_chat("", {}, {"<end>"}, "<think>\n").parts("R</think>A") == "R|A|");
    CHECK(scripted_chat("<channel|>", {}).parts("<|channel>thought\nR\n<channel|>A") == "R|A|");
    CHECK(scripted_chat(hermes_signs, {.parse_reply = false}).parts("<think>R</think>") == "|<think>R</think>|");
}

TEST_CASE("a mark in a message opens no reasoning, but one in a prefilled reply keeps the rest with it") {
    detail::vocabulary vocab = scripted_chat::with_signs("", {"<end>"}, "");
    vocab.chat_template = "<end>{% for m in messages %}[INST]{{ m.content }}[/INST]{% endfor %}{# </think> #}";
    scripted_chat chat("");
    chat.words = tokenizer(vocab);
    chat.format = chat_format(chat.words);
    chat.talk = {{"user", "What is <think> for?"}};
    CHECK(chat.parts("A") == "|A|");
    chat.talk.push_back({"assistant", "<think>So"});
    CHECK(chat.parts(" R</think>A") == "| R</think>A|");
}

TEST_CASE("a call that is broken, cut off or of no tool comes out as it was written") {
    const scripted_chat chat(hermes_signs);
    CHECK(chat.parts("A \n" + hermes_g + "\n" + hermes_g + "\nB\n") == "|A \nB\n|g{}g{}");
    for (const std::string_view inside :
         {R"({"name": "h"})", R"({"name": "g", "args": {}})", R"({"name": "g", "arguments": []})", "g()",
          R"({"name": "f", "arguments": {"n": 01}})", R"({"name": "f", "arguments": {"n": 1e999}})",
          R"({"name": "f", "arguments": {"s": "\ud800"}})", R"({"name": "f", "arguments": {"s": "\é"}})"}) {
        const std::string broken = detail::message("<tool_call>", inside, "</tool_call>");
        CHECK(chat.parts(broken) == "|" + broken + "|");
    }
    CHECK(chat.parts("<tool_call>{]" + hermes_g) == "|<tool_call>{]|g{}");
    for (std::size_t size = 0; size < hermes_g.size(); ++size)
        CHECK(chat.says(hermes_g.substr(0, size)) == "|" + hermes_g.substr(0, size) + "|");
    const auto nested = [&](std::size_t depth) {
        return chat.generate(detail::message(R"(<tool_call>{"name": "f", "arguments": {"a": )", std::string(depth, '['),
                                             std::string(depth, ']'), "}}</tool_call>"));
    };
    CHECK(nested(64).tool_calls.empty());
    CHECK_NOTHROW(chat_format(chat.words, {.arguments = nested(63).tool_calls.at(0).arguments}));
}

TEST_CASE("a control token counts only as itself") {
    const scripted_chat chat("<|tool_call|>", {.tools = two_tools}, {"<end>", "<|tool_call|>"});
    const std::string call = R"(<|tool_call|> [{"arguments": "{\"n\":1}", "name": "f"}])";
    CHECK(chat.parts(call) == R"(||f{"n": 1})");
    CHECK(chat.parts(chat.words.encode(call)) == "|" + call + "|");
    CHECK(chat.parts(R"(<tool_call>[{"name": "g"}])") == "||g{}");  // as Granite 3.1 writes it
    CHECK(chat.parts("<|tool_call|>[{") == "|<|tool_call|>[{|");
    CHECK(chat.generate(call, {.tool_choice = "none"}).tokens.front() != 257);
    const ids spelled = chat.words.encode(call);
    const reply_parser parser(chat.format, chat.talk, chat.format.prompt(chat.talk), {.tool_choice = "required"});
    for (const token first : {token{0xff}, spelled.front()})
        CHECK_THROWS_AS(constraint_matcher(parser.shape(), chat.words).accept(first), value_error);
}

TEST_CASE("a value without quotes takes its type from the schema") {
    const scripted_chat chat("<tool_call><function=");
    const auto value = [&](std::string_view key, std::string_view text) {
        return chat.parts(detail::message("<tool_call>\n<function=f>\n<parameter=", key, ">\n", text,
                                          "\n</parameter>\n</function>\n</tool_call>"));
    };
    CHECK(value("s", "12") == R"(||f{"s": "12"})");
    CHECK(value("s", "\n</parameter> x\n") == R"(||f{"s": "\n</parameter> x\n"})");
    CHECK(value("n", " 12 ") == R"(||f{"n": 12})");
    CHECK(value("n", "12 m") == R"(||f{"n": "12 m"})");
    CHECK(value("u", "None") == R"(||f{"u": null})");
    CHECK(value("u", "12") == R"(||f{"u": "12"})");
    CHECK(value("other", R"(['\x41\'', True])") == R"(||f{"other": ["A'", true]})");
}

TEST_CASE("Llama's JSON is a call only at the start of the answer") {
    const scripted_chat chat(R"(<|start_header_id|>"parameters": dictionary)");
    const std::string call = R"({"name": "g", "parameters": {}})";
    CHECK(chat.parts("\n" + call) == "||g{}");
    CHECK(chat.parts("Try " + call) == "|Try " + call + "|");
    CHECK(chat.parts(R"({"name": "g"} )") == R"(|{"name": "g"} |)");
}

TEST_CASE("Harmony's messages go where their headers say") {
    const scripted_chat chat(harmony_signs, {.tools = two_tools},
                             {"<end>", "<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|constrain|>"},
                             "<|start|>assistant");
    const std::string thought = "<|channel|>analysis<|message|>R<|end|><|start|>assistant";
    const std::string call = "<|channel|>commentary to=functions.g<|constrain|>json<|message|>{}";
    CHECK(chat.parts(thought + thought + "<|channel|>final<|message|>A") == "R\n\nR|A|");
    CHECK(chat.parts(thought + "<|channel|>commentary<|message|>A<|end|><|start|>assistant" + call) == "R|A|g{}");
    CHECK(chat.parts(thought + "<|channel|>fin") == "R||");
    CHECK(chat.parts(" to=python<|message|>1+1") == "| to=python<|message|>1+1|");
    CHECK(chat.parts(" to=functions.g<|channel|>comm") == "| to=functions.g<|channel|>comm|");
    CHECK(chat.parts("No header") == "|No header|");
    const generation_options digit{.constraint = constraint::regex("[12]"), .tool_choice = "none"};
    CHECK(chat.says("<|channel|>commentary<|message|>R<|channel|>final<|message|>2", digit) == "R|2|");
}

TEST_CASE("a reply's choice of tools is obeyed, after free reasoning") {
    const std::initializer_list<std::string_view> controls{"<end>", "<think>", "</think>"};
    const scripted_chat chat(hermes_signs, {.tools = two_tools, .tool_choice = "required"}, controls);
    const std::string both = "<think>R</think>\n\n" + hermes_g + "\n" + hermes_g;
    CHECK(chat.says(both) == "R||g{}g{}");
    CHECK(chat.says(both, {.required_tool = "g"}) == "R||g{}");
    CHECK(chat.says("No", {.max_tokens = 5}) == "|<tool| cut");
    CHECK(chat.says("No", {.tool_choice = "auto"}) == "|No|");
    CHECK(chat.says(hermes_g, {.tool_choice = "none"}) == "|" + hermes_g + "|");
    CHECK(scripted_chat(hermes_signs, {.tools = two_tools, .parallel_tool_calls = false}).says(both) == "R||g{}");

    const constraint any_line = constraint::regex(" .*");
    CHECK(chat.says(both, {.constraint = any_line, .tool_choice = "auto"}) == "R||g{}g{}");
    CHECK(chat.says(" A" + hermes_g + " ", {.constraint = any_line, .tool_choice = "auto"}) == "| A" + hermes_g + " |");
    const generation_options tags{.constraint = constraint::regex("<think>.*"), .tool_choice = "none"};
    CHECK(scripted_chat(hermes_signs).says("<think>A", tags) == "|<think>A|");
}

TEST_CASE("stop strings apply to the answer alone") {
    const scripted_chat chat(hermes_signs);
    CHECK(chat.says("<think>g</think>A" + hermes_g + "Bg!", {.stop_strings = {"g"}}) == "g|AB|g{}");
}

TEST_CASE("the space after a label is no part of a reply, with a constraint or without") {
    const scripted_chat chat("", {}, {"<end>"}, "Assistant:");
    CHECK(chat.says("  a") == "| a|");
    CHECK(chat.says("  a", {.constraint = constraint::regex(" ?a")}) == "| a|");
}

TEST_CASE("ids repeat for a seed, and differ within a conversation") {
    scripted_chat chat("[TOOL_CALLS][CALL_ID][ARGS] tool_calls");
    const std::string calls =
        "[TOOL_CALLS]g[ARGS]{}[TOOL_CALLS]g[CALL_ID]abcDEF123[ARGS]{}[TOOL_CALLS]g[CALL_ID]x[ARGS]{}";
    const auto made = [&](std::uint64_t seed) { return chat.generate(calls, {.sampling = {.seed = seed}}).tool_calls; };
    CHECK(made(1) == made(1));
    CHECK(made(1) != made(2));
    CHECK(made(1).at(1).id == "abcDEF123");
    std::set<std::string> seen;
    for (int turn = 0; turn < 3; ++turn) {
        chat.talk.push_back({.role = "assistant", .content = "", .tool_calls = made(1)});
        for (const tool_call& call : chat.talk.back().tool_calls) {
            CHECK(constraint::regex("[a-zA-Z0-9]{9}").allows(call.id));
            seen.insert(call.id);
        }
    }
    CHECK(seen.size() == 9);
}

TEST_CASE("a choice that cannot be met is refused by name") {
    const scripted_chat chat("<tool_call><function=");
    check_refusal<value_error>([&] { return chat.generate("", {.tool_choice = "any"}); }, {"tool_choice is \"any\""});
    check_refusal<value_error>([&] { return chat.generate("", {.required_tool = "h"}); }, {"\"h\", but no tool"});
    check_refusal<value_error>([&] { return chat.generate("", {.tool_choice = "none", .required_tool = "f"}); },
                               {"\"none\""});
    check_refusal<value_error>([&] { return detail::continue_text(chat.words, "Q", {.tool_choice = "required"}, 9); },
                               {"plain text"});
    const auto required = [](std::string_view signs, const std::string& tools) {
        return scripted_chat(signs, {.tools = tools, .tool_choice = "required"}).generate("");
    };
    check_refusal<value_error>([&] { return required(hermes_signs, ""); }, {"no tools"});
    check_refusal<unsupported_error>([&] { return required("", two_tools); }, {"no known format"});
    const auto refused = [&](std::string_view name, std::string_view properties, std::string_view why) {
        const std::string tools =
            detail::message(R"([{"name": ")", name, R"(", "parameters": {"properties": )", properties, "}}]");
        check_refusal<unsupported_error>([&] { return required("<tool_call><function=", tools); }, {name, why});
    };
    refused("find", R"({"a": {"not": {}}})", "#/properties/a/not");
    refused("find", R"({"a": {"enum": ["1", 2]}})", "#/properties/a/enum/0");
    refused("find", R"({"a": {"const": "</parameter>"}})", "#/properties/a/const");
    refused("find", R"({"a>": {}})", "\"a>\"");
    refused("find it", "{}", "name");
}

TEST_CASE("a request's choice of tools is read as OpenAI spells it") {
    const auto read = [](std::string_view more) {
        return read_chat_request(detail::message(R"({"messages": [], )", more, "}")).options;
    };
    CHECK(read(R"("tool_choice": null)").tool_choice == "auto");
    CHECK(read(R"("tool_choice": "none")").tool_choice == "none");
    CHECK(read(R"("tool_choice": {"type": "function", "function": {"name": "f"}})").required_tool == "f");
    CHECK(!read(R"("parallel_tool_calls": false)").parallel_tool_calls);
    check_refusal<value_error>([&] { return read(R"("tool_choice": "f")"); }, {"tool_choice"});
    check_refusal<value_error>([&] { return read(R"("tool_choice": {"type": "allowed_tools"})"); }, {"tool_choice"});
}

TEST_CASE("parsing reasoning and text allocates nothing") {
    const scripted_chat chat(hermes_signs);
    const ids reply =
        chat.encoded("<think>\nSome thought that is <not> short\n</think>\n\nAn answer with <tool tags> in it. ");
    reply_parser parser(chat.format, chat.talk, chat.format.prompt(chat.talk));
    std::size_t bytes = 0;
    const std::size_t before = test::allocations();
    for (const token id : reply) {
        const reply_piece piece = parser.push(id);
        bytes += piece.text.size() + piece.reasoning.size();
    }
    CHECK(test::allocations() == before);
    CHECK(bytes == 65);
}
