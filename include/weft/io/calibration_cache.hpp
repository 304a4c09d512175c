// Reads and writes TensorRT's calibration cache: a header, then a line of `name: bits of an f32 scale` for each tensor.
#pragma once

#include <weft/io/files/output_file.hpp>
#include <weft/io/files/text_file.hpp>

#include <bit>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

namespace weft {

/// Each tensor's int8 range is 127 times its scale on both sides of zero, and its zero point is 0.
struct calibration_cache {
    std::string version = "8600";                         ///< TensorRT's; some writers put "8XXX"
    std::string algorithm = "EntropyCalibration2";        ///< or "MinMaxCalibration", among others
    std::vector<std::pair<std::string, float>> scales{};  ///< in the order of the file

    friend bool operator==(const calibration_cache&, const calibration_cache&) = default;
};

namespace detail {

inline bool is_cache_word(std::string_view word) {
    return !word.empty() && std::ranges::all_of(word, [](char c) { return c > ' ' && c < 0x7f && c != '-'; });
}

/// Takes the next line from `text`, without the white space at its end.
inline std::string_view take_cache_line(std::string_view& text) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    return line.substr(0, line.find_last_not_of(" \t\r") + 1);
}

}  // namespace detail

/// Takes any line ending, a BOM, blank lines and hex in either case. Throws file_error, naming the line, for anything
/// else that is not a cache, for a name that comes twice, and for a file over 64 MiB.
inline calibration_cache read_calibration_cache(const std::filesystem::path& path) {
    using detail::printable;
    const std::string content = read_text_file(path, detail::limits::calibration_cache_bytes);
    std::string_view text = content;
    std::size_t number = 1;
    const auto refuse = [&](const auto&... parts) {
        detail::fail<file_error>(path.string(), ": line ", number, ": ", parts...);
    };

    const std::string_view header = detail::take_cache_line(text);
    const std::size_t dash = header.find('-', 4);
    if (!header.starts_with("TRT-") || dash == header.npos || !detail::is_cache_word(header.substr(4, dash - 4)) ||
        !detail::is_cache_word(header.substr(dash + 1)))
        refuse("the header is \"", printable(header), "\", but a calibration cache starts with TRT-VERSION-ALGORITHM");
    calibration_cache cache{std::string(header.substr(4, dash - 4)), std::string(header.substr(dash + 1))};

    std::set<std::string_view> names;
    while (!text.empty()) {
        const std::string_view line = detail::take_cache_line(text);
        ++number;
        if (line.empty()) continue;
        const std::size_t colon = line.rfind(": ");  // a name may hold one too
        if (colon == line.npos || colon == 0) refuse('"', printable(line), "\" is not NAME: HEX");
        const std::string_view name = line.substr(0, colon), hex = line.substr(colon + 2);
        std::uint32_t bits = 0;
        const auto [end, failure] = std::from_chars(hex.data(), hex.data() + hex.size(), bits, 16);
        if (failure != std::errc() || end != hex.data() + hex.size())
            refuse("the scale of ", printable(name), " is \"", printable(hex), "\", but it must be 32 bits in hex");
        // Hex is not padded, so a cut would otherwise read as a tiny scale.
        if (text.empty() && hex.size() < 8 && bits != 0 && !content.ends_with('\n'))
            refuse("the file ends within the scale of ", printable(name));
        if (!names.insert(name).second) refuse(printable(name), " appears twice");
        if (names.size() > detail::limits::tensors) refuse("there are over ", detail::limits::tensors, " tensors");
        cache.scales.emplace_back(name, std::bit_cast<float>(bits));
    }
    return cache;
}

/// Writes the bytes that TensorRT would. The file appears whole or not at all.
/// Throws value_error for a header or a name that would not read back, and file_error if the system refuses.
inline void write_calibration_cache(const std::filesystem::path& path, const calibration_cache& cache) {
    std::string text = detail::message("TRT-", cache.version, '-', cache.algorithm);
    if (!detail::is_cache_word(cache.version) || !detail::is_cache_word(cache.algorithm))
        detail::fail<value_error>(path.string(), ": the header would be \"", detail::printable(text),
                                  "\", but its version and algorithm must be words with no dash");
    text += '\n';
    std::set<std::string_view> names;
    for (const auto& [name, scale] : cache.scales) {
        if (name.empty() || name.find_first_of(std::string_view("\n\0", 2)) != name.npos || !names.insert(name).second)
            detail::fail<value_error>(path.string(), ": the name \"", detail::printable(name),
                                      "\" is empty, is not one line of text, or appears twice");
        std::array<char, 8> hex{};
        char* end = std::to_chars(hex.data(), hex.data() + hex.size(), std::bit_cast<std::uint32_t>(scale), 16).ptr;
        text += detail::message(name, ": ", std::string_view(hex.data(), end), '\n');
    }
    detail::output_file file(path.string());
    file.write(std::as_bytes(std::span(text)));
    file.commit();
}

}  // namespace weft
