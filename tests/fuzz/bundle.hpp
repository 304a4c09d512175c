// A fuzzer's input is a bundle of files. Each starts with a line "@@ NAME" and then holds its bytes, or with
// "@@ NAME KIND" and then holds a recipe. A recipe's offsets, sizes and checksums are worked out here, so that a
// mutated name, dtype or shape gets past the container's reader and reaches the loader. Its lines are:
//
//     T NAME DTYPE HEX EXTENT...   a tensor, filled with those bytes over and over
//     K NAME TYPE VALUE...         a key of GGUF; "[TYPE" makes an array
//     K NAME VALUE                 safetensors' metadata
//     K VOCAB DIM LAYERS           the header of a .bin
#pragma once

#include "io/samples.hpp"
#include "support/files.hpp"

#include <weft/core/control_groups.hpp>
#include <weft/io/crc32.hpp>
#include <weft/io/files/paths.hpp>
#include <weft/io/stored_dtype.hpp>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace weft::test {

/// Contents by name.
using file_set = std::map<std::string, std::string>;

class recipe {
public:
    explicit recipe(std::string_view text) {
        while (!text.empty()) {
            std::string_view line = detail::cut_field(text, '\n');
            words parts;
            while (!line.empty()) parts.emplace_back(detail::cut_field(line, ' '));
            if (parts.size() >= 3 && parts[0] == "K") keys_.push_back(parts);
            if (parts.size() >= 4 && parts[0] == "T") add_tensor(parts);
        }
    }

    [[nodiscard]] std::string safetensors() const {
        std::string header = R"({"__metadata__":{"made":"here")";
        std::string data;
        for (const words& key : keys_) header += message(",\"", key[1], "\":\"", key[2], '"');
        header += '}';
        for (const tensor& one : tensors_) {
            header += message(",\"", one.name, R"(":{"dtype":")", one.dtype->safetensors, R"(","shape":)", one.shape,
                              R"(,"data_offsets":[)", data.size(), ',', data.size() + one.bytes.size(), "]}");
            data += one.bytes;
        }
        return safetensors_bytes(header + '}', 0) + data;
    }

    /// Safetensors, with the checksums of docs/states.md.
    [[nodiscard]] std::string state() && {
        const auto sum = [](std::string_view bytes) { return pack(detail::crc32(std::as_bytes(std::span(bytes)))); };
        std::string sums = sum("");
        for (const words& key : keys_)
            if (key[1] == "length") sums = sum(key[2]);
        std::ranges::sort(tensors_, {}, &tensor::name);
        for (const tensor& one : tensors_) sums += sum(one.bytes);
        tensors_.push_back({"checksums", dtype_named("u32"), {tensors_.size() + 1}, sums});
        return safetensors();
    }

    [[nodiscard]] std::string gguf() const {
        std::vector<std::string> keys, entries;
        keys.reserve(keys_.size());
        for (const words& key : keys_) keys.push_back(gguf_key_of(key));
        std::string data;
        for (const tensor& one : tensors_) {
            data.append(-data.size() % 32, '\0');
            std::string entry = gguf_string(one.name) + u32(one.shape.size());
            for (std::size_t axis = one.shape.size(); axis-- > 0;) entry += pack(one.shape[axis]);
            entries.push_back(entry + u32(one.dtype->gguf) + pack(data.size()));
            data += one.bytes;
        }
        return gguf_bytes(keys, entries, data);
    }

    [[nodiscard]] std::string rwkv_bin() const {
        std::string bytes = "fmgg" + u32(101);
        for (const words& key : keys_)
            for (std::size_t i = 1; i < key.size(); ++i) bytes += u32(number(key[i]));
        bytes += u32(0);
        for (const tensor& one : tensors_) {
            bytes += message(u32(one.shape.size()), u32(one.name.size()), u32(one.dtype->rwkv_bin));
            for (std::size_t axis = one.shape.size(); axis-- > 0;) bytes += u32(one.shape[axis]);
            bytes += one.name + one.bytes;
        }
        return bytes;
    }

    [[nodiscard]] std::string pth() const {
        const auto text = [](std::string_view value) { return message('X', u32(value.size()), value); };
        std::vector<std::pair<std::string, std::string>> entries;
        std::string pickle = "\x80\x02}(";
        for (const tensor& one : tensors_) {
            std::string shape, strides;
            std::size_t count = 1;
            for (std::size_t axis = one.shape.size(); axis-- > 0; count *= one.shape[axis]) {
                shape.insert(0, 'J' + u32(one.shape[axis]));
                strides.insert(0, 'J' + u32(count));
            }
            const std::string key = message(entries.size());
            pickle += message(text(one.name), "ctorch._utils\n_rebuild_tensor_v2\n((", text("storage"), "ctorch\n",
                              one.dtype->torch, '\n', text(key), text("cpu"), 'J', u32(count), "tQJ", u32(0), '(',
                              shape, "t(", strides, "t\x89}tR");
            entries.emplace_back("m/data/" + key, one.bytes);
        }
        entries.emplace_back("m/data.pkl", pickle + "u.");
        return zip_bytes(entries);
    }

    /// A file of bare values for each tensor, as in a TurboMind folder.
    void add_bare_files(file_set& files) const {
        for (const tensor& one : tensors_) files[one.name] = one.bytes;
    }

private:
    using words = std::vector<std::string>;
    struct tensor {
        std::string name;
        const detail::stored_dtype* dtype;
        std::vector<std::size_t> shape;
        std::string bytes;
    };

    static std::string message(const auto&... parts) { return detail::message(parts...); }
    static std::string u32(auto value) { return pack(static_cast<std::uint32_t>(value)); }
    static std::size_t number(std::string_view digits, int base = 10) {
        std::size_t value = 0;
        std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
        return value;
    }
    static const detail::stored_dtype* dtype_named(std::string_view name) {
        return detail::find_stored_dtype(&detail::stored_dtype::name, name);
    }

    /// One that would take the recipe past its room keeps its shape, but gets no bytes.
    void add_tensor(const words& parts) {
        tensor made{parts[1], dtype_named(parts[2]), {}, ""};
        if (made.dtype == nullptr) return;
        double values = 1;
        for (std::size_t i = 4; i < parts.size(); ++i)
            values *= static_cast<double>(made.shape.emplace_back(number(parts[i])));
        std::string pattern;
        for (std::size_t i = 0; i < parts[3].size(); i += 2)
            pattern += static_cast<char>(number(std::string_view(parts[3]).substr(i, 2), 16));
        if (values < static_cast<double>(room_) && !pattern.empty()) {
            const std::size_t size =
                static_cast<std::size_t>(values) / made.dtype->block_size * made.dtype->block_bytes;
            while (made.bytes.size() < size) made.bytes += pattern;
            made.bytes.resize(size);
            room_ -= static_cast<std::size_t>(values);
        }
        tensors_.push_back(std::move(made));
    }

    static std::string gguf_key_of(const words& key) {
        const bool is_array = key[2].starts_with('[');
        const std::string type = key[2].substr(is_array ? 1 : 0);
        const int id = type == "str" ? 8 : type == "f32" ? 6 : type == "bool" ? 7 : type == "i32" ? 5 : 10;
        std::string values;
        for (std::size_t i = 3; i < key.size(); ++i) {
            std::string text = key[i];
            std::ranges::replace(text, '~', ' ');
            const long long whole = std::strtoll(text.c_str(), nullptr, 10);
            values += id == 8   ? gguf_string(text)
                      : id == 6 ? pack(std::strtof(text.c_str(), nullptr))
                      : id == 7 ? pack(whole != 0)
                      : id == 5 ? u32(whole)
                                : pack(whole);
        }
        return is_array ? gguf_key(key[1], 9, pack(id, key.size() - 3) + values) : gguf_key(key[1], id, values);
    }

    std::vector<words> keys_;
    std::vector<tensor> tensors_;
    std::size_t room_ = std::size_t{1} << 17;  // in values
};

inline std::string bundle_part(std::string_view name_and_kind, std::string_view content) {
    return detail::message("\n@@ ", name_and_kind, '\n', content);
}

/// The files of a bundle. Their names are all plain, so that they stay in their folder.
inline file_set unbundle(std::string_view input) {
    constexpr std::string_view marker = "\n@@ ";
    constexpr std::size_t most_files = 64;
    file_set files;
    for (std::size_t at = input.find(marker); at != input.npos; at = input.find(marker)) {
        input.remove_prefix(at + marker.size());
        std::string_view kind = detail::cut_field(input, '\n');
        const std::string name(detail::cut_field(kind, ' '));
        const std::string content(input.substr(0, input.find(marker)));
        if (kind == "bare") {
            recipe(content).add_bare_files(files);
            continue;
        }
        files[name] = kind == "safetensors" ? recipe(content).safetensors()
                      : kind == "state"     ? recipe(content).state()
                      : kind == "gguf"      ? recipe(content).gguf()
                      : kind == "bin"       ? recipe(content).rwkv_bin()
                      : kind == "pth"       ? recipe(content).pth()
                      : kind == "pickle"    ? pth_bytes(content)
                      : kind == "header"    ? safetensors_bytes(content, 24)
                                            : content;
    }
    std::erase_if(files, [](const auto& file) {
        return !detail::is_plain_name(file.first) || std::ranges::any_of(file.first, [](char c) { return c & 0x80; });
    });
    while (files.size() > most_files) files.erase(files.begin());
    return files;
}

/// Gives the path to open: the file whose name starts with "main", or else the folder.
inline std::filesystem::path write_files(const temp_dir& folder, const file_set& files) {
    for (const auto& [name, content] : files) std::ofstream(folder / name, std::ios::binary) << content;
    const auto first = files.lower_bound("main");
    return first != files.end() && first->first.starts_with("main") ? folder / first->first : folder.path();
}

}  // namespace weft::test
