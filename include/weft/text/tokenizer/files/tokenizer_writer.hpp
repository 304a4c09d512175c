// Writes a vocabulary as the files that a Hugging Face folder keeps it in.
#pragma once

#include <weft/io/json.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary_writer.hpp>
#include <weft/text/tokenizer/files/merge_order.hpp>
#include <weft/text/tokenizer/files/tokenizer_class.hpp>
#include <weft/text/tokenizer/files/unigram_files.hpp>
#include <weft/text/tokenizer/files/wordpiece_files.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

inline std::string world_vocabulary_text(const vocabulary& vocab) {
    std::string text;
    for (std::size_t id = 1; id < vocab.pieces.size(); ++id)
        if (vocab.types[id] == token_type::normal)
            text += message(id, " b'", escape_python_bytes(vocab.pieces[id]), "' ", vocab.pieces[id].size(), '\n');
    return text;
}

/// SentencePiece's tokenizer.model. The numbers are those of the fields in its sentencepiece_model.proto.
inline std::string sentencepiece_model_bytes(const vocabulary& vocab) {
    const auto varint = [](std::uint64_t value) {
        std::string bytes;
        for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
        return bytes + static_cast<char>(value);
    };
    const auto number = [&](std::uint64_t field, std::uint64_t value) { return varint(field << 3) + varint(value); };
    const auto nested = [&](std::uint64_t field, std::string_view bytes) {
        return message(varint(field << 3 | 2), varint(bytes.size()), bytes);
    };
    std::string model;
    for (std::size_t id = 0, count = used_tokens(vocab); id < count; ++id) {
        std::string piece = nested(1, vocab.pieces[id]) + varint(2 << 3 | 5);
        append_little_endian(piece, vocab.scores[id]);
        model += nested(1, piece + number(3, static_cast<std::uint64_t>(vocab.types[id])));
    }
    std::string trainer = number(3, 2) + number(35, std::ranges::count(vocab.types, token_type::byte) > 0);
    for (const auto& [field, id] : {std::pair{45U, vocab.unknown}, {46U, vocab.bos}, {47U, vocab.eos}})
        if (id) trainer += number(field - 5, index_of(*id)) + nested(field, piece_of(vocab, *id));
    const bool prefixed = vocab.prefix != vocabulary::space_prefix::none;
    return model + nested(2, trainer) +
           nested(3, nested(1, vocab.character_map.empty() ? "identity" : "user_defined") +
                         nested(2, vocab.character_map) + number(3, prefixed) + number(4, vocab.collapse_spaces));
}

/// The part of the model that lists its pieces.
inline nlohmann::json pieces_json(const vocabulary& vocab) {
    nlohmann::json model;
    if (vocab.unknown) model["unk_token"] = piece_of(vocab, *vocab.unknown);
    // Added tokens are listed here too: `tokenizers` would number the others afresh, and close any gap between them.
    // WordPiece would then find them within words, so its own are not.
    nlohmann::json& ids = model["vocab"];
    for (std::size_t id = 0, count = std::min(used_tokens(vocab), vocab.wordpiece.own_pieces); id < count; ++id)
        if (!vocab.pieces[id].empty() && !ids.emplace(std::string(vocab.pieces[id]), id).second)
            fail<unsupported_error>(vocab.source, ": token ", id, " repeats ", excerpt(vocab.pieces[id]),
                                    ", which a tokenizer.json cannot hold");
    return model;
}

inline void add_bpe_settings(nlohmann::json& model, const vocabulary& vocab) {
    model.update({{"type", "BPE"},
                  {"fuse_unk", vocab.fuse_unknown},
                  {"byte_fallback", vocab.kind == vocabulary::scheme::sentencepiece},
                  {"ignore_merges", vocab.ignore_merges}});
    nlohmann::json& merges = model["merges"] = nlohmann::json::array();
    for (const auto& [left, right] : vocab.scores.empty() ? vocab.merges : merges_from_scores(vocab))
        merges.push_back(nlohmann::json::array({piece_of(vocab, left), piece_of(vocab, right)}));
}

inline void add_byte_level_steps(nlohmann::json& root, const vocabulary& vocab) {
    root["decoder"] = nlohmann::json::parse(
        R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false})");
    if (vocab.nfc) root["normalizer"]["type"] = "NFC";
    if (vocab.prefix != vocabulary::space_prefix::none) {  // GPT-2's classes: only ByteLevel's own pattern follows one
        root["pre_tokenizer"] = root["decoder"];
        root["pre_tokenizer"].update({{"add_prefix_space", true}, {"use_regex", true}});
        return;
    }
    root["pre_tokenizer"]["type"] = "Sequence";
    nlohmann::json& steps = root["pre_tokenizer"]["pretokenizers"];
    for (const vocabulary::split_rule& rule : vocab.split_patterns) {
        steps.push_back(nlohmann::json::parse(R"({"type": "Split", "behavior": "Isolated", "invert": false})"));
        steps.back()["pattern"]["Regex"] = rule.pattern;
    }
    steps.push_back(root["decoder"]);
}

inline void add_sentencepiece_steps(nlohmann::json& root, const vocabulary& vocab) {
    root["normalizer"] = nlohmann::json::parse(R"({"type": "Sequence", "normalizers": [
        {"type": "Prepend", "prepend": "\u2581"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}]})");
    root["decoder"] = nlohmann::json::parse(R"({"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})");
    if (vocab.prefix != vocabulary::space_prefix::none) return;
    root["normalizer"]["normalizers"].erase(0);
    root["decoder"]["decoders"].erase(3);
}

/// A pair that the vocabulary says nothing of is written as two single texts, since `tokenizers` needs one.
inline nlohmann::json post_processor_json(const vocabulary& vocab) {
    using enum vocabulary::input_part::content;
    auto step = nlohmann::json::parse(R"({"type": "TemplateProcessing", "special_tokens": {}})");
    const auto add = [&](const char* form, const vocabulary::input_part& part) {
        const std::optional<token> id = part.is == bos ? vocab.bos : vocab.eos;
        if (part.is_text()) {
            step[form].emplace_back()["Sequence"] = {{"id", part.is == first_text ? "A" : "B"}, {"type_id", part.type}};
        } else if (id) {
            const std::string piece(piece_of(vocab, *id));
            step[form].emplace_back()["SpecialToken"] = {{"id", piece}, {"type_id", part.type}};
            nlohmann::json& entry = step["special_tokens"][piece];
            entry["id"] = entry["tokens"][0] = piece;
            entry["ids"][0] = *id;
        }
    };
    const std::vector<vocabulary::input_part> single = single_layout(vocab);
    for (const vocabulary::input_part& part : single) add("single", part);
    for (const vocabulary::input_part& part : vocab.pair_layout) add("pair", part);
    if (!vocab.pair_layout.empty()) return step;
    for (const auto text : {first_text, second_text})
        for (const vocabulary::input_part& part : single) add("pair", {part.is_text() ? text : part.is});
    return step;
}

inline nlohmann::json tokenizer_json(const vocabulary& vocab) {
    nlohmann::json root{{"version", "1.0"}, {"post_processor", post_processor_json(vocab)}};
    if (vocab.kind != vocabulary::scheme::unigram) root["model"] = pieces_json(vocab);
    if (vocab.kind == vocabulary::scheme::unigram) {
        add_unigram_steps(root, vocab);
    } else if (vocab.kind == vocabulary::scheme::wordpiece) {
        add_wordpiece_steps(root, vocab);
    } else {
        add_bpe_settings(root["model"], vocab);
        (vocab.kind == vocabulary::scheme::byte_level ? add_byte_level_steps : add_sentencepiece_steps)(root, vocab);
    }
    nlohmann::json& added = root["added_tokens"] = nlohmann::json::array();
    for (const vocabulary::added_token& one : vocab.added)
        added.push_back({{"id", one.id},
                         {"content", piece_of(vocab, one.id)},
                         {"single_word", one.single_word},
                         {"lstrip", one.strip_left},
                         {"rstrip", one.strip_right},
                         {"normalized", one.normalized},
                         {"special", is_control(type_of(vocab, one.id))}});
    return root;
}

/// The text of a JSON file about `source`. Throws unsupported_error if the document holds text that is not UTF-8.
inline std::string json_file_text(const nlohmann::json& document, std::string_view source, int indent = 2) {
    try {
        return document.dump(indent) + '\n';
    } catch (const nlohmann::json::type_error&) {
        fail<unsupported_error>(source, ": has a token or a chat template that is not UTF-8, which JSON cannot hold");
    }
}

/// The generic class would give a model no token types, so WordPiece's own is named, with the settings that it reads.
inline void add_wordpiece_config(nlohmann::json& config, const vocabulary& vocab) {
    const vocabulary::wordpiece_rules& rules = vocab.wordpiece;
    for (const char* key : {"bos_token", "eos_token", "add_bos_token", "add_eos_token"}) config.erase(key);
    config.update({{"tokenizer_class", usual_wordpiece_class},
                   {"do_lower_case", rules.lowercase},
                   {"strip_accents", rules.strips_accents()},
                   {"tokenize_chinese_chars", rules.space_ideographs}});
    for (const auto& [key, id] : {std::pair{"cls_token", vocab.bos},
                                  {"sep_token", vocab.eos},
                                  {"pad_token", search_pieces(vocab, rules.pad)},
                                  {"mask_token", search_pieces(vocab, rules.mask)}})
        if (id) config[key] = piece_of(vocab, *id);
}

/// The text of a tokenizer_config.json that goes beside the file called `main_file`.
inline std::string tokenizer_config_text(const vocabulary& vocab, std::string_view main_file) {
    nlohmann::json config{
        {"tokenizer_class", main_file == "tokenizer.model" ? "LlamaTokenizer" : "PreTrainedTokenizerFast"},
        {"add_bos_token", vocab.add_bos},
        {"add_eos_token", vocab.add_eos},
        {"clean_up_tokenization_spaces", false}};
    for (const auto& [key, id] :
         {std::pair{"bos_token", vocab.bos}, {"eos_token", vocab.eos}, {"unk_token", vocab.unknown}})
        if (id) config[key] = piece_of(vocab, *id);
    if (main_file == "tokenizer.model") {  // LlamaTokenizer does not look at the model's own setting
        config["add_prefix_space"] = vocab.prefix != vocabulary::space_prefix::none;
        config["legacy"] = vocab.prefix != vocabulary::space_prefix::first_if_missing;
    }
    if (vocab.kind == vocabulary::scheme::wordpiece && vocab.pair_layout == separated_pair())
        add_wordpiece_config(config, vocab);
    if (vocab.kind == vocabulary::scheme::unigram && search_pieces(vocab, "<pad>")) config["pad_token"] = "<pad>";
    if (vocab.max_length) config["model_max_length"] = *vocab.max_length;
    if (vocab.cuts_start) config["truncation_side"] = "left";
    if (!vocab.chat_template.empty()) config["chat_template"] = vocab.chat_template;
    if (!vocab.tool_template.empty())
        config["chat_template"] = {{{"name", "default"}, {"template", vocab.chat_template}},
                                   {{"name", "tool_use"}, {"template", vocab.tool_template}}};
    return json_file_text(config, vocab.source);
}

/// The text of a generation_config.json. transformers reads no id from config.json beside one, so it has those too.
inline std::string generation_config_text(const vocabulary& vocab) {
    nlohmann::json config = generation_config_json(vocab.defaults);
    if (vocab.bos) config["bos_token_id"] = *vocab.bos;
    if (vocab.eos) config["eos_token_id"] = *vocab.eos;
    if (vocab.stop_tokens.size() > 1) config["eos_token_id"] = vocab.stop_tokens;
    return json_file_text(config, vocab.source);
}

/// Files by name, for a sound vocabulary from GGUF, a vocab.json or a vocab.txt.
/// Throws unsupported_error for one that they cannot hold.
inline std::map<std::string, std::string> tokenizer_file_contents(const vocabulary& vocab) {
    if (vocab.kind == vocabulary::scheme::longest_match)
        return {{"rwkv_vocab_v20230424.txt", world_vocabulary_text(vocab)}};
    const bool only_as_model =
        vocab.kind == vocabulary::scheme::sentencepiece && (vocab.collapse_spaces || !vocab.character_map.empty());
    const char* name = only_as_model ? "tokenizer.model" : "tokenizer.json";
    return {{name, only_as_model ? sentencepiece_model_bytes(vocab)
                                 : json_file_text(tokenizer_json(vocab), vocab.source, -1)},
            {"tokenizer_config.json", tokenizer_config_text(vocab, name)}};
}

}  // namespace weft::detail
