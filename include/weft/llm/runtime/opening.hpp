// Turns a checkpoint into an any_model with its tokenizer, for the CPU and for a device alike.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/llm/runtime/loading/load_options.hpp>
#include <weft/llm/runtime/loading/model_maker.hpp>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

namespace weft::detail::inline WEFT_ISA {

struct model_opener {
    model_maker maker;
    /// Once the model has its values. It fills in what follows from them.
    std::function<std::shared_ptr<erased_model>(model_info&)> finish;
};

/// Opens the checkpoint with the first opener whose family knows it.
WEFT_API any_model open_with(std::span<const model_opener> openers, const std::filesystem::path& path,
                             const load_options& options);

/// `pack`, if set, makes the matrices, and hold(model, info) gives what the any_model is to hold.
template <class Model, class Hold>
model_opener opener_of(dtype_table dtypes, const matrix_packer& pack, const Hold& hold) {
    const auto made = std::make_shared<std::optional<Model>>();
    const auto finish = [made, hold](model_info& info) {
        measure_model(made->value(), info);
        return hold(std::move(made->value()), info);
    };
    return {maker_of(*made, dtypes, pack), finish};
}

/// The type in which a family's models are opened.
template <class Family>
using opened_model = typename Family::template model<spec_of<Family>>;

}  // namespace weft::detail::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/runtime/definitions/opening.hpp>
#endif
