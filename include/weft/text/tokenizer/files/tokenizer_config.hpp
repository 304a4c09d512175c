// Reads what a Hugging Face folder keeps beside its tokenizer: more tokens, their roles, and the chat template.
#pragma once

#include <weft/core/limits.hpp>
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

/// The template with a given name, or "". A model's only template is named "default".
inline std::string read_chat_template(const tokenizer_configs& configs, const std::string& name = "default") {
    const auto usual = configs.folder / "chat_template.jinja";
    const auto file = name == "default" ? usual : configs.folder / "additional_chat_templates" / (name + ".jinja");
    if (is_present(file)) return read_plain_text(file);
    if (is_present(usual)) return "";
    json_field source = configs.config["chat_template"];
    if (!source) source = read_json_if_present(configs.folder / "chat_template.json")["chat_template"];
    if (source.raw().is_object()) return source[name].value_or<std::string>("");
    if (!source.raw().is_array()) return name == "default" ? source.value_or<std::string>("") : "";
    for (const json_field& entry : source.elements())
        if (entry["name"].as<std::string_view>() == name) return entry["template"].as<std::string>();
    return "";
}

/// Obeys `add_prefix_space` and `legacy`. Where they are not written, the tokenizer's own file decides.
inline void read_space_prefix(const tokenizer_configs& configs, vocabulary& vocab) {
    using enum vocabulary::space_prefix;
    const tokenizer_class* opener = configs.opener(vocab.kind);
    if (vocab.kind == vocabulary::scheme::wordpiece || (opener == nullptr && !follows_sentencepiece(vocab))) return;
    const json_field wanted = configs.config["add_prefix_space"];
    const json_field legacy = configs.config["legacy"];
    if (!wanted.value_or(vocab.prefix != none)) {
        vocab.prefix = none;
    } else if (vocab.kind == vocabulary::scheme::byte_level) {
        if (wanted && opener != nullptr && opener->pattern != gpt2_pattern) refuse_setting(wanted);  // before each word
        vocab.prefix = if_missing;
    } else if (vocab.kind == vocabulary::scheme::unigram) {
        if (vocab.prefix == none) vocab.prefix = always;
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
        if (configs.generation[key]) return listed_ids(configs.generation[key], vocab);
        return listed_ids(configs.model[key] ? configs.model[key] : configs.model["text_config"][key], vocab);
    };
    for (const token id : ids("bos_token_id")) vocab.bos = vocab.bos.value_or(id);
    for (const token id : ids("eos_token_id")) {
        vocab.eos = vocab.eos.value_or(id);
        add_stop_token(vocab.stop_tokens, id);
    }
    for (const std::string_view usual : {"<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>"})
        if (!vocab.eos) vocab.eos = search_pieces(vocab, usual);
    for (const auto& end : {vocab.eos, vocab.template_eos})
        if (end) add_stop_token(vocab.stop_tokens, *end);
}

/// A tokenizer with no limit has a huge number for it.
inline void read_cutting(const json_field& config, vocabulary& vocab) {
    const nlohmann::json& most = config["model_max_length"].raw();
    if (most.is_number() && most.get<double>() >= 1 && most.get<double>() < static_cast<double>(most_context))
        vocab.max_length = most.get<std::size_t>();
    if (const json_field side = config["truncation_side"]) vocab.cuts_start = side.raw() == "left";
}

/// Gives a WordPiece vocabulary the special tokens of its class, and puts two of them around text.
inline void give_wordpiece_roles(const special_names& names, vocabulary& vocab) {
    token_editor editor(vocab);
    const auto special = [&](std::string_view name, token_type type) {
        const std::optional<token> id = editor.find(name);
        if (id && editor.matching(*id) == nullptr) editor.mark({.id = *id}, type);
        return id;
    };
    const auto needed = [&](std::string_view key, std::string_view usual, token_type type) {
        const std::string_view name = names.role(key, usual);
        const std::optional<token> id = special(name, type);
        if (!id) fail<file_error>(vocab.source, ": lacks ", excerpt(name), ", which WordPiece needs as its ", key);
        return *id;
    };
    if (!vocab.unknown) vocab.unknown = needed("unk_token", "[UNK]", token_type::unknown);
    const token end = needed("sep_token", "[SEP]", token_type::control);
    vocab.bos = needed("cls_token", "[CLS]", token_type::control);
    vocab.eos = end;
    special(vocab.wordpiece.pad, token_type::control);
    special(vocab.wordpiece.mask, token_type::control);
    vocab.stop_tokens = {end};
    vocab.add_bos = vocab.add_eos = vocab.has_post_processor = true;
    vocab.pair_layout = separated_pair();
}

/// Where a key is not written, the tokenizer's own file decides.
inline void read_wordpiece_config(const tokenizer_configs& configs, vocabulary& vocab) {
    vocabulary::wordpiece_rules& rules = vocab.wordpiece;
    const special_names names(configs.config, configs.older("special_tokens_map.json"), nullptr);
    rules.pad = std::string(names.role("pad_token", rules.pad));
    rules.mask = std::string(names.role("mask_token", rules.mask));
    const bool bare_list = !vocab.unknown;  // a vocab.txt, which has no rules of its own
    const std::string_view named = tokenizer_class_name(configs.config, configs.model);
    const bool known = configs.opener(vocab.kind) != nullptr;
    if (!known && !named.empty()) {
        if (!bare_list) return;
        fail<unsupported_error>(vocab.source, ": is for the tokenizer_class ", excerpt(named), ", but only that of ",
                                usual_wordpiece_class, " is supported; use the model's tokenizer.json");
    }
    rules.lowercase = configs.config["do_lower_case"].value_or(rules.lowercase);
    rules.space_ideographs = configs.config["tokenize_chinese_chars"].value_or(rules.space_ideographs);
    if (const json_field strip = configs.config["strip_accents"]; strip.exists())
        rules.strip_accents = strip ? std::optional(strip.as<bool>()) : std::nullopt;
    if (bare_list || (known && !vocab.has_post_processor)) give_wordpiece_roles(names, vocab);
}

/// Completes a vocabulary from the documents beside it. Throws file_error or unsupported_error.
inline void apply_configs(const tokenizer_configs& configs, vocabulary& vocab) {
    if (vocab.kind == vocabulary::scheme::unigram && configs.opener(vocab.kind) != nullptr)
        take_xlm_roberta_rules(vocab);
    read_config_tokens(configs, vocab);
    read_config_ids(configs, vocab);
    read_space_prefix(configs, vocab);
    read_mistral_fix(configs, vocab);
    read_cutting(configs.config, vocab);
    if (vocab.kind == vocabulary::scheme::wordpiece) read_wordpiece_config(configs, vocab);
    vocab.chat_template = read_chat_template(configs);
    vocab.tool_template = read_chat_template(configs, "tool_use");
    vocab.defaults = read_generation_defaults(configs.generation);
    if (vocab.has_post_processor) return;
    vocab.add_bos = vocab.bos && configs.config["add_bos_token"].value_or(vocab.add_bos);
    vocab.add_eos = vocab.eos && configs.config["add_eos_token"].value_or(vocab.add_eos);
}

}  // namespace weft::detail
