// Opens the tensors of any container that weft reads, told by its content.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/io/tensor_file.hpp>

#include <filesystem>

namespace weft {

/// The tensors of a file, an index of shards, or a Hugging Face or TurboMind folder. Metadata comes from each format's
/// own reader. Throws what that reader throws, and file_error if the format is unknown.
WEFT_API tensor_file read_tensors(const std::filesystem::path& path);

}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/io/definitions/read_tensors.hpp>
#endif
