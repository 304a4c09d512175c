// A few numbers that tell one model from another. They are part of the format of state files: see docs/states.md.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/expr/gather.hpp>
#include <weft/llm/runtime/states/bands.hpp>
#include <weft/llm/runtime/states/sketch.hpp>
#include <weft/nn/family/family.hpp>
#include <weft/nn/family/members.hpp>
#include <weft/nn/family/setting_list.hpp>
#include <weft/nn/spec.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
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

/// Training moves nearly every row of a matrix that it moves at all, so a few evenly spread rows stand for it.
inline std::vector<i32> sampled_rows(std::size_t all) {
    std::vector<i32> rows(std::min<std::size_t>(16, all));
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<i32>(i * all / rows.size());
    return rows;
}

/// How to read the matrices of some memory space.
struct matrix_probes {
    std::function<std::vector<float>(const weight_storage&, std::span<const i32> rows)> rows;
    std::function<std::vector<float>(const weight_storage&)> products;  // as probe_rows gives them
};

/// A deferred matrix is packed a part at a time, and none of it is kept.
template <class Memory>
std::vector<float> probe_in_parts(const weight_storage& matrix) {
    if (!matrix.deferred) return probe_rows<Memory>(matrix);
    constexpr std::size_t part_rows = 1024;
    std::vector<float> products;
    for (std::size_t first = 0; first < matrix.rows; first += part_rows) {
        const auto part = probe_rows<Memory>(packed_rows(matrix, first, std::min(part_rows, matrix.rows - first)));
        products.insert(products.end(), part.begin(), part.end());
    }
    return products;
}

template <class Model>
matrix_probes probes_for() {
    if constexpr (requires { typename Model::state_type::memory; })
        return {read_rows<typename Model::state_type::memory>, probe_in_parts<typename Model::state_type::memory>};
    else
        return {read_rows<host_memory>, probe_in_parts<host_memory>};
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

template <class Model>
concept lists_parameters = requires(Model& model) {
    model.visit(ignore_parameter{});
};

/// What a fingerprint is made from, and an adapter is bound to. It points into the model.
struct model_description {
    member_list members;
    fingerprint settings;
    // Those of its family, if it has one.
    std::span<const nn::family_name> names{};
    nn::frame_names frame{};
    std::function<void(const nn::family_name&, nn::listed_parameter&)> store{};
};

template <class Model>
model_description describe_model(const Model& model) {
    model_description all;
    if constexpr (lists_parameters<Model>)
        all.members = members_of(model);
    else
        fail<unsupported_error>(
            "state files, observers and adapters need a model that lists its parameters in visit()");
    if constexpr (requires { model.config(); }) add_settings(all.settings, model.config());
    if constexpr (requires { typename Model::family; }) {
        using family = typename Model::family;
        for (const auto& [name, values] : list_settings<family>(model.config()).identity)
            all.settings["config." + name] = sketch::of(values);
        all.names = family::names;
        all.frame = frame_names_of<family>();
        if constexpr (requires(nn::listed_parameter & one) { family::store(model.config(), all.names[0], one); })
            all.store = [&model](const nn::family_name& name, nn::listed_parameter& one) {
                family::store(model.config(), name, one);
            };
    }
    return all;
}

/// Reads 16 rows of each matrix, when it is called and not when the model loads.
[[gnu::noinline]] inline fingerprint fingerprint_of(const model_description& model, const matrix_probes& probes) {
    fingerprint print = model.settings;
    for (const listed_member& one : model.members) {
        if (one.matrix != nullptr) {
            print[one.name] = sketch::of(probes.rows(*one.matrix, sampled_rows(one.matrix->rows)));
        } else {
            std::vector<float> values(one.bytes / sizeof(float));
            one.download(values.data(), one.values, values.size() * sizeof(float));
            print[one.name] = sketch::of(values);
        }
    }
    return print;
}

/// Reads every matrix once.
[[gnu::noinline]] inline model_identity identity_of(const model_description& model, const matrix_probes& probes) {
    model_identity identity{fingerprint_of(model, probes), {}};
    for (const listed_member& one : model.members)
        if (one.matrix != nullptr) identity.bands[one.name] = bands_of(probes.products(*one.matrix));
    return identity;
}

template <class Model>
fingerprint fingerprint_of(const Model& model) {
    return fingerprint_of(describe_model(model), probes_for<Model>());
}

template <class Model>
model_identity identity_of(const Model& model) {
    return identity_of(describe_model(model), probes_for<Model>());
}

}  // namespace WEFT_ISA
}  // namespace weft::detail
