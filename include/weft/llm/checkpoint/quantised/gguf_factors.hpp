// GGUF's `.scale` tensors, which multiply a whole matrix or each matrix of a stack.
#pragma once

#include <weft/dtype/small_floats/nvfp4.hpp>
#include <weft/llm/checkpoint/quantised/fp8_matrix.hpp>
#include <weft/llm/checkpoint/tensors/tensor_reader.hpp>

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The name of the factors for a matrix, or "" if it can have none.
inline std::string gguf_factors_name(std::string_view matrix) {
    constexpr std::string_view ending = ".weight";
    return matrix.ends_with(ending) ? message(matrix.substr(0, matrix.size() - ending.size()), ".scale") : "";
}

/// `plain` is whole rows of NVFP4 that lie end to end.
inline parameter_source scaled_nvfp4(const stored_tensor& plain, const stored_tensor& factors, float factor,
                                     const tensor_part& part) {
    constexpr std::size_t bytes = sizeof(block_t<nvfp4>);
    const std::size_t width = part.columns.count / block_size<nvfp4>;
    const auto read = [=, start = plain.bytes.data()](std::size_t row, std::size_t first, std::span<std::byte> blocks) {
        const std::byte* from = start + (row * width + first) * bytes;
        for (std::size_t at = 0; at < blocks.size(); at += sizeof(float) + bytes, from += bytes) {
            write_bytes(&blocks[at], factor);
            std::memcpy(&blocks[at + sizeof(float)], from, bytes);
        }
    };
    return source_of({{plain, factors}, read, factor}, dtype_name<nvfp4_scaled>, part, false);
}

/// Any other dtype is left as it is where the factor is 1, and otherwise becomes f32. A file has such a matrix if
/// llama-quantize made it from NVFP4.
inline parameter_source scaled_blocks(const stored_tensor& codes, const stored_tensor& factors, const tensor_part& part,
                                      bool transposed) {
    const float factor = factor_of(factors, codes, part.row(0));
    parameter_source plain = source_of(codes, part, transposed);
    if (factor == 1) return plain;
    if (codes.dtype == dtype_name<nvfp4> && !plain.assembled && !transposed)
        return scaled_nvfp4(plain.tensor, factors, factor, part);
    const dtype_entry& type = stored_dtype_entry(codes);
    const std::size_t size = type.block_values;
    if (transposed || !part.is_contiguous()) refuse_cut_blocks(codes);
    const std::size_t row_bytes = part.columns.count / size * type.block_bytes;
    const auto read = [=, &type, all = plain.tensor.bytes](std::size_t row, std::size_t first,
                                                           std::span<std::byte> floats) {
        std::vector<float> values(round_up(first % size + floats.size() / sizeof(float), size));
        const std::size_t start = row * row_bytes + first / size * type.block_bytes;
        type.decode(all.subspan(start, values.size() / size * type.block_bytes), values);
        for (float& value : values) value *= factor;
        std::memcpy(floats.data(), &values[first % size], floats.size());
    };
    return source_of({{plain.tensor, factors}, read}, "f32", part, false);
}

inline stored_matrix with_gguf_factors(const stored_tensor& codes, const stored_tensor& factors) {
    check_codes(codes);
    check_factors(factors, codes);
    if (codes.dtype == dtype_name<f8_e4m3>)
        return fp8_matrix::open(codes, with_shape(factors, {element_count(factors.shape)}), {});
    return {codes,
            [=](const tensor_part& part, bool transposed) { return scaled_blocks(codes, factors, part, transposed); }};
}

}  // namespace weft::detail::inline WEFT_ISA
