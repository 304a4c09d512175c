// Defines `open_model` for the CPU.
#pragma once

#include <weft/llm/runtime/open_model.hpp>
#include <weft/llm/runtime/opening.hpp>

namespace weft::detail::inline WEFT_ISA {

template <class>
any_model open_on_cpu(const std::filesystem::path& path, const load_options& options, dtype_table dtypes) {
    input_set inputs;
    const checkpoint file = open_checkpoint(path);
    return open_first_known<llama<>, rwkv<>>(file, [&]<class Model>(std::type_identity<Model>) {
        return open_as<Model>(file, inputs, options, dtypes, {},
                              [](Model model, model_info& /*info*/) { return model; });
    });
}

}  // namespace weft::detail::inline WEFT_ISA
