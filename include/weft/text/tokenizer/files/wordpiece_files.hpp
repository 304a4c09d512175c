// What is WordPiece's own in a Hugging Face folder: its steps in tokenizer.json, and the pieces in vocab.txt.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>
#include <weft/io/json.hpp>
#include <weft/text/tokenizer/files/loading.hpp>
#include <weft/text/tokenizer/files/tokenizer_json_steps.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace weft::detail {

inline constexpr std::string_view wordpiece_normalizer_type = "BertNormalizer";
inline constexpr std::string_view wordpiece_splitter_type = "BertPreTokenizer";

/// Old files have no type.
inline bool is_wordpiece_model(const json_field& model) {
    return model["type"] ? model["type"].raw() == "WordPiece" : model["max_input_chars_per_word"].exists();
}

/// The only one of a stage's steps, which must be of this type.
inline json_field only_step(const json_field& stage, const std::vector<json_field>& steps, std::string_view type) {
    for (const json_field& step : steps)
        if (step["type"].as<std::string_view>() != type) refuse_setting(step["type"]);
    if (steps.size() != 1)
        stage.refuse<unsupported_error>("has ", steps.size(), " steps, but WordPiece needs one ", type);
    return steps.front();
}

/// Everything in a tokenizer.json but its tokens and its post-processor.
inline void read_wordpiece_steps(const json_field& root, vocabulary& vocab) {
    vocab.kind = vocabulary::scheme::wordpiece;
    vocabulary::wordpiece_rules& rules = vocab.wordpiece;
    const json_field model = root["model"];
    if (!model["vocab"].raw().is_object()) model["vocab"].refuse("must be an object of pieces and ids");
    if (!model["unk_token"]) model["unk_token"].refuse("is missing");
    rules.continuation = model["continuing_subword_prefix"].value_or(rules.continuation);
    rules.longest_word = model["max_input_chars_per_word"].value_or(rules.longest_word);
    rules.joins_punctuation = root["decoder"]["cleanup"].value_or(true);
    only_step(root["pre_tokenizer"], steps_of(root["pre_tokenizer"], "pretokenizers"), wordpiece_splitter_type);
    if (!root["normalizer"]) {
        rules.clean = rules.space_ideographs = rules.lowercase = false;
        return;
    }
    // sentence-transformers puts a Lowercase in front when it saves a model that has `do_lower_case`.
    std::vector<json_field> steps = steps_of(root["normalizer"], "normalizers");
    const bool lowered = steps.size() > 1 && steps.front()["type"].raw() == "Lowercase";
    if (lowered) steps.erase(steps.begin());
    const json_field step = only_step(root["normalizer"], steps, wordpiece_normalizer_type);
    rules.clean = step["clean_text"].value_or(true);
    rules.space_ideographs = step["handle_chinese_chars"].value_or(true);
    rules.lowercase = step["lowercase"].value_or(true);
    if (step["strip_accents"]) rules.strip_accents = step["strip_accents"].as<bool>();
    if (lowered && !rules.lowercase) {
        rules.strip_accents = rules.strips_accents();
        rules.lowercase = true;
    }
}

/// The reverse, but for the model's pieces.
inline void add_wordpiece_steps(nlohmann::json& root, const vocabulary& vocab) {
    const vocabulary::wordpiece_rules& rules = vocab.wordpiece;
    root["model"].update({{"type", "WordPiece"},
                          {"continuing_subword_prefix", rules.continuation},
                          {"max_input_chars_per_word", rules.longest_word}});
    root["normalizer"] = {{"type", wordpiece_normalizer_type},
                          {"clean_text", rules.clean},
                          {"handle_chinese_chars", rules.space_ideographs},
                          {"strip_accents", rules.strips_accents()},
                          {"lowercase", rules.lowercase}};
    root["pre_tokenizer"]["type"] = wordpiece_splitter_type;
    root["decoder"] = {{"type", "WordPiece"}, {"prefix", rules.continuation}, {"cleanup", rules.joins_punctuation}};
}

/// A vocab.txt, in which a line's number is its piece's id. Of equal lines the last counts. The configs beside it have
/// yet to name the special tokens. Throws file_error.
inline vocabulary read_piece_lines(std::string_view text, const std::string& path) {
    std::vector<std::string_view> lines;
    std::unordered_map<std::string_view, std::size_t> ids;
    while (!text.empty()) {
        if (lines.size() == limits::tokens) fail<file_error>(path, ": is past the limit of ", limits::tokens, " lines");
        const std::string_view line = text.substr(0, text.find('\n'));
        text.remove_prefix(std::min(line.size() + 1, text.size()));
        if (valid_utf8_size(line) != line.size())
            fail<file_error>(path, ": line ", lines.size() + 1, " is not valid UTF-8");
        lines.push_back(trim_end(line, is_space));
        ids[lines.back()] = lines.size() - 1;
    }
    vocabulary vocab;
    vocab.source = path;
    vocab.kind = vocabulary::scheme::wordpiece;
    vocab.wordpiece.own_pieces = lines.size();
    piece_draft pieces;
    for (std::size_t id = 0; id < lines.size(); ++id)
        if (!lines[id].empty() && ids[lines[id]] == id) pieces.set(id, lines[id], token_type::normal);
    pieces.store(vocab);
    return vocab;
}

}  // namespace weft::detail
