// A file of logits that `weft compare` holds a model to: a .npy, or raw f32 for the last token.
#pragma once

#include "../terminal/terminal.hpp"

#include <weft/dtype/builtin.hpp>
#include <weft/io/npy.hpp>

#include <filesystem>
#include <optional>

namespace cli {

/// The file's logits as [tokens, vocab] or [1, vocab], or nothing if `path` should be opened as a model.
inline std::optional<weft::stored_tensor> open_logits(const std::string& path, std::size_t tokens, std::size_t vocab) {
    std::error_code absent;
    if (!std::filesystem::is_regular_file(path, absent)) return std::nullopt;
    const auto file = std::make_shared<const weft::detail::input_file>(path);
    const auto bytes = file->mapping.bytes();
    if (weft::detail::format_of(*file) != weft::detail::file_format::npy) {
        // Raw floats have no magic and may begin like any text, so their size decides first.
        if (bytes.size() == vocab * sizeof(float)) return weft::stored_tensor{"", "f32", {1, vocab}, bytes, {file}};
        if (weft::detail::detect_format(path) != weft::detail::file_format::unknown) return std::nullopt;
        file->refuse("is no model and no .npy, and has ", bytes.size(),
                     " bytes where raw f32 logits for a vocabulary of ", vocab, " take ", vocab * sizeof(float));
    }
    weft::stored_tensor array = weft::read_npy(path);
    if (array.dtype != "f32" && array.dtype != "f16" && array.dtype != "f64")
        file->refuse("its dtype is ", array.dtype, ", but logits must be f16, f32 or f64");
    std::vector<std::size_t> shape = array.shape;
    if (shape.size() == 3 && shape[0] == 1) shape.erase(shape.begin());  // a batch of one
    if (shape.size() == 1) shape.insert(shape.begin(), 1);
    if (shape.size() != 2 || shape[1] != vocab || (shape[0] != tokens && shape[0] != 1))
        file->refuse("its shape is ", array.shape, ", but it must be [", tokens, ", ", vocab, "] for every token or [",
                     vocab, "] for the last");
    array.shape = shape;
    return array;
}

/// Fills `values` from row `first` on, and lets go of those pages.
inline void read_logits(const weft::stored_tensor& logits, std::size_t first, std::span<float> values) {
    const std::size_t value_bytes = logits.bytes.size() / logits.shape[0] / logits.shape[1];
    const auto bytes = logits.bytes.subspan(first * logits.shape[1] * value_bytes, values.size() * value_bytes);
    if (logits.dtype == "f32") {
        weft::decode<weft::f32>(bytes, values);
    } else if (logits.dtype == "f16") {
        weft::decode<weft::f16>(bytes, values);
    } else {
        for (std::size_t i = 0; i < values.size(); ++i) {
            double value = 0;
            std::memcpy(&value, &bytes[i * sizeof value], sizeof value);
            values[i] = static_cast<float>(value);
        }
    }
    logits.release(bytes);
}

}  // namespace cli
