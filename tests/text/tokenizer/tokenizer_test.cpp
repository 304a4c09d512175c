#include <weft/text/open_tokenizer.hpp>
#include <weft/text/tokenizer/merger.hpp>
#include <weft/text/tokenizer/splitter.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "support/files.hpp"
#include "text/fixtures.hpp"

namespace {

using namespace weft;
using namespace std::string_literals;
using detail::has_tokenizer;
using detail::vocabulary;
using detail::vocabulary_of;
using test::check_refusal;
using test::edited;
using test::ids;
using type = vocabulary::token_type;

constexpr std::string_view small_json = R"({
  "added_tokens": [{"id": 6, "content": "<s>", "special": true}, {"id": 7, "content": "</s>", "special": true}],
  "normalizer": null,
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": " ?\\p{L}+"}, "behavior": "Isolated"},
    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
  "post_processor": null,
  "model": {"type": "BPE", "dropout": null, "ignore_merges": false,
            "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "bb": 5}, "merges": ["a b", "Ġ ab"]}})";

constexpr std::string_view small_world = "1 'a' 1\n2 ' \\xa0' 3\n3 b'\\xc3' 1\n4 \"a'\" 2\n5 b'\\xa9' 1\n";

std::string proto(char number, const std::string& bytes) {
    return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

std::string small_sentencepiece(const std::string& trainer = "\x18\x02", const std::string& normalizer = "") {
    std::string bytes = proto(1, proto(1, "<unk>") + "\x18\x02") + proto(1, proto(1, "<s>") + "\x18\x03");
    for (const char* piece : {"▁", "a", "▁a"}) bytes += proto(1, proto(1, piece) + "\x15\0\0\x80\xbf"s);
    return bytes + proto(2, trainer) + proto(3, normalizer);
}

template <class Number>
std::string raw(Number number) {
    return {reinterpret_cast<const char*>(&number), sizeof number};
}
std::string gguf_text(const std::string& text) { return raw(text.size()) + text; }

std::string small_gguf(std::uint32_t eos = 3) {
    const auto key = [](const std::string& name, std::uint32_t kind) {
        return gguf_text("tokenizer.ggml." + name) + raw(kind);
    };
    const auto array = [&](const std::string& name, std::uint32_t kind, std::size_t size) {
        return key(name, 9) + raw(kind) + raw(size);
    };
    std::string bytes = "GGUF" + raw(3U) + raw(0UL) + raw(6UL);
    bytes +=
        key("model", 8) + gguf_text("gpt2") + key("pre", 8) + gguf_text("gpt-2") + key("eos_token_id", 4) + raw(eos);
    bytes += array("merges", 8, 1) + gguf_text("a b") + array("tokens", 8, 5);
    for (const char* piece : {"a", "b", "ab", "<end>", "[PAD4]"}) bytes += gguf_text(piece);
    return bytes + array("token_type", 5, 5) + raw(1) + raw(1) + raw(1) + raw(4) + raw(4);
}

tokenizer open_bytes(std::string_view bytes) {
    const test::temp_dir folder;
    return open_tokenizer(folder.write("sample.bin", bytes));
}

template <class Error = file_error>
void check_file_refusal(std::string_view bytes, std::string_view part) {
    check_refusal<Error>([&] { open_bytes(bytes); }, {"sample.bin: ", part});
}

/// Byte-pair encoding by its definition: join the best pair, and look at all pairs again.
ids merge_slowly(ids word, const std::vector<vocabulary::merge>& merges, const ids& results) {
    for (std::size_t rank = 0; rank < merges.size();) {
        const auto pair = std::adjacent_find(word.begin(), word.end(), [&](token left, token right) {
            return merges[rank] == vocabulary::merge{left, right};
        });
        if (pair == word.end()) {
            ++rank;
            continue;
        }
        *word.erase(pair) = results[rank];
        rank = 0;
    }
    return word;
}

}  // namespace

TEST_CASE("each shared tokenizer file gives the ids of its cases") {
    const auto folder = test::shared_file("data/tokenizers");
    if (!folder) return;
    const std::string inputs = test::read_bytes(*folder / "cases.inp");
    const std::string separator = "\n__ggml_vocab_test__\n";
    for (const std::string name :
         {"llama2/tokenizer.json", "llama2/tokenizer.model", "llama2/vocab.gguf", "starcoder/vocab.gguf"}) {
        CAPTURE(name);
        const tokenizer words = open_tokenizer(*folder / name);
        std::istringstream outputs(test::read_bytes((*folder / name).parent_path() / "cases.out"));
        std::size_t start = 0;
        for (std::string line; std::getline(outputs, line);) {
            const std::string text = inputs.substr(start, inputs.find(separator, start) - start);
            start += text.size() + separator.size();
            std::istringstream numbers(line);
            const ids expected{std::istream_iterator<token>(numbers), {}};
            CAPTURE(text);
            CHECK(words.encode(text) == expected);
            CHECK(words.decode(expected) == text);
        }
        CHECK(start == inputs.size());
    }
}

TEST_CASE("RWKV's vocabularies give their published ids") {
    const auto folder = test::shared_file("data/rwkv");
    if (!folder) return;
    const tokenizer world = open_tokenizer(*folder / "rwkv_vocab_v20230424.txt");
    CHECK(world.size() == 65530);
    CHECK(world.encode("é😀\u00a0\r\n") == ids{2503, 3319, 153, 129, 2430, 263});
    CHECK(world.encode("User: hi\n\nAssistant:", {.add_special = true}) == ids{24281, 59, 4571, 261, 5585, 41693, 59});
    const tokenizer neox = open_tokenizer(*folder / "20B_tokenizer.json");
    CHECK(neox.encode("\n\n") == ids{535});
    CHECK(neox.stop_tokens() == ids{0});
    check_refusal<file_error>([&] { open_tokenizer(*folder); }, {"has both", "`tokenizer` option"});
}

TEST_CASE("a file's kind is told by its content, in any encoding") {
    CHECK(open_bytes(small_json).encode("ab ab") == ids{3, 4});
    CHECK(open_bytes("\xef\xbb\xbf\r\n"s + std::string(small_json)).encode("ab ab") == ids{3, 4});
    CHECK(open_bytes("\n\n\n"s + std::string(small_json)).encode("ab ab") == ids{3, 4});
    CHECK(open_bytes(edited(small_json, R"("a b")", R"(["a", "b"])")).encode("ab ab") == ids{3, 4});
    CHECK(open_bytes(small_sentencepiece()).encode("  a  aa xy", {.add_special = true}) == ids{1, 4, 4, 3, 2, 0});
    CHECK(open_bytes(small_gguf()).encode("aab") == ids{0, 2});
    std::string utf16 = "\xff\xfe";
    for (const char c : edited(small_world, "\n", "\r\n")) utf16 += {c, '\0'};
    for (const std::string& world : {std::string(small_world), utf16})
        CHECK(open_bytes(world).encode("aa' \u00a0é") == ids{1, 4, 2, 3, 5});
}

TEST_CASE("with ignore_merges, a word in the vocabulary is one token though no merge reaches it") {
    CHECK(open_bytes(small_json).encode("bb") == ids{1, 1});
    CHECK(open_bytes(edited(small_json, R"("ignore_merges": false)", R"("ignore_merges": true)")).encode("bb") ==
          ids{5});
}

TEST_CASE("a folder's configs give the stop tokens, the start token, more tokens and the template") {
    const test::temp_dir folder;
    CHECK_FALSE(has_tokenizer(folder.path()));
    check_refusal<file_error>([&] { open_tokenizer(folder.path()); }, {"has no tokenizer.json", "`tokenizer` option"});
    folder.write("tokenizer.json", small_json);
    CHECK(has_tokenizer(folder.path()));
    folder.write("config.json", R"({"eos_token_id": 1})");
    folder.write("generation_config.json", R"({"eos_token_id": [1, 7, 999]})");
    folder.write("tokenizer_config.json", R"({"bos_token": {"content": "<s>"}, "add_bos_token": true,
        "added_tokens_decoder": {"9": {"content": "<turn>", "special": true}},
        "chat_template": [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}]})");
    const tokenizer words = open_tokenizer(folder.path());
    CHECK(words.stop_tokens() == ids{1, 7});
    CHECK(vocabulary_of(words).chat_template == "D");
    CHECK(words.find("<turn>") == 9);
    CHECK(words.encode("a", {.add_special = true}) == ids{6, 0});
    CHECK(words.encode("<s>a<turn>", {.add_special = true, .parse_control = true}) == ids{6, 0, 9});
    folder.write("chat_template.jinja", "\xef\xbb\xbfJ");
    CHECK(vocabulary_of(open_tokenizer(folder.path())).chat_template == "J");
    folder.write("generation_config.json", R"({"eos_token_id": "7"})");
    check_refusal<file_error>([&] { open_tokenizer(folder.path()); }, {"generation_config.json: eos_token_id"});
}

TEST_CASE("a GGUF file gives a tokenizer, whose size leaves out padding") {
    const test::temp_dir folder;
    const auto path = folder.write("model", small_gguf());
    CHECK(has_tokenizer(path));
    CHECK_FALSE(has_tokenizer(folder.write("bare", edited(small_gguf(), "gpt2", "none"))));
    const tokenizer words = open_tokenizer(path);
    CHECK(words.size() == 4);
    CHECK(words.eos() == 3);
    CHECK(words.piece(3) == "<end>");
    CHECK(words.find("<end>") == 3);
    check_refusal<value_error>([&] { return words.piece(5); }, {"no token 5"});
    CHECK(words.decode(ids{2, 3, 4}) == "ab");
    CHECK(words.encode("<end>", {.parse_control = true}) == ids{3});
    CHECK(words.encode("<end>").empty());  // though the file calls it user-defined
}

TEST_CASE("plain text never becomes a control token, even through merges") {
    vocabulary vocab = test::byte_vocabulary({"<>"});
    const token think = test::add_piece(vocab, "<think>", type::user_defined);
    vocab.merges = {{'<', '>'}};
    vocab.ignore_merges = true;
    const tokenizer words(vocab);
    CHECK(words.encode("<>") == ids{'<', '>'});
    CHECK(words.encode("a<>", {.parse_control = true}) == ids{'a', 256});
    CHECK(words.encode("a<think>") == ids{'a', think});
    CHECK(words.decode(ids{256, think}) == "<think>");
    CHECK(words.decode(ids{256, think}, {.show_control = true}) == "<><think>");
}

TEST_CASE("a long word merges as the definition says, whatever the order of the merges") {
    std::mt19937 random(1);
    for (int round = 0; round < 20; ++round) {
        CAPTURE(round);
        vocabulary vocab;
        std::vector<std::string> pieces{"a", "b"};
        ids results;
        while (pieces.size() < 30) {
            const std::size_t left = random() % pieces.size();
            const std::size_t right = random() % std::min<std::size_t>(pieces.size(), 6);
            if (std::count(pieces.begin(), pieces.end(), pieces[left] + pieces[right]) > 0) continue;
            const auto rank = static_cast<std::ptrdiff_t>(random() % (results.size() + 1));
            vocab.merges.insert(vocab.merges.begin() + rank, {static_cast<token>(left), static_cast<token>(right)});
            results.insert(results.begin() + rank, static_cast<token>(pieces.size()));
            pieces.push_back(pieces[left] + pieces[right]);
        }
        for (const std::string& piece : pieces) test::add_piece(vocab, piece);
        std::string text;
        while (text.size() < 900) text += pieces[random() % pieces.size()];
        ids letters;
        for (const char c : text) letters.push_back(c - 'a');
        CHECK(tokenizer(vocab).encode(text) == merge_slowly(letters, vocab.merges, results));
    }
}

TEST_CASE("merging does linear work, even where a word's last symbol decides its first token") {
    for (const std::size_t size : {20'000U, 20'001U, 30'257U}) {
        const ids word(size, 0);
        std::size_t joins = 0;
        detail::merger merging;
        const auto merged = merging.merge(word, [&](const detail::symbol& left, const detail::symbol& right) {
            ++joins;  // pairs form from the right
            return left.id + right.id == 0 ? detail::joined{1, UINT32_MAX - left.begin} : detail::joined{};
        });
        CHECK(merged.size() == (size + 1) / 2);
        CHECK(merged.front().end == 2 - size % 2);
        CHECK(joins < 20 * size);
    }
}

TEST_CASE("very long runs pass through every pattern and normal form C") {
    for (const auto pattern : {detail::gpt2_pattern, detail::llama3_pattern, detail::tekken_pattern}) {
        vocabulary vocab = test::byte_vocabulary();
        vocab.split_patterns = {{std::string(pattern)}};
        vocab.nfc = true;
        const tokenizer words(vocab);
        for (const std::string_view unit : {"A", " ", "\u0301\u0323"}) {
            std::string text;
            while (text.size() < 100'000) text += unit;
            CHECK(words.encode(text).size() == text.size());
        }
    }
}

TEST_CASE("a pattern that backtracks without end is stopped") {
    vocabulary vocab = test::byte_vocabulary();
    vocab.split_patterns = {{.pattern = "(a+)+[bc]"}};
    check_refusal<unsupported_error>([&] { return tokenizer(vocab).encode(std::string(60, 'a')); },
                                     {"split pattern", "too costly"});
}

TEST_CASE("text that is not UTF-8 is refused at its first bad byte") {
    const tokenizer words(test::byte_vocabulary());
    for (const std::string bad : {"\x80", "\xc0\xaf", "\xe0\x9f\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"})
        check_refusal<value_error>([&] { return words.encode("é" + bad); }, {"not valid UTF-8 at byte 2"});
    check_refusal<value_error>([&] { return words.encode("\xff\xfeH"); }, {"UTF-16"});
    CHECK(words.encode("a\0b"s) == ids{'a', 0, 'b'});
}

TEST_CASE("a stream gives whole characters, and U+FFFD for bytes that form none") {
    const tokenizer words(test::byte_vocabulary());
    stream_decoder stream(words);
    for (const token byte : {0xf0, 0x9f, 0x98}) CHECK(stream.push(byte).empty());
    CHECK(std::string(stream.push(0x80)) == "😀");
    CHECK(stream.push(0xe2).empty());
    CHECK(std::string(stream.push('a')) == "\ufffda");
    CHECK(stream.push(0xc3).empty());
    CHECK(std::string(stream.finish()) == "\ufffd");
    CHECK(stream.finish().empty());
    for (const token id : {-1, 256}) check_refusal<value_error>([&] { stream.push(id); }, {"0 to 255"});
}

TEST_CASE("SentencePiece decoding drops the space that encoding puts in front") {
    const tokenizer words = open_bytes(small_sentencepiece());
    CHECK(words.decode(ids{1, 4, 4}) == "a a");
    CHECK(words.decode(ids{2, 4}) == "a");  // this model removes extra spaces
    CHECK(open_bytes(small_sentencepiece("\x18\x02", "\x20\0"s)).decode(ids{2, 4}) == " a");
    CHECK(words.decode(ids{4}, {.continuation = true}) == " a");
}

TEST_CASE("threads share a tokenizer") {
    const tokenizer words = open_bytes(small_json);
    std::vector<ids> results(4);
    {
        std::vector<std::jthread> threads;
        threads.reserve(results.size());
        for (ids& result : results)
            threads.emplace_back([&] {
                for (int i = 0; i < 200; ++i) result = words.encode("ab ab a");
            });
    }
    for (const ids& result : results) CHECK(result == ids{3, 4, 2, 0});
}

TEST_CASE("a setting that weft lacks is refused by name") {
    const auto check = [](std::string_view from, std::string_view to, std::string_view named) {
        check_file_refusal<unsupported_error>(edited(small_json, from, to), named);
    };
    check("BPE", "WordLevel", "model.type is \"WordLevel\"");
    check(R"("dropout": null)", R"("dropout": 0.1)", "model.dropout");
    check(R"("dropout": null)", R"("end_of_word_suffix": "</w>")", "model.end_of_word_suffix");
    check(R"("normalizer": null)", R"("normalizer": {"type": "NFKC"})", "normalizer.type is \"NFKC\"");
    check(R"("post_processor": null)", R"("post_processor": {"type": "OwnProcessing"})", "OwnProcessing");
    check("Split", "Whitespace", "pretokenizers[0].type is \"Whitespace\"");
    check("Isolated", "Contiguous", "behavior");
    check(R"("add_prefix_space": false)", R"("add_prefix_space": true)", "add_prefix_space");
    for (const char* syntax : {R"(\\w)", "[a&&b]", "a{1,3}+", "(?m)", "[[:alpha:]]", R"(\\p{InHiragana})"})
        check(" ?", syntax, "split pattern");
    check_file_refusal<unsupported_error>(small_sentencepiece("\x18\x03"), "WORD");
    check_file_refusal<file_error>(small_sentencepiece("\x18\x02", proto(2, "map")), "precompiled_charsmap");
    check_file_refusal<unsupported_error>(edited(small_gguf(), "gpt2", "plam"), "tokenizer.ggml.model is \"plam\"");
    check_file_refusal<unsupported_error>(edited(small_gguf(), "gpt-2", "afmoe"), "tokenizer.ggml.pre is \"afmoe\"");
    check_file_refusal<unsupported_error>("IQ== 0\nIg== 1\n", "tiktoken");
}

TEST_CASE("a damaged file gives an error that names it and the field") {
    const auto check = [](std::string_view from, std::string_view to, std::string_view named) {
        check_file_refusal(edited(small_json, from, to), named);
    };
    for (const char* id : {"-1", "1.5", "\"1\"", "99999999999", "[1]"})
        check("\"b\": 1", "\"b\": "s + id, "model.vocab[\"b\"]");
    check("\"b\": 1", "\"b\": 0", "model.vocab gives the id 0");
    for (const char* merge : {"\"ab\"", "7", R"(["a"])", R"(["a", "b", "a"])", R"("a z")"})
        check("\"Ġ ab\"", merge, "model.merges[1]");
    check("\"Ġ ab\"", "\"b a\"", "merges[1] makes \"ba\"");
    check("\"id\": 6", "\"id\": 0", "added_tokens[0] gives the id 0");
    check("<s>", "ab", "added_tokens gives \"ab\" the id 6");
    check(" ?", "(", "split pattern");
    check("\"merges\"", "\"other\"", "model.merges");
    check("null", std::string(100, '['), "nesting");
    check("\"bb\"", '"' + std::string(5000, 'b') + '"', "limit is 4096");
    check_file_refusal(small_json.substr(0, 300), "half-finished");
    check_file_refusal("{}", "not a tokenizer.json");
    check_file_refusal("Hello", "is not a tokenizer.json, a SentencePiece model");
    check_file_refusal("version https://git-lfs.github.com/spec/v1\n", "Git LFS");
    check_file_refusal(edited(small_world, "' 3", "' 2"), "line 2");
    check_file_refusal(edited(small_world, "\\xc3", "\\xc"), "line 3");
    check_file_refusal(edited(small_world, "4 ", "1 "), "repeats the id 1");
    check_file_refusal(edited(small_sentencepiece(), "\x18\x03", "\x18\x09"), "pieces[1].type");
    check_file_refusal(edited(small_sentencepiece(), "\x80\xbf", "\xc0\x7f"), "NaN");
    check_file_refusal(small_gguf(5), "tokenizer.ggml.eos_token_id is 5");
    check_file_refusal(edited(small_gguf(), "a b", "a c"), "tokenizer.ggml.merges[0]");
    const std::string model = small_sentencepiece();
    for (std::size_t size = 3; size < model.size(); ++size) check_file_refusal(model.substr(0, size), "half-finished");
}

TEST_CASE("a file with any bytes changed either works or is refused") {
    std::mt19937 random(2);
    const test::temp_dir folder;
    for (const std::string& sound :
         {std::string(small_json), std::string(small_world), small_sentencepiece(), small_gguf()}) {
        int refused = 0;
        for (int round = 0; round < 300; ++round) {
            std::string bytes = sound;
            bytes[random() % bytes.size()] =
                round % 2 == 0 ? sound[random() % sound.size()] : static_cast<char>(random());
            try {
                const tokenizer words = open_tokenizer(folder.write("changed", bytes));
                const std::string text =
                    words.decode(words.encode("a<s> ab", {.add_special = true, .parse_control = true}));
                REQUIRE(detail::valid_utf8_size(text) == text.size());
            } catch (const error& failure) {
                REQUIRE(std::string_view(failure.what()).find("changed") != std::string_view::npos);
                ++refused;
            }
        }
        CHECK(refused > 50);
    }
}
