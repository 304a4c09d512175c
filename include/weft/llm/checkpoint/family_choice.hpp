// Finds which of some families a checkpoint is of, and under which of its names.
#pragma once

#include <weft/llm/checkpoint/checkpoint.hpp>
#include <weft/llm/checkpoint/family_entry.hpp>

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace weft::detail {

struct family_choice {
    std::size_t index;  // in the list
    nn::family_name name;
    bool by_config;  // config.json named it, and so holds its settings
};

inline std::string_view name_in(nn::dialect files, const nn::family_name& name) {
    if (files == nn::dialect::gguf) return name.gguf;
    return name.marker.empty() ? name.transformers : "";
}

inline bool has_marker(const checkpoint& file, const nn::family_name& name) {
    if (name.marker.empty() || (name.transformers.empty() && file.config)) return false;
    return std::ranges::any_of(file.tensors.tensors(),
                               [&](const auto& one) { return one.name.starts_with(name.marker); });
}

[[noreturn]] inline void refuse_family(const checkpoint& file, std::span<const family_entry> families) {
    std::vector<std::string_view> names;
    std::string known;
    for (const family_entry& family : families) {
        for (const nn::family_name& one : family.names) {
            const std::string_view name = name_in(file.dialect(), one);
            if (name.empty() || std::ranges::find(names, name) != names.end()) continue;
            known += message(names.empty() ? "" : ", ", name);
            names.push_back(name);
        }
    }
    const std::string rest = message(". This program opens ", known, ". To add a family, see weft's docs/extending.md");
    if (file.gguf || file.config)
        fail<unsupported_error>(file.settings_path(), file.gguf ? ": key general.architecture" : ": model_type",
                                " is \"", printable(file.architecture()), "\", which weft does not run yet", rest);
    fail<unsupported_error>(file.path, ": has no config.json to name its architecture, and its tensors are of no ",
                            "family that is known", rest);
}

/// Throws unsupported_error if none of the families knows it.
inline family_choice choose_family(const checkpoint& file, std::span<const family_entry> families) {
    const nn::dialect files = file.dialect();
    const auto first = [&](const auto& matches, bool by_config) -> std::optional<family_choice> {
        for (std::size_t i = 0; i < families.size(); ++i)
            for (const nn::family_name& name : families[i].names)
                if (families[i].has(files) && matches(name)) return family_choice{i, name, by_config};
        return std::nullopt;
    };
    const bool folder = files == nn::dialect::transformers;
    std::optional<family_choice> found;
    if (folder) found = first([&](const nn::family_name& name) { return has_marker(file, name); }, false);
    if (!found && (file.gguf || file.config)) {
        const std::string named = file.architecture();
        found =
            first([&](const nn::family_name& name) { return !named.empty() && name_in(files, name) == named; }, folder);
    }
    // The other formats are each made for one family.
    if (!folder && !file.gguf) found = first([](const nn::family_name& /*name*/) { return true; }, false);
    if (!found) refuse_family(file, families);
    return *found;
}

}  // namespace weft::detail
