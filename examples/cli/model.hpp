// The model, executor and state that the shared flags ask for.
#pragma once

#include "arguments.hpp"

#include <weft/llm/runtime/any_model.hpp>

#include <memory>

namespace cli {

/// Finds or downloads the model, and loads it. Under mpirun, the other ranks load their shares, and follow the result.
weft::any_model open_model(const arguments& given);

inline std::string device_of(const weft::any_model& model) {
    return model.info().device.empty() ? "cpu" : model.info().device;
}

inline std::shared_ptr<weft::cpu_executor> make_executor(const arguments& given) {
    using enum weft::activation_dtype;
    return std::make_shared<weft::cpu_executor>(
        weft::cpu_options{.threads = given.threads, .activations = given.activations == "f32" ? float32 : int8});
}

inline weft::state_options state_options(const arguments& given) {
    weft::state_options options{.context = given.context};
    using enum weft::kv_dtype;
    for (const weft::kv_dtype type : {float32, float16, q8, int8})
        if (given.kv == name_of(type)) options.kv = type;
    return options;
}

}  // namespace cli
