// Quantises a .bin a few rows at a time, choosing the tensors that rwkv.cpp chooses.
#pragma once

#include <weft/dtype/builtin.hpp>

#include "bin_file.hpp"

namespace librwkv {

inline bool is_float(std::string_view dtype) { return dtype == "f32" || dtype == "f16"; }

/// Every float matrix but the embedding, the head, and version 7's low-rank pairs and r_k.
inline bool is_quantized(const weft::stored_tensor& tensor) {
    if (tensor.shape.size() != 2 || !is_float(tensor.dtype)) return false;
    if (tensor.name == "emb.weight" || tensor.name == "head.weight") return false;
    for (const char* kept : {"w1", "w2", "a1", "a2", "v1", "v2", "g1", "g2", "r_k"})
        if (tensor.name.ends_with(std::string(".att.") + kept)) return false;
    return true;
}

template <class T>
void write_quantized(const weft::stored_tensor& tensor, weft::rwkv_bin_writer& out) {
    constexpr std::size_t piece_values = 1 << 16;  // few enough to stay in cache, and enough to make writes cheap
    const bool is_half = tensor.dtype == "f16";
    const std::size_t value_bytes = is_half ? 2 : 4;
    std::vector<float> values;
    std::vector<std::byte> blocks;
    out.begin({tensor.name, std::string(weft::dtype_name<T>), tensor.shape});
    for (auto rest = tensor.bytes; !rest.empty(); rest = rest.subspan(values.size() * value_bytes)) {
        values.resize(std::min(piece_values, rest.size() / value_bytes));
        blocks.resize(values.size() / weft::block_size<T> * sizeof(weft::block_t<T>));
        (is_half ? weft::decode<weft::f16> : weft::decode<weft::f32>)(rest.first(values.size() * value_bytes), values);
        try {
            weft::encode<T>(values, blocks);
        } catch (const weft::value_error& failure) {
            fail(RWKV_ERROR_MODEL_PARAMS | RWKV_ERROR_DATA, tensor.path(), ": ",
                 weft::detail::tensor_field(tensor.name), ": ", failure.what());
        }
        out.write(blocks);
    }
}

template <class T>
void quantize_to(const char* from, const char* to) {
    const weft::rwkv_bin_file file = open_bin(from);
    if (!is_float(file.header.dtype))
        fail(RWKV_ERROR_FILE, from, ": its dtype is ", file.header.dtype, ", but only FP32 and FP16 can be quantised");
    weft::rwkv_bin_header header = file.header;
    header.dtype = weft::dtype_name<T>;
    auto out = with_code(RWKV_ERROR_FILE | RWKV_ERROR_FILE_OPEN, [&] { return weft::rwkv_bin_writer(to, header); });
    with_code(RWKV_ERROR_FILE | RWKV_ERROR_FILE_WRITE, [&] {
        for (const weft::stored_tensor& tensor : file.tensors()) {
            // A matrix whose rows are not whole blocks stays in float, which any reader of the format accepts.
            if (is_quantized(tensor) && tensor.shape.back() % weft::block_size<T> == 0) {
                write_quantized<T>(tensor, out);
            } else {
                out.begin({tensor.name, std::string(tensor.dtype), tensor.shape});
                out.write(tensor.bytes);
            }
            tensor.release();
        }
        out.finish();
    });
}

inline void quantize(const char* from, const char* to, std::string_view format) {
    if (format == "Q4_0") return quantize_to<weft::q4_0>(from, to);
    if (format == "Q4_1") return quantize_to<weft::q4_1>(from, to);
    if (format == "Q5_0") return quantize_to<weft::q5_0>(from, to);
    if (format == "Q5_1") return quantize_to<weft::q5_1>(from, to);
    if (format == "Q8_0") return quantize_to<weft::q8_0>(from, to);
    fail(RWKV_ERROR_ARGS | RWKV_ERROR_DATA_TYPE, "the format is \"", weft::detail::printable(format),
         "\", but it must be Q4_0, Q4_1, Q5_0, Q5_1 or Q8_0");
}

}  // namespace librwkv
