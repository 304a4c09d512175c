// Writes a vocabulary as the files that a Hugging Face folder keeps it in.
#pragma once

#include <weft/io/json.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary_writer.hpp>
#include <weft/text/tokenizer/files/merge_order.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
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
           nested(3, nested(1, "identity") + number(3, prefixed) + number(4, vocab.collapse_spaces));
}

inline nlohmann::json bpe_model_json(const vocabulary& vocab) {
    nlohmann::json model{{"type", "BPE"},
                         {"fuse_unk", vocab.fuse_unknown},
                         {"byte_fallback", vocab.kind == vocabulary::scheme::sentencepiece},
                         {"ignore_merges", vocab.ignore_merges}};
    if (vocab.unknown) model["unk_token"] = piece_of(vocab, *vocab.unknown);
    // Added tokens are listed here too: `tokenizers` would number the others afresh, and close any gap between them.
    nlohmann::json& ids = model["vocab"];
    for (std::size_t id = 0, count = used_tokens(vocab); id < count; ++id)
        if (!vocab.pieces[id].empty() && !ids.emplace(std::string(vocab.pieces[id]), id).second)
            fail<unsupported_error>(vocab.source, ": token ", id, " repeats ", excerpt(vocab.pieces[id]),
                                    ", which a tokenizer.json cannot hold");
    nlohmann::json& merges = model["merges"] = nlohmann::json::array();
    for (const auto& [left, right] : vocab.scores.empty() ? vocab.merges : merges_from_scores(vocab))
        merges.push_back(nlohmann::json::array({piece_of(vocab, left), piece_of(vocab, right)}));
    return model;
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

inline nlohmann::json post_processor_json(const vocabulary& vocab) {
    auto step = nlohmann::json::parse(R"({"type": "TemplateProcessing", "special_tokens": {}})");
    const auto add = [&](const char* form, const char* kind, std::string_view name) {
        nlohmann::json& part = step[form].emplace_back()[kind];
        part["id"] = name;
        part["type_id"] = 0;
    };
    const auto add_token = [&](const char* form, token id) {
        const std::string piece(piece_of(vocab, id));
        add(form, "SpecialToken", piece);
        nlohmann::json& entry = step["special_tokens"][piece];
        entry["id"] = entry["tokens"][0] = piece;
        entry["ids"][0] = id;
    };
    for (const auto& [form, text] : {std::pair{"single", "A"}, {"pair", "A"}, {"pair", "B"}}) {
        if (vocab.add_bos) add_token(form, *vocab.bos);
        add(form, "Sequence", text);
        if (vocab.add_eos) add_token(form, *vocab.eos);
    }
    return step;
}

inline nlohmann::json tokenizer_json(const vocabulary& vocab) {
    nlohmann::json root{
        {"version", "1.0"}, {"model", bpe_model_json(vocab)}, {"post_processor", post_processor_json(vocab)}};
    (vocab.kind == vocabulary::scheme::byte_level ? add_byte_level_steps : add_sentencepiece_steps)(root, vocab);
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
    if (!vocab.chat_template.empty()) config["chat_template"] = vocab.chat_template;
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

/// Files by name, for a sound vocabulary from GGUF or a vocab.json.
/// Throws unsupported_error for one that they cannot hold.
inline std::map<std::string, std::string> tokenizer_file_contents(const vocabulary& vocab) {
    if (vocab.kind == vocabulary::scheme::longest_match)
        return {{"rwkv_vocab_v20230424.txt", world_vocabulary_text(vocab)}};
    const char* name = vocab.collapse_spaces ? "tokenizer.model" : "tokenizer.json";  // only the first can say so
    return {{name, vocab.collapse_spaces ? sentencepiece_model_bytes(vocab)
                                         : json_file_text(tokenizer_json(vocab), vocab.source, -1)},
            {"tokenizer_config.json", tokenizer_config_text(vocab, name)}};
}

}  // namespace weft::detail
