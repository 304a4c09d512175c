// Reads the tokenizer.json of Hugging Face's `tokenizers`, for BPE, Unigram and WordPiece models.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/json.hpp>
#include <weft/text/tokenizer/files/loading.hpp>
#include <weft/text/tokenizer/files/tokenizer_json_scan.hpp>
#include <weft/text/tokenizer/files/tokenizer_json_steps.hpp>
#include <weft/text/tokenizer/files/unigram_files.hpp>
#include <weft/text/tokenizer/files/wordpiece_files.hpp>
#include <weft/text/tokenizer/piece_index.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/split_patterns.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// The steps of Unigram come before those that mark spaces.
inline void read_normalizer(const json_field& stage, vocabulary& vocab) {
    for (const json_field& step : steps_of(stage, "normalizers")) {
        const auto type = step["type"].as<std::string_view>();
        const bool marked = vocab.prefix != vocabulary::space_prefix::none || marks_spaces(vocab);
        if (vocab.from_tokenizer_json && !marked && read_text_step(step, vocab)) continue;
        if (type == "NFC") {
            vocab.nfc = true;
        } else if (type == "Prepend" && vocab.prefix == vocabulary::space_prefix::none) {
            if (step["prepend"].as<std::string_view>() != space_mark) refuse_setting(step["prepend"]);
            vocab.prefix = vocabulary::space_prefix::always;
        } else if (type == "Replace") {
            if (step["pattern"]["String"].value_or<std::string_view>("") != " ") refuse_setting(step["pattern"]);
            if (step["content"].as<std::string_view>() != space_mark) refuse_setting(step["content"]);
            vocab.kind = vocabulary::scheme::sentencepiece;
        } else {
            refuse_setting(step["type"]);
        }
    }
    if (vocab.prefix != vocabulary::space_prefix::none && vocab.kind != vocabulary::scheme::sentencepiece)
        stage.refuse<unsupported_error>("has Prepend without Replace, which is not supported");
}

inline void read_metaspace(const json_field& step, vocabulary& vocab) {
    if (step["replacement"].as<std::string_view>() != space_mark) refuse_setting(step["replacement"]);
    const json_field scheme = step["prepend_scheme"];
    const auto when = scheme.value_or<std::string_view>(step["add_prefix_space"].value_or(true) ? "always" : "never");
    if (when != "always" && when != "first" && when != "never") refuse_setting(scheme);
    if (when != "never" && vocab.prefix == vocabulary::space_prefix::none)
        vocab.prefix =
            when == "first" ? vocabulary::space_prefix::first_if_missing : vocabulary::space_prefix::if_missing;
    if (step["split"].value_or(true)) vocab.split_patterns.push_back({std::string(space_mark_pattern)});
    vocab.kind = vocabulary::scheme::sentencepiece;
}

/// A pattern that matches just this text.
inline std::string literal_pattern(std::string_view text) {
    std::string pattern;
    for (const char c : text) {
        if (std::string_view(R"(\^$.|?*+()[]{})").find(c) != std::string_view::npos) pattern += '\\';
        pattern += c;
    }
    return pattern;
}

/// `invert` swaps the matches and the gaps.
inline vocabulary::split_rule read_split(const json_field& step) {
    using enum vocabulary::split_rule::parts;
    const json_field text = step["pattern"]["String"];
    std::string pattern =
        text ? literal_pattern(text.as<std::string_view>()) : step["pattern"]["Regex"].as<std::string>();
    const auto behavior = step["behavior"].value_or<std::string_view>("Isolated");
    if (behavior == "Isolated") return {std::move(pattern)};
    if (behavior != "Removed") refuse_setting(step["behavior"]);
    return {std::move(pattern), step["invert"].value_or(false) ? matches : gaps};
}

/// Whether a Split step looks for spaces where all have been replaced already, and so does nothing.
inline bool splits_nothing(const json_field& step, const vocabulary& vocab) {
    return vocab.kind == vocabulary::scheme::sentencepiece && !step["invert"].value_or(false) &&
           step["pattern"]["String"].value_or<std::string_view>("") == " ";
}

/// Follows read_normalizer. Steps that change text must come first or last, as the encoder does not interleave them.
inline void read_pre_tokenizer(const json_field& stage, vocabulary& vocab) {
    const std::vector<json_field> steps = steps_of(stage, "pretokenizers");
    bool byte_level = false;
    for (const json_field& step : steps) {
        const auto type = step["type"].as<std::string_view>();
        const bool first = &step == &steps.front();
        if (type == "Split") {
            if (!splits_nothing(step, vocab)) vocab.split_patterns.push_back(read_split(step));
        } else if (type == "Digits") {
            const bool singly = step["individual_digits"].as<bool>();
            vocab.split_patterns.push_back({std::string(singly ? digit_pattern : digits_pattern)});
        } else if (type == "WhitespaceSplit" && first && vocab.from_tokenizer_json && !marks_spaces(vocab)) {
            vocab.splits_at_white_space = true;
        } else if (type == "Metaspace" && &step == &steps[vocab.splits_at_white_space ? 1 : 0]) {
            read_metaspace(step, vocab);
        } else if (type == "ByteLevel" && &step == &steps.back() && vocab.kind == vocabulary::scheme::byte_level) {
            if (!first) require_setting(step["add_prefix_space"], false);
            if (step["add_prefix_space"].as<bool>()) vocab.prefix = vocabulary::space_prefix::if_missing;
            if (step["use_regex"].value_or(true)) vocab.split_patterns.push_back({std::string(gpt2_pattern)});
            byte_level = true;
        } else {
            refuse_setting(step["type"]);
        }
    }
    if (!byte_level && vocab.kind == vocabulary::scheme::byte_level)
        stage.refuse<unsupported_error>("has neither ByteLevel nor Metaspace, which is not supported");
}

inline token checked_id(const json_field& entry, std::size_t id) {
    if (id >= limits::tokens) entry.refuse("has the id ", id, ", but the limit is ", limits::tokens - 1);
    return static_cast<token>(id);
}

/// From an entry of `added_tokens`, or of a config's `added_tokens_decoder`.
inline vocabulary::added_token read_matching(const json_field& entry, token id) {
    return {.id = id,
            .normalized = entry["normalized"].value_or(!entry["special"].value_or(false)),
            .strip_left = entry["lstrip"].value_or(false),
            .strip_right = entry["rstrip"].value_or(false),
            .single_word = entry["single_word"].value_or(false)};
}

inline void read_added_token(const json_field& entry, piece_draft& pieces, vocabulary& vocab) {
    const token id = checked_id(entry, entry["id"].as<std::size_t>());
    const auto content = entry["content"].as<std::string_view>();
    if (const auto other = pieces.at(index_of(id)); other && *other != content)
        entry.refuse("gives the id ", id, " to ", excerpt(content), ", but it belongs to ", excerpt(*other));
    const bool special = entry["special"].value_or(false);
    pieces.set(index_of(id), content, special ? special_type(content) : token_type::user_defined);
    vocab.added.push_back(read_matching(entry, id));
}

inline void read_bpe_settings(const json_field& model, vocabulary& vocab) {
    require_setting(model["type"], "BPE");  // old files, GPT-2's among them, have no type
    require_setting(model["dropout"], 0);
    require_setting(model["continuing_subword_prefix"], "");
    require_setting(model["end_of_word_suffix"], "");
    if (!model["vocab"].raw().is_object()) model["vocab"].refuse("must be an object of pieces and ids");
    if (!model["merges"].raw().is_array()) model["merges"].refuse("must be an array");
    vocab.ignore_merges = model["ignore_merges"].value_or(false);
    vocab.fuse_unknown = model["fuse_unk"].value_or(false);
}

/// Its steps are read as for SentencePiece's BPE, which spells pieces in the same way.
inline void read_unigram_steps(const json_field& root, vocabulary& vocab) {
    if (!root["model"]["vocab"].raw().is_array()) root["model"]["vocab"].refuse("must list pieces and their scores");
    vocab.from_tokenizer_json = true;
    read_normalizer(root["normalizer"], vocab);
    read_pre_tokenizer(root["pre_tokenizer"], vocab);
    const bool by_marks = std::ranges::all_of(
        vocab.split_patterns, [](const vocabulary::split_rule& rule) { return rule.pattern == space_mark_pattern; });
    if (!marks_spaces(vocab) || !by_marks)
        root["pre_tokenizer"].refuse<unsupported_error>("must be Metaspace for Unigram, perhaps after WhitespaceSplit");
    if (vocab.splits_at_white_space && vocab.prefix == vocabulary::space_prefix::first_if_missing)
        root["pre_tokenizer"].refuse<unsupported_error>(
            "has the prepend_scheme first after WhitespaceSplit, which is not supported");
    vocab.kind = vocabulary::scheme::unigram;
    vocab.fuse_unknown = true;
}

/// Marks the byte tokens and the unknown token.
inline void read_fallbacks(const json_field& model, const piece_index& index, vocabulary& vocab) {
    if (model["byte_fallback"].value_or(false) && marks_spaces(vocab)) {
        for (std::size_t id = 0; id < vocab.types.size(); ++id)
            if (vocab.types[id] == token_type::normal && byte_of_piece(vocab.pieces[id]))
                vocab.types[id] = token_type::byte;
    }
    if (const json_field unknown = model["unk_token"]) {
        const token id = index.find(unknown.as<std::string_view>());
        if (id == no_token) unknown.refuse("is ", excerpt(unknown.as<std::string_view>()), ", which is not a token");
        vocab.unknown = id;
        if (type_of(vocab, id) == token_type::control) vocab.types[index_of(id)] = token_type::unknown;
    }
    if (const json_field unknown = model["unk_id"]; unknown && vocab.kind == vocabulary::scheme::unigram) {
        const auto id = unknown.as<token>();
        if (!has_id(vocab, id)) unknown.refuse("is ", id, ", but there are only ", vocab.pieces.size(), " tokens");
        vocab.unknown = id;
        vocab.types[index_of(id)] = token_type::unknown;
    }
}

/// Truncation and padding shape batches, not a text's ids, so only the side that is cut is kept.
/// Throws file_error or unsupported_error.
inline vocabulary read_tokenizer_json(std::string_view text, const std::string& path) {
    tokenizer_json_scan scan(text, path);
    const json_field root(std::move(scan.rest), path);
    if (!root["model"]) root["model"].refuse("is missing, so this is not a tokenizer.json");
    vocabulary vocab;
    vocab.source = path;
    if (is_wordpiece_model(root["model"])) {
        read_wordpiece_steps(root, vocab);
        vocab.wordpiece.own_pieces = scan.pieces.size();
    } else if (is_unigram_model(root["model"])) {
        read_unigram_steps(root, vocab);
        vocab.scores = std::move(scan.scores);
    } else {
        read_bpe_settings(root["model"], vocab);
        read_normalizer(root["normalizer"], vocab);
        read_pre_tokenizer(root["pre_tokenizer"], vocab);
    }
    vocab.cuts_start = root["truncation"]["direction"].raw() == "Left";
    read_post_processor(root["post_processor"], vocab);
    for (const json_field& entry : root["added_tokens"].elements()) read_added_token(entry, scan.pieces, vocab);
    scan.pieces.store(vocab);

    const piece_index index(vocab.pieces);
    for (const auto& added : vocab.added)
        if (const token first = index.find(piece_of(vocab, added.id)); first != added.id)
            root["added_tokens"].refuse("gives ", excerpt(piece_of(vocab, first)), " the id ", added.id,
                                        ", but it has the id ", first);
    read_fallbacks(root["model"], index, vocab);
    vocab.merges.reserve(scan.merge_sides.size() / 2);
    for (std::size_t i = 0; i < scan.merge_sides.size(); i += 2)
        add_merge(vocab, index, scan.merge_sides[i], scan.merge_sides[i + 1], "model.merges");
    return vocab;
}

}  // namespace weft::detail
