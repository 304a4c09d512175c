// Makes one rank's share of a model from a checkpoint. With one rank, that is all of it.
#pragma once

#include <weft/llm/checkpoint/architecture.hpp>
#include <weft/llm/checkpoint/zeroed_tail.hpp>
#include <weft/llm/runtime/loading/model_maker.hpp>
#include <weft/llm/runtime/loading/parameter_loader.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The inputs that should stay on one rank: whole blocks of the file's dtypes and of `target`, and whole groups of
/// int8 activations. Throws file_error if the files were split for another number of ranks.
inline std::size_t block_for_ranks(const checkpoint& file, std::size_t ranks, std::string_view target,
                                   dtype_table known) {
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
    return block;
}

/// Has `maker` make the model, and gives it its values.
template <class Config>
void load_share(const checkpoint& file, const load_plan<Config>& plan, const load_options& options,
                const model_maker<Config>& maker) {
    const std::size_t ranks = options.ranks.size();
    if (ranks > 1 && !maker.takes_ranks)
        fail<unsupported_error>(file.path, ": this program's model runs on one rank, but there are ", ranks);
    const std::size_t block = block_for_ranks(file, ranks, options.weights, maker.decoders);
    auto slots = naming_file(file.settings_path(), [&] { return maker.make(plan.config, options.ranks, block); });
    const parameter_loader loader(file.tensors, plan.parameters, options, std::move(slots), maker.decoders);
    const std::vector<std::string> doubts = check_zeroed_tails(file.tensors, plan.vital);
    if (options.notify) {
        for (const std::string& note : plan.notes) options.notify(note);
        for (const std::string& doubt : doubts) options.notify(doubt);
    }
    loader.run();
}

/// `dtypes` and `pack` are as for slots_of.
template <class Model, class Dtypes>
Model load_share(const checkpoint& file, const load_plan<config_of<Model>>& plan, const load_options& options,
                 Dtypes dtypes, const matrix_packer& pack = {}) {
    std::optional<Model> model;
    load_share(file, plan, options, maker_of(model, dtypes, pack));
    return *std::move(model);
}

}  // namespace weft::detail::inline WEFT_ISA
