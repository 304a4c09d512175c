// What the files beside a tokenizer change. test_tokenizer_settings.py holds the same rules to transformers.
#include <weft/text/chat_format.hpp>
#include <weft/text/open_tokenizer.hpp>
#include <weft/text/tokenizer/files/tokenizer_writer.hpp>

#include <doctest/doctest.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.hpp"
#include "text/fixtures.hpp"

namespace {

using namespace weft;
using test::check_refusal;
using test::edited;
using test::ids;
using files = std::map<std::string, std::string>;

constexpr encode_options with_specials{.add_special = true}, with_controls{.parse_control = true};

constexpr std::string_view byte_json = R"({
  "added_tokens": [{"id": 5, "content": "<s>", "special": true}, {"id": 6, "content": "</s>", "special": true},
                   {"id": 7, "content": "<spare>", "special": true}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "post_processor": null,
  "model": {"vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "!": 4}, "merges": ["a b"]}})";

constexpr std::string_view spaced_json = R"({
  "added_tokens": [{"id": 3, "content": "<s>", "special": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
                 {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "model": {"vocab": {"▁": 0, "a": 1, "▁a": 2}, "merges": ["▁ a"]}})";

/// The same pieces as a tokenizer.model.
std::string spaced_model() {
    test::vocabulary vocab;
    vocab.prefix = test::vocabulary::space_prefix::always;
    for (const char* piece : {"▁", "a", "▁a"}) test::add_piece(vocab, piece);
    vocab.bos = test::add_piece(vocab, "<s>", detail::token_type::control);
    test::add_piece(vocab, "<spare>", detail::token_type::control);
    vocab.scores.resize(vocab.pieces.size());
    return detail::sentencepiece_model_bytes(vocab);
}

tokenizer open_files(const files& all) {
    const test::temp_dir folder;
    for (const auto& [name, content] : all) folder.write(name, content);
    return open_tokenizer(folder.path());
}

tokenizer open_configured(std::string_view json, const std::string& config, files more = {}) {
    more["tokenizer.json"] = json;
    more["tokenizer_config.json"] = config;
    return open_files(more);
}

std::string with_post_processor(std::string_view step) { return edited(byte_json, "null", step); }

}  // namespace

TEST_CASE("a post-processor decides what goes around a text, and the config only where there is none") {
    const std::string starts = with_post_processor(R"({"type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}], "special_tokens": {"<s>": {"ids": [5]}}})");
    const std::string both =
        R"({"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": true, "add_eos_token": true})";
    CHECK(open_configured(starts, R"({"add_bos_token": false})").encode("a", with_specials) == ids{5, 0});
    CHECK(open_configured(starts, both).encode("a", with_specials) == ids{5, 0});
    CHECK(open_configured(with_post_processor(R"({"type": "ByteLevel"})"), both).encode("a", with_specials) == ids{0});
    CHECK(open_configured(byte_json, both).encode("a", with_specials) == ids{5, 0, 6});

    const tokenizer other = open_configured(starts, R"({"bos_token": "<spare>"})");
    CHECK(other.encode("a", with_specials) == ids{5, 0});
    const std::vector<chat_message> talk{{"user", "a"}};
    CHECK(chat_format(other, {.format = "llama2"}).encode(talk).front() == 7);
}

TEST_CASE("add_prefix_space and legacy say where spaces are put, for the classes that obey them") {
    const auto check = [](const std::string& settings, const ids& expected) {
        CAPTURE(settings);
        const std::string config = R"({"tokenizer_class": "LlamaTokenizerFast")" + settings + "}";
        CHECK(open_configured(spaced_json, config).encode("a<s>a", with_controls) == expected);
        CHECK(open_files({{"tokenizer.model", spaced_model()}, {"tokenizer_config.json", config}})
                  .encode("a<s>a", with_controls) == expected);
        CHECK(open_configured(spaced_json, config, {{"config.json", R"({"model_type": "mistral"})"}})
                  .encode("a<s>a", with_controls) == ids{2, 3, 2});
    };
    check("", {2, 3, 2});
    check(R"(, "legacy": true, "add_prefix_space": null)", {2, 3, 2});
    check(R"(, "legacy": false)", {2, 3, 1});
    check(R"(, "legacy": true, "add_prefix_space": false)", {1, 3, 1});

    const std::string spaced = R"({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true})";
    CHECK(open_configured(byte_json, spaced).encode("ab") == ids{2, 3});
    CHECK(open_configured(byte_json, edited(spaced, "GPT2", "PreTrained")).encode("ab") == ids{3});
    check_refusal<unsupported_error>([&] { open_configured(byte_json, edited(spaced, "GPT2", "Qwen2")); },
                                     {"tokenizer_config.json: add_prefix_space is true"});
}

TEST_CASE("a config renames a token, and its flags replace the tokenizer's") {
    const std::string renames = R"({"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": {
        "6": {"content": "</s>", "special": true, "rstrip": true}, "7": {"content": "<turn>", "special": true}}})";
    const tokenizer words = open_configured(byte_json, renames);
    CHECK(words.encode("</s> a<turn>", with_controls) == ids{6, 0, 7});
    CHECK_FALSE(words.find("<spare>"));
    const tokenizer generic = open_configured(byte_json, edited(renames, "Qwen2", "PreTrained"));
    CHECK(generic.encode("<spare><turn>", with_controls) == ids{7, 8});

    for (const auto& [name, content] : files{
             {"tokenizer_config.json", R"({"added_tokens_decoder": {"4": {"content": "<|turn|>", "special": true}}})"},
             {"added_tokens.json", R"({"<s>": 3, "<|turn|>": 4})"}}) {
        const tokenizer scored = open_files({{"tokenizer.model", spaced_model()}, {name, content}});
        CHECK(scored.encode("<s><|turn|>", with_controls) == ids{3, 4});
        CHECK(scored.decode(ids{3, 4}).empty());
        CHECK(scored.size() == 5);
    }
}

TEST_CASE("the two older files count only without added_tokens_decoder, and then the map's names win") {
    const files older{{"special_tokens_map.json", R"({"eos_token": {"content": "<end>"}})"},
                      {"added_tokens.json", R"({"<end>": 9, "<word>": 8, "<lost>": 7})"}};
    const tokenizer words = open_configured(byte_json, R"({"eos_token": "</s>"})", older);
    CHECK(words.eos() == 9);
    CHECK(words.encode("<end><word>") == ids{8});
    CHECK(words.piece(7) == "<spare>");
    const tokenizer newer = open_configured(byte_json, R"({"eos_token": "</s>", "added_tokens_decoder": {}})", older);
    CHECK(newer.eos() == 6);
    CHECK(newer.size() == 8);
}

TEST_CASE("a named token that the vocabulary lacks takes the next id, and text keeps a character that pads") {
    const tokenizer words = open_configured(byte_json, R"({"pad_token": "!", "eos_token": "<end>",
        "additional_special_tokens": ["<s>", "<turn>"], "added_tokens_decoder": {"4": {"content": "!", "special": true}}})");
    CHECK(words.eos() == 8);
    CHECK(words.encode("<turn>", with_controls) == ids{9});
    CHECK(words.encode("a!<turn>") == ids{0, 4});
    CHECK(words.decode(ids{0, 4}) == "a!");
}

TEST_CASE("generation_config.json's end tokens take the place of config.json's") {
    files ends{{"config.json", R"({"eos_token_id": 2})"}, {"generation_config.json", R"({"eos_token_id": [7]})"}};
    CHECK(open_configured(byte_json, R"({"eos_token": "</s>"})", ends).stop_tokens() == ids{7, 6});
    ends["generation_config.json"] = "{}";
    CHECK(open_configured(byte_json, "{}", ends).stop_tokens() == ids{2});
}

TEST_CASE("a vocab.json with its merges.txt splits text as its class does, and can be written as a tokenizer.json") {
    files pair{{"vocab.json", R"({"1": 0, "2": 1, "12": 2, "Ġ": 3, "model": 4, "<|endoftext|>": 5})"},
               {"merges.txt", "\xef\xbb\xbf#version: 0.2\r\n1 2\r\n\r\n"}};
    check_refusal<unsupported_error>([&] { open_files(pair); }, {"vocab.json: ", "tokenizer_class"});
    pair["config.json"] = R"({"model_type": "qwen2"})";
    CHECK(open_files(pair).encode("12") == ids{0, 1});
    pair["config.json"] = R"({"model_type": "gpt2"})";
    pair["tokenizer_config.json"] = R"({"add_prefix_space": true})";
    const tokenizer words = open_files(pair);
    for (const tokenizer& same : {words, open_files(detail::tokenizer_file_contents(detail::vocabulary_of(words)))}) {
        CHECK(same.encode("12<|endoftext|>", with_controls) == ids{3, 2, 5});
        CHECK(same.stop_tokens() == ids{5});
    }
    for (const char* line : {"1 2\n12\n", "1 2\n1 3\n"}) {
        pair["merges.txt"] = line;
        check_refusal<file_error>([&] { open_files(pair); }, {"merges.txt: line 2"});
    }
}

TEST_CASE("a split may drop its matches or its gaps, and may name a property at length") {
    const auto split = [](const std::string& settings) {
        const std::string steps = R"({"type": "Sequence", "pretokenizers": [{"type": "Split", )" + settings +
                                  R"(}, {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})";
        return open_configured(edited(byte_json, R"({"type": "ByteLevel", "add_prefix_space": false})", steps), "{}")
            .encode("!ab a!");
    };
    CHECK(split(R"("pattern": {"Regex": "\\p{Alphabetic}+"}, "behavior": "Removed", "invert": true)") == ids{3, 0});
    CHECK(split(R"("pattern": {"Regex": "\\p{Lowercase_Letter}"}, "behavior": "Removed")") == ids{4, 2, 4});
    CHECK(split(R"("pattern": {"String": "b"}, "behavior": "Isolated", "invert": true)") == ids{4, 0, 1, 2, 0, 4});
    CHECK(split(R"("pattern": {"String": "."}, "behavior": "Removed")") == ids{4, 3, 2, 0, 4});
}

TEST_CASE("a single_word token is found only apart from words") {
    const tokenizer words = open_configured(edited(byte_json, R"("special")", R"("single_word")"), "{}");
    CHECK(words.encode("<s>!<s> a<s> <s>b") == ids{5, 4, 5, 2, 0, 2, 1});
}
