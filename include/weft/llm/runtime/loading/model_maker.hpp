// Makes a model of any type for a loader that is no template.
#pragma once

#include <weft/llm/checkpoint/family_entry.hpp>
#include <weft/llm/runtime/loading/parameter_slot.hpp>
#include <weft/parallel/communicator.hpp>

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

struct model_maker {
    family_entry family;
    /// Makes the model without values, keeping `block` inputs together on a rank, and gives its members to be filled.
    std::function<std::vector<parameter_slot>(const family_settings&, const any_ranks&, std::size_t block)> make;
    dtype_table decoders;
    bool takes_ranks;
};

/// A maker that puts its model in `made`. `dtypes` and `pack` are as for slots_of.
template <class Model, class Dtypes>
model_maker maker_of(std::optional<Model>& made, Dtypes dtypes, const matrix_packer& pack) {
    using config = typename Model::family::settings;
    constexpr bool takes_ranks = std::constructible_from<Model, config, any_ranks, std::size_t>;
    const auto make = [&made, dtypes, pack](const family_settings& settings, [[maybe_unused]] const any_ranks& ranks,
                                            [[maybe_unused]] std::size_t block) {
        const config& own = *static_cast<const config*>(settings.address());
        if constexpr (takes_ranks)
            made.emplace(own, ranks, std::max(block, block_size<typename Model::spec::weight>));
        else
            made.emplace(own);
        return slots_of(*made, dtypes, pack);
    };
    return {entry_of<typename Model::family>(), make, dtype_table_of<false>(dtypes), takes_ranks};
}

}  // namespace weft::detail::inline WEFT_ISA
