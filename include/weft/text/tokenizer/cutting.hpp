// Encodes a text, or a pair of texts, into no more tokens than a model takes.
#pragma once

#include <weft/core/error.hpp>
#include <weft/text/tokenizer/encoder.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

namespace weft::detail {

/// How many of `most` tokens are left for text. Throws value_error, starting with `caller`, if the others do not fit.
inline std::size_t room_for_text(std::span<const vocabulary::input_part> layout, std::size_t most,
                                 std::string_view caller) {
    const auto special = static_cast<std::size_t>(
        std::ranges::count_if(layout, [](const vocabulary::input_part& part) { return !part.is_text(); }));
    if (most < special)
        fail<value_error>(caller, ": at most ", most, " tokens are allowed, but the special ones alone are ", special);
    return most - special;
}

/// All of a text's tokens if it has at most `most`, or if its end is what counts. Otherwise the first `most` and one
/// more.
inline std::vector<token> encode_past(const encoder& words, std::string_view text, std::size_t most) {
    constexpr std::size_t all = std::numeric_limits<std::size_t>::max();
    const std::size_t enough = words.vocab().cuts_start || most == all ? all : most + 1;
    std::vector<token> ids;
    words.encode(text, {.enough = enough}, ids);
    ids.resize(std::min(ids.size(), enough));
    return ids;
}

/// The tokens of one text or two.
struct fitted_texts {
    std::array<std::vector<token>, 2> ids;
    bool cut = false;

    void keep(const vocabulary& vocab, std::size_t text, std::size_t most) {
        std::vector<token>& kept = ids[text];
        if (kept.size() <= most) return;
        if (vocab.cuts_start) kept.erase(kept.begin(), kept.end() - static_cast<std::ptrdiff_t>(most));
        kept.resize(most);
        cut = true;
    }
};

inline fitted_texts fit_text(const encoder& words, std::string_view text, std::size_t room) {
    fitted_texts one;
    one.ids[0] = encode_past(words, text, room);
    one.keep(words.vocab(), 0, room);
    return one;
}

/// Two texts that share `room` tokens. The shorter keeps up to half, rounded down, and the longer gets the rest.
/// Of two that are equally long, the first counts as the shorter.
inline fitted_texts fit_pair(const encoder& words, std::string_view first, std::string_view second, std::size_t room) {
    fitted_texts both;
    auto& ids = both.ids;
    // Where both overflow, only an odd token depends on which is longer. Finding that out takes all of the shorter.
    for (std::size_t most = room;; most *= 4) {
        ids = {encode_past(words, first, most), encode_past(words, second, most)};
        if (room % 2 == 0 || words.vocab().cuts_start || std::min(ids[0].size(), ids[1].size()) <= most) break;
    }
    const std::size_t shorter = ids[0].size() > ids[1].size() ? 1 : 0;
    both.keep(words.vocab(), shorter, room / 2);
    both.keep(words.vocab(), 1 - shorter, room - ids[shorter].size());
    return both;
}

}  // namespace weft::detail
