// Turns a checkpoint into an any_model with its tokenizer, for the CPU and for a device alike.
#pragma once

#include <weft/io/files/input_set.hpp>
#include <weft/llm/checkpoint/llama_architecture.hpp>
#include <weft/llm/checkpoint/model_vocabulary.hpp>
#include <weft/llm/checkpoint/rwkv_architecture.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/llm/runtime/loading/load_share.hpp>

#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

namespace weft::detail::inline WEFT_ISA {

/// `pack`, if set, makes the matrices, and hold(model, info) gives what the any_model is to hold. `inputs` was made
/// before the checkpoint was opened.
template <class Model>
any_model open_as(const checkpoint& file, const input_set& inputs, const load_options& options, dtype_table dtypes,
                  const matrix_packer& pack, const auto& hold) {
    using family = architecture<Model>;
    const auto plan = family::plan(file);
    // The tokenizer goes first, so that the memory for parsing it is not needed on top of the weights.
    std::optional<tokenizer> words;
    std::exception_ptr why_none;
    try {
        if constexpr (requires { &family::tokenizer_for; })
            words = family::tokenizer_for(file, plan.config, options.tokenizer);
        else
            words = open_model_tokenizer(file, plan.config.vocab, options.tokenizer);
    } catch (const error&) {
        if (!options.tokenizer.empty()) throw;
        why_none = std::current_exception();
    }
    Model model = load_share<Model>(file, plan, options, dtypes, pack);
    inputs.check_unchanged();
    model_info info = measure_model(model, family::embedding, family::head);
    info.path = file.path;
    info.files = inputs.opened();
    info.format = format_name(file.format);
    info.architecture = family::name(file, model.config());
    info.settings = family::settings(model.config());
    auto held = hold(std::move(model), info);
    return any_model(std::move(held), std::move(words), std::move(info), why_none);
}

/// open(std::type_identity<Model>) for the first of the models that recognises the file.
template <class... Models>
any_model open_first_known(const checkpoint& file, const auto& open) {
    std::optional<any_model> opened;
    if (((architecture<Models>::recognises(file) && (opened = open(std::type_identity<Models>{}))) || ...))
        return *std::move(opened);
    std::string names;
    ((names += message(names.empty() ? "" : ", ", architecture<Models>::names)), ...);
    refuse_architecture(file, names);
}

}  // namespace weft::detail::inline WEFT_ISA
