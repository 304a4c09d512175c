// Converts a .npy file's numbers to a dtype, and refuses one that the dtype does not have.
#pragma once

#include <weft/dtype/boolean.hpp>
#include <weft/dtype/f16.hpp>
#include <weft/dtype/f32.hpp>
#include <weft/io/npy/file.hpp>

#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace weft::detail {

/// Throws value_error for the element `index`, counted in row-major order.
[[noreturn]] inline void refuse_npy_value(const stored_tensor& from, std::size_t index, const std::string& value,
                                          std::string_view dtype) {
    std::vector<std::size_t> at(from.shape.size());
    for (std::size_t axis = at.size(); axis-- > 0; index /= from.shape[axis]) at[axis] = index % from.shape[axis];
    fail<value_error>(from.path(), ": element ", at, " is the ", from.dtype, ' ', value, ", which ", dtype,
                      " cannot hold");
}

/// Whether `value` has a T, which goes to `to`. A float may be rounded to a float, short of overflow; all else is
/// exact.
template <class T, class Number>
bool convert_npy_value(Number value, T& to) {
    if constexpr (std::is_integral_v<T>) {
        constexpr auto least = +std::numeric_limits<T>::min();
        constexpr auto most = +std::numeric_limits<T>::max();
        bool in_range = false;
        if constexpr (std::is_integral_v<Number>)
            in_range = std::cmp_greater_equal(value, least) && std::cmp_less_equal(value, most);
        else
            in_range = double{value} >= least && double{value} <= most;
        to = static_cast<T>(in_range ? value : Number{0});
        return in_range && static_cast<Number>(to) == value;
    } else {
        auto single = static_cast<float>(value);
        if constexpr (std::same_as<Number, double> && sizeof(T) < sizeof(float)) {
            // Rounding to odd first makes the two roundings give what one would.
            if (single != value && std::isfinite(single))
                single = std::bit_cast<float>(
                    (std::bit_cast<std::uint32_t>(single) - (std::abs(single) > std::abs(value) ? 1 : 0)) | 1);
        }
        to = dtype_traits<T>::from_float(single);
        const float kept = dtype_traits<T>::to_float(to);
        if constexpr (std::is_integral_v<Number>)
            return kept < std::ldexp(1.0, std::numeric_limits<Number>::digits) &&
                   kept >= static_cast<double>(std::numeric_limits<Number>::min()) &&
                   static_cast<Number>(kept) == value;
        else
            return std::isfinite(kept) || !std::isfinite(value);
    }
}

/// Converts the `count` elements from `first` on in row-major order. They are each a Stored, and `step` apart.
template <class Stored, class T>
void convert_npy_run(const npy_array& array, std::size_t offset, std::size_t step, std::size_t first, std::size_t count,
                     T* out) {
    using raw = std::conditional_t<std::same_as<Stored, bool>, std::uint8_t, Stored>;  // any byte but 0 is true
    const std::byte* bytes = array.tensor.bytes.data() + offset * sizeof(raw);
    std::array<raw, 128> block{};
    auto* block_bytes = reinterpret_cast<std::byte*>(block.data());
    for (std::size_t done = 0; done < count; done += block.size()) {
        const std::size_t size = std::min(block.size(), count - done);
        if (step == 1) std::memcpy(block_bytes, bytes + done * sizeof(raw), size * sizeof(raw));
        for (std::size_t i = 0; step != 1 && i < size; ++i)
            std::memcpy(block_bytes + i * sizeof(raw), bytes + (done + i) * step * sizeof(raw), sizeof(raw));
        if (array.big_endian())
            for (std::size_t i = 0; i < size; ++i)
                std::reverse(block_bytes + i * sizeof(raw), block_bytes + (i + 1) * sizeof(raw));
        const auto value = [&](std::size_t i) {
            if constexpr (std::same_as<Stored, bool>)
                return block[i] == 0 ? 0 : 1;
            else if constexpr (std::same_as<Stored, f16>)
                return float{block[i]};
            else
                return +block[i];
        };
        T* to = out + first + done;
        if constexpr (std::same_as<raw, T>) {
            std::copy_n(block.data(), size, to);
        } else if constexpr (sizeof(Stored) <= 2 && std::same_as<T, f32>) {
            std::array<T, block.size()> converted;  // all fit, and a whole block makes a loop that is vectorised
            for (std::size_t i = 0; i < block.size(); ++i) converted[i] = static_cast<T>(value(i));
            std::copy_n(converted.data(), size, to);
        } else {
            for (std::size_t i = 0; i < size; ++i)
                if (!convert_npy_value(value(i), to[i]))
                    refuse_npy_value(array.tensor, first + done + i, message(value(i)), dtype_name<T>);
        }
    }
}

template <class Stored, class T>
void convert_npy_values(const npy_array& array, T* out) {
    const std::size_t count = array.tensor.bytes.size() / sizeof(Stored);
    if (count == 0) return;
    const strided_layout layout = array.layout();
    if (layout.is_row_major()) return convert_npy_run<Stored>(array, 0, 1, 0, count, out);
    const std::size_t columns = layout.shape.back();
    for (std::size_t row = 0; row < count / columns; ++row) {
        std::size_t offset = 0;
        for (std::size_t axis = layout.shape.size() - 1, rest = row; axis-- > 0; rest /= layout.shape[axis])
            offset += rest % layout.shape[axis] * layout.strides[axis];
        convert_npy_run<Stored>(array, offset, layout.strides.back(), row * columns, columns, out);
    }
}

template <class T>
void convert_npy(const npy_array& array, T* out) {
    const std::string_view dtype = array.tensor.dtype;
    if (dtype == "bool") return convert_npy_values<bool>(array, out);
    if (dtype == "f16") return convert_npy_values<f16>(array, out);
    if (dtype == "f32") return convert_npy_values<float>(array, out);
    if (dtype == "f64") return convert_npy_values<double>(array, out);
    if (dtype == "i8") return convert_npy_values<std::int8_t>(array, out);
    if (dtype == "i16") return convert_npy_values<std::int16_t>(array, out);
    if (dtype == "i32") return convert_npy_values<std::int32_t>(array, out);
    if (dtype == "i64") return convert_npy_values<std::int64_t>(array, out);
    if (dtype == "u8") return convert_npy_values<std::uint8_t>(array, out);
    if (dtype == "u16") return convert_npy_values<std::uint16_t>(array, out);
    if (dtype == "u32") return convert_npy_values<std::uint32_t>(array, out);
    convert_npy_values<std::uint64_t>(array, out);
}

}  // namespace weft::detail
