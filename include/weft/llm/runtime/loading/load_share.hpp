// Makes one rank's share of a model from a checkpoint. With one rank, that is all of it.
#pragma once

#include <weft/llm/checkpoint/model_plan.hpp>
#include <weft/llm/runtime/loading/model_maker.hpp>
#include <weft/llm/runtime/loading/parameter_loader.hpp>

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The inputs that should stay on one rank: whole blocks of the file's dtypes and of `target`, and whole groups of
/// int8 activations. Throws file_error if the files were split for another number of ranks.
inline std::size_t block_for_ranks(const checkpoint& file, const model_plan& plan, std::size_t ranks,
                                   std::string_view target, dtype_table known) {
    std::size_t block = rank_place{}.block;
    if (ranks == 1) return block;
    if (file.written_for_ranks == ranks) return 1;
    if (file.written_for_ranks > 1)
        fail<file_error>(file.path, ": was written for ", file.written_for_ranks, " ranks, but ", ranks,
                         " were started; it runs on ", file.written_for_ranks, " or on 1");
    const auto widen = [&](std::string_view name) {
        for (const dtype_table table : {known, dtype_table_of<false>(default_dtypes{})})
            if (const dtype_entry* entry = find_dtype(table, name)) block = std::max(block, entry->block_values);
    };
    widen(target);
    for (const stored_tensor& tensor : file.tensors.tensors()) widen(tensor.dtype);
    for (const planned_parameter& one : plan.parameters)
        if (one.source.assembled) widen(one.source.tensor.dtype);
    return block;
}

/// Has `maker` make the model, and gives it its values.
inline void load_share(const checkpoint& file, const model_plan& plan, const load_options& options,
                       const model_maker& maker) {
    const std::size_t ranks = options.ranks.size();
    if (ranks > 1 && !maker.takes_ranks)
        fail<unsupported_error>(file.path, ": this program's model runs on one rank, but there are ", ranks);
    const std::size_t block = block_for_ranks(file, plan, ranks, options.weights, maker.decoders);
    auto slots = naming_file(file.settings_path(), [&] { return maker.make(*plan.settings, options.ranks, block); });

    std::map<std::string_view, const parameter_source*> sources;
    for (const planned_parameter& one : plan.parameters) sources.emplace(one.listed.name.text, &one.source);
    const parameter_map planned{[&](const tensor_file& /*file*/, std::string_view name) { return *sources.at(name); },
                                [](std::string_view /*tensor*/) { return true; }};
    const parameter_loader loader(file.tensors, planned, options, std::move(slots), maker.decoders);
    for (const std::string& note : plan.notes)
        if (options.notify) options.notify(note);
    loader.run();
}

}  // namespace weft::detail::inline WEFT_ISA
