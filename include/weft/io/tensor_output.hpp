// What the writers share: a file that takes exactly as many bytes of data as its headers announce.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/files/output_file.hpp>
#include <weft/io/stored_dtype.hpp>
#include <weft/io/tensor_file.hpp>

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

/// A tensor that is about to be written. The fields mean what stored_tensor's do.
struct tensor_header {
    std::string name;
    std::string dtype;
    std::vector<std::size_t> shape;
};

namespace detail {

template <class Number>
void append_little_endian(std::string& bytes, Number number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

class tensor_output {
public:
    explicit tensor_output(const std::filesystem::path& path) : file_(path.string()) {}

    template <class Error = value_error, class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<Error>(file_.path(), ": ", parts...);
    }

    /// What the format of `column` calls the dtype `name`. Throws unsupported_error if it has no such dtype.
    template <class Column>
    Column spelling(Column stored_dtype::*column, std::string_view name, std::string_view field) const {
        const stored_dtype* dtype = find_stored_dtype(&stored_dtype::name, name);
        if (dtype == nullptr || find_stored_dtype(column, dtype->*column) == nullptr)
            refuse<unsupported_error>(field, " has the dtype ", name, ", which this format cannot hold");
        return dtype->*column;
    }

    /// The size of a tensor whose dtype has a spelling. Refuses one that a reader would refuse.
    [[nodiscard]] std::size_t data_bytes(const tensor_header& tensor) const {
        const std::string field = tensor_field(tensor.name);
        if (tensor.name.size() > limits::name_bytes)
            refuse(field, " has a name above the limit of ", limits::name_bytes, " bytes");
        return stored_bytes<value_error>(*find_stored_dtype(&stored_dtype::name, tensor.dtype), tensor.shape,
                                         file_.path(), field);
    }

    /// Writes a header, which `size` bytes of data must follow.
    void announce(std::string_view header, std::size_t size) {
        check_complete();
        file_.write(std::as_bytes(std::span(header)));
        missing_ = size;
    }

    void write(std::span<const std::byte> data) {
        if (data.size() > missing_) refuse("got ", data.size(), " bytes of data, but has room for only ", missing_);
        file_.write(data);
        missing_ -= data.size();
    }

    void finish() {
        check_complete();
        file_.commit();
    }

private:
    void check_complete() const {
        if (missing_ > 0) refuse("still needs ", missing_, " bytes of data");
    }

    output_file file_;
    std::size_t missing_ = 0;
};

}  // namespace detail
}  // namespace weft
