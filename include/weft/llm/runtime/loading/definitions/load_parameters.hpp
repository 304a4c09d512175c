// Defines the part of `load_parameters` that is the same for every module.
#pragma once

#include <weft/llm/runtime/loading/load_parameters.hpp>
#include <weft/llm/runtime/loading/parameter_loader.hpp>

#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

WEFT_API void fill_slots(std::vector<parameter_slot> slots, const tensor_file& file, const parameter_map& map,
                         const load_options& options, dtype_table decoders) {
    parameter_loader(file, map, options, std::move(slots), decoders).run();
}

}  // namespace weft::detail::inline WEFT_ISA
