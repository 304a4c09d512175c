// Finds a parameter in a checkpoint, by the forms that its name lists, and undoes what its file did to it.
#pragma once

#include <weft/llm/checkpoint/checkpoint.hpp>
#include <weft/llm/checkpoint/family_choice.hpp>
#include <weft/llm/checkpoint/quantised/folder_matrices.hpp>
#include <weft/llm/checkpoint/quantised/gguf_factors.hpp>
#include <weft/llm/checkpoint/tensors/tensor_part.hpp>
#include <weft/llm/checkpoint/turbomind_tensors.hpp>

#include <cmath>
#include <map>
#include <optional>
#include <set>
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
        : file_(file), quantised_(file, choice.by_config) {
        if (file.dialect() != nn::dialect::transformers) return;
        wrappers_.push_back(message(frame.base, '.'));
        wrappers_.emplace_back("language_model.");
        for (const stored_tensor& tensor : file.tensors.tensors()) by_core_.emplace(core(tensor.name), &tensor);
    }

    [[nodiscard]] const checkpoint& file() const { return file_; }
    [[nodiscard]] bool is_packed() const { return quantised_.is_packed(); }

    /// Keeps a parameter that GGUF calls NAME.scale from being taken for the factors of NAME.weight as well.
    void claim(const nn::tensor_name& name) {
        for (const nn::stored_form& form : name.forms)
            if (file_.gguf && form.name.ends_with(".scale")) claimed_.insert(form.name);
    }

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

    /// The first that the file has, with the shape of its values.
    [[nodiscard]] std::optional<stored_tensor> tensor(const nn::tensor_name& name) const {
        for (nn::stored_form& form : forms_of(name)) {
            const stored_tensor* own = spelled(form.name);
            if (const std::optional<stored_matrix> matrix = quantised_for(form, own)) return matrix->whole;
            if (own != nullptr) return *own;
        }
        return std::nullopt;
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
            parameter_source source = find_in_turbomind(file_.tensors, *file_.turbomind, name);
            check_stored_shape(source.tensor, parameter.shape);
            return undone(std::move(source), form, parameter);
        }
        std::optional<std::pair<stored_tensor, std::vector<std::size_t>>> misfit;
        for (nn::stored_form& form : forms_of(parameter.name)) {
            const std::optional<stored_matrix> matrix = matrix_for(form);
            if (!matrix) continue;
            const std::vector<std::size_t> needed = shape_in_file(form, parameter.shape);
            if (has_stored_shape(matrix->whole, needed))
                return undone(source_in(*matrix, form, parameter.shape), form, parameter);
            if (!misfit) misfit.emplace(matrix->whole, needed);
        }
        if (misfit) check_stored_shape(misfit->first, misfit->second);
        return std::nullopt;
    }

private:
    [[nodiscard]] const stored_tensor* spelled(std::string_view name) const {
        if (const stored_tensor* exact = file_.tensors.find(name)) return exact;
        const auto found = by_core_.find(core(name));
        return found == by_core_.end() ? nullptr : found->second;
    }

    /// It has no `source` if it is one plain tensor. MXFP4's blocks are never transposed, so this may change the form.
    [[nodiscard]] std::optional<stored_matrix> matrix_for(nn::stored_form& form) const {
        const stored_tensor* own = spelled(form.name);
        if (own != nullptr && file_.gguf) {
            const std::string name = gguf_factors_name(own->name);
            const stored_tensor* factors = name.empty() || claimed_.contains(name) ? nullptr : file_.tensors.find(name);
            if (factors != nullptr) return with_gguf_factors(*own, *factors);
        }
        if (auto matrix = quantised_for(form, own)) return matrix;
        if (own == nullptr) return std::nullopt;
        return stored_matrix{*own, nullptr};
    }

    [[nodiscard]] std::optional<stored_matrix> quantised_for(nn::stored_form& form, const stored_tensor* own) const {
        constexpr std::string_view plain = ".weight";
        if (file_.dialect() != nn::dialect::transformers) return std::nullopt;
        if (is_packed() && form.name.ends_with(plain))
            if (const stored_tensor* codes = spelled(form.name.substr(0, form.name.size() - plain.size()) + ".qweight"))
                return quantised_.from_qweight(*codes);
        if (own != nullptr) return quantised_.from_weight(*own);
        for (const std::string_view ending : folder_matrices::endings) {
            const stored_tensor* codes = spelled(form.name + std::string(ending));
            if (codes == nullptr) continue;
            if (ending.ends_with("_blocks")) form.transposed = false;
            return quantised_.from_codes(*codes);
        }
        return std::nullopt;
    }

    static parameter_source source_in(const stored_matrix& matrix, const nn::stored_form& form,
                                      const std::vector<std::size_t>& own) {
        const stored_tensor& whole = matrix.whole;
        if (!matrix.source && !is_part(form)) return {.tensor = whole, .transposed = form.transposed};
        const tensor_part part = part_of(form, own);
        if (!matrix.source) return source_of(whole, part, form.transposed);
        const std::size_t rows = whole.shape[whole.shape.size() - 2];
        const std::size_t columns = whole.shape.back();
        if (part.rows.all == rows && part.columns.all == columns) return matrix.source(part, form.transposed);
        // The model has one row, or one column, as a vector.
        if (is_part(form) || whole.shape.size() > 2) refuse_cut_blocks(whole);
        parameter_source source = matrix.source({0, {0, rows, 1, rows}, {0, columns, 1, columns}}, false);
        source.transposed = form.transposed;
        return source;
    }

    static found_parameter undone(parameter_source source, const nn::stored_form& form,
                                  const nn::listed_parameter& parameter) {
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
    folder_matrices quantised_;
    std::set<std::string> claimed_;
    std::vector<std::string> wrappers_;
    std::map<std::string_view, const stored_tensor*> by_core_;
};

}  // namespace weft::detail::inline WEFT_ISA
