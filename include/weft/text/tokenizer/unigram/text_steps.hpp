// The normalisers of a tokenizer.json for Unigram, which it may list in any order.
#pragma once

#include <weft/text/tokenizer/normalize.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/unigram/character_map.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <algorithm>
#include <string>
#include <string_view>

namespace weft::detail {

/// With `run` in place of each run of two or more spaces.
inline std::string replace_space_runs(std::string_view text, std::string_view run) {
    std::string out;
    for (std::size_t at = text.find("  "); at != std::string_view::npos; at = text.find("  ")) {
        out.append(text.substr(0, at)).append(run);
        text.remove_prefix(std::min(text.find_first_not_of(' ', at), text.size()));
    }
    return out.append(text);
}

inline std::string apply_text_step(vocabulary::text_step step, std::string_view text, const character_map& map) {
    using enum vocabulary::text_step;
    switch (step) {
        case map_characters: return map.apply_by_graphemes(text);
        case compose: return to_nfc(text);
        case lower: return to_lower_case(text);
        case strip_start: return std::string(trim_start(text, is_space));
        case strip_end: return std::string(trim_end(text, is_space));
        case runs_to_space: return replace_space_runs(text, " ");
        case runs_to_mark: break;
    }
    return replace_space_runs(text, space_mark);
}

}  // namespace weft::detail
