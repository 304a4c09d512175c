// Reads what a Hugging Face folder keeps beside its tokenizer: more tokens, their roles, and the chat template.
#pragma once

#include <weft/io/json.hpp>
#include <weft/io/text_file.hpp>
#include <weft/text/generation_config.hpp>
#include <weft/text/loading.hpp>
#include <weft/text/spelling.hpp>
#include <weft/text/tokenizer_json.hpp>
#include <weft/text/vocabulary.hpp>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace weft::detail {

/// The document, or null if there is no such file.
inline json_field read_json_if_present(const std::filesystem::path& path) {
    return is_present(path) ? read_json(path) : json_field(nullptr, path.string());
}

/// The document that transformers takes a model's generation settings from, or null.
inline json_field read_generation_config(const std::filesystem::path& folder) {
    const std::filesystem::path own = folder / "generation_config.json";
    return read_json_if_present(is_present(own) ? own : folder / "config.json");
}

/// Adds the tokens that only the configs list, as is usual beside a tokenizer.model.
inline void read_extra_tokens(const json_field& config, const json_field& older_list, vocabulary& vocab) {
    std::vector<bool> known(vocab.pieces.size());
    for (const auto& added : vocab.added) known[index_of(added.id)] = true;
    std::vector<std::pair<std::size_t, json_field>> extra;
    const auto consider = [&](std::size_t id, const json_field& entry) {
        if (id >= known.size() || !known[id]) extra.emplace_back(id, entry);
    };
    for (const auto& [key, entry] : config["added_tokens_decoder"].members()) {
        const auto id = parse_digits(key, 10);
        if (!id) entry.refuse("is not named by a token id");
        consider(*id, entry);
    }
    if (!config["added_tokens_decoder"]) {
        for (const auto& [content, id] : older_list.members()) {  // which does not say what is special
            const bool special = content.starts_with("<|") && content.ends_with("|>");
            consider(id.as<std::size_t>(),
                     {{{"content", content}, {"special", special}, {"normalized", false}}, id.path()});
        }
    }
    if (extra.empty()) return;
    piece_draft pieces;
    for (std::size_t id = 0; id < vocab.pieces.size(); ++id) pieces.set(id, vocab.pieces[id], vocab.types[id]);
    for (const auto& [id, entry] : extra) read_added_token(entry, id, pieces, vocab);
    pieces.store(vocab);
}

inline std::optional<token> search_pieces(const vocabulary& vocab, std::string_view piece) {
    for (std::size_t id = 0; id < vocab.pieces.size() && !piece.empty(); ++id)
        if (vocab.pieces[id] == piece) return static_cast<token>(id);
    return std::nullopt;
}

/// The token that a config names, as a string or as an object with "content".
inline std::optional<token> named_token(const json_field& name, const vocabulary& vocab) {
    if (!name) return std::nullopt;
    return search_pieces(vocab, (name.raw().is_object() ? name["content"] : name).as<std::string_view>());
}

/// The ids in a number or a list. Those outside the vocabulary are left out, as they are never sampled.
inline std::vector<token> listed_ids(const json_field& ids, const vocabulary& vocab) {
    if (!ids) return {};
    auto listed = ids.raw().is_array() ? ids.as<std::vector<token>>() : std::vector{ids.as<token>()};
    constexpr std::size_t max_ids = limits::listed_ids;
    if (listed.size() > max_ids) ids.refuse("has ", listed.size(), " ids, but the limit is ", max_ids);
    std::erase_if(listed, [&](token id) { return !has_id(vocab, id); });
    return listed;
}

/// A text file that goes with a tokenizer, as UTF-8 with LF and no BOM.
inline std::string read_plain_text(const std::filesystem::path& path) {
    std::string text = read_text_file(path, limits::json_bytes);
    normalize_newlines(text);
    return text;
}

inline std::string read_chat_template(const std::filesystem::path& folder, const json_field& config) {
    if (const auto file = folder / "chat_template.jinja"; is_present(file)) return read_plain_text(file);
    const json_field source = config["chat_template"];
    if (!source.raw().is_array()) return source.value_or<std::string>("");
    for (const json_field& entry : source.elements())
        if (entry["name"].as<std::string_view>() == "default") return entry["template"].as<std::string>();
    return "";
}

/// Completes a vocabulary from whichever of the files are in `folder`. Throws file_error or unsupported_error.
inline void read_tokenizer_configs(const std::filesystem::path& folder, vocabulary& vocab) {
    for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                             "chat_template.jinja", "generation_config.json", "config.json"})
        if (is_present(folder / name)) vocab.files.push_back((folder / name).string());
    const json_field config = read_json_if_present(folder / "tokenizer_config.json");
    read_extra_tokens(config, read_json_if_present(folder / "added_tokens.json"), vocab);
    vocab.chat_template = read_chat_template(folder, config);

    if (vocab.eos) add_stop_token(vocab.stop_tokens, *vocab.eos);
    for (const json_field& names : {read_json_if_present(folder / "special_tokens_map.json"), config}) {
        if (const auto bos = named_token(names["bos_token"], vocab)) vocab.bos = bos;
        if (const auto eos = named_token(names["eos_token"], vocab)) vocab.eos = eos;
    }
    for (const char* name : {"generation_config.json", "config.json"}) {
        const json_field ids = read_json_if_present(folder / name);
        for (const token id : listed_ids(ids["bos_token_id"], vocab)) vocab.bos = vocab.bos.value_or(id);
        for (const token id : listed_ids(ids["eos_token_id"], vocab)) {
            vocab.eos = vocab.eos.value_or(id);
            add_stop_token(vocab.stop_tokens, id);
        }
    }
    vocab.defaults = read_generation_defaults(read_generation_config(folder));
    for (const std::string_view usual : {"<|endoftext|>", "<|end_of_text|>", "</s>"})
        if (!vocab.eos) vocab.eos = search_pieces(vocab, usual);
    if (vocab.eos) add_stop_token(vocab.stop_tokens, *vocab.eos);
    vocab.add_bos = vocab.bos && config["add_bos_token"].value_or(vocab.add_bos);
    vocab.add_eos = vocab.eos && config["add_eos_token"].value_or(vocab.add_eos);
}

}  // namespace weft::detail
