// Reads safetensors, as one file or as the shards that an index lists, and writes single files.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/file_format.hpp>
#include <weft/io/files/input_file.hpp>
#include <weft/io/json.hpp>
#include <weft/io/shards.hpp>
#include <weft/io/stored_dtype.hpp>
#include <weft/io/tensor_file.hpp>
#include <weft/io/tensor_output.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

/// The tensors of a safetensors file, and its `__metadata__`. Where shards disagree on a key, the first one counts.
struct safetensors_file : tensor_file {
    std::map<std::string, std::string> metadata;
};

namespace detail {

inline constexpr std::string_view safetensors_metadata_key = "__metadata__";

inline stored_tensor map_safetensor(const std::shared_ptr<const input_file>& file, std::string_view name,
                                    const json_field& entry, std::size_t data_start) {
    const auto spelling = entry["dtype"].as<std::string_view>();
    const stored_dtype* dtype = find_stored_dtype(&stored_dtype::safetensors, spelling);
    if (dtype == nullptr) entry["dtype"].refuse<unsupported_error>("is ", printable(spelling), ", which is unknown");
    file->at_most(limits::rank, entry["shape"].size(), "the rank of " + tensor_field(name));
    const json_field offsets = entry["data_offsets"];
    if (offsets.size() != 2) offsets.refuse("must hold a start and an end");
    const auto range = offsets.as<std::vector<std::size_t>>();
    if (range[0] > range[1] || range[1] > SIZE_MAX - data_start)
        offsets.refuse("is ", range, ", which is no range of a file");
    auto tensor = map_tensor(file, name, *dtype, entry["shape"].as<std::vector<std::size_t>>(), data_start + range[0]);
    if (tensor.bytes.size() != range[1] - range[0])
        offsets.refuse("spans ", range[1] - range[0], " bytes, but ", tensor.shape, " of ", tensor.dtype, " takes ",
                       tensor.bytes.size());
    return tensor;
}

inline safetensors_file read_one_safetensors(const std::filesystem::path& path) {
    safetensors_file whole{tensor_file(path.string()), {}};
    const auto file = open_input(path, file_format::safetensors);
    byte_reader in(*file);
    const std::size_t length = in.count<std::uint64_t>(limits::json_bytes, "the header's length");
    const std::string_view text = in.text(length, "the header");
    if (text.ends_with('\0')) file->refuse("the header ends in zeros", half_finished);
    const json_field header = parse_json(text, file->path);
    file->at_most(limits::tensors, header.raw().size(), "the number of tensors");

    std::vector<stored_tensor> tensors;
    for (const auto& [name, entry] : header.members())
        if (name != safetensors_metadata_key) tensors.push_back(map_safetensor(file, name, entry, in.offset()));
    for (const auto& [key, value] : header[safetensors_metadata_key].members())
        whole.metadata.emplace(key, value.as<std::string>());

    // The tensors tile the data exactly. Without that, a wrong header length would shift every value unseen.
    refuse_overlaps(tensors);
    std::size_t unused = file->mapping.bytes().size() - in.offset();
    for (const stored_tensor& tensor : tensors) unused -= tensor.bytes.size();
    if (unused > 0) file->refuse("the header's data_offsets leave ", unused, " bytes that belong to no tensor");

    std::stable_sort(tensors.begin(), tensors.end(), [](auto& a, auto& b) { return a.bytes.data() < b.bytes.data(); });
    for (stored_tensor& tensor : tensors) whole.add(std::move(tensor));
    return whole;
}

/// The file in a Hugging Face folder that leads to its weights.
inline std::filesystem::path safetensors_entry_point(const std::filesystem::path& folder) {
    for (const char* name : {"model.safetensors", "model.safetensors.index.json"})
        if (is_present(folder / name)) return folder / name;
    fail<file_error>(folder.string(), ": holds neither model.safetensors nor model.safetensors.index.json");
}

}  // namespace detail

/// Maps a safetensors file, the shards of an index, or a folder's `model.safetensors` or
/// `model.safetensors.index.json`. Throws file_error, or unsupported_error for an unknown dtype.
inline safetensors_file read_safetensors(const std::filesystem::path& path) {
    const auto entry = detail::is_folder(path) ? detail::safetensors_entry_point(path) : path;
    if (detail::detect_format(entry) != detail::file_format::json) return detail::read_one_safetensors(entry);
    std::map<std::string, std::string> metadata;
    const auto read_one = [&](const std::filesystem::path& shard) {
        safetensors_file file = detail::read_one_safetensors(shard);
        metadata.merge(file.metadata);
        return file;
    };
    tensor_file tensors = detail::read_shards(entry, entry.parent_path(), read_one);
    return {std::move(tensors), std::move(metadata)};
}

/// Writes a safetensors file in pieces of any size. The file appears only at finish(). Throws file_error if the system
/// refuses, unsupported_error for a dtype that the format lacks, and value_error for too much or too little data.
class safetensors_writer {
public:
    /// Starts a file of these tensors, with `metadata` as its `__metadata__`.
    safetensors_writer(const std::filesystem::path& path, const std::vector<tensor_header>& tensors,
                       const std::map<std::string, std::string>& metadata = {})
        : out_(path) {
        auto entries = nlohmann::json::object();
        if (!metadata.empty()) entries[std::string(detail::safetensors_metadata_key)] = metadata;
        std::size_t end = 0;
        for (const tensor_header& tensor : tensors) {
            const std::string field = detail::tensor_field(tensor.name);
            if (tensor.name == detail::safetensors_metadata_key || entries.contains(tensor.name))
                out_.refuse("the name of ", field, " is taken");
            nlohmann::json& entry = entries[tensor.name];
            entry["dtype"] = out_.spelling(&detail::stored_dtype::safetensors, tensor.dtype, field);
            entry["shape"] = tensor.shape;
            const std::size_t start = std::exchange(end, end + out_.data_bytes(tensor));
            entry["data_offsets"] = {start, end};
        }
        std::string text;
        try {
            text = entries.dump();
        } catch (const nlohmann::json::type_error&) {
            out_.refuse("the names and the metadata must be valid UTF-8");
        }
        text.append(-text.size() % 8, ' ');  // the data starts at a multiple of 8
        std::string length;
        detail::append_little_endian<std::uint64_t>(length, text.size());
        out_.announce(length + text, end);
    }

    /// Appends the next bytes of the tensors, in the order that they were listed.
    void write(std::span<const std::byte> data) { out_.write(data); }
    /// Puts the file in place.
    void finish() { out_.finish(); }

private:
    detail::tensor_output out_;
};

}  // namespace weft
