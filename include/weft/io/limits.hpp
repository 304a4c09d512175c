// The most that a file may claim. Each limit is far above what real models need; docs/formats.md lists them.
#pragma once

#include <cstddef>

namespace weft::detail::limits {

inline constexpr std::size_t text_bytes = std::size_t{1} << 30;
inline constexpr std::size_t json_bytes = std::size_t{128} << 20;
inline constexpr std::size_t json_values = std::size_t{1} << 23;
inline constexpr std::size_t nesting = 64;
inline constexpr std::size_t tensors = std::size_t{1} << 20;
inline constexpr std::size_t rank = 8;
inline constexpr std::size_t elements = std::size_t{1} << 48;  // so that a size in bytes cannot overflow
inline constexpr std::size_t name_bytes = 1024;
inline constexpr std::size_t shards = 4096;
inline constexpr std::size_t gguf_keys = std::size_t{1} << 16;
inline constexpr std::size_t gguf_array_length = std::size_t{1} << 24;
inline constexpr std::size_t gguf_string_bytes = json_bytes;  // a string may hold a whole tokenizer.json
inline constexpr std::size_t gguf_alignment = std::size_t{1} << 24;
inline constexpr std::size_t npy_header_bytes = std::size_t{1} << 16;
inline constexpr std::size_t ini_bytes = std::size_t{1} << 20;
inline constexpr std::size_t turbomind_size = std::size_t{1} << 24, turbomind_layers = 1024;
inline constexpr std::size_t pickle_steps = std::size_t{1} << 21;     // a tensor takes about 35
inline constexpr std::size_t pth_copy_bytes = std::size_t{64} << 20;  // beyond the size of the file

}  // namespace weft::detail::limits
