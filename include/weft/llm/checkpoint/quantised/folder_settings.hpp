// The quantization_config of a folder whose matrices have scales beside them: FP8, MXFP4, ModelOpt, compressed-tensors.
// Names, dtypes and shapes show how each matrix is stored, so this has only what they leave open.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/llm/checkpoint/checkpoint.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

struct scale_settings {
    bool declared = false;               // the config says that the weights are quantised
    std::vector<std::size_t> heights{};  // the rows that may share a scale
    std::vector<std::size_t> widths{};   // the columns that may
    bool needs_zero_points = false;      // no group of the config is symmetric
};

inline constexpr std::string_view known_quantisations = "gptq, awq, fp8, mxfp4, modelopt or compressed-tensors";

/// Whether a quantization_config is of that kind.
inline bool has_scaled_weights(const json_field& json) {
    if (!json["quant_method"]) return json["quant_algo"] || json["config_groups"];
    constexpr auto methods = std::to_array<std::string_view>(
        {"fp8", "fbgemm_fp8", "mxfp8", "mxfp4", "modelopt", "modelopt_mixed", "compressed-tensors"});
    return std::ranges::find(methods, lower_case(json["quant_method"].as<std::string>())) != methods.end();
}

inline std::size_t extent_of_scale(const json_field& field) {
    const auto size = field.as<std::size_t>();
    if (size < 1 || size > most_width) field.refuse("is ", size, ", but must be from 1 to ", most_width);
    return size;
}

inline void add_block_size(const json_field& pair, scale_settings& settings) {
    if (!pair) return;
    if (pair.size() != 2) pair.refuse("must hold a number of rows and one of columns");
    settings.heights.push_back(extent_of_scale(pair.at(0)));
    settings.widths.push_back(extent_of_scale(pair.at(1)));
}

inline void check_compressed_format(const json_field& field) {
    constexpr auto formats = std::to_array<std::string_view>(
        {"dense", "pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision",
         "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"});
    if (field && std::ranges::find(formats, field.as<std::string_view>()) == formats.end())
        field.refuse<unsupported_error>("is \"", printable(field.as<std::string_view>()), "\", which is not supported");
}

/// Refuses what would need more than other weights to run. A transform that is part of the weights needs nothing.
inline void refuse_other_maths(const json_field& json) {
    const json_field sparsity = json["sparsity_config"]["format"];
    if (sparsity.value_or<std::string>("dense") != "dense")
        sparsity.refuse<unsupported_error>("is \"", printable(sparsity.as<std::string>()), "\", but must be dense");
    for (const auto& group : json["transform_config"]["config_groups"].members())
        for (const json_field& use : group.second["apply"].elements())
            if (!use["location"].as<std::string_view>().starts_with("weight_"))
                use["location"].refuse<unsupported_error>("asks for rotated activations, which are not supported");
}

inline scale_settings scale_settings_of(const checkpoint& file) {
    if (!file.config) return {};
    const json_field json = (*file.config)["quantization_config"];
    if (!json || !has_scaled_weights(json)) return {};
    scale_settings settings{.declared = true};
    add_block_size(json["weight_block_size"], settings);
    if (!json["config_groups"]) return settings;
    check_compressed_format(json["format"]);
    refuse_other_maths(json);
    settings.needs_zero_points = true;
    for (const auto& group : json["config_groups"].members()) {
        const json_field weights = group.second["weights"];
        check_compressed_format(group.second["format"]);
        if (const int bits = weights["num_bits"].value_or(8); bits != 4 && bits != 8)
            weights["num_bits"].refuse<unsupported_error>("is ", bits, ", but must be 4 or 8");
        if (weights["group_size"].value_or(-1) != -1) settings.widths.push_back(extent_of_scale(weights["group_size"]));
        if (weights["block_structure"].raw().is_array()) add_block_size(weights["block_structure"], settings);
        if (weights["symmetric"].value_or(true)) settings.needs_zero_points = false;
    }
    return settings;
}

/// How many of `extent` values share each of `scales` scales, the last of which may have fewer. If the config names
/// sizes, it must be one of those.
inline std::optional<std::size_t> values_per_scale(std::size_t extent, std::size_t scales,
                                                   const std::vector<std::size_t>& named) {
    if (scales == 1) return extent;
    if (scales == extent) return 1;
    for (const std::size_t size : named)
        if ((extent + size - 1) / size == scales) return size;
    if (named.empty() && scales > 0 && extent % scales == 0) return extent / scales;
    return std::nullopt;
}

/// Whether a tensor only says how to round activations or a KV cache, which weft does in its own way.
inline bool scales_activations(std::string_view name) {
    constexpr auto endings = std::to_array<std::string_view>(
        {"input_scale", "input_global_scale", "input_zero_point", "input_scale_ub", "activation_scale", ".qscale_act",
         ".output_scale", ".output_zero_point", ".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".prob_scale",
         ".q_zero_point", ".k_zero_point", ".v_zero_point"});
    return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

}  // namespace weft::detail
