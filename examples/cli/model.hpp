// The model, executor and state that the shared flags ask for.
#pragma once

#include "arguments.hpp"

#include <weft/llm/any_model.hpp>

#include <memory>

namespace cli {

/// Finds or downloads the model, and loads it.
weft::any_model open_model(const arguments& given);

inline std::shared_ptr<weft::cpu_executor> make_executor(const arguments& given) {
    using enum weft::activation_dtype;
    return std::make_shared<weft::cpu_executor>(
        weft::cpu_options{.threads = given.threads, .activations = given.activations == "f32" ? float32 : int8});
}

inline weft::state_options state_options(const arguments& given) {
    weft::state_options options{.context = given.context};
    if (!given.kv.empty()) options.kv = given.kv == "f32" ? weft::kv_dtype::float32 : weft::kv_dtype::float16;
    return options;
}

}  // namespace cli
