// Small containers built byte by byte, so that a test can state each field and alter any of them.
#pragma once

#include <weft/core/error.hpp>

#include <doctest/doctest.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::test {

/// The numbers' bytes, one after another.
template <class... Numbers>
std::string pack(Numbers... numbers) {
    return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

/// The message of the Error that `action` throws, or "nothing thrown".
template <class Error = file_error, class Action>
std::string error_of(Action action) {
    try {
        action();
    } catch (const Error& failure) {
        return failure.what();
    }
    return "nothing thrown";
}

inline std::string gguf_string(std::string_view text) { return pack(text.size()).append(text); }
inline std::string gguf_key(std::string_view key, int type, const std::string& value) {
    return gguf_string(key) + pack(type) + value;
}
inline std::string gguf_matrix(std::string_view name, std::uint64_t rows, std::uint64_t columns, int type,
                               std::uint64_t offset) {
    return gguf_string(name) + pack(2, columns, rows, type, offset);
}
inline std::string gguf_bytes(const std::vector<std::string>& keys, const std::vector<std::string>& tensors = {},
                              const std::string& data = "") {
    std::string bytes = "GGUF" + pack(3, tensors.size(), keys.size());
    for (const auto& key : keys) bytes += key;
    for (const auto& tensor : tensors) bytes += tensor;
    return bytes + std::string(-bytes.size() % 32, '\0') + data;
}

inline std::string safetensors_bytes(std::string_view header, std::size_t data_bytes) {
    return pack(header.size()).append(header).append(data_bytes, 'x');
}

/// A ZIP of stored entries, without times or checksums.
inline std::string zip_bytes(const std::vector<std::pair<std::string, std::string>>& entries) {
    const auto u16 = [](std::size_t number) { return pack(static_cast<std::uint16_t>(number)); };
    const auto u32 = [](std::size_t number) { return pack(static_cast<std::uint32_t>(number)); };
    std::string body;
    std::string directory;
    for (const auto& [name, content] : entries) {
        const std::string fields =
            std::string(14, '\0') + u32(content.size()) + u32(content.size()) + u16(name.size()) + u16(0);
        directory += detail::message("PK\x01\x02", u16(0), fields, std::string(10, '\0'), u32(body.size()), name);
        body += detail::message("PK\x03\x04", fields, name, content);
    }
    return body + directory + "PK\x05\x06" + u32(0) + u16(entries.size()) + u16(entries.size()) +
           u32(directory.size()) + u32(body.size()) + u16(0);
}

/// A checkpoint whose one storage holds the floats 0 to 5.
inline std::string pth_bytes(const std::string& pickle) {
    return zip_bytes(
        {{"m/data.pkl", pickle}, {"m/byteorder", "little"}, {"m/data/0", pack(0.f, 1.f, 2.f, 3.f, 4.f, 5.f)}});
}

/// The pickle of {"w": a matrix over that storage}.
inline std::string pth_pickle(int offset, int rows, int columns, int row_stride, int column_stride) {
    const auto text = [](std::string_view value) { return pack('X', static_cast<int>(value.size())).append(value); };
    return "\x80\x02}q\x01" + text("w") + "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") +
           "ctorch\nFloatStorage\n" + text("0") + text("cpu") + "K\x06tQ" +
           pack('J', offset, 'J', rows, 'J', columns, '\x86', 'J', row_stride, 'J', column_stride) + "\x86\x89" +
           "ccollections\nOrderedDict\n)RtRs.";
}

}  // namespace weft::test

/// Checks that `expression` throws an `Error` whose message holds `text`.
#define CHECK_REFUSED(Error, expression, text)                                                            \
    CHECK(doctest::String(weft::test::error_of<Error>([&] { static_cast<void>(expression); }).c_str()) == \
          doctest::Contains(text))
