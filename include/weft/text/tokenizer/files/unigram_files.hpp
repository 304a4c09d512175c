// What is Unigram's own in a Hugging Face folder: its steps in tokenizer.json, and XLM-RoBERTa's numbering.
#pragma once

#include <weft/io/json.hpp>
#include <weft/text/tokenizer/files/tokenizer_json_steps.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/split_patterns.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

inline constexpr std::string_view base64_digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

inline std::string from_base64(const json_field& field) {
    auto digits = field.value_or<std::string_view>("");
    while (digits.ends_with('=')) digits.remove_suffix(1);
    std::string bytes;
    std::uint32_t bits = 0, count = 0;
    for (const char digit : digits) {
        const std::size_t value = base64_digits.find(digit);
        if (value == std::string_view::npos) field.refuse("is not Base64");
        bits = bits << 6 | static_cast<std::uint32_t>(value);
        count += 6;
        if (count < 8) continue;
        count -= 8;
        bytes += static_cast<char>(bits >> count);
    }
    return bytes;
}

inline std::string to_base64(std::string_view bytes) {
    std::string digits;
    for (std::size_t at = 0; at < bytes.size(); at += 3) {
        const std::size_t count = std::min<std::size_t>(3, bytes.size() - at);
        std::uint32_t bits = 0;
        for (std::size_t i = 0; i < count; ++i) bits |= std::uint32_t{byte_at(bytes, at + i)} << (16 - 8 * i);
        for (std::size_t i = 0; i < 4; ++i) digits += i <= count ? base64_digits[bits >> (18 - 6 * i) & 63] : '=';
    }
    return digits;
}

/// Old files have no type.
inline bool is_unigram_model(const json_field& model) {
    return model["type"] ? model["type"].raw() == "Unigram" : model["vocab"].raw().is_array();
}

/// Whether the normaliser is one of vocabulary::text_step, which is then listed.
inline bool read_text_step(const json_field& step, vocabulary& vocab) {
    using enum vocabulary::text_step;
    const auto type = step["type"].as<std::string_view>();
    if (vocab.text_steps.size() >= limits::split_patterns) step.refuse("is past the limit of normalisers");
    if (type == "Precompiled" && vocab.character_map.empty()) {
        vocab.character_map = from_base64(step["precompiled_charsmap"]);
        vocab.text_steps.push_back(map_characters);
    } else if (type == "NFC" || type == "Lowercase") {
        vocab.text_steps.push_back(type == "NFC" ? compose : lower);
    } else if (type == "Strip") {
        if (step["strip_left"].as<bool>()) vocab.text_steps.push_back(strip_start);
        if (step["strip_right"].as<bool>()) vocab.text_steps.push_back(strip_end);
    } else if (type == "Replace" && step["pattern"]["Regex"].raw() == " {2,}") {
        const auto content = step["content"].as<std::string_view>();
        if (content != " " && content != space_mark) refuse_setting(step["content"]);
        vocab.text_steps.push_back(content == " " ? runs_to_space : runs_to_mark);
    } else {
        return false;
    }
    return true;
}

inline nlohmann::json text_step_json(vocabulary::text_step step, const vocabulary& vocab) {
    using enum vocabulary::text_step;
    if (step == map_characters)
        return {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(vocab.character_map)}};
    if (step == compose || step == lower) return {{"type", step == compose ? "NFC" : "Lowercase"}};
    if (step == strip_start || step == strip_end)
        return {{"type", "Strip"}, {"strip_left", step == strip_start}, {"strip_right", step == strip_end}};
    return {
        {"type", "Replace"}, {"pattern", {{"Regex", " {2,}"}}}, {"content", step == runs_to_space ? " " : space_mark}};
}

/// The steps that do what a vocabulary does to text before its spaces are marked.
inline std::vector<vocabulary::text_step> text_steps_of(const vocabulary& vocab) {
    using enum vocabulary::text_step;
    if (!follows_sentencepiece(vocab)) return vocab.text_steps;
    std::vector<vocabulary::text_step> steps;
    if (vocab.nfc) steps.push_back(compose);
    if (!vocab.character_map.empty()) steps.push_back(map_characters);
    if (vocab.collapse_spaces) steps.insert(steps.end(), {strip_start, strip_end, runs_to_space});
    return steps;
}

/// Everything in a tokenizer.json but its added tokens and its post-processor.
inline void add_unigram_steps(nlohmann::json& root, const vocabulary& vocab) {
    using enum vocabulary::space_prefix;
    const bool bytes = std::ranges::count(vocab.types, token_type::byte) > 0;
    nlohmann::json& model = root["model"] = {{"type", "Unigram"}, {"byte_fallback", bytes}};
    if (vocab.unknown) model["unk_id"] = *vocab.unknown;
    for (std::size_t id = 0, count = used_tokens(vocab); id < count; ++id) {
        const std::string piece = vocab.pieces[id].empty() ? message("[PAD", id, ']') : std::string(vocab.pieces[id]);
        model["vocab"].push_back(nlohmann::json::array({piece, vocab.scores[id]}));
    }

    root["normalizer"]["type"] = "Sequence";
    nlohmann::json& steps = root["normalizer"]["normalizers"] = nlohmann::json::array();
    for (const vocabulary::text_step step : text_steps_of(vocab))
        if (step != vocabulary::text_step::map_characters || !vocab.character_map.empty())
            steps.push_back(text_step_json(step, vocab));
    if (vocab.prefix == always) {
        steps.push_back({{"type", "Prepend"}, {"prepend", space_mark}});
        steps.push_back({{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", space_mark}});
    }
    const char* const scheme = vocab.prefix == none ? "never" : vocab.prefix == first_if_missing ? "first" : "always";
    const nlohmann::json metaspace{{"type", "Metaspace"},
                                   {"replacement", space_mark},
                                   {"prepend_scheme", scheme},
                                   {"split", !vocab.split_patterns.empty()}};
    if (vocab.prefix != always) {
        root["pre_tokenizer"]["type"] = "Sequence";
        if (vocab.splits_at_white_space)
            root["pre_tokenizer"]["pretokenizers"].emplace_back()["type"] = "WhitespaceSplit";
        root["pre_tokenizer"]["pretokenizers"].push_back(metaspace);
    }
    root["decoder"]["type"] = "Sequence";
    if (bytes) root["decoder"]["decoders"].emplace_back()["type"] = "ByteFallback";
    root["decoder"]["decoders"].push_back(metaspace);
}

/// A SentencePiece model starts with <unk>, <s> and </s>. fairseq has <s>, <pad>, </s> and <unk>, so every other id
/// is one higher, and <mask> comes last.
inline void renumber_as_fairseq(vocabulary& vocab) {
    constexpr std::size_t specials = 3;
    if (vocab.pieces.size() < specials || vocab.unknown != 0 || vocab.bos != 1 || vocab.eos != 2)
        fail<unsupported_error>(vocab.source, ": is for XLMRobertaTokenizer, but does not start with <unk>, <s>, </s>");
    const vocabulary old = vocab;
    vocab.pieces = {};
    vocab.types.clear();
    vocab.scores.clear();
    vocab.added.clear();
    const auto add = [&](std::string_view piece, token_type type, float score) {
        const auto id = static_cast<token>(vocab.pieces.size());
        if (is_control(type) || type == token_type::user_defined)
            vocab.added.push_back({.id = id, .normalized = !is_control(type)});
        vocab.pieces.push_back(piece);
        vocab.types.push_back(type);
        vocab.scores.push_back(score);
    };
    for (const std::string_view piece : {"<s>", "<pad>", "</s>"}) add(piece, token_type::control, 0);
    add("<unk>", token_type::unknown, 0);
    for (std::size_t id = specials; id < old.pieces.size(); ++id) add(old.pieces[id], old.types[id], old.scores[id]);
    add("<mask>", token_type::control, 0);
    vocab.bos = 0;
    vocab.eos = 2;
    vocab.unknown = 3;
}

/// transformers' XLMRobertaTokenizer takes only the pieces and the character map from its files.
inline void take_xlm_roberta_rules(vocabulary& vocab) {
    if (follows_sentencepiece(vocab)) renumber_as_fairseq(vocab);
    vocab.from_tokenizer_json = true;
    vocab.text_steps = {vocabulary::text_step::map_characters};
    vocab.collapse_spaces = false;
    vocab.splits_at_white_space = true;
    vocab.prefix = vocabulary::space_prefix::if_missing;
    vocab.split_patterns = {{std::string(space_mark_pattern)}};
    vocab.bos = search_pieces(vocab, "<s>");
    vocab.eos = search_pieces(vocab, "</s>");
    vocab.add_bos = vocab.add_eos = vocab.has_post_processor = true;
    vocab.pair_layout = doubly_separated_pair();
}

}  // namespace weft::detail
