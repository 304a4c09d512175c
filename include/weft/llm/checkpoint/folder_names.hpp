// Which of a Hugging Face folder's tensors transformers gives to a model, and under which names it finds them.
#pragma once

#include <weft/io/tensor_file.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace weft::detail {

/// The outline of a family's class in transformers. Each name ends in its dot.
struct folder_names {
    std::string_view base;                   // the module that holds all but the head
    std::string_view layers;                 // the list of layers, within it
    std::array<std::string_view, 3> others;  // the embedding and the last norm, within it, and the head

    /// How the file spells a parameter. A base model that was saved alone lacks `base`, and a model that was saved
    /// inside a wrapper has it once more. A packed matrix counts as its `.weight`.
    [[nodiscard]] std::string stored(const tensor_file& file, std::string_view parameter) const {
        for (const std::string& name :
             {std::string(parameter), std::string(without_base(parameter)), message(base, parameter)}) {
            const bool packed =
                name.ends_with(".weight") && file.find(name.substr(0, name.rfind('.')) + ".qweight") != nullptr;
            if (packed || file.find(name) != nullptr) return name;
        }
        return std::string(parameter);
    }

    /// Whether a tensor belongs to no module of a model with that many layers, as a trainer's value head does.
    [[nodiscard]] bool is_outside(std::string_view tensor, std::size_t layer_count) const {
        const std::string_view name = without_base(without_base(tensor));
        if (!name.starts_with(layers))
            return std::ranges::none_of(others, [&](std::string_view other) { return name.starts_with(other); });
        std::size_t layer = 0;
        const auto parsed = std::from_chars(name.data() + layers.size(), name.data() + name.size(), layer);
        return parsed.ec == std::errc() && layer >= layer_count;
    }

    /// A sentence on the tensors that are outside, if there are any.
    [[nodiscard]] std::vector<std::string> notes(const tensor_file& file, std::size_t layer_count) const {
        std::vector<const stored_tensor*> outside;
        for (const stored_tensor& tensor : file.tensors())
            if (is_outside(tensor.name, layer_count) && !tensor.name.ends_with(".inv_freq")) outside.push_back(&tensor);
        if (outside.empty()) return {};
        const std::string more = outside.size() > 1 ? message(" and ", outside.size() - 1, " more") : "";
        return {message(outside.front()->path(), ": ", tensor_field(outside.front()->name), more,
                        ": left out as no part of the model that config.json describes")};
    }

private:
    [[nodiscard]] std::string_view without_base(std::string_view name) const {
        return name.starts_with(base) ? name.substr(base.size()) : name;
    }
};

}  // namespace weft::detail
