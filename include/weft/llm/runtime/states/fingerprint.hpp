// A few numbers that tell one model from another. They are part of the format of state files: see docs/states.md.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/expr/gather.hpp>
#include <weft/llm/runtime/states/bands.hpp>
#include <weft/llm/runtime/states/sketch.hpp>
#include <weft/nn/family/setting_list.hpp>
#include <weft/nn/spec.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail {

/// A sketch for each parameter, and for each setting that changes a state, in the order of their names.
using fingerprint = std::map<std::string, sketch>;

/// All that a state file records of its model.
struct model_identity {
    fingerprint print;
    model_bands bands;
};

inline namespace WEFT_ISA {

template <class Tensor>
sketch sketch_of_tensor(const Tensor& values) {
    std::vector<float> host(values.size());
    Tensor::memory::download(host.data(), values.data(), values.bytes());
    return sketch::of(host);
}

/// Training moves nearly every row of a matrix that it moves at all, so a few evenly spread rows stand for it.
inline std::vector<i32> sampled_rows(std::size_t all) {
    std::vector<i32> rows(std::min<std::size_t>(16, all));
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<i32>(i * all / rows.size());
    return rows;
}

template <class Memory>
sketch sketch_of_weights(const weight_storage& storage) {
    const basic_weights<any_dtype, Memory, dyn, dyn> matrix(storage);
    const std::vector<i32> rows = sampled_rows(matrix.rows());
    basic_tensor<i32, Memory, dyn> ids(rows.size());
    Memory::upload(ids.data(), rows.data(), ids.bytes());
    return sketch_of_tensor(basic_tensor<f32, Memory, dyn, dyn>(embedding(ids, matrix)));
}

template <class Config>
void add_settings(fingerprint& print, const Config& config) {
    const auto add = [&](const char* name, const std::vector<float>& values) { print[name] = sketch::of(values); };
    if constexpr (requires { config.eps; }) add("config.eps", {config.eps});
    if constexpr (requires { config.group_eps; }) add("config.group_eps", {config.group_eps});
    if constexpr (requires { config.rope.frequencies(config.head_size); })
        add("config.rope", rope_identity(config.rope, config.head_size));
    if constexpr (requires { config.windows.size(); }) {
        std::vector<float> values;
        for (const std::size_t window : config.windows) values.push_back(static_cast<float>(window));
        add("config.windows", values);
    }
}

struct ignore_parameter {
    void operator()(std::string_view /*name*/, const auto& /*member*/, split /*axis*/) const {}
};

/// Reads 16 rows of each matrix, when it is called and not when the model loads.
template <class Model>
fingerprint fingerprint_of(const Model& model, const auto& sketch_of_matrix) {
    fingerprint print;
    if constexpr (requires(Model & changeable) { changeable.visit(ignore_parameter{}); }) {
        visit_parameters(model, [&]<class Member>(std::string_view name, const Member& member, split /*axis*/) {
            if constexpr (is_weights<Member>)
                print[std::string(name)] = sketch_of_matrix(member);
            else
                print[std::string(name)] = sketch_of_tensor(member);
        });
    } else {
        fail<unsupported_error>("a state file needs a model that lists its parameters in visit()");
    }
    if constexpr (requires { model.config(); }) add_settings(print, model.config());
    if constexpr (requires { typename Model::family; })
        for (const auto& [name, values] : list_settings<typename Model::family>(model.config()).identity)
            print["config." + name] = sketch::of(values);
    return print;
}

template <class Model>
fingerprint fingerprint_of(const Model& model) {
    return fingerprint_of(model, []<class Matrix>(const Matrix& matrix) {
        return sketch_of_weights<typename Matrix::memory>(matrix.storage());
    });
}

/// Reads every matrix once, as a token does. probe(matrix) gives what `probe_rows` would.
template <class Model>
model_identity identity_of(const Model& model, fingerprint print, const auto& probe) {
    model_identity identity{std::move(print), {}};
    if constexpr (requires(Model & changeable) { changeable.visit(ignore_parameter{}); }) {
        visit_parameters(model, [&]<class Member>(std::string_view name, const Member& member, split /*axis*/) {
            if constexpr (is_weights<Member>) identity.bands[std::string(name)] = bands_of(probe(member));
        });
    }
    return identity;
}

template <class Model>
model_identity identity_of(const Model& model) {
    return identity_of(model, fingerprint_of(model), []<class Matrix>(const Matrix& matrix) {
        return probe_rows<typename Matrix::memory>(matrix.storage());
    });
}

}  // namespace WEFT_ISA
}  // namespace weft::detail
