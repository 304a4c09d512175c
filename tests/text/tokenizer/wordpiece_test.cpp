// WordPiece, and texts cut to a length. test_wordpiece.py holds the same rules to `tokenizers` and llama.cpp.
#include <weft/io/gguf_writer.hpp>
#include <weft/text/open_tokenizer.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary_writer.hpp>
#include <weft/text/tokenizer/normalize.hpp>

#include <doctest/doctest.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "support/files.hpp"
#include "text/fixtures.hpp"

namespace {

using namespace weft;
using test::check_refusal;
using test::edited;
using test::ids;

constexpr token unk = 1, cls = 2, sep = 3, piece_a = 4, piece_b = 5;
constexpr std::string_view piece_lines = "[PAD]\n[UNK]\n[CLS]\n[SEP]\na\nb\n##a\nab\n##ba\n.\nA\n\u4e00\n[\n]\n";

tokenizer open_lines(std::string_view config = "{}", std::string_view lines = piece_lines) {
    const test::temp_dir folder;
    folder.write("vocab.txt", std::string(lines));
    folder.write("tokenizer_config.json", std::string(config));
    return open_tokenizer(folder.path());
}

std::string many_words(std::string_view word, std::size_t count) {
    std::string text;
    for (std::size_t i = 0; i < count; ++i) text.append(word).append(" ");
    return text;
}

}  // namespace

TEST_CASE("WordPiece takes the longest pieces, and a word that it cannot finish is unknown") {
    const tokenizer words = open_lines();
    CHECK(words.encode("abba aa.b abc") == ids{7, 8, 4, 6, 9, 5, unk});
    CHECK(words.encode("\u00c1\u200ba\u4e00a\u3000b") == ids{4, 6, 11, 4, 5});
    CHECK(words.encode(std::string(100, 'a')).size() == 100);
    CHECK(words.encode(std::string(101, 'a')) == ids{unk});
    CHECK(words.encode("[SEP]") == ids{12, unk, 13});
    CHECK(words.encode("a[SEP]a", {.add_special = true, .parse_control = true}) == ids{cls, 4, sep, 4, sep});
    CHECK(open_lines(R"({"do_lower_case": false})").encode("A \u00c1") == ids{10, unk});
    CHECK(open_lines(R"({"do_lower_case": false, "strip_accents": true})").encode("\u00c1") == ids{10});
}

TEST_CASE("case is lowered a character at a time") {
    CHECK(detail::to_lower_case("A\u0130 \u039f\u03a3") == "ai\u0307 \u03bf\u03c3");
}

TEST_CASE("WordPiece decodes to words with a space between") {
    const tokenizer words = open_lines();
    CHECK(words.decode(ids{cls, 7, 8, 5, 9, sep}) == "abba b.");
    CHECK(words.decode(ids{cls, 7, sep}, {.show_control = true}) == "[CLS] ab [SEP]");
    CHECK(words.decode(ids{8, 5}, {.continuation = true}) == "ba b");
}

TEST_CASE("a cut text is the start of the whole, or its end if the config says so") {
    const std::string text = many_words("abba aa", 700);
    const tokenizer words = open_lines(R"({"model_max_length": 512})");
    const ids whole = words.encode(text);
    for (const std::ptrdiff_t kept : {0, 1, 511, 512, 513, 2800}) {
        ids expected{cls};
        expected.insert(expected.end(), whole.begin(), whole.begin() + kept);
        expected.push_back(sep);
        const encoded_text cut = words.encode_cut(text, expected.size());
        CHECK(cut.tokens == expected);
        CHECK(cut.cut == (kept < std::ssize(whole)));
        CHECK(cut.types == ids(expected.size(), 0));
    }
    CHECK(words.max_length() == 512);
    CHECK_FALSE(open_lines(R"({"model_max_length": 1000000000000000019884624838656})").max_length().has_value());
    CHECK(open_lines(R"({"truncation_side": "left"})").encode_cut(text + "b", 4).tokens == ids{cls, 6, 5, sep});
    check_refusal<value_error>([&] { return words.encode_cut("a", 1); }, {"encode_cut: at most 1 tokens", "are 2"});
    check_refusal<value_error>([&] { return words.encode_cut(text + "\xff", 4); }, {"not valid UTF-8"});
}

TEST_CASE("the longer text of a pair is cut first, and gets the odd token") {
    const tokenizer words = open_lines();
    const auto pair = [&](std::size_t first, std::size_t second) {
        return words.encode_pair(many_words("a", first), many_words("b", second), 6);
    };
    const ids first_longer{cls, piece_a, piece_a, sep, piece_b, sep};
    const ids second_longer{cls, piece_a, sep, piece_b, piece_b, sep};
    CHECK(pair(3001, 3000).tokens == first_longer);
    CHECK(pair(3000, 3000).tokens == second_longer);
    CHECK(pair(1, 3000).tokens == second_longer);
    CHECK(pair(9, 0).tokens == ids{cls, piece_a, piece_a, piece_a, sep, sep});
    CHECK(pair(2, 2).cut);
    CHECK_FALSE(pair(2, 1).cut);
    CHECK(pair(9, 1).types == ids{0, 0, 0, 0, 1, 1});
    check_refusal<unsupported_error>([] { return tokenizer(test::byte_vocabulary()).encode_pair("a", "b", 9); },
                                     {"encode_pair: ", "joins two texts"});
}

TEST_CASE("a vocab.txt keeps its lines' numbers, and one that WordPiece cannot use is refused") {
    CHECK(open_lines("{}", "[UNK]\r\na\r\n\r\n[CLS]\r\n[SEP]\r\na\r\nb").encode("a b") == ids{5, 6});
    check_refusal<file_error>([] { return open_lines("{}", edited(piece_lines, "[SEP]", "x")); },
                              {"vocab.txt: lacks \"[SEP]\"", "sep_token"});
    check_refusal<file_error>([] { return open_lines("{}", edited(piece_lines, "ab", "\xff")); },
                              {"vocab.txt: line 8 is not valid UTF-8"});
    check_refusal<unsupported_error>([] { return open_lines(R"({"tokenizer_class": "BertJapaneseTokenizer"})"); },
                                     {"vocab.txt: ", "BertJapaneseTokenizer"});
}

TEST_CASE("WordPiece comes back from GGUF with its pieces, its casing and its length") {
    const tokenizer words = open_lines(R"({"do_lower_case": false, "model_max_length": 9})");
    detail::gguf_keys keys;
    CHECK(detail::gguf_vocabulary_writer(detail::vocabulary_of(words), words.size() + 2, keys).notes.empty());
    const test::temp_dir folder;
    detail::gguf_writer(folder / "a.gguf", {}, keys).finish();
    const tokenizer back = open_tokenizer(folder / "a.gguf");
    REQUIRE(back.size() == words.size());
    for (token id = 0; std::cmp_less(id, words.size()); ++id) CHECK(back.piece(id) == words.piece(id));
    CHECK(back.encode_pair("A c", "abba", 9).tokens == ids{cls, 10, unk, sep, 7, 8, sep});
    CHECK(back.max_length() == 9);
}
