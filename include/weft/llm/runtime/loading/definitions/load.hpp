// Defines the part of `load` that is the same for every spec of a family.
#pragma once

#include <weft/llm/checkpoint/llama_architecture.hpp>
#include <weft/llm/checkpoint/rwkv_architecture.hpp>
#include <weft/llm/runtime/loading/load.hpp>
#include <weft/llm/runtime/loading/load_share.hpp>

#include <filesystem>

namespace weft::detail::inline WEFT_ISA {

template <class Family, class Config>
void load_family(const model_maker<Config>& maker, const std::filesystem::path& path, const load_options& options) {
    const checkpoint file = open_checkpoint(path);
    if (!Family::recognises(file)) refuse_architecture(file, Family::names);
    load_share(file, Family::plan(file), options, maker);
}

WEFT_API void load_with(const model_maker<llama_config>& maker, const std::filesystem::path& path,
                        const load_options& options) {
    load_family<architecture<llama<>>>(maker, path, options);
}

WEFT_API void load_with(const model_maker<rwkv_config>& maker, const std::filesystem::path& path,
                        const load_options& options) {
    load_family<architecture<rwkv<>>>(maker, path, options);
}

}  // namespace weft::detail::inline WEFT_ISA
