// Quantises a .bin as rwkv.cpp does: record by record, passing on those that it does not know.
#pragma once

#include <weft/llm/convert/rwkv_bin.hpp>

#include "bin_file.hpp"

namespace librwkv {

inline bool is_float(std::string_view dtype) { return dtype == "f32" || dtype == "f16"; }

inline std::vector<std::byte> quantized(const weft::stored_tensor& matrix, const weft::detail::dtype_entry& to) {
    const weft::parameter_source source{matrix};
    const weft::detail::tensor_reader reader(source, weft::detail::built_in_dtype(matrix.dtype), matrix.shape[0],
                                             matrix.shape[1]);
    const std::size_t row_bytes = matrix.shape[1] / to.block_values * to.block_bytes;
    std::vector<std::byte> blocks(matrix.shape[0] * row_bytes);
    for (std::size_t row = 0; row * row_bytes < blocks.size(); ++row)
        reader.read(row, to, std::span(blocks).subspan(row * row_bytes, row_bytes));
    return blocks;
}

inline void quantize(const char* from, const char* to, std::string_view format) {
    constexpr std::array formats{"Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"};
    if (std::find(formats.begin(), formats.end(), format) == formats.end())
        fail(RWKV_ERROR_ARGS | RWKV_ERROR_DATA_TYPE, "the format is \"", weft::detail::printable(format),
             "\", but it must be Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, or Q2_K to Q6_K");
    const auto& dtype = weft::detail::built_in_dtype(weft::detail::lower_case(format));
    weft::detail::input_set inputs;
    const weft::detail::rwkv_bin_file file = open_bin(from);
    if (!is_float(file.header.dtype))
        fail(RWKV_ERROR_FILE, from, ": its dtype is ", file.header.dtype, ", but only FP32 and FP16 can be quantised");
    weft::detail::rwkv_bin_header header = file.header;
    header.dtype = dtype.name;
    auto out = with_code(RWKV_ERROR_FILE | RWKV_ERROR_FILE_OPEN, [&] {
        inputs.refuse_as_output(to);
        return weft::detail::rwkv_bin_writer(to, header);
    });
    with_code(RWKV_ERROR_FILE | RWKV_ERROR_FILE_WRITE, [&] {
        for (const weft::stored_tensor& tensor : file.tensors()) {
            // A matrix whose rows are not whole blocks stays in float, which any reader of the format accepts.
            if (is_float(tensor.dtype) && weft::detail::rwkv_cpp_quantises(tensor.name, tensor.shape.size()) &&
                dtype.fits(tensor.shape.back())) {
                out.begin({tensor.name, header.dtype, tensor.shape});
                out.write(
                    with_code(RWKV_ERROR_MODEL_PARAMS | RWKV_ERROR_DATA, [&] { return quantized(tensor, dtype); }));
            } else {
                out.begin({tensor.name, std::string(tensor.dtype), tensor.shape});
                out.write(tensor.bytes);
            }
            tensor.release();
        }
        with_code(RWKV_ERROR_FILE | RWKV_ERROR_FILE_READ, [&] { inputs.check_unchanged(); });
        out.finish();
    });
}

}  // namespace librwkv
