// Reads what a Hugging Face folder keeps beside its tokenizer: more tokens, their roles, and the chat template.
#pragma once

#include <weft/io/files/paths.hpp>
#include <weft/io/files/text_file.hpp>
#include <weft/io/json.hpp>
#include <weft/text/generation_config.hpp>
#include <weft/text/tokenizer/files/config_tokens.hpp>
#include <weft/text/tokenizer/files/tokenizer_class.hpp>
#include <weft/text/tokenizer/files/tokenizer_json.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/split_patterns.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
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

inline std::optional<token> search_pieces(const vocabulary& vocab, std::string_view piece) {
    for (std::size_t id = 0; id < vocab.pieces.size() && !piece.empty(); ++id)
        if (vocab.pieces[id] == piece) return static_cast<token>(id);
    return std::nullopt;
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

/// The documents beside a tokenizer. One that is missing is null. Throws file_error.
struct tokenizer_configs {
    std::filesystem::path folder;
    json_field config, model, generation;

    explicit tokenizer_configs(std::filesystem::path place)
        : folder(std::move(place)),
          config(read_json_if_present(folder / "tokenizer_config.json")),
          model(read_json_if_present(folder / "config.json")),
          generation(read_generation_config(folder)) {}

    /// The class that transformers would open such a vocabulary with, or null for the generic one.
    [[nodiscard]] const tokenizer_class* opener(vocabulary::scheme kind) const {
        return find_tokenizer_class(tokenizer_class_name(config, model), kind);
    }

    /// special_tokens_map.json or added_tokens.json. Neither counts once the config has an `added_tokens_decoder`.
    [[nodiscard]] json_field older(const char* name) const {
        if (config["added_tokens_decoder"].exists()) return {nullptr, name};
        return read_json_if_present(folder / name);
    }
};

inline std::string read_chat_template(const tokenizer_configs& configs) {
    if (const auto file = configs.folder / "chat_template.jinja"; is_present(file)) return read_plain_text(file);
    const json_field source = configs.config["chat_template"];
    if (source.raw().is_object()) return source["default"].value_or<std::string>("");
    if (!source.raw().is_array()) return source.value_or<std::string>("");
    for (const json_field& entry : source.elements())
        if (entry["name"].as<std::string_view>() == "default") return entry["template"].as<std::string>();
    return "";
}

/// Obeys `add_prefix_space` and `legacy`. Where they are not written, the tokenizer's own file decides.
inline void read_space_prefix(const tokenizer_configs& configs, vocabulary& vocab) {
    using enum vocabulary::space_prefix;
    const tokenizer_class* opener = configs.opener(vocab.kind);
    if (opener == nullptr && vocab.scores.empty()) return;
    const json_field wanted = configs.config["add_prefix_space"];
    const json_field legacy = configs.config["legacy"];
    if (!wanted.value_or(vocab.prefix != none)) {
        vocab.prefix = none;
    } else if (vocab.kind == vocabulary::scheme::byte_level) {
        if (wanted && opener != nullptr && opener->pattern != gpt2_pattern) refuse_setting(wanted);  // before each word
        vocab.prefix = if_missing;
    } else if (!legacy.value_or(vocab.prefix == always || vocab.prefix == if_missing)) {
        vocab.prefix = first_if_missing;
    } else if (vocab.prefix != always) {
        vocab.prefix = if_missing;
    }
}

/// Some Mistral folders from before transformers 5 have the wrong pattern, and ask for the right one in its place.
inline void read_mistral_fix(const tokenizer_configs& configs, vocabulary& vocab) {
    if (!is_mistral(configs.model) || !configs.config["fix_mistral_regex"].value_or(false)) return;
    const auto version = configs.model["transformers_version"].value_or<std::string_view>("");
    const bool old = parse_digits(version.substr(0, version.find('.')), 10).value_or(0) < 5;
    if (old && vocab.pieces.size() > 100'000 && !vocab.split_patterns.empty())
        vocab.split_patterns.front() = {std::string(tekken_pattern)};
}

/// A named token takes its role, unless a post-processor puts another around plain text. Then only templates get it.
inline void give_role(std::optional<token> named, bool settled, std::optional<token>& role,
                      std::optional<token>& in_templates) {
    if (!named || named == role) return;
    if (settled)
        in_templates = named;
    else
        role = named;
}

inline void read_config_tokens(const tokenizer_configs& configs, vocabulary& vocab) {
    const tokenizer_class* opener = configs.opener(vocab.kind);
    const special_names names(configs.config, configs.older("special_tokens_map.json"), opener);
    config_token_reader reader(vocab, opener);
    reader.read_decoder(configs.config["added_tokens_decoder"]);
    reader.read_older_list(configs.older("added_tokens.json"), names);
    const auto [bos, eos] = reader.read_names(names);
    if (vocab.eos) add_stop_token(vocab.stop_tokens, *vocab.eos);
    give_role(bos, vocab.has_post_processor && vocab.add_bos, vocab.bos, vocab.template_bos);
    give_role(eos, vocab.has_post_processor && vocab.add_eos, vocab.eos, vocab.template_eos);
}

/// generation_config.json's ids take the place of config.json's, which are often a class's defaults.
inline void read_config_ids(const tokenizer_configs& configs, vocabulary& vocab) {
    const auto ids = [&](std::string_view key) {
        return listed_ids(configs.generation[key] ? configs.generation[key] : configs.model[key], vocab);
    };
    for (const token id : ids("bos_token_id")) vocab.bos = vocab.bos.value_or(id);
    for (const token id : ids("eos_token_id")) {
        vocab.eos = vocab.eos.value_or(id);
        add_stop_token(vocab.stop_tokens, id);
    }
    for (const std::string_view usual : {"<|endoftext|>", "<|end_of_text|>", "</s>"})
        if (!vocab.eos) vocab.eos = search_pieces(vocab, usual);
    for (const auto& end : {vocab.eos, vocab.template_eos})
        if (end) add_stop_token(vocab.stop_tokens, *end);
}

/// Completes a vocabulary from the documents beside it. Throws file_error or unsupported_error.
inline void apply_configs(const tokenizer_configs& configs, vocabulary& vocab) {
    read_config_tokens(configs, vocab);
    read_config_ids(configs, vocab);
    read_space_prefix(configs, vocab);
    read_mistral_fix(configs, vocab);
    vocab.chat_template = read_chat_template(configs);
    vocab.defaults = read_generation_defaults(configs.generation);
    if (vocab.has_post_processor) return;
    vocab.add_bos = vocab.bos && configs.config["add_bos_token"].value_or(vocab.add_bos);
    vocab.add_eos = vocab.eos && configs.config["add_eos_token"].value_or(vocab.add_eos);
}

}  // namespace weft::detail
