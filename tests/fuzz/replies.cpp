// Parses each reply whole and a byte at a time.
#include "fuzz/replies.hpp"

#include <weft/text/reply_parser.hpp>

#include <algorithm>
#include <stdexcept>

namespace weft::test {
namespace {

constexpr std::string_view tools = R"([{"name": "f", "parameters": {"$defs": {"n": {"type": ["integer", "string"]}},
    "properties": {"s": {"type": "string"}, "n": {"$ref": "#/$defs/n"}, "o": {"type": "object"}}}}])";

/// Each byte is its own id, but for the first few, which stand for control tokens.
tokenizer reply_tokenizer(const std::string& signs) {
    detail::vocabulary vocab;
    for (const char* control : {"<end>", "</think>", "<|tool_call|>", "<|\"|>", "<|channel|>", "[ARGS]"}) {
        vocab.pieces.push_back(control);
        vocab.types.push_back(detail::token_type::control);
    }
    for (std::size_t byte = vocab.types.size(); byte < 256; ++byte) {
        std::string piece;
        detail::append_byte_level_spelling(piece, std::string(1, static_cast<char>(byte)));
        vocab.pieces.push_back(piece);
        vocab.types.push_back(detail::token_type::normal);
    }
    vocab.chat_template = "{# ";
    detail::append_repaired(vocab.chat_template, signs);
    vocab.chat_template += " #}";
    return tokenizer(std::move(vocab));
}

chat_message parsed(const chat_format& format, std::span<const token> ids, std::size_t at_once) {
    reply_parser parser(format, {}, {});
    chat_message reply{"assistant", ""};
    const auto add = [&](const reply_piece& piece) {
        for (const std::string_view text : {piece.text, piece.reasoning})
            if (detail::valid_utf8_size(text) != text.size()) throw std::logic_error("a piece is not UTF-8");
        reply.content += piece.text;
        reply.reasoning += piece.reasoning;
        reply.tool_calls.insert(reply.tool_calls.end(), piece.tool_calls.begin(), piece.tool_calls.end());
    };
    for (std::size_t at = 0; at < ids.size(); at += at_once) add(parser.push(ids.subspan(at, at_once)));
    add(parser.finish());
    return reply;
}

}  // namespace

void run_reply(const std::string& signs, const std::string& reply) {
    const chat_format format(reply_tokenizer(signs), {.tools = std::string(tools)});
    std::vector<token> ids;
    for (const char byte : reply.substr(0, 2000)) ids.push_back(static_cast<std::uint8_t>(byte));
    const chat_message whole = parsed(format, ids, ids.size());
    if (parsed(format, ids, 1) != whole) throw std::logic_error("a reply's parts depend on how it is cut");
    try {
        for (const tool_call& call : whole.tool_calls)
            static_cast<void>(chat_format(reply_tokenizer(""), {.arguments = call.arguments}));
    } catch (const value_error& problem) {
        throw std::logic_error(problem.what());
    }
}

std::vector<std::string> seeds::replies() {
    const auto seed = [](std::string_view signs, std::string_view reply) {
        return detail::message("\n@@ template\n", signs, "\n@@ main\n", reply);
    };
    return {
        seed("<tool_call> arguments </think>",
             "<think>\nR\n\1\n\nA\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": "
             "\"\\ud83d\\ude00é\"}}\n</tool_call>"),
        seed("<tool_call><function=",
             "<tool_call><function=f><parameter=n>\n-1.5e3\n</parameter><parameter=o>\n{'a': [None]}\n</parameter>"
             "<parameter=s>\nx\n</parameter></function></tool_call>"),
        seed("<tool_call><arg_key>", "A<tool_call>f<arg_key>n</arg_key><arg_value>1x</arg_value></tool_call>B"),
        seed("<|tool_call><channel|>",
             "<|channel>thought\nR<channel|><|tool_call>call:f{s:\3x\3,o:{a:[1]}}<tool_call|>"),
        seed("<|channel|><|message|>",
             "\4analysis<|message|>R<|end|><|start|>assistant to=functions.f\4c<|message|>{}"),
        seed("[TOOL_CALLS][ARGS]", "[TOOL_CALLS]f[CALL_ID]abcdefghi\5{\"n\": 1}[TOOL_CALLS]f\5{}"),
        seed("<|tool_call|>", "\2[{\"arguments\": \"{}\", \"name\": \"f\"}, {\"name\": \"f\", \"id\": \"a\"}]"),
        seed("<|start_header_id|>\"parameters\": dictionary", R"({"name": "f", "parameters": {"n": true}})"),
        seed("<|im_start|>List of tools: ",
             R"(<|tool_call_start|>[f(s='\x41\'', o={"a": True}), f()]<|tool_call_end|>)"),
    };
}

}  // namespace weft::test
