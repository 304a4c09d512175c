// What weft-cifar found, as text or as JSON.
#pragma once

#include "int8_net.hpp"

#include <weft/quant/classifier_meter.hpp>
#include <weft/quant/rounding_meter.hpp>

#include <cstdio>
#include <nlohmann/json.hpp>

namespace cifar {

struct tensor_run {
    std::string_view name;
    quantization parameters;
    rounding_meter rounding{parameters};  // of its values in the f32 network
};

struct report {
    std::vector<layer_run> layers;
    std::vector<tensor_run> tensors;
    classifier_meter errors;  // of int8 against f32
    std::size_t float_correct = 0, int8_correct = 0;
    std::optional<std::array<double, 2>> seconds;  // for a batch, in f32 and in int8
    std::vector<std::string> failures;

    [[nodiscard]] double share(std::size_t count) const {
        return static_cast<double>(count) / static_cast<double>(errors.samples().size());
    }
};

inline void print_text(const report& r) {
    std::printf("layer    dtype\n");
    for (const auto& [name, dtype] : r.layers)
        std::printf("%-8s %s\n", std::string(name).c_str(), std::string(dtype).c_str());
    std::printf("\ntensor        scale       zero point  clipped   error\n");
    for (const auto& [name, q, rounding] : r.tensors) {
        const rounding_metrics lost = rounding.metrics();
        std::printf("%-13s %-11.6g %-10d %7.3f%% %6.2f%%%s\n", std::string(name).c_str(), double{q.scale}, q.zero_point,
                    100 * lost.clipped_share, 100 * lost.relative_error, lost.always_zero ? "  always zero" : "");
    }
    const classifier_metrics all = r.errors.metrics();
    std::printf("\nimages           %zu\n", all.samples);
    std::printf("accuracy         %.1f%% in int8, %.1f%% in f32\n", 100 * r.share(r.int8_correct),
                100 * r.share(r.float_correct));
    std::printf("top-1 agreement  %.1f%%\n", 100 * all.top1_agreement);
    std::printf("mean MSE         %.3g\n", all.mean_mse);
    std::printf("worst MSE        %.3g, on image %zu\n", r.errors.samples()[all.worst].mse, all.worst);
    if (r.seconds)
        std::printf("time for a batch %.3f ms in int8, %.3f ms in f32\n", 1e3 * (*r.seconds)[1], 1e3 * (*r.seconds)[0]);
}

inline void print_json(const report& r) {
    const classifier_metrics all = r.errors.metrics();
    nlohmann::json out{{"images", all.samples},
                       {"accuracy", r.share(r.int8_correct)},
                       {"float_accuracy", r.share(r.float_correct)},
                       {"top1_agreement", all.top1_agreement},
                       {"mean_mse", all.mean_mse},
                       {"max_error", all.max_error},
                       {"failures", r.failures}};
    for (const auto& [name, dtype] : r.layers) out["layers"].push_back({{"name", name}, {"dtype", dtype}});
    out["tensors"] = nlohmann::json::object();
    for (const auto& [name, q, rounding] : r.tensors) {
        const rounding_metrics lost = rounding.metrics();
        const auto error = static_cast<float>(lost.relative_error);  // later digits depend on the layout's order
        out["tensors"][std::string(name)] = {{"scale", q.scale},
                                             {"zero_point", q.zero_point},
                                             {"clipped_share", lost.clipped_share},
                                             {"relative_error", error},
                                             {"always_zero", lost.always_zero}};
    }
    for (const sample_error& s : r.errors.samples())
        out["samples"].push_back({{"mse", s.mse}, {"top1", s.top1}, {"float_top1", s.reference_top1}});
    if (r.seconds) out["seconds"] = {{"f32", (*r.seconds)[0]}, {"int8", (*r.seconds)[1]}};
    std::printf("%s\n", out.dump().c_str());
}

}  // namespace cifar
