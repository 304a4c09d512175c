// Reads GGUF, versions 2 and 3, as one file or split into parts.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/file_format.hpp>
#include <weft/io/files/input_file.hpp>
#include <weft/io/gguf_metadata.hpp>
#include <weft/io/stored_dtype.hpp>
#include <weft/io/tensor_file.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

/// A GGUF file's tensors and keys.
struct gguf_file : tensor_file {
    gguf_metadata metadata;
};

namespace detail {

struct gguf_tensor_info {
    std::string_view name;
    const stored_dtype* dtype;
    std::vector<std::size_t> shape;
    std::size_t offset;  // from the start of the data
};

inline void read_gguf_version(byte_reader& in) {
    const auto version = in.read<std::uint32_t>("the version");
    if (version == 2U << 24 || version == 3U << 24)
        in.file().refuse<unsupported_error>("is big-endian GGUF, but only little-endian is supported");
    if (version != 2 && version != 3)
        in.file().refuse<unsupported_error>("the GGUF version is ", version, ", but only 2 and 3 are supported");
}

inline gguf_tensor_info read_gguf_tensor_info(byte_reader& in, std::size_t index) {
    const std::string name_field = message("the name of tensor ", index);
    const auto name = in.text(in.count<std::uint64_t>(limits::name_bytes, "the length of " + name_field), name_field);
    const std::string field = tensor_field(name);
    std::vector<std::size_t> shape(in.count<std::uint32_t>(limits::rank, "the rank of " + field));
    for (std::size_t axis = shape.size(); axis-- > 0;) shape[axis] = in.read<std::uint64_t>(field);  // fastest first
    const auto id = in.read<std::uint32_t>(field);
    const stored_dtype* dtype = find_stored_dtype(&stored_dtype::gguf, id);
    if (dtype == nullptr) in.file().refuse<unsupported_error>(field, " has the unknown or withdrawn ggml type ", id);
    // Half the address space is more than any file, and leaves room to add the start of the data.
    return {name, dtype, std::move(shape), in.count<std::uint64_t>(SIZE_MAX / 2, "the offset of " + field)};
}

inline gguf_file read_gguf_part(const std::filesystem::path& path) {
    const auto file = open_input(path, file_format::gguf);
    byte_reader in(*file, gguf_magic.size());
    read_gguf_version(in);
    const std::size_t tensor_count = in.count<std::uint64_t>(limits::tensors, "the number of tensors");
    const std::size_t key_count = in.count<std::uint64_t>(limits::gguf_keys, "the number of keys");
    gguf_file part{tensor_file(file->path), gguf_metadata(file, in, key_count)};

    const std::size_t alignment = part.metadata.find<std::size_t>("general.alignment").value_or(32);
    file->at_most(limits::gguf_alignment, alignment, "key general.alignment");
    if (!std::has_single_bit(alignment)) file->refuse("key general.alignment is ", alignment, ", not a power of two");

    std::vector<gguf_tensor_info> infos;
    while (infos.size() < tensor_count) infos.push_back(read_gguf_tensor_info(in, infos.size()));
    const std::size_t data_start = (in.offset() + alignment - 1) / alignment * alignment;
    for (gguf_tensor_info& info : infos) {
        if (info.offset % alignment != 0)
            file->refuse("the offset of ", tensor_field(info.name), " is ", info.offset, ", not a multiple of ",
                         alignment);
        part.add(map_tensor(file, info.name, *info.dtype, std::move(info.shape), data_start + info.offset));
    }
    refuse_overlaps(part.tensors());
    return part;
}

/// How the name of part `index` ends, as in "-00001-of-00003.gguf".
inline std::string gguf_part_suffix(std::size_t index, std::size_t count) {
    const auto five_digits = [](std::size_t number) { return message(100000 + number).substr(1); };
    return message('-', five_digits(index + 1), "-of-", five_digits(count), ".gguf");
}

/// Joins the `count` parts that `given` is one of. The first holds the model's keys.
inline gguf_file join_gguf_parts(const gguf_file& given, std::size_t count) {
    const std::string& path = given.path();
    if (count > limits::shards)
        fail<file_error>(path, ": key split.count is ", count, ", above the limit of ", limits::shards);
    const std::string suffix = gguf_part_suffix(given.metadata.get<std::uint16_t>("split.no"), count);
    if (!path.ends_with(suffix))
        fail<file_error>(path, ": keys split.no and split.count make it one of several parts, so its name must end in ",
                         suffix);
    const auto read_part = [&](std::size_t index) {
        const std::string name = path.substr(0, path.size() - suffix.size()) + gguf_part_suffix(index, count);
        require_shard(name, count);
        gguf_file part = read_gguf_part(name);
        if (part.metadata.get<std::size_t>("split.no") != index ||
            part.metadata.get<std::size_t>("split.count") != count)
            fail<file_error>(part.path(), ": keys split.no and split.count disagree with the file's name");
        return part;
    };
    gguf_file whole = read_part(0);
    for (std::size_t index = 1; index < count; ++index) {
        const gguf_file part = read_part(index);
        for (const stored_tensor& tensor : part.tensors()) whole.add(tensor);
    }
    const auto expected = whole.metadata.get<std::size_t>("split.tensors.count");
    if (whole.tensors().size() != expected)
        fail<file_error>(whole.path(), ": key split.tensors.count is ", expected, ", but the parts hold ",
                         whole.tensors().size());
    return whole;
}

}  // namespace detail

/// Maps a GGUF file. Any part of a split model opens all of it. Throws file_error, or unsupported_error for a version
/// or a ggml type that weft does not know.
inline gguf_file read_gguf(const std::filesystem::path& path) {
    gguf_file file = detail::read_gguf_part(path);
    const std::size_t parts = file.metadata.find<std::size_t>("split.count").value_or(1);
    if (parts > 1) return detail::join_gguf_parts(file, parts);
    return file;
}

}  // namespace weft
