// The integer matrices of compressed-tensors: codes of 4 or 8 bits packed into words along each row, or plain int8.
#pragma once

#include <weft/llm/checkpoint/quantised/folder_settings.hpp>
#include <weft/llm/checkpoint/quantised/stored_matrix.hpp>
#include <weft/llm/checkpoint/tensors/packed_checkpoint.hpp>

#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The shape of the values in packed words, which the tensor `recorded` holds.
inline std::vector<std::size_t> unpacked_shape(const stored_tensor& words, const stored_tensor& recorded) {
    const bool wide = recorded.dtype == "i64";
    if ((!wide && recorded.dtype != "i32") || recorded.shape != std::vector{words.shape.size()})
        refuse_tensor(recorded, message("must be ", words.shape.size(), " integers"));
    std::vector<std::size_t> shape(words.shape.size());
    for (std::size_t i = 0; i < shape.size(); ++i)
        shape[i] = wide ? read_bytes<std::uint64_t>(&recorded.bytes[8 * i])
                        : read_bytes<std::uint32_t>(&recorded.bytes[4 * i]);
    const std::size_t count = words.shape.back();
    const std::size_t inputs = shape.back();
    if (!std::equal(shape.begin(), shape.end() - 1, words.shape.begin()) || inputs > 8 * count ||
        (divide_up(inputs, 8) != count && divide_up(inputs, 4) != count))
        refuse_tensor(words, message("those are not codes of 4 or 8 bits for ", shape, ", which ",
                                     tensor_field(recorded.name), " holds"));
    return shape;
}

/// Zero points are int8 in the scales' shape, or packed as the codes are but down each column.
inline void check_zero_points(const stored_tensor& zeros, const stored_tensor& scales, std::size_t bits) {
    if (zeros.dtype == "i8" && zeros.shape == scales.shape) return;
    std::vector<std::size_t> packed = scales.shape;
    if (packed.size() == 2 || (packed.size() == 3 && packed[1] * bits % 32 == 0)) {
        packed[packed.size() - 2] = divide_up(packed[packed.size() - 2] * bits, 32);
        if (zeros.dtype == "i32" && zeros.shape == packed) return;
    }
    refuse_tensor(zeros, message("must have a zero point of ", bits, " bits for each of ", scales.shape, " scales"));
}

/// `name` is the matrix's, as in "mlp.up_proj.weight". Throws file_error unless its tensors fit each other.
inline pieced_matrix compressed_matrix(const tensor_file& file, const std::string& name, const stored_tensor& codes,
                                       const scale_settings& settings) {
    check_codes(codes);
    const bool packed = codes.dtype != "i8";
    if (packed && codes.dtype != "i32") refuse_tensor(codes, "must be of i32 or u8");
    const std::vector<std::size_t> shape = packed ? unpacked_shape(codes, file.at(name + "_shape")) : codes.shape;
    const std::size_t inputs = shape.back();
    const std::size_t outputs = element_count(shape) / inputs;
    const std::size_t bits = packed && divide_up(inputs, 8) == codes.shape.back() ? 4 : 8;

    const stored_tensor& scales = file.at(name + "_scale");
    const bool is_one = element_count(scales.shape) == 1;
    const std::size_t groups = is_one ? 1 : scales.shape.back();
    const std::optional<std::size_t> size = values_per_scale(inputs, groups, settings.widths);
    if (!has_floats(scales) || !size || (!is_one && element_count(scales.shape) != outputs * groups))
        refuse_tensor(scales, message("must have a float for each group of each row of ", shape));

    matrix_piece piece{codes, 0, outputs, 0, inputs, outputs, 0, scales, std::nullopt, std::nullopt, *size};
    if (const stored_tensor* zeros = file.find(name + "_zero_point")) {
        check_zero_points(*zeros, scales, bits);
        piece.zeros = *zeros;
    } else if (settings.needs_zero_points) {
        fail<file_error>(file.path(), ": ", tensor_field(name + "_zero_point"),
                         " is missing, but the weights are not symmetric");
    }
    if (const stored_tensor* order = file.find(name + "_g_idx")) {
        if (order->dtype != "i32" || order->shape != std::vector{inputs})
            refuse_tensor(*order, message("must be ", inputs, " of i32"));
        piece.groups = *order;
        check_groups(piece, groups);
    }
    return {outputs, inputs, packing::compressed, bits, {std::move(piece)}};
}

}  // namespace weft::detail::inline WEFT_ISA
