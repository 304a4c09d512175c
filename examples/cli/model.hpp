// The model, executor and state that the shared flags ask for.
#pragma once

#include "arguments.hpp"

#include <weft/llm/convert/options.hpp>
#include <weft/llm/runtime/any_model.hpp>

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace cli {

/// Finds or downloads the model, and loads it. Under mpirun, the other ranks load their shares, and follow the result.
weft::any_model open_any_model(const arguments& given);

/// Throws the error for a model of the wrong kind, which names the command that suits it.
[[noreturn]] inline void refuse_model(const arguments& given, const weft::any_model& model) {
    const weft::embedding_settings& settings = model.info().embedding;
    if (!settings.unsupported.empty()) weft::detail::fail<weft::unsupported_error>(settings.unsupported);
    std::string_view kind = "a decoder, which generates text; use weft run or weft chat";
    if (model.reads_texts()) kind = "an embedding model, which turns texts into vectors; use weft embed";
    if (settings.reranks) kind = "a reranker, which scores documents for a query; use weft rerank";
    weft::detail::fail<weft::unsupported_error>(given.model, ": is ", kind);
}

/// The same as open_any_model, for the commands that need a decoder.
inline weft::any_model open_model(const arguments& given) {
    weft::any_model model = open_any_model(given);
    if (model.is_encoder()) refuse_model(given, model);
    return model;
}

/// The model that --draft names for `target`, if it names one. It runs on this process alone.
std::optional<weft::any_model> open_draft(const weft::any_model& target, const arguments& given);

inline std::string device_of(const weft::any_model& model) {
    return model.info().device.empty() ? "cpu" : model.info().device;
}

inline std::shared_ptr<weft::cpu_executor> make_executor(const arguments& given) {
    using enum weft::activation_dtype;
    return std::make_shared<weft::cpu_executor>(
        weft::cpu_options{.threads = given.threads, .activations = given.activations == "f32" ? float32 : int8});
}

/// What each --lora names. Throws for a path that does not exist, or a scale that is no number.
std::vector<weft::merged_adapter> named_adapters(const arguments& given);

/// All of those together, or none.
weft::adapter open_adapters(const weft::any_model& model, const arguments& given);

/// For the commands that run no decoder.
inline void refuse_adapters(const arguments& given) {
    if (!given.adapters.empty())
        weft::detail::fail<weft::value_error>("--lora is for run, chat, logits, compare and bench; for this command, ",
                                              "merge the adapter first: weft convert MODEL OUTPUT --lora ADAPTER");
}

/// It reads the adapters, so call it once.
inline weft::state_options state_options(const weft::any_model& model, const arguments& given) {
    weft::state_options options{.context = given.context, .adapter = open_adapters(model, given)};
    using enum weft::kv_dtype;
    for (const weft::kv_dtype type : {float32, float16, q8, int8})
        if (given.kv == name_of(type)) options.kv = type;
    return options;
}

}  // namespace cli
