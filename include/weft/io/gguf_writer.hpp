// Writes GGUF, version 3, as a stream.
#pragma once

#include <weft/io/file_format.hpp>
#include <weft/io/gguf_metadata.hpp>
#include <weft/io/tensor_output.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace weft::detail {

template <class T>
constexpr gguf_type gguf_type_of() {
    if constexpr (std::convertible_to<T, std::string_view>) {
        return gguf_type::string;
    } else if constexpr (!std::is_arithmetic_v<T>) {
        return gguf_type::array;
    } else if constexpr (std::same_as<T, bool>) {
        return gguf_type::boolean;
    } else if constexpr (std::floating_point<T>) {
        return sizeof(T) == 4 ? gguf_type::f32 : gguf_type::f64;
    } else {
        using enum gguf_type;
        constexpr bool sign = std::is_signed_v<T>;
        return std::array{sign ? i8 : u8, sign ? i16 : u16, sign ? i32 : u32,
                          sign ? i64 : u64}[std::bit_width(sizeof(T)) - 1];
    }
}

template <class T>
void append_gguf_value(std::string& bytes, const T& value) {
    if constexpr (gguf_type_of<T>() == gguf_type::string) {
        append_little_endian<std::uint64_t>(bytes, std::string_view(value).size());
        bytes += value;
    } else if constexpr (gguf_type_of<T>() == gguf_type::array) {
        append_little_endian(bytes, static_cast<std::uint32_t>(gguf_type_of<typename T::value_type>()));
        append_little_endian<std::uint64_t>(bytes, value.size());
        for (const typename T::value_type& element : value) append_gguf_value(bytes, element);
    } else {
        append_little_endian(bytes, value);
    }
}

/// The keys of a GGUF file that is about to be written, in the order that they were first set.
class gguf_keys {
public:
    /// T is bool, an integer, a float, text or a std::vector of one of them. The file records that very type, and
    /// llama.cpp insists on the one that it expects: std::uint32_t for sizes and float for reals.
    template <class T>
    void set(std::string_view key, const T& value) {
        append_gguf_value(start(key, gguf_type_of<T>()), value);
    }

    /// Takes a key from a file as it is, whatever its type. Throws file_error if it is missing.
    void copy(const gguf_metadata& from, std::string_view key) {
        if (!from.contains(key)) from.file_->refuse("key ", printable(key), " is missing");
        const gguf_metadata::entry& stored = from.entries_.at(key);
        start(key, stored.type) += as_text(from.file_->range(stored.offset, stored.bytes, key));
    }

private:
    friend class gguf_writer;

    /// The key's bytes, with nothing yet after its type.
    std::string& start(std::string_view key, gguf_type type) {
        auto found = std::find_if(entries_.begin(), entries_.end(), [&](const auto& one) { return one.first == key; });
        std::string& bytes = found != entries_.end() ? found->second : entries_.emplace_back(key, "").second;
        bytes.clear();
        append_little_endian(bytes, static_cast<std::uint32_t>(type));
        return bytes;
    }

    std::vector<std::pair<std::string, std::string>> entries_;
};

/// Writes a GGUF file in pieces of any size, and adds the padding itself. The file appears only at finish(). Throws
/// file_error if the system refuses, unsupported_error for a dtype that the format lacks, and value_error for a name or
/// a shape that ggml would refuse, and for too much or too little data.
class gguf_writer {
public:
    gguf_writer(const std::filesystem::path& path, const std::vector<tensor_header>& tensors,
                const gguf_keys& keys = {})
        : out_(path) {
        std::string header(gguf_magic);
        append_little_endian<std::uint32_t>(header, 3);
        append_little_endian<std::uint64_t>(header, tensors.size());
        append_little_endian<std::uint64_t>(header, keys.entries_.size());
        for (const auto& [key, value] : keys.entries_) {
            if (key == "general.alignment") out_.refuse("key ", key, " cannot be set: it is always ", alignment);
            if (key.empty() || key.size() > limits::name_bytes)
                out_.refuse("key ", printable(key), " must have 1 to ", limits::name_bytes, " bytes");
            append_gguf_value(header, key);
            header += value;
        }
        std::set<std::string_view> names;
        std::size_t offset = 0;
        for (const tensor_header& tensor : tensors) {
            if (!names.insert(tensor.name).second) out_.refuse("the name of ", tensor_field(tensor.name), " is taken");
            append_info(header, tensor, offset);
            const std::size_t size = out_.data_bytes(tensor);
            if (size > 0) sizes_.push_back(size);
            offset += size + -size % alignment;
        }
        header.append(-header.size() % alignment, '\0');
        out_.announce(header, offset);
    }

    /// Appends the next bytes of the tensors, in the order that they were listed.
    void write(std::span<const std::byte> data) {
        static constexpr std::array<std::byte, alignment> zeros{};
        while (!data.empty() && current_ < sizes_.size()) {
            const std::size_t taken = std::min(data.size(), sizes_[current_] - written_);
            out_.write(data.first(taken));
            data = data.subspan(taken);
            written_ += taken;
            if (written_ < sizes_[current_]) return;
            out_.write(std::span(zeros).first(-std::exchange(written_, 0) % alignment));
            ++current_;
        }
        out_.write(data);  // refuses any that is left
    }
    void finish() { out_.finish(); }

private:
    static constexpr std::size_t alignment = 32, most_axes = 4, most_name_bytes = 63;

    void append_info(std::string& header, const tensor_header& tensor, std::size_t offset) const {
        const std::string field = tensor_field(tensor.name);
        if (tensor.name.size() > most_name_bytes)
            out_.refuse(field, " has a name above ggml's limit of ", most_name_bytes, " bytes");
        if (tensor.shape.size() > most_axes)
            out_.refuse(field, " has the shape ", tensor.shape, ", but this format holds at most ", most_axes, " axes");
        append_gguf_value(header, tensor.name);
        append_little_endian(header, static_cast<std::uint32_t>(tensor.shape.size()));
        for (std::size_t axis = tensor.shape.size(); axis-- > 0;)  // fastest first
            append_little_endian<std::uint64_t>(header, tensor.shape[axis]);
        const std::int64_t id = out_.spelling(&stored_dtype::gguf, tensor.dtype, field);
        append_little_endian(header, static_cast<std::uint32_t>(id));
        append_little_endian<std::uint64_t>(header, offset);
    }

    tensor_output out_;
    std::vector<std::size_t> sizes_;  // of the tensors that are not empty
    std::size_t current_ = 0, written_ = 0;
};

}  // namespace weft::detail
