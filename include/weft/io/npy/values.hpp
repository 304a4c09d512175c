// Converts a .npy file's numbers to a dtype, and refuses one that the dtype does not have.
#pragma once

#include <weft/core/memory.hpp>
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
            return kept < 2 * static_cast<double>(std::numeric_limits<Number>::max() / 2 + 1) &&
                   kept >= static_cast<double>(std::numeric_limits<Number>::min()) &&
                   static_cast<Number>(kept) == value;
        else
            return std::isfinite(kept) || !std::isfinite(value);
    }
}

/// The file's elements are each a Stored, in its byte order.
template <class Stored, class T>
void convert_npy_values(const npy_array& array, T* out) {
    const std::byte* bytes = array.tensor.bytes.data();
    const std::size_t count = array.tensor.bytes.size() / sizeof(Stored);
    const bool reversed = array.big_endian();
    if constexpr (std::same_as<Stored, T> && !std::same_as<T, bool>) {
        if (!reversed) return host_memory::copy(out, bytes, count * sizeof(T));
    }
    for (std::size_t i = 0; i < count; ++i) {
        std::array<std::byte, sizeof(Stored)> element{};
        std::memcpy(element.data(), bytes + i * sizeof(Stored), sizeof(Stored));
        if (reversed) std::reverse(element.begin(), element.end());
        const auto value = [&] {
            if constexpr (std::same_as<Stored, bool>)
                return element[0] == std::byte{0} ? 0 : 1;
            else if constexpr (std::same_as<Stored, f16>)
                return float{std::bit_cast<f16>(element)};
            else
                return +std::bit_cast<Stored>(element);
        }();
        if (!convert_npy_value(value, out[i])) refuse_npy_value(array.tensor, i, message(value), dtype_name<T>);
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
