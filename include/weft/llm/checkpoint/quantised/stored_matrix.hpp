// A matrix, or a stack of them, that a file holds as codes with their scales in other tensors.
#pragma once

#include <weft/dtype/small_floats/byte_scales.hpp>
#include <weft/llm/checkpoint/tensors/tensor_part.hpp>

#include <array>
#include <cmath>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

namespace weft::detail::inline WEFT_ISA {

struct stored_matrix {
    stored_tensor whole;  // the codes' tensor, with the shape of the values
    /// Makes the source of a parameter, which may be the transpose of that part.
    std::function<parameter_source(const tensor_part& part, bool transposed)> source;
};

inline stored_tensor with_shape(stored_tensor tensor, std::vector<std::size_t> shape) {
    tensor.shape = std::move(shape);
    return tensor;
}

/// Throws file_error.
[[noreturn]] inline void refuse_tensor(const stored_tensor& tensor, std::string_view needed) {
    fail<file_error>(tensor.path(), ": ", tensor_field(tensor.name), " is ", tensor.shape, " of ", tensor.dtype,
                     ", but ", needed);
}

inline bool has_floats(const stored_tensor& tensor) {
    return tensor.dtype == "f32" || tensor.dtype == "f16" || tensor.dtype == "bf16";
}

/// Whether it holds exponents of two, with a bias of 127.
inline bool has_exponents(const stored_tensor& tensor) { return tensor.dtype == "u8" || tensor.dtype == "f8_e8m0"; }

inline void check_codes(const stored_tensor& codes) {
    if (codes.shape.size() < 2 || codes.shape.size() > 3 || codes.bytes.empty())
        refuse_tensor(codes, "must be a matrix or a stack of them");
}

[[noreturn]] inline void refuse_scale(const stored_tensor& scales) {
    fail<file_error>(scales.path(), ": ", tensor_field(scales.name), " holds a scale that is not a finite number");
}

/// Entry `index` of a tensor of floats or of exponents. Throws file_error unless it is finite.
inline float scale_at(const stored_tensor& scales, std::size_t index) {
    const float scale =
        has_exponents(scales) ? 2 * read_bytes<halved_e8m0>(&scales.bytes[index]) : stored_float(scales, index);
    if (!std::isfinite(scale)) refuse_scale(scales);
    return scale;
}

/// A tensor that has one factor for all the matrices of `codes`, or one for each. Throws file_error otherwise.
inline void check_factors(const stored_tensor& factors, const stored_tensor& codes) {
    const std::size_t count = element_count(factors.shape);
    if (!has_floats(factors) || (count != 1 && (codes.shape.size() != 3 || count != codes.shape.front())))
        refuse_tensor(factors, message("must have one float for each matrix of ", tensor_field(codes.name)));
}

/// The factor for a row, counted through the stack.
inline float factor_of(const stored_tensor& factors, const stored_tensor& codes, std::size_t row) {
    return scale_at(factors, element_count(factors.shape) == 1 ? 0 : row / codes.shape[1]);
}

/// A part in f32, for one that no dtype holds exactly. `value` takes a row, counted through the stack, and a column.
inline parameter_source floats_of(std::vector<stored_tensor> tensors, const tensor_part& part, bool transposed,
                                  const std::function<float(std::size_t row, std::size_t column)>& value) {
    const auto read = [=](std::size_t row, std::size_t first, std::span<std::byte> floats) {
        for (std::size_t i = 0; i < floats.size() / sizeof(float); ++i)
            write_bytes(&floats[i * sizeof(float)], transposed ? value(part.row(first + i), part.columns[row])
                                                               : value(part.row(row), part.columns[first + i]));
    };
    return source_of({std::move(tensors), read}, "f32", part, transposed);
}

}  // namespace weft::detail::inline WEFT_ISA
