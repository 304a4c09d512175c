// Opens a LoRA adapter for a model that is loaded.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/nn/adapter.hpp>

#include <filesystem>
#include <memory>

namespace weft {

/// For `open_adapter`.
struct adapter_options {
    float scale = 1;  ///< multiplies its changes, on top of its own alpha / rank
};

namespace detail::inline WEFT_ISA {

/// `info` gives the model's path and architecture, if those are known.
WEFT_API std::shared_ptr<adapter_weights> read_adapter(const model_description& model, const model_info& info,
                                                       const std::filesystem::path& path);

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Reads a PEFT folder or a GGUF adapter, for this model and its copies. The model's weights do not change, and the
/// result keeps them alive. Throws file_error for a damaged file, or a tensor that fits no matrix of the model;
/// unsupported_error for what is more than plain LoRA, for an encoder and for a model on a device; and value_error for
/// a scale that is not finite.
[[nodiscard]] WEFT_API adapter open_adapter(const any_model& model, const std::filesystem::path& path,
                                            const adapter_options& options = {});

/// The same for a model from `load`, or any other `nn::decoder` on the CPU.
template <language_model Model>
[[nodiscard]] adapter open_adapter(const Model& model, const std::filesystem::path& path,
                                   const adapter_options& options = {}) {
    static_assert(
        requires { model.check_adapter(adapter()); },
        "weft::open_adapter: put a model that is no nn::decoder in an any_model first");
    static_assert(std::same_as<typename Model::state_type::memory, host_memory>,
                  "weft::open_adapter: adapters run only on the CPU; `convert` can merge one into the weights");
    return adapter({{detail::read_adapter(detail::describe_model(model), {}, path), options.scale}});
}

}  // namespace WEFT_ISA
}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/llm/runtime/adapters/definitions/open_adapter.hpp>
#endif
