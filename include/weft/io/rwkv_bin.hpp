// Reads and writes rwkv.cpp's .bin: six numbers, then tensors to the end of the file, with no padding.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/file_format.hpp>
#include <weft/io/files/input_file.hpp>
#include <weft/io/stored_dtype.hpp>
#include <weft/io/tensor_file.hpp>
#include <weft/io/tensor_output.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// What the header of a .bin says. Nothing here compares it with the tensors.
struct rwkv_bin_header {
    std::size_t vocab = 0;
    std::size_t dim = 0;
    std::size_t layers = 0;
    std::string dtype = "f32";  ///< That of most matrices; each tensor names its own.
};

/// A .bin's tensors and header.
struct rwkv_bin_file : tensor_file {
    rwkv_bin_header header;
};

inline constexpr std::uint32_t rwkv_bin_old_version = 100;
inline constexpr std::uint32_t rwkv_bin_version = 101;
inline constexpr std::size_t rwkv_bin_max_rank = 3;

inline const stored_dtype& rwkv_bin_dtype(const input_file& file, std::uint32_t id, std::uint32_t version,
                                          std::string_view field) {
    constexpr std::string_view advice = "; quantise the FP16 or FP32 file again";
    constexpr std::array withdrawn = {"Q4_1_O", "Q4_2", "Q4_3"};
    if (id >= 4 && id <= 6)
        file.refuse<unsupported_error>(field, " has the dtype ", withdrawn[id - 4], ", which rwkv.cpp withdrew",
                                       advice);
    const stored_dtype* dtype = find_stored_dtype(&stored_dtype::rwkv_bin, id);
    if (dtype == nullptr) file.refuse<unsupported_error>(field, " has the unknown dtype ", id);
    if (version == rwkv_bin_old_version && dtype->block_size > 1)
        file.refuse<unsupported_error>(field, " has the dtype ", dtype->name, " in file version ", version,
                                       ", whose blocks changed layout more than once", advice);
    return *dtype;
}

inline stored_tensor read_rwkv_bin_record(const std::shared_ptr<const input_file>& file, byte_reader& in,
                                          std::uint32_t version) {
    const std::string record = message("the tensor at byte ", in.offset());
    std::vector<std::size_t> shape(in.count<std::uint32_t>(rwkv_bin_max_rank, "the rank of " + record));
    if (shape.empty()) file->refuse("the rank of ", record, " is 0", half_finished);
    const std::size_t name_bytes = in.count<std::uint32_t>(limits::name_bytes, "the length of the name of " + record);
    const auto id = in.read<std::uint32_t>(record);
    for (std::size_t axis = shape.size(); axis-- > 0;) shape[axis] = in.read<std::uint32_t>(record);  // fastest first
    const std::string_view name = in.text(name_bytes, record);
    const stored_dtype& dtype = rwkv_bin_dtype(*file, id, version, tensor_field(name));
    stored_tensor tensor = map_tensor(file, name, dtype, std::move(shape), in.offset());
    in.skip(tensor.bytes.size(), record);
    return tensor;
}

/// Maps a .bin of version 101, or of version 100 if it is not quantised. The format has no count of tensors, so a file
/// cut between two reads as a shorter one. Throws file_error, or unsupported_error for another version or dtype.
inline rwkv_bin_file read_rwkv_bin(const std::filesystem::path& path) {
    const auto file = open_input(path, file_format::rwkv_bin);
    byte_reader in(*file, rwkv_bin_magic.size());
    const auto file_version = in.read<std::uint32_t>("the version");
    if (file_version != rwkv_bin_old_version && file_version != rwkv_bin_version)
        file->refuse<unsupported_error>("the file version is ", file_version, ", but only 100 and 101 are supported");
    rwkv_bin_file result{tensor_file(file->path), {}};
    for (std::size_t* size : {&result.header.vocab, &result.header.dim, &result.header.layers})
        *size = in.read<std::uint32_t>("the header");
    result.header.dtype = rwkv_bin_dtype(*file, in.read<std::uint32_t>("the header"), file_version, "the header").name;
    while (!in.at_end()) result.add(read_rwkv_bin_record(file, in, file_version));
    return result;
}

/// Writes a .bin of version 101, a tensor at a time. The file appears only at finish(). Throws file_error if the system
/// refuses, unsupported_error for a dtype that the format lacks, and value_error for too much or too little data.
class rwkv_bin_writer {
public:
    rwkv_bin_writer(const std::filesystem::path& path, const rwkv_bin_header& header) : out_(path) {
        std::string bytes(rwkv_bin_magic);
        append(bytes, {rwkv_bin_version, header.vocab, header.dim, header.layers, dtype_id(header.dtype, "the header")},
               "the header");
        out_.announce(bytes, 0);
    }

    /// Starts a tensor of 1 to 3 axes, whose bytes write() then takes.
    void begin(const tensor_header& tensor) {
        const std::string field = tensor_field(tensor.name);
        if (tensor.shape.empty() || tensor.shape.size() > rwkv_bin_max_rank)
            out_.refuse(field, " has the shape ", tensor.shape, ", but this format holds 1 to 3 axes");
        if (names_.contains(tensor.name)) out_.refuse("the name of ", field, " is taken");
        std::vector<std::size_t> numbers{tensor.shape.size(), tensor.name.size(), dtype_id(tensor.dtype, field)};
        numbers.insert(numbers.end(), tensor.shape.rbegin(), tensor.shape.rend());
        std::string bytes;
        append(bytes, numbers, field);
        out_.announce(bytes + tensor.name, out_.data_bytes(tensor));
        names_.insert(tensor.name);
    }

    /// Appends the next bytes of the tensor.
    void write(std::span<const std::byte> data) { out_.write(data); }
    void finish() { out_.finish(); }

private:
    [[nodiscard]] std::size_t dtype_id(std::string_view dtype, std::string_view field) const {
        return static_cast<std::size_t>(out_.spelling(&stored_dtype::rwkv_bin, dtype, field));
    }

    void append(std::string& bytes, const std::vector<std::size_t>& numbers, std::string_view field) const {
        for (const std::size_t number : numbers) {
            if (!std::in_range<std::uint32_t>(number))
                out_.refuse(field, " has the size ", number, ", which needs over 32 bits");
            append_little_endian(bytes, static_cast<std::uint32_t>(number));
        }
    }

    tensor_output out_;
    std::set<std::string> names_;
};

}  // namespace weft::detail
