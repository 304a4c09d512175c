// Grammars, masks, reasoning and refusals. tests/reference/test_constraints.py checks schemas against `jsonschema`.
#include "support/files.hpp"
#include "text/fixtures.hpp"

#include <weft/llm/generate/continuation.hpp>
#include <weft/text/grammar/constraint.hpp>
#include <weft/text/open_tokenizer.hpp>

#include <doctest/doctest.h>

#include <cmath>
#include <thread>

using namespace weft;
using namespace weft::test;

namespace {

/// Bytes, then the control tokens with the end first, and then `pieces`.
tokenizer words_with(std::initializer_list<std::string_view> pieces,
                     std::initializer_list<std::string_view> controls = {"<end>"}) {
    vocabulary vocab = byte_vocabulary(controls);
    vocab.eos = 256;
    vocab.stop_tokens = {256};
    for (const std::string_view bytes : pieces) {
        std::string piece;
        detail::append_byte_level_spelling(piece, bytes);
        add_piece(vocab, piece);
    }
    return tokenizer(std::move(vocab));
}

ids unmasked(constraint_matcher& matcher, const tokenizer& words) {
    std::vector<float> logits(words.size() + 70);  // with padding
    matcher.mask(logits);
    ids left;
    for (std::size_t id = 0; id < logits.size(); ++id)
        if (logits[id] == 0) left.push_back(static_cast<token>(id));
    return left;
}

void accept_text(constraint_matcher& matcher, std::string_view text) {
    for (const char c : text) matcher.accept(static_cast<std::uint8_t>(c));
}

bool lists(const ids& all, token id) { return std::find(all.begin(), all.end(), id) != all.end(); }

}  // namespace

TEST_CASE("a grammar may be left-recursive, ambiguous or able to be empty") {
    const auto sums = constraint::grammar("root ::= root \"+\" root | [0-9] | \"(\" root \")\"  # a comment");
    CHECK(sums.allows("1+(2+3)+4"));
    CHECK(!sums.allows("1+(2+3"));
    CHECK(!sums.allows(""));
    const auto nested = constraint::grammar(R"x(root ::= term "+" root | term "-" root | term
                                               term ::= "x"
                                                      | "(" root ")")x");
    CHECK(nested.allows(std::string(200, '(') + "x-x" + std::string(200, ')')));
    const auto gaps = constraint::grammar("root ::= gap gap \"\\u00e9\" gap\ngap ::= | [ \\t] gap");
    CHECK(gaps.allows("é"));
    CHECK(gaps.allows(std::string(3000, ' ') + "é\t"));
    CHECK(!gaps.allows("\xc3"));
}

TEST_CASE("large counts in a constraint are exact") {
    const auto many = constraint::regex("a{600,1500}");
    for (const std::size_t size : {0U, 599U, 600U, 856U, 1368U, 1500U, 1501U})
        CHECK(many.allows(std::string(size, 'a')) == (size >= 600 && size <= 1500));
}

TEST_CASE("a mask leaves exactly the tokens that the matcher accepts") {
    const tokenizer words = words_with({"ab", "abc", "abcd", "abcdefg", "abcdefghijklmn", "a\"", "\",", "\"]", "é",
                                        "éé日本", "\xe6\x97", "\xa5x", "\xed\xa0", "\xc0\x80", "\\n", "a\n", "[\""});
    const auto shape = constraint::json_schema(R"({"items": {"type": "string", "maxLength": 14}, "type": "array"})");
    const std::string text = "[\"a日\\u00e9bcdefghijkl\", \"\"]";
    for (std::size_t size = 0; size <= text.size(); ++size) {
        CAPTURE(size);
        constraint_matcher matcher(shape, words);
        accept_text(matcher, text.substr(0, size));
        const ids left = unmasked(matcher, words);
        CHECK(lists(left, 256) == (size == text.size()));
        CHECK(matcher.finished() == (size == text.size()));
        CHECK(static_cast<std::size_t>(left.back()) < words.size());
        for (token id = 257; static_cast<std::size_t>(id) < words.size(); ++id) {
            constraint_matcher trial(shape, words);
            accept_text(trial, text.substr(0, size));
            if (lists(left, id))
                CHECK_NOTHROW(trial.accept(id));
            else
                CHECK_THROWS_AS(trial.accept(id), value_error);
        }
    }
}

TEST_CASE("a mask inside a repeated class takes whole subtrees, but no token that leaves the class") {
    const tokenizer words = words_with({"abcdefghijk", "abcdefghijkl", "bbcdefghijk", "bbcdefghijK", "cbcdefghij."});
    constraint_matcher matcher(constraint::regex("[a-z]+"), words);
    const ids left = unmasked(matcher, words);
    CHECK(ids(left.begin() + 26, left.end()) == ids{257, 258, 259});
}

TEST_CASE("a mask allows only well-formed UTF-8, and no way that cannot be finished") {
    const tokenizer words = words_with({});
    constraint_matcher any(constraint::regex("."), words);
    CHECK(unmasked(any, words).size() == 126 + (0xf4 - 0xc2 + 1));
    any.accept(0xed);
    CHECK(unmasked(any, words).back() == 0x9f);
    constraint_matcher stuck(constraint::grammar(R"(root ::= "a" | "b" endless  endless ::= "b" endless)"), words);
    CHECK(unmasked(stuck, words) == ids{'a'});
}

TEST_CASE("where decoding drops every first space, a model may write only one of them alone") {
    const auto path = shared_file("data/llama/stories260K/tokenizer.model");
    if (!path) return;
    const tokenizer words = open_tokenizer(*path);
    const token space = words.find("▁").value();
    constraint_matcher matcher(constraint::regex("a b"), words);
    REQUIRE(lists(unmasked(matcher, words), space));
    matcher.accept(space);
    for (const token id : unmasked(matcher, words)) CHECK(words.bytes(id) != " ");
    CHECK_THROWS_AS(matcher.accept(space), value_error);
    matcher.accept(words.find("▁a").value());
    CHECK(lists(unmasked(matcher, words), space));
}

TEST_CASE("reasoning is free until it ends") {
    const auto digit = constraint::regex("[12]");
    SUBCASE("when the model opens it") {
        const tokenizer words = words_with({}, {"<end>", "<think>", "</think>"});
        constraint_matcher matcher(digit, words, {.may_reason = true});
        CHECK(unmasked(matcher, words) == ids{'1', '2', 257});
        matcher.accept(257);
        accept_text(matcher, "1");
        CHECK(!matcher.complete());
        CHECK(unmasked(matcher, words).size() == words.size() - 1);
        matcher.accept(258);
        accept_text(matcher, "\n\n");
        CHECK(unmasked(matcher, words) == ids{'1', '2'});
        constraint_matcher closed(digit, words, {.prompt = ids{256, 257, '\n', 258, '\n'}, .may_reason = true});
        CHECK(unmasked(closed, words) == ids{'1', '2'});
    }
    SUBCASE("when the prompt opens it, and its marks are plain text") {
        const tokenizer words = words_with({">1", ">x"});
        constraint_matcher matcher(digit, words, {.prompt = words.encode("Assistant: <think>\n")});
        CHECK(lists(unmasked(matcher, words), 258));
        accept_text(matcher, "so</think");
        CHECK(!lists(unmasked(matcher, words), 258));
        matcher.accept(257);
        CHECK(matcher.finished());
    }
    SUBCASE("up to Harmony's final channel") {
        const tokenizer words = words_with({}, {"<end>", "<|start|>", "<|channel|>", "<|message|>"});
        constraint_matcher matcher(digit, words,
                                   {.prompt = words.encode("<|start|>assistant", {.parse_control = true})});
        for (const token id : words.encode("<|channel|>analysis<|message|>x<|channel|>final", {.parse_control = true}))
            matcher.accept(id);
        CHECK(unmasked(matcher, words) == ids{259});
        matcher.accept(259);
        CHECK(lists(unmasked(matcher, words), '1'));
        CHECK(!lists(unmasked(matcher, words), 'x'));
    }
}

TEST_CASE("a generation keeps to its constraint whatever is edited, and says when it is cut") {
    const tokenizer words = words_with({});
    const auto generate = [&](generation_options options) {
        options.constraint = constraint::regex(" ?[a-c]{4}");
        options.sampling.temperature = 0;
        options.edit_logits = [](std::span<float> logits, auto) { logits['x'] = logits[256] = INFINITY; };
        detail::continuation run(words, ids{'?'}, options, detail::text_start::fresh, 100);
        while (!run.finished()) {
            std::vector<float> logits(words.size());
            run.advance(logits);
        }
        return detail::message(run.result.text, '|', name_of(run.result.reason), run.result.incomplete ? "|cut" : "");
    };
    CHECK(generate({}) == " aaaa|stop_token");
    CHECK(generate({.max_tokens = 5}) == " aaaa|stop_token");
    CHECK(generate({.max_tokens = 3}) == " aa|max_tokens|cut");
    CHECK(generate({.stop_strings = {"aaaa"}}) == " |stop_string|cut");
    CHECK(generate({.stop_tokens = {' ', 'a'}}) == "bbbb|stop_token");
}

TEST_CASE("threads share a constraint") {
    const tokenizer words = words_with({"ab"});
    const auto shape = constraint::regex("[ab]{40}");
    std::array<std::size_t, 3> totals{};
    std::vector<std::thread> threads;
    threads.reserve(totals.size());
    for (std::size_t& total : totals)
        threads.emplace_back([&, sum = &total] {
            for (constraint_matcher matcher(shape, words); !matcher.finished(); matcher.accept('a'))
                *sum += unmasked(matcher, words).size();
        });
    for (std::thread& thread : threads) thread.join();
    for (const std::size_t total : totals) CHECK(total == 40 * 3 - 1);
}

TEST_CASE("what a constraint would not enforce is refused by name") {
    using refusal = std::pair<std::string_view, std::string_view>;
    for (const refusal& one :
         std::initializer_list<refusal>{{R"({"properties": {"a": {"not": {}}}})", "#/properties/a/not is not enforced"},
                                        {R"({"anyOf": [{}, {"maxlength": 3}]})", "#/anyOf/1/maxlength"},
                                        {R"({"uniqueItems": true})", "uniqueItems"},
                                        {R"({"format": "colour"})", "#/format is not enforced when it is \"colour\""},
                                        {R"({"multipleOf": 0.01})", "multipleOf"},
                                        {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "oneOf"},
                                        {R"({"$ref": "other.json"})", "$ref"},
                                        {R"x({"pattern": "a(?=b)"})x", "#/pattern, at column 4: lookahead"}})
        check_refusal<unsupported_error>([&] { return constraint::json_schema(one.first); }, {one.second});
    for (const refusal& one : std::initializer_list<refusal>{
             {"(a)\\1", "backreference"}, {"a\\b", "word boundary"}, {"(?i)a", "flags"}, {"a^b", "anchor"}})
        check_refusal<unsupported_error>([&] { return constraint::regex(one.first); }, {one.second});
    check_refusal<unsupported_error>([] { return constraint::grammar("root ::= <think>"); }, {"token"});
}

TEST_CASE("a malformed constraint is refused with its place") {
    const auto refused = [](auto make, const std::string& source, std::string_view said) {
        check_refusal<value_error>([&] { return make(source); }, {said});
    };
    refused(constraint::json_schema, "{", "not valid");
    refused(constraint::json_schema, R"({"type": "text"})", "#/type must be");
    refused(constraint::json_schema, R"({"items": 3})", "#/items must be a schema");
    refused(constraint::json_schema, R"({"$ref": "#/$defs/a"})", "nothing is there");
    refused(constraint::json_schema, R"({"type": "integer", "minimum": 0.2, "maximum": 0.8})", "allows no text");
    refused(constraint::regex, "é(b", "column 4: expected )");
    refused(constraint::regex, "[z-a]", "ends before it starts");
    refused(constraint::regex, "\xff", "UTF-8");
    refused(constraint::regex, std::string(500, '('), "nesting");
    refused(constraint::grammar, "a ::= \"a\"", "no rule named root");
    refused(constraint::grammar, "root ::= \"a", "ends too soon");
    refused(constraint::grammar, "root ::= root", "allows no text");
}
