// Turns a checkpoint into an any_model with its tokenizer, for the CPU and for a device alike.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/llm/runtime/loading/load_options.hpp>
#include <weft/llm/runtime/loading/model_maker.hpp>

#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

namespace weft::detail::inline WEFT_ISA {

/// All of an any_model but the model.
struct model_parts {
    std::optional<tokenizer> words;
    model_info info;
    std::exception_ptr why_none;
};

struct model_opener {
    model_maker maker;
    std::function<any_model(model_parts)> finish;  // once the model has its values
};

/// Opens the checkpoint with the first opener whose family knows it.
WEFT_API any_model open_with(std::span<const model_opener> openers, const std::filesystem::path& path,
                             const load_options& options);

/// `pack`, if set, makes the matrices, and hold(model, info) gives what the any_model is to hold.
template <class Model, class Hold>
model_opener opener_of(dtype_table dtypes, const matrix_packer& pack, const Hold& hold) {
    const auto made = std::make_shared<std::optional<Model>>();
    const auto finish = [made, hold](model_parts parts) {
        Model model = std::move(made->value());
        measure_model(model, parts.info);
        auto held = hold(std::move(model), parts.info);
        return any_model(std::move(held), std::move(parts.words), std::move(parts.info), parts.why_none);
    };
    return {maker_of(*made, dtypes, pack), finish};
}

}  // namespace weft::detail::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/runtime/definitions/opening.hpp>
#endif
