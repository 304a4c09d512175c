// PEFT's adapter_config.json: which modules it adapts, with what rank and scale, and what weft must refuse of it.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/json.hpp>

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// A regular expression that must match all of a module's name. Errors name the field that it came from.
class module_pattern {
public:
    module_pattern(const std::string& expression, json_field field) : field_(std::move(field)) {
        if (expression.size() > limits::pattern_bytes)
            field_.refuse("is a pattern above the limit of ", limits::pattern_bytes, " bytes");
        int status = 0;
        PCRE2_SIZE offset = 0;
        code_.reset(pcre2_compile_8(reinterpret_cast<PCRE2_SPTR8>(expression.data()), expression.size(),
                                    PCRE2_ANCHORED | PCRE2_ENDANCHORED, &status, &offset, nullptr),
                    pcre2_code_free_8);
        if (code_ == nullptr) field_.refuse("is no regular expression");
    }

    [[nodiscard]] bool matches(std::string_view module) const {
        const std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)> found(
            pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
        const std::unique_ptr<pcre2_match_context_8, void (*)(pcre2_match_context_8*)> bounds(
            pcre2_match_context_create_8(nullptr), pcre2_match_context_free_8);
        if (!found || !bounds) throw std::bad_alloc();
        pcre2_set_match_limit_8(bounds.get(), static_cast<std::uint32_t>(limits::match_steps));
        const int status = pcre2_match_8(code_.get(), reinterpret_cast<PCRE2_SPTR8>(module.data()), module.size(), 0, 0,
                                         found.get(), bounds.get());
        if (status < PCRE2_ERROR_NOMATCH) field_.refuse("takes too many steps to match ", printable(module));
        return status >= 0;
    }

    [[nodiscard]] const json_field& field() const { return field_; }

private:
    json_field field_;
    std::shared_ptr<pcre2_code_8> code_;
};

/// `target_modules` or `exclude_modules`: one regular expression, or a list of the last parts of names.
class module_choice {
public:
    explicit module_choice(const json_field& field) {
        if (!field.raw().is_string())
            endings_ = field.value_or(std::vector<std::string>());
        else if (const auto expression = field.as<std::string>(); lower_case(expression) == "all-linear")
            pattern_.emplace(".*", field);
        else
            pattern_.emplace(expression, field);
        std::sort(endings_.begin(), endings_.end());
    }

    [[nodiscard]] bool is_empty() const { return !pattern_ && endings_.empty(); }
    /// Whether the expression matches, or the list has the whole name.
    [[nodiscard]] bool names(std::string_view module) const {
        return pattern_ ? pattern_->matches(module) : std::binary_search(endings_.begin(), endings_.end(), module);
    }
    [[nodiscard]] bool has(std::string_view module) const {
        if (names(module)) return true;
        const std::size_t dot = module.find('.');
        return !pattern_ && dot != module.npos && has(module.substr(dot + 1));
    }

private:
    std::optional<module_pattern> pattern_;
    std::vector<std::string> endings_;
};

/// Throws file_error, or unsupported_error for a setting that makes it more than plain LoRA.
class peft_config {
public:
    explicit peft_config(const std::filesystem::path& path)
        : text_(read_text_file(path, most_bytes)),
          root_(checked(parse_json(text_, path.string()))),
          targets_(root_["target_modules"]),
          excluded_(root_["exclude_modules"]),
          ranks_(patterns_of("rank_pattern")),
          alphas_(patterns_of("alpha_pattern")) {
        const json_field layers = root_["layers_to_transform"];
        if (layers.raw().is_number())
            layers_.push_back(message(layers.as<std::size_t>()));
        else
            for (const json_field& layer : layers.elements()) layers_.push_back(message(layer.as<std::size_t>()));
    }

    [[nodiscard]] const std::string& path() const { return root_.path(); }
    [[nodiscard]] bool saves_modules() const { return is_set(root_["modules_to_save"]); }

    /// Whether PEFT would give this module an adapter. With no targets it goes by the model's type, and so may.
    [[nodiscard]] bool adapts(std::string_view module) const {
        if (excluded_.has(module)) return false;
        if (targets_.is_empty() || targets_.names(module)) return true;
        if (!targets_.has(module)) return is_tied_twin(module);
        return layers_.empty() || std::find(layers_.begin(), layers_.end(), layer_of(module)) != layers_.end();
    }

    [[nodiscard]] std::size_t rank(std::string_view module) const {
        return setting(ranks_, "r", module).value_or(std::size_t{8});
    }

    /// What the product of the module's two factors is multiplied by.
    [[nodiscard]] float scale(std::string_view module) const {
        const double alpha = setting(alphas_, "lora_alpha", module).value_or(8.0F);
        const auto r = static_cast<double>(rank(module));
        return static_cast<float>(alpha / (root_["use_rslora"].value_or(false) ? std::sqrt(r) : r));
    }

private:
    // Each pattern is tried on each module, and looked for in the text. These keep both within seconds.
    static constexpr std::size_t most_bytes = std::size_t{4} << 20, most_matches = std::size_t{1} << 23;

    /// As Python's truth.
    static bool is_set(const json_field& field) {
        const nlohmann::json& value = field.raw();
        if (value.is_boolean()) return value.get<bool>();
        if (value.is_number()) return value.get<double>() != 0;
        return value.is_string() ? !field.as<std::string_view>().empty() : !value.empty();
    }

    static json_field checked(json_field root) {
        if (const json_field type = root["peft_type"]; type.as<std::string>() != "LORA")
            type.refuse<unsupported_error>("is ", printable(type.as<std::string>()), ", but weft applies only LORA");
        check_start(root["init_lora_weights"]);
        constexpr auto variants =
            std::to_array<std::string_view>({"lora_bias", "trainable_token_indices", "alora_invocation_tokens",
                                             "invocation_string", "layer_replication", "target_parameters"});
        // These only say how training started, or where tensors were kept.
        constexpr auto harmless =
            std::to_array<std::string_view>({"use_rslora", "runtime_config", "eva_config", "loftq_config",
                                             "corda_config", "astra_config", "lora_ga_config"});
        for (const auto& [key, field] : root.members()) {
            // PEFT names the switch of each new variant in one of these two ways.
            const bool is_variant = key.starts_with("use_") || key.ends_with("_config") ||
                                    std::find(variants.begin(), variants.end(), key) != variants.end();
            if (is_variant && is_set(field) && std::find(harmless.begin(), harmless.end(), key) == harmless.end())
                field.refuse<unsupported_error>("is set, but weft applies only plain LoRA; merge this adapter into ",
                                                "its base model first, as PEFT's merge_and_unload does");
        }
        return root;
    }

    /// With the other ways, PEFT changes the base model's own weights whenever it loads the adapter.
    static void check_start(const json_field& start) {
        if (!start.raw().is_string()) return;
        const std::string way = lower_case(start.as<std::string>());
        if (way != "gaussian" && way != "eva" && way != "orthogonal")
            start.refuse<unsupported_error>("is ", printable(way), ", which changes the base model's weights too; ",
                                            "have PEFT save the adapter with path_initial_model_for_weight_conversion");
    }

    /// In the order of the file, since the first that matches counts.
    [[nodiscard]] std::vector<module_pattern> patterns_of(std::string_view name) const {
        const auto members = root_[name].members();
        if (members.size() > limits::adapter_patterns)
            root_[name].refuse("has ", members.size(), " patterns, but the limit is ", limits::adapter_patterns);
        const std::size_t start = text_.find(message('"', name, '"'));
        std::vector<std::pair<std::size_t, std::size_t>> places;
        places.reserve(members.size());
        for (const auto& member : members)
            places.emplace_back(text_.find(nlohmann::json(member.first).dump(), start), places.size());
        std::sort(places.begin(), places.end());
        std::vector<module_pattern> patterns;
        for (const auto& place : places) {
            const auto& [key, field] = members[place.second];
            patterns.emplace_back(message(R"((.*\.)?()", key, ')'), field);
        }
        return patterns;
    }

    [[nodiscard]] json_field setting(const std::vector<module_pattern>& patterns, std::string_view usual,
                                     std::string_view module) const {
        for (const module_pattern& pattern : patterns) {
            if (++matches_ > most_matches)
                root_.refuse("has so many patterns that they need more than the limit of ", most_matches, " matches");
            if (pattern.matches(module)) return pattern.field();
        }
        return root_[usual];
    }

    /// The first part of the name that is a number, or "".
    static std::string_view layer_of(std::string_view module) {
        const std::size_t dot = module.find('.');
        if (dot == module.npos) return "";
        if (dot > 0 && module.find_first_not_of("0123456789") == dot) return module.substr(0, dot);
        return layer_of(module.substr(dot + 1));
    }

    /// With that setting, an adapter of the embeddings serves the head too, and the other way round.
    [[nodiscard]] bool is_tied_twin(std::string_view module) const {
        return root_["ensure_weight_tying"].value_or(false) && layer_of(module).empty();
    }

    std::string text_;
    json_field root_;
    module_choice targets_, excluded_;
    std::vector<module_pattern> ranks_, alphas_;
    std::vector<std::string> layers_;  // in decimal; none for all
    mutable std::size_t matches_ = 0;
};

}  // namespace weft::detail
