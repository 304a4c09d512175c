// The typed key-value pairs at the head of a GGUF file, decoded when they are asked for.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/files/input_file.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace weft {
namespace detail {

class gguf_keys;

/// The types of values, numbered as in the file.
enum class gguf_type : std::uint8_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

struct gguf_type_info {
    std::string_view description;
    std::size_t bytes;  // 0 where the size varies
};

inline constexpr auto gguf_types = std::to_array<gguf_type_info>({{"a uint8", 1},
                                                                  {"an int8", 1},
                                                                  {"a uint16", 2},
                                                                  {"an int16", 2},
                                                                  {"a uint32", 4},
                                                                  {"an int32", 4},
                                                                  {"a float32", 4},
                                                                  {"a bool", 1},
                                                                  {"a string", 0},
                                                                  {"an array", 0},
                                                                  {"a uint64", 8},
                                                                  {"an int64", 8},
                                                                  {"a float64", 8}});

/// Reads the values under one key, which errors call `field`.
class gguf_value_reader {
public:
    gguf_value_reader(byte_reader& in, std::string_view key) : in_(&in), field_("key " + printable(key)) {}

    gguf_type type() {
        const auto number = in_->read<std::uint32_t>(field_);
        if (number >= gguf_types.size()) in_->file().refuse(field_, " has the unknown type ", number);
        return static_cast<gguf_type>(number);
    }

    /// Steps over `count` values, checking that they lie within the file.
    void skip(gguf_type of, std::size_t count = 1, std::size_t depth = 0) {
        if (depth > limits::nesting) in_->file().refuse(field_, " nests arrays above the limit of ", limits::nesting);
        if (const std::size_t bytes = info(of).bytes; bytes > 0) return in_->skip(count * bytes, field_);
        for (std::size_t i = 0; i < count; ++i) {
            if (of == gguf_type::string) {
                string();
            } else {
                const gguf_type element = type();
                skip(element, length(limits::gguf_array_length), depth + 1);
            }
        }
    }

    template <class T>
    T read(gguf_type from) {
        if constexpr (std::same_as<T, bool>) {
            if (from != gguf_type::boolean) mismatch(from, "a bool");
            return in_->read<std::uint8_t>(field_) != 0;
        } else if constexpr (std::is_arithmetic_v<T>) {
            return number<T>(from);
        } else if constexpr (std::constructible_from<T, std::string_view>) {
            if (from != gguf_type::string) mismatch(from, "a string");
            return T(string());
        } else {
            if (from != gguf_type::array) mismatch(from, "an array");
            const gguf_type element = type();
            T values;  // not sized at once: the elements may be of a far smaller type
            for (std::size_t left = length(limits::gguf_array_length); left > 0; --left)
                values.push_back(read<typename T::value_type>(element));
            return values;
        }
    }

private:
    static const gguf_type_info& info(gguf_type of) { return gguf_types[static_cast<std::size_t>(of)]; }

    std::size_t length(std::size_t limit) {
        const auto value = in_->read<std::uint64_t>(field_);
        if (value > limit) in_->file().refuse(field_, " has the length ", value, ", above the limit of ", limit);
        return value;
    }

    std::string_view string() { return in_->text(length(limits::gguf_string_bytes), field_); }

    template <class T>
    T number(gguf_type from) {
        switch (from) {
            case gguf_type::u8: return convert<T, std::uint8_t>(from);
            case gguf_type::i8: return convert<T, std::int8_t>(from);
            case gguf_type::u16: return convert<T, std::uint16_t>(from);
            case gguf_type::i16: return convert<T, std::int16_t>(from);
            case gguf_type::u32: return convert<T, std::uint32_t>(from);
            case gguf_type::i32: return convert<T, std::int32_t>(from);
            case gguf_type::u64: return convert<T, std::uint64_t>(from);
            case gguf_type::i64: return convert<T, std::int64_t>(from);
            case gguf_type::f32: return convert<T, float>(from);
            case gguf_type::f64: return convert<T, double>(from);
            default: mismatch(from, "a number");
        }
    }

    template <class T, class Stored>
    T convert(gguf_type from) {
        if constexpr (std::integral<T> && std::floating_point<Stored>) {
            mismatch(from, "a whole number");
        } else {
            const auto value = in_->read<Stored>(field_);
            if constexpr (std::integral<T>) {
                if (!std::in_range<T>(value))
                    in_->file().refuse(field_, " holds ", value, ", but must be from ", std::numeric_limits<T>::min(),
                                       " to ", std::numeric_limits<T>::max());
            }
            return static_cast<T>(value);
        }
    }

    [[noreturn]] void mismatch(gguf_type found, std::string_view needed) const {
        in_->file().refuse(field_, " holds ", info(found).description, ", but ", needed, " is needed");
    }

    byte_reader* in_;
    std::string field_;
};

}  // namespace detail

/// A GGUF file's keys. T is bool, an integer, a float, std::string, std::string_view or a std::vector of one of them.
/// Any integer type serves any other whose range holds the value. A string_view points into the mapped file, and lives
/// as long as any copy of the metadata. A value of another type, or out of range, throws file_error.
class gguf_metadata {
public:
    /// Internal: reads `count` pairs from `in`, a cursor over `file`.
    gguf_metadata(std::shared_ptr<const detail::input_file> file, detail::byte_reader& in, std::size_t count)
        : file_(std::move(file)) {
        for (std::size_t i = 0; i < count; ++i) {
            const std::string field = detail::message("the name of key ", i);
            const std::size_t length = in.count<std::uint64_t>(detail::limits::name_bytes, "the length of " + field);
            const std::string_view key = in.text(length, field);
            detail::gguf_value_reader values(in, key);
            const detail::gguf_type type = values.type();
            const std::size_t start = in.offset();
            values.skip(type);
            if (!entries_.emplace(key, entry{type, start, in.offset() - start}).second)
                file_->refuse("key ", detail::printable(key), " appears twice");
        }
    }

    /// Every key, sorted.
    [[nodiscard]] std::vector<std::string_view> keys() const {
        std::vector<std::string_view> names;
        names.reserve(entries_.size());
        for (const auto& pair : entries_) names.push_back(pair.first);
        return names;
    }

    /// Whether the key is there.
    [[nodiscard]] bool contains(std::string_view key) const { return entries_.contains(key); }

    /// Whether both keys are there, and the file has them in this order.
    [[nodiscard]] bool precedes(std::string_view first, std::string_view second) const {
        return contains(first) && contains(second) && entries_.at(first).offset < entries_.at(second).offset;
    }

    /// Whether the key is there and holds an array, as those do that vary by layer.
    [[nodiscard]] bool is_array(std::string_view key) const {
        return contains(key) && entries_.at(key).type == detail::gguf_type::array;
    }

    /// The key's value, or nothing if it is missing.
    template <class T>
    [[nodiscard]] std::optional<T> find(std::string_view key) const {
        const auto found = entries_.find(key);
        if (found == entries_.end()) return std::nullopt;
        detail::byte_reader in(*file_, found->second.offset);
        return detail::gguf_value_reader(in, key).read<T>(found->second.type);
    }

    /// The key's value. Throws file_error if it is missing.
    template <class T>
    [[nodiscard]] T get(std::string_view key) const {
        std::optional<T> value = find<T>(key);
        if (!value) file_->refuse("key ", detail::printable(key), " is missing");
        return *std::move(value);
    }

private:
    friend class detail::gguf_keys;  // copies values without decoding them

    struct entry {
        detail::gguf_type type;
        std::size_t offset, bytes;
    };

    std::shared_ptr<const detail::input_file> file_;
    std::map<std::string_view, entry> entries_;
};

}  // namespace weft
