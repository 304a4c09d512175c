// Opens a tokenizer from its file or its folder.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/text/tokenizer.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <filesystem>
#include <vector>

namespace weft {

struct gguf_file;

namespace detail {

/// The files that may be a folder's tokenizer: one, unless it has none or both of RWKV's.
/// A TurboMind workspace has it with the weights, or in a folder beside theirs.
WEFT_API std::vector<std::filesystem::path> tokenizer_files(const std::filesystem::path& folder);

/// `path` if it is no folder, and otherwise the tokenizer in it. Throws file_error unless there is just one.
WEFT_API std::filesystem::path tokenizer_file(const std::filesystem::path& path);

/// Reads a tokenizer's file, with the configs beside it. Throws file_error or unsupported_error.
WEFT_API vocabulary read_vocabulary(const std::filesystem::path& path);

/// Whether the file carries a vocabulary, sound or not.
WEFT_API bool has_tokenizer(const gguf_file& file);

/// Whether a model's folder or file carries a tokenizer, sound or not. Throws file_error if a file cannot be read.
WEFT_API bool has_tokenizer(const std::filesystem::path& model);

}  // namespace detail

/// Opens a tokenizer.json, a SentencePiece model, a vocab.json with its merges.txt, a vocab.txt, a GGUF file or RWKV's
/// World vocabulary, or a folder that holds one under its usual name. The configs and chat template beside the first
/// four are read too.
/// Throws file_error, or unsupported_error for a setting that would change ids and that weft lacks.
WEFT_API tokenizer open_tokenizer(const std::filesystem::path& path);

}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/text/definitions/open_tokenizer.hpp>
#endif
