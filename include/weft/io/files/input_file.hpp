// A mapped file that knows its path, and a cursor over it that checks every read.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/printable.hpp>
#include <weft/core/system.hpp>
#include <weft/io/files/input_set.hpp>

#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace weft::detail {

inline std::string_view as_text(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// How the message about a file ends, if a download that stopped would explain its fault.
inline constexpr std::string_view half_finished = ": it is a half-finished download, or damaged";

/// Whether the last `count` bytes are zeros, as where a downloader has reserved room that it never filled.
inline bool ends_in_zeros(std::string_view content, std::size_t count) {
    return content.size() >= count && content.find_first_not_of('\0', content.size() - count) == content.npos;
}

/// A whole file in memory. Throws file_error.
struct input_file {
    explicit input_file(std::string file_path) : path(std::move(file_path)), mapping(path) {
        input_set::note(path, mapping.stamp());
    }

    /// Throws an Error that starts with the path. It mentions a tail of zeros, which may be what was misread.
    template <class Error = file_error, class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<Error>(with_likely_cause(message(path, ": ", parts...)));
    }

    /// The `size` bytes at `offset`, which the file calls `field`.
    [[nodiscard]] std::span<const std::byte> range(std::size_t offset, std::size_t size, std::string_view field) const {
        const std::size_t file_size = mapping.bytes().size();
        if (offset > file_size || size > file_size - offset)
            refuse(field, " needs ", size, " bytes from byte ", offset, ", but the file has only ", file_size,
                   half_finished);
        return mapping.bytes().subspan(offset, size);
    }

    /// Returns `value`, a count or a size, unless it is above `limit`.
    std::size_t at_most(std::size_t limit, std::size_t value, std::string_view field) const {
        if (value > limit) refuse(field, " is ", value, ", above the limit of ", limit);
        return value;
    }

    std::string path;
    mapped_file mapping;

private:
    [[nodiscard]] std::string with_likely_cause(std::string fault) const {
        if (fault.ends_with(half_finished) || !ends_in_zeros(as_text(mapping.bytes()), 256)) return fault;
        return fault.append("; the file ends in zeros, as a half-finished download does");
    }
};

/// Reads little-endian values one after another. Each call names its field, for the error if the file ends there.
class byte_reader {
public:
    explicit byte_reader(const input_file& file, std::size_t offset = 0) : file_(&file), offset_(offset) {}

    std::span<const std::byte> bytes(std::size_t size, std::string_view field) {
        const auto result = file_->range(offset_, size, field);
        offset_ += size;
        return result;
    }
    std::string_view text(std::size_t size, std::string_view field) { return as_text(bytes(size, field)); }
    void skip(std::size_t size, std::string_view field) { bytes(size, field); }

    template <class Number>
    requires std::is_arithmetic_v<Number> Number read(std::string_view field) {
        Number value;
        std::memcpy(&value, bytes(sizeof value, field).data(), sizeof value);
        return value;
    }

    /// An unsigned count, refused if it is above `limit`.
    template <class Unsigned>
    std::size_t count(std::size_t limit, std::string_view field) {
        return file_->at_most(limit, read<Unsigned>(field), field);
    }

    [[nodiscard]] const input_file& file() const { return *file_; }
    [[nodiscard]] std::size_t offset() const { return offset_; }
    [[nodiscard]] bool at_end() const { return offset_ >= file_->mapping.bytes().size(); }

private:
    const input_file* file_;
    std::size_t offset_;
};

}  // namespace weft::detail
