// Reads and writes NumPy's .npy: one array after a header that is a Python dictionary.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/file_format.hpp>
#include <weft/io/files/input_file.hpp>
#include <weft/io/pth/strided_tensor.hpp>
#include <weft/io/stored_dtype.hpp>
#include <weft/io/tensor_file.hpp>
#include <weft/io/tensor_output.hpp>
#include <weft/tensor/view.hpp>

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

    [[nodiscard]] const stored_dtype& dtype() const {
        const std::string_view value = after("descr");
        const std::string_view descr = value.starts_with('\'') ? value.substr(1, value.find('\'', 1) - 1) : value;
        const bool little_endian = descr.starts_with('<') || descr.starts_with('|');
        const stored_dtype* found = little_endian ? find_stored_dtype(&stored_dtype::npy, descr.substr(1)) : nullptr;
        if (found == nullptr)
            file.refuse<unsupported_error>("descr is ", printable(descr),
                                           ", but only little-endian numbers are supported");
        return *found;
    }

    [[nodiscard]] bool fortran_order() const {
        const std::string_view value = after("fortran_order");
        if (!value.starts_with("True") && !value.starts_with("False"))
            file.refuse("fortran_order is neither True nor False");
        return value.starts_with("True");
    }

    [[nodiscard]] std::vector<std::size_t> shape() const {
        std::string_view rest = after("shape");
        if (!rest.starts_with('(')) file.refuse("shape is not a tuple");
        std::vector<std::size_t> extents;
        for (rest = without(" ", rest.substr(1)); !rest.starts_with(')'); rest = without(", ", rest)) {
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

}  // namespace detail

/// Maps a .npy file as a tensor named "array". One in Fortran order is copied. Throws file_error, or unsupported_error
/// for a dtype that is not a little-endian number.
inline stored_tensor read_npy(const std::filesystem::path& path) {
    const auto file = detail::open_input(path, detail::file_format::npy);
    detail::byte_reader in(*file, detail::npy_magic.size());
    const int major = in.read<std::uint16_t>("the version") & 0xff;
    if (major < 1 || major > 3)
        file->refuse<unsupported_error>("the .npy version is ", major, ", but only 1 to 3 are supported");
    constexpr std::size_t limit = detail::limits::npy_header_bytes;
    const std::size_t length = major == 1 ? in.count<std::uint16_t>(limit, "the header's length")
                                          : in.count<std::uint32_t>(limit, "the header's length");
    const detail::npy_header header{*file, in.text(length, "the header")};

    const detail::stored_dtype& dtype = header.dtype();
    stored_tensor tensor = detail::map_tensor(file, detail::npy_tensor_name, dtype, header.shape(), in.offset());
    if (const std::size_t rest = file->mapping.bytes().size() - in.offset(); rest != tensor.bytes.size())
        file->refuse("shape is ", tensor.shape, ", which takes ", tensor.bytes.size(), " bytes, but ", rest,
                     " follow the header");
    if (!header.fortran_order()) return tensor;

    detail::strided_layout layout{0, tensor.shape, {}};
    for (std::size_t axis = 0, stride = 1; axis < layout.shape.size(); stride *= layout.shape[axis++])
        layout.strides.push_back(stride);
    std::size_t copy_budget = tensor.bytes.size();
    return detail::read_strided_tensor(file, tensor.name, dtype, layout, tensor.bytes, copy_budget);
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

/// Writes a tensor or view. Throws shape_error if there are gaps between its elements, and as npy_writer does.
template <expression X>
requires scalar_dtype<typename X::value_type> && std::same_as<typename X::memory, host_memory>
void write_npy(const std::filesystem::path& path, const X& x) {
    if (!x.as_view().is_contiguous())
        detail::fail<shape_error>("write_npy: the view has gaps between its elements; copy it into a tensor first");
    npy_writer file(path, dtype_name<typename X::value_type>, {x.shape().begin(), x.shape().end()});
    file.write(std::as_bytes(std::span(x.data(), x.size())));
    file.finish();
}

}  // namespace weft
