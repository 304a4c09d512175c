// Defines the part of `load` that is the same for every model.
#pragma once

#include <weft/llm/runtime/loading/load.hpp>
#include <weft/llm/runtime/loading/load_share.hpp>

namespace weft::detail::inline WEFT_ISA {

WEFT_API void load_with(const model_maker& maker, const std::filesystem::path& path, const load_options& options) {
    const checkpoint file = open_checkpoint(path);
    load_share(file, model_plan(file, std::span(&maker.family, 1)), options, maker);
}

}  // namespace weft::detail::inline WEFT_ISA
