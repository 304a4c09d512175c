// The most that a file or a config may claim. Each limit is far above what real models need; docs/limits.md lists them.
#pragma once

#include <cstddef>

namespace weft::detail {

// A model's settings. They are low enough that no product of them overflows.
inline constexpr std::size_t most_layers = 1024, most_width = std::size_t{1} << 20, most_vocab = std::size_t{1} << 24;
inline constexpr std::size_t most_context = std::size_t{1} << 30;
inline constexpr std::size_t most_experts = 4096,
                             most_experts_in_all = std::size_t{1} << 17;  // in a layer, and a model

namespace limits {

// Text and JSON
inline constexpr std::size_t text_bytes = std::size_t{1} << 30;  // normalising at most triples it, within 32 bits
inline constexpr std::size_t json_bytes = std::size_t{128} << 20;
inline constexpr std::size_t json_values = std::size_t{1} << 23;
inline constexpr std::size_t nesting = 64;
inline constexpr std::size_t ini_bytes = std::size_t{1} << 20;
inline constexpr std::size_t calibration_cache_bytes = std::size_t{64} << 20;

// Files of tensors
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
inline constexpr std::size_t turbomind_size = std::size_t{1} << 24;
inline constexpr std::size_t pickle_steps = std::size_t{1} << 21;  // a tensor takes about 35
inline constexpr std::size_t pth_tensors = std::size_t{1} << 16;
inline constexpr std::size_t pth_spare_bytes = std::size_t{64} << 20;  // for copies and views, beyond the file's size
inline constexpr std::size_t pth_views = 8;                            // tensors may come to so many times its size
inline constexpr std::size_t adapter_patterns = 4096;                  // in each setting of an adapter_config.json

// Tokenizers
inline constexpr std::size_t tokens = std::size_t{1} << 22;
inline constexpr std::size_t skipped_ids = std::size_t{1} << 16;  // that a file leaves without a token
inline constexpr std::size_t merges = std::size_t{1} << 23;
inline constexpr std::size_t piece_bytes = 4096;
inline constexpr std::size_t split_patterns = 16, pattern_bytes = 8192;
inline constexpr std::size_t match_steps = 100'000, match_steps_per_byte = 64;
inline constexpr std::size_t listed_ids = 1024;
inline constexpr std::size_t stop_string_bytes = 1024;
inline constexpr std::size_t top_logprobs = 256;

// Chat templates
inline constexpr std::size_t template_bytes = std::size_t{1} << 20;
inline constexpr std::size_t template_nesting = 128;  // of brackets and blocks in its source, and of its values
inline constexpr std::size_t template_calls = 768;    // statements, operations and calls within each other
inline constexpr std::size_t template_range = 100'000;
inline constexpr std::size_t template_steps = std::size_t{1} << 21;  // in one rendering; its input adds to them
inline constexpr std::size_t template_steps_ever = std::size_t{1} << 28;
inline constexpr std::size_t template_text_bytes = std::size_t{1} << 22;  // of one string; its input adds to them

}  // namespace limits
}  // namespace weft::detail
