// Makes one rank's share of a model from a checkpoint. With one rank, that is all of it.
#pragma once

#include <weft/llm/architecture.hpp>
#include <weft/llm/load_parameters.hpp>
#include <weft/llm/zeroed_tail.hpp>

#include <algorithm>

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

template <class Model, class Dtypes, class Config>
Model load_share(const checkpoint& file, const load_plan<Config>& plan, const load_options& options,
                 const matrix_packer& pack) {
    const auto make = [&] {
        if constexpr (std::constructible_from<Model, Config, any_ranks, std::size_t>) {
            const std::size_t block =
                block_for_ranks(file, options.ranks.size(), options.weights, dtype_table_of<false>(Dtypes{}));
            return Model(plan.config, options.ranks, std::max(block, block_size<typename Model::spec::weight>));
        } else {
            if (options.ranks.size() > 1)
                fail<unsupported_error>(file.path, ": this program's model runs on one rank, but there are ",
                                        options.ranks.size());
            return Model(plan.config);
        }
    };
    Model model = naming_file(file.settings_path(), make);
    const parameter_loader loader(file.tensors, plan.parameters, options, slots_of<Dtypes>(model, pack),
                                  dtype_table_of<false>(Dtypes{}));
    check_zeroed_tails(file.tensors, options.notify);
    loader.run();
    return model;
}

}  // namespace weft::detail::inline WEFT_ISA
