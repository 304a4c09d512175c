// Finds each parameter of `rwkv` in a file, and undoes what the file's converter did to it.
#pragma once

#include <weft/llm/checkpoint/rwkv_names.hpp>
#include <weft/llm/checkpoint/tensors/parameter_source.hpp>
#include <weft/models/rwkv/config.hpp>

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// Entry `index` of a tensor that stacks `count` parameters along its first axis.
inline stored_tensor stacked_part(stored_tensor tensor, std::size_t index, std::size_t count) {
    if (tensor.shape.size() < 2 || tensor.shape[0] != count)
        fail<file_error>(tensor.path(), ": ", tensor_field(tensor.name), " has the shape ", tensor.shape,
                         ", but must be a stack of ", count, " along its first axis");
    tensor.bytes = tensor.bytes.subspan(tensor.bytes.size() / count * index, tensor.bytes.size() / count);
    tensor.shape.erase(tensor.shape.begin());
    return tensor;
}

/// What a vector's stored values go through to become the parameter's.
enum class rwkv_transform { none, exp, log, log_of_negative, log_of_negative_log };

inline float transformed(rwkv_transform how, float stored, const stored_tensor& from) {
    if (how == rwkv_transform::none) return stored;
    if (how == rwkv_transform::exp) return std::exp(stored);
    const double positive = how == rwkv_transform::log               ? stored
                            : how == rwkv_transform::log_of_negative ? -stored
                                                                     : -std::log(double{stored});
    if (!(positive >= 0))
        fail<file_error>(from.path(), ": ", tensor_field(from.name), " holds ", stored,
                         ", which rwkv.cpp's converter cannot have written there");
    // A decay that was rounded to nothing, or to everything, gets a finite logarithm that gives the same again.
    return static_cast<float>(std::clamp(std::log(positive), -100.0, 80.0));
}

class rwkv_parameter_finder {
public:
    rwkv_parameter_finder(rwkv_dialect dialect, const rwkv_config& config) : dialect_(dialect), config_(config) {}

    parameter_source operator()(const tensor_file& file, std::string_view parameter) const {
        const rwkv_tensors tensors{&file, dialect_};
        const std::size_t at = parameter.find(".att.");
        if (at == std::string_view::npos) return {tensors.at(parameter)};
        const std::string att(parameter.substr(0, at + 5));
        const std::string_view name = parameter.substr(att.size());

        if (name.starts_with("time_maa_w2."))
            return low_rank(
                tensors, stacked_part(tensors.at(att + "time_maa_w2"), static_cast<std::size_t>(name.back() - '0'), 5));
        if (name.ends_with('1') || name.ends_with('2')) return low_rank(tensors, tensors.at(parameter));
        if (name == "time_decay" || name == "time_first" || name == "time_faaaa" || name == "r_k")
            return by_head(tensors, att, name);

        const bool seven = config_.version == rwkv_version::v7;
        const std::string_view letters = seven ? "rwkvag" : "wkvrg";
        if (name.starts_with(seven ? "x_" : "time_maa_") && letters.find(name.back()) != std::string_view::npos) {
            const char* fused = dialect_ == rwkv_dialect::llama_cpp ? "lerp_fused" : "x_rwkvag";
            if (const stored_tensor* all = tensors.find(att + fused))
                return {stacked_part(*all, letters.find(name.back()), letters.size())};
        }
        return {tensors.at(parameter)};
    }

private:
    static parameter_source low_rank(const rwkv_tensors& tensors, const stored_tensor& matrix) {
        return {.tensor = matrix, .transposed = tensors.inputs_first(), .keep_dtype = true};
    }

    /// A vector that files may cut into heads, hold once for a whole head, or hold after its exponentials.
    [[nodiscard]] parameter_source by_head(const rwkv_tensors& tensors, const std::string& att,
                                           std::string_view name) const {
        using enum rwkv_transform;
        const rwkv_version of = config_.version;
        const bool precomputed = dialect_ == rwkv_dialect::rwkv_cpp && of < rwkv_version::v6;
        rwkv_transform how = none;
        if (precomputed && name == "time_decay") how = of == rwkv_version::v4 ? log_of_negative : log_of_negative_log;
        if (precomputed && name == "time_first" && of == rwkv_version::v5_1) how = log;
        if (of == rwkv_version::v5_2 && name == "time_faaaa" && !tensors.has(att + "time_faaaa") &&
            tensors.has(att + "time_first")) {
            name = "time_first";
            how = precomputed ? none : exp;
        }

        parameter_source source{tensors.at(message(att, name))};
        const std::size_t heads = config_.dim / config_.head_size;
        const std::size_t stored = element_count(source.tensor.shape);
        // The authors' own "5.1" has a gate, but one decay and one bonus for each head.
        const std::size_t copies = of == rwkv_version::v5_2 && stored == heads ? config_.head_size : 1;
        if (of == rwkv_version::v5_1 || copies > 1)
            source.stored_shape = {heads};
        else if (source.tensor.shape.size() > 1 && source.tensor.shape[0] > 1)
            source.stored_shape = {heads, config_.head_size};
        source.edit = [how, copies, tensor = source.tensor](std::vector<float>& values) {
            std::vector<float> result;
            for (const float value : values) result.insert(result.end(), copies, transformed(how, value, tensor));
            values = std::move(result);
        };
        return source;
    }

    rwkv_dialect dialect_;
    rwkv_config config_;
};

inline parameter_map rwkv_parameter_map(rwkv_dialect dialect, const rwkv_config& config) {
    // Layer 0 makes the values that the others blend in, but many files give it the means to blend all the same.
    const auto ignore = [dialect, seven = config.version == rwkv_version::v7](std::string_view tensor) {
        const auto is = [&](std::string_view name) { return tensor == rwkv_stored_name(dialect, name); };
        return seven && (is("blocks.0.att.v0") || is("blocks.0.att.v1") || is("blocks.0.att.v2"));
    };
    return {rwkv_parameter_finder(dialect, config), ignore};
}

}  // namespace weft::detail
