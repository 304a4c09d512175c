// The settings and the matrices of GPTQ and AWQ checkpoints.
#pragma once

#include <weft/llm/checkpoint/checkpoint.hpp>
#include <weft/llm/checkpoint/quantised/folder_settings.hpp>
#include <weft/llm/checkpoint/tensors/pieced_matrix.hpp>

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

struct packed_settings {
    packing packed;
    std::size_t bits;
    std::size_t group_size;  // 0 for all of a matrix's inputs
    bool scattered;          // act-order has moved inputs between groups
    bool varies;             // some matrices may have other bits and groups
};

/// Reads a quantization_config, or the whole of a quantize_config.json or an AWQ quant_config.json.
inline packed_settings read_packed_settings(const json_field& json) {
    const auto either = [&](std::string_view key, std::string_view older) {
        return json[!json[key] && json[older] ? older : key];
    };
    const auto word = [](const json_field& field, const char* fallback) {
        return lower_case(field.value_or<std::string>(fallback));
    };
    for (const std::string_view key : {"load_in_4bit", "load_in_8bit"})
        if (!json["quant_method"] && json[key].value_or(false))
            json[key].refuse<unsupported_error>("asks for bitsandbytes, but the method must be ", known_quantisations);
    const json_field named = either("quant_method", "method");
    const std::string method = word(named, json["w_bit"] || json["zero_point"] ? "awq" : "gptq");
    if (method != "gptq" && method != "awq")
        named.refuse<unsupported_error>("is \"", printable(method), "\", but must be ", known_quantisations);
    const bool awq = method == "awq";  // its qzeros are stored and read whatever `zero_point` says

    // GPTQModel writes its own version as `version`, and AutoAWQ the layout.
    std::string layout;
    for (const std::string_view key : {"checkpoint_format", "format", "version"}) {
        if (!json[key] || (key == "version" && !awq)) continue;
        const std::string name = word(json[key], "");
        if (awq ? name != "gemm" : name != "gptq" && name != "gptq_v2")
            json[key].refuse<unsupported_error>("is \"", printable(name), "\", but must be ",
                                                awq ? "gemm" : "gptq or gptq_v2");
        if (!layout.empty() && layout != name) json[key].refuse("is ", name, ", but checkpoint_format is ", layout);
        layout = name;
    }
    if (json["is_marlin_format"].value_or(false))
        json["is_marlin_format"].refuse<unsupported_error>("is not supported");
    if (awq && word(json["backend"], "") == "llm-awq")
        json["backend"].refuse<unsupported_error>("is llm-awq, whose layout is not supported");
    for (const std::string_view key : {"rotation", "adapter"})
        if (json[key]) json[key].refuse<unsupported_error>("is not supported");

    const json_field bits = either("bits", "w_bit"), group = either("group_size", "q_group_size");
    if (const int given = bits.as<int>(); given != 4 && (awq || given != 8))
        bits.refuse<unsupported_error>("is ", given, ", but must be ", awq ? "4" : "4 or 8");
    const int size = group.value_or(awq ? 128 : -1);
    if (size < 1 && size != -1) group.refuse("is ", size, ", but must be above 0, or -1 for one group");
    const bool borrows = json["meta"]["quantizer"].raw().dump().find("gptqmodel") != std::string::npos;
    return {awq                   ? packing::awq
            : layout == "gptq_v2" ? packing::gptq_v2
            : borrows             ? packing::gptqmodel
                                  : packing::gptq,
            bits.as<std::size_t>(), static_cast<std::size_t>(std::max(size, 0)),
            json["desc_act"].value_or(false) && !json["static_groups"].value_or(false), !json["dynamic"].raw().empty()};
}

/// MLX packs a matrix under its own name, and its settings look like GPTQ's or are not there, so only tensors tell.
inline void refuse_mlx_quantisation(const tensor_file& file) {
    for (const stored_tensor& tensor : file.tensors())
        if (tensor.dtype == "u32" && tensor.name.ends_with(".weight") &&
            file.find(tensor.name.substr(0, tensor.name.rfind('.')) + ".scales") != nullptr)
            fail<unsupported_error>(tensor.path(), ": ", tensor_field(tensor.name),
                                    " is packed by MLX's quantization, which is not supported; open the "
                                    "model that it was made from, or dequantise it with mlx-lm");
}

/// The settings of a checkpoint that has any. Throws file_error for one that has packed tensors without them.
inline std::optional<packed_settings> packed_settings_of(const checkpoint& file) {
    if (!file.config) return std::nullopt;
    refuse_mlx_quantisation(file.tensors);
    if (const json_field settings = (*file.config)["quantization_config"])
        return has_scaled_weights(settings) ? std::nullopt : std::optional(read_packed_settings(settings));
    if (std::ranges::none_of(file.tensors.tensors(),
                             [](const stored_tensor& one) { return one.name.ends_with(".qweight"); }))
        return std::nullopt;
    if (const auto beside = quantize_config_in(std::filesystem::path(file.config->path()).parent_path()))
        return read_packed_settings(read_json(*beside));
    fail<file_error>(file.config->path(),
                     ": quantization_config is missing, and so is quantize_config.json, but the weights are packed");
}

/// Throws file_error unless every input's group exists, and the groups are not all the first.
inline void check_groups(const matrix_piece& piece, std::size_t count) {
    const stored_tensor& groups = *piece.groups;
    std::size_t highest = 0;
    for (std::size_t input = 0; input < piece.columns; ++input) highest = std::max(highest, piece.group_of(input));
    if (highest >= count || (highest == 0 && count > 1))
        fail<file_error>(groups.path(), ": ", tensor_field(groups.name),
                         highest == 0 ? " is all 0" : " has an entry out of range", ", but there are scales for ",
                         count, " groups", highest == 0 ? half_finished : "");
}

/// The matrix that stands in for a `.weight`, if there is a `.qweight`.
/// Throws file_error unless its tensors fit the settings and each other.
inline std::optional<pieced_matrix> find_packed_matrix(const tensor_file& file, std::string_view weight,
                                                       const packed_settings& settings) {
    if (!weight.ends_with(".weight")) return std::nullopt;
    const std::string stem(weight.substr(0, weight.rfind('.') + 1));
    const stored_tensor* codes = file.find(stem + "qweight");
    if (codes == nullptr) return std::nullopt;
    const stored_tensor& scales = file.at(stem + "scales");
    const stored_tensor& zeros = file.at(stem + "qzeros");
    const bool awq = settings.packed == packing::awq;
    const stored_tensor* order = awq ? nullptr : file.find(stem + "g_idx");
    const auto refuse = [](const stored_tensor& tensor, const std::string& needed) {
        fail<file_error>(tensor.path(), ": ", tensor_field(tensor.name), " is ", tensor.shape, " of ", tensor.dtype,
                         ", but ", needed);
    };
    for (const stored_tensor* words : {codes, &zeros})
        if ((words->dtype != "i32" && words->dtype != "u32") || words->shape.size() != 2 || words->bytes.empty())
            refuse(*words, "must be a matrix of i32");
    if ((scales.dtype != "f16" && scales.dtype != "bf16" && scales.dtype != "f32") || scales.shape.size() != 2)
        refuse(scales, "must be a matrix of f16, bf16 or f32");

    std::size_t bits = settings.bits;
    if (settings.varies && !awq) bits = zeros.shape[1] * 32 / codes->shape[1];
    if (bits != 4 && bits != 8)
        fail<unsupported_error>(codes->path(), ": ", tensor_field(codes->name), " has codes of ", bits,
                                " bits, but must have 4 or 8");
    const std::size_t inputs = codes->shape[0] * (awq ? 1 : 32 / bits), outputs = codes->shape[1] * (awq ? 8 : 1);
    const std::size_t size = settings.group_size > 0 ? settings.group_size : inputs;
    const std::size_t groups = settings.varies && order != nullptr ? scales.shape[0] : divide_up(inputs, size);
    const auto check = [&](const stored_tensor& tensor, const std::vector<std::size_t>& shape) {
        if (tensor.shape != shape)
            refuse(tensor, message("a qweight of ", codes->shape, " with ", bits, " bits and groups of ", size,
                                   " needs ", shape));
    };
    if (outputs * bits % 32 != 0) refuse(*codes, message("its outputs must be a multiple of ", 32 / bits));
    check(scales, {groups, outputs});
    check(zeros, {groups, outputs * bits / 32});

    matrix_piece piece{*codes, 0, outputs, 0, inputs, outputs, 0, scales, zeros, std::nullopt, size};
    if (order != nullptr) {
        if (order->dtype != "i32") refuse(*order, "must be of i32");
        check(*order, {inputs});
        piece.groups = *order;
        check_groups(piece, groups);
    } else if (settings.scattered && groups > 1) {
        fail<file_error>(file.path(), ": ", tensor_field(stem + "g_idx"), " is missing, but desc_act needs it");
    }
    return pieced_matrix{outputs, inputs, settings.packed, bits, {std::move(piece)}};
}

/// Biases of packed matrices that are all zeros. AutoGPTQ gave one to every matrix, also where the model has none.
inline std::set<std::string> unused_biases(const tensor_file& file) {
    constexpr std::string_view ending = "bias";
    std::set<std::string> names;
    for (const stored_tensor& tensor : file.tensors())
        if (tensor.name.ends_with(ending) &&
            file.find(tensor.name.substr(0, tensor.name.size() - ending.size()) + "qweight") != nullptr &&
            std::ranges::all_of(tensor.bytes, [](std::byte part) { return part == std::byte{}; }))
            names.insert(tensor.name);
    return names;
}

}  // namespace weft::detail
