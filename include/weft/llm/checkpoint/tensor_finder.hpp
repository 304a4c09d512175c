// Finds a parameter in a checkpoint, by the forms that its name lists, and undoes what its file did to it.
#pragma once

#include <weft/llm/checkpoint/checkpoint.hpp>
#include <weft/llm/checkpoint/family_choice.hpp>
#include <weft/llm/checkpoint/tensors/packed_checkpoint.hpp>
#include <weft/llm/checkpoint/tensors/tensor_part.hpp>
#include <weft/llm/checkpoint/turbomind_tensors.hpp>

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

struct found_parameter {
    parameter_source source;
    nn::stored_form form;
};

/// The checkpoint must outlive it.
class tensor_finder {
public:
    tensor_finder(const checkpoint& file, const nn::frame_names& frame, const family_choice& choice)
        : file_(file), packed_(choice.by_config ? packed_settings_of(file) : std::nullopt) {
        if (file.dialect() != nn::dialect::transformers) return;
        wrappers_.push_back(message(frame.base, '.'));
        if (!choice.name.section.empty()) wrappers_.emplace_back("language_model.");
        for (const stored_tensor& tensor : file.tensors.tensors()) by_core_.emplace(core(tensor.name), &tensor);
    }

    [[nodiscard]] const checkpoint& file() const { return file_; }
    [[nodiscard]] bool is_packed() const { return packed_.has_value(); }

    /// A name without the modules around the model. As in transformers, a base model that was saved alone lacks them,
    /// and one that was saved inside a wrapper has more.
    [[nodiscard]] std::string_view core(std::string_view name) const {
        for (const std::string& wrapper : wrappers_)
            if (name.starts_with(wrapper)) return core(name.substr(wrapper.size()));
        return name;
    }

    /// Those that a reader may take.
    [[nodiscard]] std::vector<nn::stored_form> forms_of(const nn::tensor_name& name) const {
        std::vector<nn::stored_form> forms;
        for (const nn::stored_form& form : name.forms)
            if (form.in == file_.dialect() && !form.spare) forms.push_back(form);
        return forms;
    }

    [[nodiscard]] const stored_tensor* tensor(const nn::tensor_name& name) const {
        for (const nn::stored_form& form : forms_of(name))
            if (const stored_tensor* found = spelled(form.name)) return found;
        return nullptr;
    }

    [[noreturn]] void refuse_missing(const nn::tensor_name& name) const {
        const std::vector<nn::stored_form> forms = forms_of(name);
        const bool counted = file_.format != file_format::rwkv_bin;  // that format has no count of tensors
        fail<file_error>(file_.tensors.path(), counted ? ": " : ": may be a half-finished download: ",
                         tensor_field(forms.empty() ? name.text : forms.front().name), " is missing");
    }

    /// Nothing if the file has none of its forms. Throws file_error if it has one, but of another shape.
    [[nodiscard]] std::optional<found_parameter> find(const nn::listed_parameter& parameter) const {
        if (file_.turbomind) {
            const std::string& name = parameter.name.text;
            const nn::stored_form form{.in = nn::dialect::turbomind,
                                       .order = turbomind_row_order(*file_.turbomind, name)};
            return undone(find_in_turbomind(file_.tensors, *file_.turbomind, name), form, parameter);
        }
        std::optional<found_parameter> best;
        for (const nn::stored_form& form : forms_of(parameter.name)) {
            std::optional<parameter_source> source = source_for(form);
            if (!source) continue;
            const bool fits = has_stored_shape(source->tensor, shape_in_file(form, parameter.shape));
            if (fits || !best) best = {*std::move(source), form};
            if (fits) break;
        }
        if (!best) return std::nullopt;
        return undone(std::move(best->source), best->form, parameter);
    }

private:
    [[nodiscard]] const stored_tensor* spelled(std::string_view name) const {
        if (const stored_tensor* exact = file_.tensors.find(name)) return exact;
        const auto found = by_core_.find(core(name));
        return found == by_core_.end() ? nullptr : found->second;
    }

    [[nodiscard]] std::optional<parameter_source> source_for(const nn::stored_form& form) const {
        constexpr std::string_view plain = "weight", codes = "qweight";
        if (packed_ && form.name.ends_with(plain)) {
            const std::string stem = form.name.substr(0, form.name.size() - plain.size());
            if (const stored_tensor* found = spelled(message(stem, codes))) {
                const std::string name = message(found->name.substr(0, found->name.size() - codes.size()), plain);
                if (auto matrix = find_packed_matrix(file_.tensors, name, *packed_))
                    return source_of(*std::move(matrix));
            }
        }
        const stored_tensor* found = spelled(form.name);
        if (found == nullptr) return std::nullopt;
        return parameter_source{*found};
    }

    static found_parameter undone(parameter_source source, const nn::stored_form& form,
                                  const nn::listed_parameter& parameter) {
        check_stored_shape(source.tensor, shape_in_file(form, parameter.shape));
        source.transposed = form.transposed;
        if (is_part(form)) {
            const tensor_part part = part_of(form, parameter.shape);
            source = source.pieces ? source_of(*source.pieces, part, form.transposed)
                                   : source_of(source.tensor, part, form.transposed);
        }
        source.stored_shape = source.tensor.shape;
        source.stored_row = form.order.stored;
        if (parameter.shape.size() == 2) source.stored_column = form.columns.stored;
        source.keep_dtype = parameter.name.keep_dtype;
        if (form.values.read || form.repeats > 1) source.edit = edit_of(form, source.tensor);
        return {std::move(source), form};
    }

    static std::function<void(std::vector<float>&)> edit_of(const nn::stored_form& form, const stored_tensor& tensor) {
        return [read = form.values.read, repeats = form.repeats, tensor](std::vector<float>& values) {
            std::vector<float> result;
            result.reserve(values.size() * repeats);
            for (const float stored : values) {
                const float own = read && std::isfinite(stored) ? read(stored) : stored;
                if (std::isnan(own) && std::isfinite(stored))
                    fail<file_error>(tensor.path(), ": ", tensor_field(tensor.name), " holds ", stored,
                                     ", which its converter cannot have written there");
                result.insert(result.end(), repeats, own);
            }
            values = std::move(result);
        };
    }

    const checkpoint& file_;
    std::optional<packed_settings> packed_;
    std::vector<std::string> wrappers_;
    std::map<std::string_view, const stored_tensor*> by_core_;
};

}  // namespace weft::detail::inline WEFT_ISA
