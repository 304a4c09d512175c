// Decides what becomes of the tensors that no parameter uses. One inside a layer means that the maths differs.
#pragma once

#include <weft/llm/checkpoint/tensor_finder.hpp>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The finder and the family must outlive it.
class unused_tensors {
    using names = std::set<std::string, std::less<>>;

public:
    unused_tensors(const tensor_finder& finder, const family_entry& family, const family_choice& choice, names used,
                   std::vector<std::string> unread)
        : finder_(finder),
          family_(family),
          by_config_(choice.by_config),
          used_(std::move(used)),
          unread_(std::move(unread)) {
        if (finder.is_packed())
            for (const std::string& bias : unused_biases(finder.file().tensors)) used_.insert(bias);
    }

    /// Counts a parameter in. `source` is null if the file lacks it.
    void add(const nn::tensor_name& name, const parameter_source* source) {
        if (source != nullptr) list_tensors(*source, used_);
        for (const nn::stored_form& form : name.forms) {
            if (form.in != finder_.file().dialect()) continue;
            if (form.spare) used_.insert(form.name);
            modules_.emplace(module_of(finder_.core(form.name)));
        }
    }

    /// Throws unsupported_error for a tensor that could change the output. As transformers does, it leaves out one that
    /// belongs to no module of the model, as a trainer's value head does, and that gets a note.
    void check(std::vector<std::string>& notes, std::vector<std::string>& skipped) const {
        if (finder_.file().turbomind) return;  // that format's reader has refused its own strays
        std::vector<const stored_tensor*> outside;
        for (const stored_tensor& tensor : finder_.file().tensors.tensors()) {
            const std::string_view name = finder_.core(tensor.name);
            // Older checkpoints hold frequencies that follow from the config.
            if (used_.contains(tensor.name) || (by_config_ && name.ends_with(".inv_freq"))) continue;
            if (describes_quantisation(tensor)) continue;
            if (is_expected(name))
                skipped.push_back(tensor.name);
            else if (by_config_ && !is_inside(name))
                outside.push_back(&tensor);
            else
                fail<unsupported_error>(tensor.path(), ": ", tensor_field(tensor.name),
                                        " is no part of this model, and leaving it out could change the output");
        }
        if (outside.empty()) return;
        const std::string more = outside.size() > 1 ? message(" and ", outside.size() - 1, " more") : "";
        notes.push_back(message(outside.front()->path(), ": ", tensor_field(outside.front()->name), more,
                                ": left out as no part of the model that config.json describes"));
    }

private:
    /// Up to a layer's number, or else all but the last word.
    static std::string_view module_of(std::string_view name) {
        for (std::size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
            const std::size_t end = name.find_first_not_of("0123456789", dot + 1);
            if (end != name.npos && end > dot + 1 && name[end] == '.') return name.substr(0, end);
        }
        return name.substr(0, name.rfind('.'));
    }

    /// Whether it only goes with a quantised matrix that is in use, and changes none of its values.
    [[nodiscard]] bool describes_quantisation(const stored_tensor& tensor) const {
        if (scales_activations(tensor.name)) return true;
        const auto follows = [&](std::string_view ending, std::string_view used) {
            return tensor.name.ends_with(ending) &&
                   used_.contains(message(tensor.name.substr(0, tensor.name.size() - ending.size()), used));
        };
        if (follows("_shape", "_packed") || (finder_.file().gguf && follows(".scale", ".weight"))) return true;
        return follows("_zero_point", "_scale") &&
               std::ranges::all_of(tensor.bytes, [](std::byte part) { return part == std::byte{}; });
    }

    [[nodiscard]] bool is_inside(std::string_view name) const {
        for (std::size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1))
            if (modules_.contains(name.substr(0, dot))) return true;
        return false;
    }

    [[nodiscard]] bool is_expected(std::string_view name) const {
        if (std::ranges::any_of(unread_, [&](const std::string& start) { return name.starts_with(start); }))
            return true;
        return !finder_.file().gguf && std::ranges::any_of(family_.unused, [&](std::string_view text) {
            return text.starts_with('.') ? name.ends_with(text) : name.starts_with(text);
        });
    }

    const tensor_finder& finder_;
    const family_entry& family_;
    bool by_config_;
    names used_, modules_;
    std::vector<std::string> unread_;  // the starts of names that the settings excuse
};

}  // namespace weft::detail::inline WEFT_ISA
