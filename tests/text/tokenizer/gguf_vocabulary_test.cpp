// GGUF's tokenizer keys. test_tokenizer_settings.py holds the same rules to llama.cpp.
#include <weft/io/gguf_writer.hpp>
#include <weft/text/open_tokenizer.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary_writer.hpp>

#include <doctest/doctest.h>

#include <cstdint>
#include <initializer_list>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.hpp"
#include "text/fixtures.hpp"

namespace {

using namespace weft;
using detail::gguf_keys;
using test::ids;
using strings = std::vector<std::string>;

tokenizer open_keys(const gguf_keys& keys) {
    const test::temp_dir folder;
    detail::gguf_writer(folder / "a.gguf", {}, keys).finish();
    return open_tokenizer(folder / "a.gguf");
}

/// Every token is flagged as an ordinary one.
gguf_keys byte_level_keys(std::string_view pre, const strings& pieces, const strings& merges = {}) {
    gguf_keys keys;
    keys.set("tokenizer.ggml.model", "gpt2");
    keys.set("tokenizer.ggml.pre", pre);
    keys.set("tokenizer.ggml.tokens", pieces);
    keys.set("tokenizer.ggml.merges", merges);
    return keys;
}

std::set<std::string> ends_of(const tokenizer& words) {
    std::set<std::string> pieces;
    for (const token id : words.stop_tokens()) pieces.emplace(words.piece(id));
    return pieces;
}

}  // namespace

TEST_CASE("each name of a pre-tokenizer gives its family's words") {
    const auto check = [](std::initializer_list<std::string_view> names, const ids& expected) {
        for (const std::string_view name : names) {
            CAPTURE(std::string(name));
            const gguf_keys keys = byte_level_keys(name, {"1", "11", "111", "1111"}, {"1 1", "11 11"});
            CHECK(open_keys(keys).encode("1111") == expected);
        }
    };
    check({"gpt-2", "phi-2", "olmo", "bloom"}, {3});
    check({"llama-bpe", "falcon3", "glm4"}, {2, 0});  // a word that is a piece is one token
    check({"smaug-bpe", "dbrx", "gpt-4o", "deepseek-v3", "falcon", "default"}, {1, 0, 0});
    check({"qwen2", "stablelm2", "pixtral", "command-r", "deepseek-coder", "viking"}, {0, 0, 0, 0});
}

TEST_CASE("every way of splitting survives GGUF, with or without NFC") {
    for (const detail::gguf_splitting& rules : detail::gguf_splittings) {
        CAPTURE(std::string(rules.names[0]));
        test::vocabulary vocab = test::byte_vocabulary();
        vocab.split_patterns = rules.rules();
        vocab.ignore_merges = rules.ignore_merges;
        vocab.nfc = !rules.nfc;
        gguf_keys keys;
        CHECK(detail::gguf_vocabulary_writer(vocab, 256, keys).notes.empty());
        const tokenizer words = open_keys(keys);
        CHECK(detail::vocabulary_of(words).split_patterns == vocab.split_patterns);
        CHECK(detail::vocabulary_of(words).ignore_merges == vocab.ignore_merges);
        CHECK(words.decode(words.encode("e\u0301")) == (vocab.nfc ? "\u00e9" : "e\u0301"));
    }
}

TEST_CASE("a split that drops its gaps is written to GGUF only if it leaves none") {
    test::vocabulary vocab = test::byte_vocabulary();
    vocab.split_patterns = {{std::string(detail::qwen2_pattern), test::vocabulary::split_rule::parts::matches}};
    gguf_keys keys;
    CHECK(detail::gguf_vocabulary_writer(vocab, 256, keys).notes.empty());
    vocab.split_patterns[0].pattern = detail::bloom_pattern;
    test::check_refusal<unsupported_error>([&] { return detail::gguf_vocabulary_writer(vocab, 256, keys).notes; },
                                           {"ways to split"});
}

TEST_CASE("a GGUF text ends at the tokens that llama.cpp knows by key or by spelling") {
    using set = std::set<std::string>;
    gguf_keys keys =
        byte_level_keys("qwen2", {"a", "<|im_end|>", "<|endoftext|>", "<|fim_pad|>", "<|im_start|>", "<x>"});
    keys.set("tokenizer.ggml.eos_token_id", std::uint32_t{1});
    keys.set("tokenizer.ggml.eot_token_id", std::uint32_t{99});
    CHECK(ends_of(open_keys(keys)) == set{"<|im_end|>", "<|endoftext|>", "<|fim_pad|>"});
    CHECK(open_keys(keys).encode("<|endoftext|>", {.parse_control = true}) == ids{2});
    keys.set("tokenizer.ggml.fim_pad_token_id", std::uint32_t{5});
    CHECK(ends_of(open_keys(keys)) == set{"<|im_end|>", "<|endoftext|>", "<x>"});
    CHECK(ends_of(open_keys(byte_level_keys("qwen2", {"<|end|>", "</s>"}))) == set{"<|end|>", "</s>"});
    CHECK(ends_of(open_keys(byte_level_keys("gpt-4o", {"<|end|>", "<|call|>", "<|return|>"}))) ==
          set{"<|call|>", "<|return|>"});
}

TEST_CASE("stop tokens that their spelling does not give away get GGUF's keys") {
    test::vocabulary vocab = test::byte_vocabulary({"<a>", "<|im_end|>", "<|endoftext|>", "<b>", "<c>", "<d>"});
    vocab.split_patterns = {{std::string(detail::gpt2_pattern)}};
    vocab.eos = 256;
    vocab.stop_tokens = {256, 257, 258, 259, 260};
    gguf_keys keys;
    CHECK(detail::gguf_vocabulary_writer(vocab, 262, keys).notes.empty());
    CHECK(ends_of(open_keys(keys)) == ends_of(tokenizer(vocab)));
    vocab.stop_tokens.push_back(261);
    CHECK(detail::gguf_vocabulary_writer(vocab, 262, keys).notes.size() == 1);
}

TEST_CASE("where scores are flat, pieces join in the order of the merges, or else of their ids") {
    gguf_keys keys;
    keys.set("tokenizer.ggml.model", "llama");
    keys.set("tokenizer.ggml.add_space_prefix", false);
    keys.set("tokenizer.ggml.tokens", strings{"<unk>", "<s>", "</s>", "bb", "ab", "ba", "a", "b"});
    keys.set("tokenizer.ggml.scores", std::vector<float>(8, -1000));
    CHECK(open_keys(keys).encode("abb") == ids{6, 3});
    keys.set("tokenizer.ggml.merges", strings{"b a", "a b", "b b"});
    CHECK(open_keys(keys).encode("abb") == ids{4, 7});
    CHECK(open_keys(keys).encode("aba") == ids{6, 5});
    keys.set("tokenizer.ggml.scores", std::vector<float>{0, 0, 0, -2, -1, -3, -4, -4});
    CHECK(open_keys(keys).encode("aba") == ids{4, 6});
}
