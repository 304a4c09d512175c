// Writes NVFP4 and FP8 matrices as they are, with the factor of each in the `.scale` tensor that llama.cpp looks for.
#pragma once

#include <weft/llm/convert/outputs.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// Whether llama.cpp reads factors for the matrix of this name.
inline bool takes_gguf_factors(std::string_view name) {
    constexpr auto matrices = std::to_array<std::string_view>(
        {"attn_q",        "attn_k",      "attn_v",           "attn_output",    "attn_qkv",     "attn_gate",
         "ffn_gate",      "ffn_up",      "ffn_down",         "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp",
         "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps",    "ssm_in",         "ssm_out",      "ssm_alpha",
         "ssm_beta",      "eh_proj",     "shared_head_head", "output"});
    if (!name.ends_with(".weight")) return false;
    name = name.substr(0, name.rfind('.'));
    return std::ranges::find(matrices, name.substr(name.rfind('.') + 1)) != matrices.end();
}

/// The factor of each matrix in the tensor. There are none unless all the parts of each have the same.
inline std::vector<float> gguf_factors_of(const dialect_tensor& tensor) {
    std::vector<float> factors;
    if (!takes_gguf_factors(tensor.name)) return factors;
    for (const output_part& part : tensor.parts) {
        const auto& rows = part.parameter->source.assembled;
        if (!rows || !rows->factor || !part.parameter->deltas.empty()) return {};
        const std::size_t matrix = part.place ? part.place->matrix : 0;
        factors.resize(matrix + 1, *rows->factor);
        if (factors[matrix] != *rows->factor) return {};
    }
    return factors;
}

}  // namespace weft::detail::inline WEFT_ISA
