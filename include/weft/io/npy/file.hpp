// Reads and writes the bytes of NumPy's .npy: one array after a header that is a Python dictionary.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/file_format.hpp>
#include <weft/io/files/input_file.hpp>
#include <weft/io/pth/strided_tensor.hpp>
#include <weft/io/stored_dtype.hpp>
#include <weft/io/tensor_file.hpp>
#include <weft/io/tensor_output.hpp>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace weft {
namespace detail {

inline constexpr std::string_view npy_tensor_name = "array";

/// Reads the fields of a header such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
struct npy_header {
    const input_file& file;
    std::string_view text;

    [[nodiscard]] std::string_view descr() const {
        const std::string_view value = after("descr");
        return value.starts_with('\'') ? value.substr(1, value.find('\'', 1) - 1) : value;
    }

    [[nodiscard]] const stored_dtype& dtype() const {
        const std::string_view name = descr();
        const bool has_order = name.find_first_of("<>|") == 0;
        const stored_dtype* found = has_order ? find_stored_dtype(&stored_dtype::npy, name.substr(1)) : nullptr;
        if (found == nullptr)
            file.refuse<unsupported_error>("descr is ", printable(name),
                                           ", but only booleans, integers and floats of up to 64 bits are supported");
        return *found;
    }

    [[nodiscard]] bool fortran_order() const {
        const std::string_view value = after("fortran_order");
        if (!value.starts_with("True") && !value.starts_with("False"))
            file.refuse("fortran_order is neither True nor False");
        return value.starts_with("True");
    }

    /// Python 2 wrote an L after each size.
    [[nodiscard]] std::vector<std::size_t> shape() const {
        std::string_view rest = after("shape");
        if (!rest.starts_with('(')) file.refuse("shape is not a tuple");
        std::vector<std::size_t> extents;
        for (rest = without(" ", rest.substr(1)); !rest.starts_with(')'); rest = without("L, ", rest)) {
            const auto [end, failure] = std::from_chars(rest.data(), rest.data() + rest.size(), extents.emplace_back());
            if (failure != std::errc()) file.refuse("shape is not a tuple of sizes");
            rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
        }
        return extents;
    }

    /// The header from the value of `key` onward.
    [[nodiscard]] std::string_view after(std::string_view key) const {
        const std::size_t at = text.find(message('\'', key, '\''));
        if (at == std::string_view::npos) file.refuse(key, " is missing from the header");
        return without(": ", text.substr(at + key.size() + 2));
    }

    static std::string_view without(std::string_view leading, std::string_view rest) {
        return rest.substr(std::min(rest.find_first_not_of(leading), rest.size()));
    }
};

/// An array with its bytes as the file has them.
struct npy_array {
    stored_tensor tensor;
    std::string_view descr;
    bool fortran_order;

    [[nodiscard]] strided_layout layout() const {
        const std::size_t rank = tensor.shape.size();
        strided_layout all{0, tensor.shape, std::vector<std::size_t>(rank)};
        for (std::size_t i = 0, stride = 1; i < rank; ++i) {
            const std::size_t axis = fortran_order ? i : rank - 1 - i;
            all.strides[axis] = stride;
            stride *= all.shape[axis];
        }
        return all;
    }
    [[nodiscard]] bool big_endian() const { return descr.starts_with('>'); }
};

inline npy_array open_npy(const std::filesystem::path& path) {
    if (as_text(open_input(path)->mapping.bytes()).starts_with(zip_magic))
        fail<file_error>(path.string(),
                         ": is a zip archive, as a .npz or a .pth is, but NumPy .npy is needed; to get a "
                         ".npz's arrays, unzip it");
    const auto file = open_input(path, file_format::npy);
    byte_reader in(*file, npy_magic.size());
    const int major = in.read<std::uint16_t>("the version") & 0xff;
    if (major < 1 || major > 3)
        file->refuse<unsupported_error>("the .npy version is ", major, ", but only 1 to 3 are supported");
    constexpr std::size_t limit = limits::npy_header_bytes;
    const std::size_t length = major == 1 ? in.count<std::uint16_t>(limit, "the header's length")
                                          : in.count<std::uint32_t>(limit, "the header's length");
    const npy_header header{*file, in.text(length, "the header")};

    const stored_dtype& dtype = header.dtype();
    const stored_tensor tensor = map_tensor(file, npy_tensor_name, dtype, header.shape(), in.offset());
    if (const std::size_t rest = file->mapping.bytes().size() - in.offset(); rest != tensor.bytes.size())
        file->refuse("shape is ", tensor.shape, ", which takes ", tensor.bytes.size(), " bytes, but ", rest,
                     " follow the header");
    return {tensor, header.descr(), header.fortran_order()};
}

}  // namespace detail

/// Maps a .npy file as a tensor named "array". One in Fortran order is copied. Throws file_error, or unsupported_error
/// for a dtype that is not a little-endian number.
inline stored_tensor read_npy(const std::filesystem::path& path) {
    const detail::npy_array array = detail::open_npy(path);
    if (array.big_endian())
        array.tensor.source.file->refuse<unsupported_error>(
            "descr is ", detail::printable(array.descr),
            ", but only little-endian numbers can be mapped; load_npy converts");
    const stored_tensor& tensor = array.tensor;
    if (!array.fortran_order) return tensor;
    std::size_t copy_budget = tensor.bytes.size();
    return detail::read_strided_tensor(tensor.source.file, tensor.name,
                                       *detail::find_stored_dtype(&detail::stored_dtype::name, tensor.dtype),
                                       array.layout(), tensor.bytes, copy_budget);
}

/// Writes a .npy file in pieces of any size. The file appears only at finish(). Throws file_error if the system
/// refuses, unsupported_error for a dtype that NumPy lacks, and value_error for too much or too little data.
class npy_writer {
public:
    /// Starts an array of this shape; `dtype` is as in stored_tensor.
    npy_writer(const std::filesystem::path& path, std::string_view dtype, const std::vector<std::size_t>& shape)
        : out_(path) {
        const std::string_view descr = out_.spelling(&detail::stored_dtype::npy, dtype, "the array");
        const std::size_t size = out_.data_bytes({std::string(detail::npy_tensor_name), std::string(dtype), shape});
        std::string fields = detail::message("{'descr': '<", descr, "', 'fortran_order': False, 'shape': (");
        for (const std::size_t extent : shape) fields += detail::message(extent, ", ");
        fields += ")}";

        std::string header(detail::npy_magic);
        detail::append_little_endian<std::uint16_t>(header, 1);  // version 1.0
        const std::size_t unpadded = header.size() + sizeof(std::uint16_t) + fields.size() + 1;
        fields += std::string(-unpadded % 64, ' ') + '\n';  // the data starts at a multiple of 64
        detail::append_little_endian(header, static_cast<std::uint16_t>(fields.size()));
        out_.announce(header + fields, size);
    }

    /// Appends the next bytes of the array, in row-major order.
    void write(std::span<const std::byte> data) { out_.write(data); }
    /// Puts the file in place.
    void finish() { out_.finish(); }

private:
    detail::tensor_output out_;
};

}  // namespace weft
