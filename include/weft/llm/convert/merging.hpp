// Merges adapters into the matrices that a conversion writes.
#pragma once

#include <weft/cpu/adapters/kernels.hpp>
#include <weft/llm/convert/source.hpp>

#include <cmath>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

inline adapter_base adapter_base_of(const source_model& model) {
    const model_plan& plan = model.plan;
    const auto store = [&plan](const nn::family_name& name, nn::listed_parameter& one) {
        one = plan.settings->stored(name, one);
    };
    adapter_base base{model.file.path, {}, plan.family.names, plan.architecture(model.file), plan.family.frame, store};
    for (const source_parameter& parameter : model.parameters) base.parameters.push_back(*parameter.listed);
    if (!plan.family.is_encoder) base.list_tied_head();
    return base;
}

/// Gives the model's parameters their `deltas`. Throws as `open_adapter` does.
inline void merge_adapters(source_model& model, std::span<const merged_adapter> adapters) {
    if (adapters.empty()) return;
    const adapter_base base = adapter_base_of(model);
    std::vector<matrix_delta> deltas;
    for (const merged_adapter& one : adapters) {
        if (!std::isfinite(one.scale))
            fail<value_error>(one.path.string(), ": the scale is ", one.scale, ", but must be finite");
        const adapter_plan plan(one.path, base);
        for (const auto& [index, copy] : plan.copies) {
            const source_parameter& own =
                *model.find(base.parameters[index].name.text == base.head() ? model.head : model.embedding);
            const tensor_reader reader(own.source, *own.stored, own.rows, own.columns);
            check_base_copy(copy, 0, own.rows, own.stored->name, [&](std::size_t row, std::span<float> values) {
                reader.read(row, f32_entry(), std::as_writable_bytes(values));
            });
        }
        plan.read([&](matrix_delta delta, const stored_tensor& /*tensor*/) {
            delta.scale *= one.scale;
            if (delta.scale != 0) deltas.push_back(std::move(delta));
        });
    }
    for (matrix_delta& delta : deltas) {
        const std::string& name = base.parameters[delta.parameter].name.text;
        if (!model.plan.family.is_encoder && (name == base.embedding() || name == base.head())) model.untie();
        model.find(name)->deltas.push_back(std::move(delta));
    }
}

/// A source of the parameter's own values in f32, with its deltas added as each row is read.
inline parameter_source merged_source(const source_parameter& p) {
    const auto base = std::make_shared<const tensor_reader>(p.source, *p.stored, p.rows, p.columns);
    const auto read = [base, &p](std::size_t row, std::size_t first, std::span<std::byte> floats) {
        std::vector<float> values(p.columns);
        base->read(row, f32_entry(), std::as_writable_bytes(std::span(values)));
        for (const matrix_delta& delta : p.deltas)
            host_adapter_kernels<>().add_row(std::span(delta.up).subspan(row * delta.rank, delta.rank),
                                             delta.down.data(), delta.scale, values);
        std::memcpy(floats.data(), &values[first], floats.size());
    };
    stored_tensor named = p.source.tensor;
    named.bytes = named.bytes.first(0);  // `base` releases them
    return source_of({{named}, read}, dtype_name<f32>, {0, {0, p.rows, 1, p.rows}, {0, p.columns, 1, p.columns}},
                     false);
}

}  // namespace weft::detail::inline WEFT_ISA
