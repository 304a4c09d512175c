#include <weft/text/tokenizer.hpp>

#include <doctest/doctest.h>

#include <array>
#include <bit>
#include <cstdint>
#include <string>

#include "text/fixtures.hpp"

namespace {

using namespace weft;
using detail::vocabulary;
using test::ids;

/// Replaces a line end, and nothing else, with `replacement`.
std::string line_end_map(std::string_view replacement) {
    std::array<std::uint32_t, 13> words{12 * sizeof(std::uint32_t), 1 << 10};
    words[1 + ('\n' ^ 1)] = '\n' | 1 << 8 | 1 << 10;
    words[1 + '\n'] = 1U << 31;
    const auto bytes = std::bit_cast<std::array<char, sizeof(words)>>(words);
    return std::string(bytes.begin(), bytes.end()).append(replacement) + '\0';
}

vocabulary small_unigram() {
    vocabulary vocab;
    vocab.source = "small.model";
    vocab.kind = vocabulary::scheme::unigram;
    vocab.unknown = test::add_piece(vocab, "<unk>", vocabulary::token_type::unknown);
    test::add_piece(vocab, "<s>", vocabulary::token_type::control);
    for (const char* piece : {"\u2581", "a", "b", "c", "ab", "bc", "\u2581a"}) test::add_piece(vocab, piece);
    vocab.scores = {0, 0, -1, -2, -5, -5, -3, -1, -9};
    vocab.prefix = vocabulary::space_prefix::always;
    vocab.collapse_spaces = true;
    vocab.character_map = line_end_map(" ");
    return vocab;
}

}  // namespace

TEST_CASE("Unigram takes the best sum and not the longest piece, and one unknown token for a run") {
    const tokenizer words(small_unigram());
    CHECK(words.encode("abc") == ids{2, 3, 7});
    CHECK(words.encode(" ab\n\nc ") == ids{2, 6, 2, 5});
    CHECK(words.encode("<s>\u00e9a") == ids{2, 0, 3});
    CHECK(words.encode("<s>a", {.parse_control = true}) == ids{1, 2, 3});
    CHECK(words.encode("\n").empty());
    CHECK(words.decode(ids{2, 6, 2, 5}) == "ab c");
}

TEST_CASE("a character map with any one bit changed is refused, or gives tokens of the vocabulary") {
    const vocabulary sound = small_unigram();
    std::size_t refused = 0;
    for (std::size_t bit = 0; bit < sound.character_map.size() * 8; ++bit) {
        vocabulary vocab = sound;
        vocab.character_map[bit / 8] = static_cast<char>(vocab.character_map[bit / 8] ^ 1 << bit % 8);
        try {
            const tokenizer words(vocab);
            CHECK_NOTHROW(static_cast<void>(words.decode(words.encode("a\n\u00e9\t\n\x01\u2581\x0b"))));
        } catch (const file_error& problem) {
            ++refused;
            CHECK(std::string(problem.what()).starts_with("small.model: precompiled_charsmap is damaged"));
        }
    }
    CHECK(refused > 0);
}
