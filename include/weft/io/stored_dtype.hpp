// Every dtype that a file can name: its block size and what each format calls it. Nothing here decodes one.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace weft::detail {

inline constexpr std::int64_t no_id = -1;

struct stored_dtype {
    std::string_view name;
    std::size_t block_size;  // values, consecutive along the last axis
    std::size_t block_bytes;
    std::int64_t gguf = no_id;
    std::int64_t rwkv_bin = no_id;
    std::string_view safetensors{};
    std::string_view npy{};    // without the byte-order character
    std::string_view torch{};  // the storage class
};

// clang-format off
inline constexpr auto stored_dtypes = std::to_array<stored_dtype>({
    // name   size bytes   gguf   .bin  safetensors npy   torch
    {"f32",      1,   4,     0,     0, "F32",     "f4", "FloatStorage"},
    {"f16",      1,   2,     1,     1, "F16",     "f2", "HalfStorage"},
    {"bf16",     1,   2,    30, no_id, "BF16",    "",   "BFloat16Storage"},
    {"f64",      1,   8,    28, no_id, "F64",     "f8", "DoubleStorage"},
    {"i8",       1,   1,    24, no_id, "I8",      "i1", "CharStorage"},
    {"i16",      1,   2,    25, no_id, "I16",     "i2", "ShortStorage"},
    {"i32",      1,   4,    26, no_id, "I32",     "i4", "IntStorage"},
    {"i64",      1,   8,    27, no_id, "I64",     "i8", "LongStorage"},
    {"u8",       1,   1, no_id, no_id, "U8",      "u1", "ByteStorage"},
    {"u16",      1,   2, no_id, no_id, "U16",     "u2"},
    {"u32",      1,   4, no_id, no_id, "U32",     "u4"},
    {"u64",      1,   8, no_id, no_id, "U64",     "u8"},
    {"bool",     1,   1, no_id, no_id, "BOOL",    "b1", "BoolStorage"},
    {"f8_e4m3",  1,   1,    43, no_id, "F8_E4M3"},
    {"f8_e5m2",  1,   1, no_id, no_id, "F8_E5M2"},
    {"f8_e8m0",  1,   1, no_id, no_id, "F8_E8M0"},
    {"q4_0",    32,  18,     2,     2},
    {"q4_1",    32,  20,     3,     3},
    {"q5_0",    32,  22,     6,     7},
    {"q5_1",    32,  24,     7,     8},
    {"q8_0",    32,  34,     8,     9},
    {"q8_1",    32,  36,     9,    10},
    {"q2_k",   256,  84,    10,    11},
    {"q3_k",   256, 110,    11,    12},
    {"q4_k",   256, 144,    12,    13},
    {"q5_k",   256, 176,    13,    14},
    {"q6_k",   256, 210,    14,    15},
    {"q8_k",   256, 292,    15,    16},
    {"iq2_xxs",256,  66,    16},
    {"iq2_xs", 256,  74,    17},
    {"iq3_xxs",256,  98,    18},
    {"iq1_s",  256,  50,    19},
    {"iq4_nl",  32,  18,    20},
    {"iq3_s",  256, 110,    21},
    {"iq2_s",  256,  82,    22},
    {"iq4_xs", 256, 136,    23},
    {"iq1_m",  256,  56,    29},
    {"tq1_0",  256,  54,    34},
    {"tq2_0",  256,  66,    35},
    {"mxfp4",   32,  17,    39},
    {"nvfp4",   64,  36,    40},
    {"q1_0",   128,  18,    41},
    {"q2_0",    64,  18,    42},
});
// clang-format on

/// The dtype whose `column` holds `value`, or null. What marks a dtype as absent from a format matches nothing.
template <class Column, class Value>
const stored_dtype* find_stored_dtype(Column stored_dtype::*column, const Value& value) {
    constexpr stored_dtype absent{"", 0, 0};
    for (const stored_dtype& dtype : stored_dtypes)
        if (dtype.*column == value && dtype.*column != absent.*column) return &dtype;
    return nullptr;
}

/// The size of a row-major tensor. Throws an Error that starts with `path` and `field` unless the shape is within the
/// limits and its rows are whole blocks.
template <class Error>
std::size_t stored_bytes(const stored_dtype& dtype, std::span<const std::size_t> shape, std::string_view path,
                         std::string_view field) {
    if (shape.size() > limits::rank)
        fail<Error>(path, ": ", field, " has ", shape.size(), " axes, above the limit of ", limits::rank);
    std::size_t elements = 1;  // counts an extent of 0 as 1, so that it cannot hide a huge one
    for (const std::size_t extent : shape) {
        if (extent > limits::elements / elements)
            fail<Error>(path, ": ", field, " has the shape ", shape, ", above the limit of ", limits::elements,
                        " values");
        elements *= std::max<std::size_t>(extent, 1);
    }
    if ((shape.empty() ? 1 : shape.back()) % dtype.block_size != 0)
        fail<Error>(path, ": ", field, " has the shape ", shape, ", but a row of ", dtype.name,
                    " must be a multiple of ", dtype.block_size, " long");
    const bool empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
    return empty ? 0 : elements / dtype.block_size * dtype.block_bytes;
}

}  // namespace weft::detail
