// Chooses the dtype that each matrix is written in.
#pragma once

#include <weft/llm/convert/source.hpp>

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The name must be that of a built-in dtype.
inline const dtype_entry& built_in_dtype(std::string_view name) {
    return *find_dtype(dtype_table_of<false>(default_dtypes{}), name);
}

/// The options and the model must outlive it.
class dtype_chooser {
public:
    /// `column` says which dtypes the format holds. Throws for a setting that names another dtype, or no matrix.
    template <class Column>
    dtype_chooser(const source_model& model, const convert_options& options, std::string_view format,
                  Column stored_dtype::*column)
        : format_(format) {
        for (const dtype_entry& entry : dtype_table_of<false>(default_dtypes{})) {
            const stored_dtype* known = find_stored_dtype(&stored_dtype::name, entry.name);
            if (known == nullptr || find_stored_dtype(column, known->*column) == nullptr) continue;
            if (entry.is_target || format == "gguf") held_.push_back(entry);  // a folder's FP8 would need settings
        }
        read_settings(model, options);
    }

    /// The dtype that `weights` names, or null.
    [[nodiscard]] const dtype_entry* general() const { return general_; }

    /// What `weights` means for a matrix. It leaves RWKV's low-rank ones alone, unless it is f32.
    [[nodiscard]] const dtype_entry& usual(const source_parameter& matrix) const {
        const bool converts = general_ != nullptr && (!matrix.source.keep_dtype || general_->name == "f32");
        return converts ? *general_ : *matrix.stored;
    }

    /// The matrix's dtype: `otherwise`, unless a setting singles it out, or else the next larger one that serves.
    /// A dtype that is no target serves only if it is `copied`.
    const dtype_entry& choose(const source_parameter& matrix, const dtype_entry& otherwise, std::size_t width,
                              std::string_view copied) {
        const auto singled_out = particular_.find(matrix.name);
        const dtype_entry& wanted = singled_out != particular_.end() ? *singled_out->second : otherwise;
        const bool held = find_dtype(held_, wanted.name) != nullptr;
        if (held && wanted.fits(width) && (wanted.is_target || wanted.name == copied)) return wanted;

        const dtype_entry* best = &built_in_dtype("f32");
        for (const dtype_entry& entry : held_) {
            if (!entry.stands_in || !entry.fits(width) || entry.smaller_than(wanted)) continue;
            if (entry.smaller_than(*best) || (entry.name == matrix.stored->name && !best->smaller_than(entry)))
                best = &built_in_dtype(entry.name);
        }
        const std::string cause = !held ? message(format_, " cannot hold ", wanted.name)
                                  : wanted.fits(width)
                                      ? message("weft cannot quantise to ", wanted.name)
                                      : message("a width of ", width, " is not whole blocks of ", wanted.name);
        fallbacks_[message("written in ", best->name, ", since ", cause)].push_back(matrix.name);
        return *best;
    }

    /// A sentence for each reason that matrices did not get the dtype meant for them.
    [[nodiscard]] std::vector<std::string> notes() const {
        std::vector<std::string> sentences;
        for (const auto& [reason, names] : fallbacks_)
            sentences.push_back(message(
                names.front(), names.size() > 1 ? message(" and ", names.size() - 1, " more") : "", ": ", reason));
        return sentences;
    }

private:
    [[nodiscard]] const dtype_entry& named(std::string_view option, std::string_view given) const {
        const std::string name = lower_case(given);
        const dtype_entry* known = find_dtype(dtype_table_of<false>(default_dtypes{}), name);
        if (known != nullptr && !known->is_target)
            fail<unsupported_error>(option, " is ", name,
                                    ", which weft reads but cannot quantise to; it must be one of ",
                                    target_names(held_));
        if (find_dtype(held_, name) != nullptr) return *known;
        if (known != nullptr)
            fail<unsupported_error>(option, " is ", name, ", but ", format_, " holds only ", target_names(held_));
        fail<value_error>(option, " is ", printable(given), ", but must be one of ", target_names(held_));
    }

    void read_settings(const source_model& model, const convert_options& options) {
        if (!options.weights.empty()) general_ = &named("the `weights` option", options.weights);
        if (!options.embedding_weights.empty())
            particular_[std::string(model.embedding)] =
                &named("the `embedding_weights` option", options.embedding_weights);
        if (!options.head_weights.empty()) {
            const dtype_entry* head = &named("the `head_weights` option", options.head_weights);
            if (particular_.emplace(model.head, head).first->second != head)
                fail<value_error>("the `embedding_weights` option and the `head_weights` option differ, but in ",
                                  model.file.path, " they are one matrix");
        }
        for (const auto& [pattern, name] : options.tensor_weights) {
            const dtype_entry& dtype = named("the `tensor_weights` option for " + printable(pattern), name);
            bool matched = false;
            for (const source_parameter& parameter : model.parameters) {
                if (!parameter.is_matrix || ::fnmatch(pattern.c_str(), parameter.name.c_str(), 0) != 0) continue;
                particular_[parameter.name] = &dtype;
                matched = true;
            }
            if (!matched)
                fail<value_error>("the `tensor_weights` option has ", printable(pattern),
                                  ", which matches no matrix of ", model.file.path, "; they have names such as ",
                                  model.embedding);
        }
    }

    std::string_view format_;
    std::vector<dtype_entry> held_;
    const dtype_entry* general_ = nullptr;
    std::map<std::string, const dtype_entry*> particular_;
    std::map<std::string, std::vector<std::string>> fallbacks_;  // the matrices that share each note
};

}  // namespace weft::detail::inline WEFT_ISA
