// Makes a model of any type for a loader that knows only the type of its config.
#pragma once

#include <weft/llm/runtime/loading/parameter_slot.hpp>
#include <weft/parallel/communicator.hpp>

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

template <class Model>
using config_of = std::remove_cvref_t<decltype(std::declval<const Model&>().config())>;

template <class Config>
struct model_maker {
    /// Makes the model without values, keeping `block` inputs together on a rank, and gives its members to be filled.
    std::function<std::vector<parameter_slot>(const Config&, const any_ranks&, std::size_t block)> make;
    dtype_table decoders;
    bool takes_ranks;
};

/// A maker that puts its model in `made`. `dtypes` and `pack` are as for slots_of.
template <class Model, class Dtypes>
model_maker<config_of<Model>> maker_of(std::optional<Model>& made, Dtypes dtypes, const matrix_packer& pack) {
    constexpr bool takes_ranks = std::constructible_from<Model, config_of<Model>, any_ranks, std::size_t>;
    const auto make = [&made, dtypes, pack](const config_of<Model>& config, [[maybe_unused]] const any_ranks& ranks,
                                            [[maybe_unused]] std::size_t block) {
        if constexpr (takes_ranks)
            made.emplace(config, ranks, std::max(block, block_size<typename Model::spec::weight>));
        else
            made.emplace(config);
        return slots_of(*made, dtypes, pack);
    };
    return {make, dtype_table_of<false>(dtypes), takes_ranks};
}

}  // namespace weft::detail::inline WEFT_ISA
