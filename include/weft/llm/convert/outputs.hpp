// The tensors and the settings that a model has in a dialect, by its family's table.
#pragma once

#include <weft/llm/checkpoint/settings/writing.hpp>
#include <weft/llm/convert/job.hpp>

#include <algorithm>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// A tensor of the output, before it has a dtype.
struct dialect_tensor {
    std::string name;
    std::vector<std::size_t> shape;
    std::vector<output_part> parts;
    bool in_f32;

    [[nodiscard]] const source_parameter& first() const { return *parts.front().parameter; }
};

inline output_part part_for(const source_parameter& p, const nn::stored_form& form) {
    // There and back could move the last bit.
    const bool as_read = p.form.in == form.in && p.form.name == form.name && p.form.repeats == 1 && p.deltas.empty();
    return {.parameter = &p,
            .transposed = form.transposed,
            .change = as_read ? nullptr : form.values.write,
            .own_row = form.order.own,
            .own_column = p.shape().size() == 2 ? form.columns.own : nullptr,
            .as_read = as_read,
            .place = is_part(form) ? std::optional(part_of(form, p.shape())) : std::nullopt};
}

/// Parameters that name one tensor are joined, in the order of their rows.
inline std::vector<dialect_tensor> tensors_in(const conversion& job, nn::dialect files, const nn::family_name& name) {
    std::vector<dialect_tensor> tensors;
    std::map<std::string, std::size_t> places;
    for (const source_parameter& p : job.model.parameters) {
        bool written = false;
        for (const nn::stored_form& form : job.model.plan.settings->stored(name, *p.listed).name.forms) {
            if (form.in != files || (!form.spare && std::exchange(written, true))) continue;
            const auto [place, is_new] = places.try_emplace(form.name, tensors.size());
            if (is_new) tensors.push_back({form.name, shape_in_file(form, p.shape()), {}, form.in_f32});
            tensors[place->second].parts.push_back(part_for(p, form));
        }
        if (!written) job.refuse("it has no name for ", p.name);
    }
    for (dialect_tensor& tensor : tensors) std::ranges::sort(tensor.parts, {}, &output_part::start);
    return tensors;
}

template <class Writer>
std::unique_ptr<Writer> settings_under(const conversion& job, nn::dialect files, const nn::family_name& name,
                                       std::string_view dtype = "") {
    auto rows = std::make_unique<Writer>(files, name, job.refusal());
    rows->dtype = dtype;
    naming_file(job.model.file.path, [&] { job.model.plan.settings->write(*rows); });
    if ((files == nn::dialect::gguf ? name.gguf : name.transformers).empty())
        job.refuse("its family has no name there");
    return rows;
}

/// The model's own name first, and then the family's others: those with its model_type, if its config.json gave one.
inline std::vector<nn::family_name> names_to_try(const model_plan& plan) {
    std::vector<nn::family_name> names;
    const bool keeps = plan.choice.by_config && plan.choice.name.section.empty();
    if (plan.choice.name.section.empty()) names.push_back(plan.choice.name);
    for (const nn::family_name& name : plan.family.names)
        if (name.section.empty() && (!keeps || name.transformers == plan.choice.name.transformers))
            names.push_back(name);
    return names;
}

/// The settings under the first name that can hold them. Throws unsupported_error, with the first name's cause.
template <class Writer>
std::unique_ptr<Writer> settings_in(conversion& job, nn::dialect files) {
    std::exception_ptr first_refusal;
    for (const nn::family_name& name : names_to_try(job.model.plan)) {
        try {
            std::unique_ptr<Writer> rows = settings_under<Writer>(job, files, name);
            for (const std::string& sentence : rows->notes) job.note(sentence);
            return rows;
        } catch (const unsupported_error&) {
            if (!first_refusal) first_refusal = std::current_exception();
        }
    }
    if (first_refusal) std::rethrow_exception(first_refusal);
    job.refuse("its family has no name there");
}

}  // namespace weft::detail::inline WEFT_ISA
