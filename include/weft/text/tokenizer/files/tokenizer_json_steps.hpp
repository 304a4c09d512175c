// Walks the stages of a tokenizer.json, and reads the last of them, which puts special tokens around texts.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/json.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

[[noreturn]] inline void refuse_setting(const json_field& setting) {
    setting.refuse<unsupported_error>("is ", printable(setting.raw().dump()), ", which is not supported");
}

/// Refuses a setting unless it is missing, null or the one value that weft supports.
inline void require_setting(const json_field& setting, const nlohmann::json& supported) {
    if (setting && setting.raw() != supported) refuse_setting(setting);
}

/// The steps of a stage in order, with each "Sequence" replaced by what it lists under `list_key`.
inline std::vector<json_field> steps_of(const json_field& stage, std::string_view list_key) {
    if (!stage) return {};
    if (stage["type"].as<std::string_view>() != "Sequence") return {stage};
    std::vector<json_field> steps;
    for (const json_field& part : stage[list_key].elements())
        for (json_field& step : steps_of(part, list_key)) steps.push_back(std::move(step));
    return steps;
}

inline json_field ids_of_special(const json_field& step, const json_field& part) {
    return step["special_tokens"][part["SpecialToken"]["id"].as<std::string_view>()]["ids"];
}

/// Supports at most one token on each side of the text.
inline void read_single_template(const json_field& step, vocabulary& vocab) {
    bool after_text = false;
    for (const json_field& part : step["single"].elements()) {
        if (part["Sequence"] && !std::exchange(after_text, true)) continue;
        const json_field ids = ids_of_special(step, part);
        std::optional<token>& side = after_text ? vocab.eos : vocab.bos;
        if (side || ids.size() != 1) refuse_setting(step["single"]);
        side = ids.at(0).as<token>();
    }
}

/// Nothing, unless it has each text once, and no tokens but those that go around a single text.
inline std::vector<vocabulary::input_part> read_pair_template(const json_field& step, const vocabulary& vocab) {
    using enum vocabulary::input_part::content;
    std::vector<vocabulary::input_part> parts;
    for (const json_field& part : step["pair"].elements()) {
        if (const json_field text = part["Sequence"]) {
            const bool first = text["id"].as<std::string_view>() == "A";
            parts.push_back({first ? first_text : second_text, text["type_id"].value_or<token>(0)});
            continue;
        }
        const json_field ids = ids_of_special(step, part);
        const token id = ids.size() == 1 ? ids.at(0).as<token>() : no_token;
        if (id != vocab.bos && id != vocab.eos) return {};
        parts.push_back({id == vocab.bos ? bos : eos, part["SpecialToken"]["type_id"].value_or<token>(0)});
    }
    for (const auto text : {first_text, second_text})
        if (std::ranges::count(parts, text, &vocabulary::input_part::is) != 1) return {};
    return parts;
}

inline void read_post_processor(const json_field& stage, vocabulary& vocab) {
    vocab.has_post_processor = static_cast<bool>(stage);
    for (const json_field& step : steps_of(stage, "processors")) {
        const auto type = step["type"].as<std::string_view>();
        if (type == "ByteLevel") continue;  // it only moves offsets
        if (type == "TemplateProcessing") {
            read_single_template(step, vocab);
            vocab.pair_layout = read_pair_template(step, vocab);
        } else if ((type == "BertProcessing" || type == "RobertaProcessing") && !vocab.bos && !vocab.eos) {
            vocab.bos = step["cls"].at(1).as<token>();
            vocab.eos = step["sep"].at(1).as<token>();
            vocab.pair_layout = type == "BertProcessing" ? separated_pair() : doubly_separated_pair();
        } else {
            refuse_setting(step["type"]);
        }
    }
    vocab.add_bos = vocab.bos.has_value();
    vocab.add_eos = vocab.eos.has_value();
}

}  // namespace weft::detail
