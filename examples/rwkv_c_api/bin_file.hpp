// Opens a .bin in steps, so that each fault has the error code that rwkv.cpp gives it.
#pragma once

#include <weft/io/rwkv_bin.hpp>

#include "errors.hpp"

namespace librwkv {

/// The code for a file that the reader has refused: that of a fault in its header, or else `in_tensors`.
inline int code_of_refusal(std::span<const std::byte> bytes, int in_tensors) {
    struct {
        std::uint32_t magic, version, vocab, dim, layers, dtype;
    } header{};
    if (bytes.size() < sizeof header) return RWKV_ERROR_FILE | RWKV_ERROR_FILE_READ;
    std::memcpy(&header, bytes.data(), sizeof header);
    if (header.magic != RWKV_FILE_MAGIC) return RWKV_ERROR_FILE | RWKV_ERROR_FILE_MAGIC;
    if (header.version < RWKV_FILE_VERSION_MIN || header.version > RWKV_FILE_VERSION_MAX)
        return RWKV_ERROR_FILE | RWKV_ERROR_FILE_VERSION;
    const auto* dtype = weft::detail::find_stored_dtype(&weft::detail::stored_dtype::rwkv_bin, header.dtype);
    if (dtype == nullptr || (header.version == RWKV_FILE_VERSION_0 && dtype->block_size > 1))
        return RWKV_ERROR_FILE | RWKV_ERROR_DATA_TYPE;
    return in_tensors;
}

/// The cause of a failure to make a model from sound records. The loader has one type for most, so its words decide.
inline int cause_in_tensors(const weft::error& failure) {
    const std::string_view text = failure.what();
    const auto says = [&](std::string_view words) { return text.find(words) != std::string_view::npos; };
    if (dynamic_cast<const weft::memory_error*>(&failure) != nullptr) return RWKV_ERROR_ALLOC;
    if (text.ends_with(" is missing")) return RWKV_ERROR_PARAM_MISSING;
    if (says(" has the shape "))
        return says(", but the model's settings need ") ? RWKV_ERROR_DIMENSION : RWKV_ERROR_SHAPE;
    if (says(" has the dtype ")) return RWKV_ERROR_DATA_TYPE;
    return dynamic_cast<const weft::unsupported_error*>(&failure) != nullptr ? RWKV_ERROR_UNSUPPORTED : RWKV_ERROR_DATA;
}

inline weft::detail::rwkv_bin_file open_bin(const char* path) {
    const auto file =
        with_code(RWKV_ERROR_FILE | RWKV_ERROR_FILE_OPEN, [&] { return weft::detail::mapped_file(path); });
    try {
        return weft::detail::read_rwkv_bin(path);
    } catch (const weft::unsupported_error& failure) {
        fail(code_of_refusal(file.bytes(), RWKV_ERROR_MODEL_PARAMS | RWKV_ERROR_DATA_TYPE), failure.what());
    } catch (const weft::file_error& failure) {
        fail(code_of_refusal(file.bytes(), RWKV_ERROR_MODEL_PARAMS | RWKV_ERROR_FILE_READ), failure.what());
    }
}

}  // namespace librwkv
