// A dtype's table of values as the bytes that the integer loop looks up.
#pragma once

#include <weft/dtype/traits.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace weft::detail {

/// level(code) = unit * (bytes[code] - zero_code)
struct byte_table {
    std::array<std::uint8_t, 16> bytes{};
    int zero_code = 128;
    float unit = 1;
};

template <class T>
concept float_table = std::floating_point<typename decltype(dtype_traits<T>::values)::value_type>;

/// Floats are rounded to whole units, as the inputs that they meet are. The peak becomes whichever of 64 to 127 units
/// leaves the least error, which is at most 1/254 of the peak, and none for a table such as FP4's.
template <class T>
constexpr byte_table rounded_table() {
    using packed = packed_traits<T>;
    constexpr int codes = 1 << dtype_traits<T>::code_bits;
    const auto size = [](double x) { return x < 0 ? -x : x; };
    double peak = 0;
    for (int code = 0; code < codes; ++code) peak = std::max(peak, size(packed::level(code)));
    byte_table best;
    double least_error = peak;
    for (int units = 127; units >= 64; --units) {
        byte_table tried{.unit = static_cast<float>(peak / units)};
        double error = 0;
        for (int code = 0; code < codes; ++code) {
            // NOLINTNEXTLINE(bugprone-incorrect-roundings): the sum is positive, and std::lround is not constexpr
            const int byte = static_cast<int>(packed::level(code) / peak * units + 128.5);
            tried.bytes[static_cast<std::size_t>(code)] = static_cast<std::uint8_t>(byte);
            error = std::max(error, size((byte - 128) * peak / units - packed::level(code)));
        }
        if (error < least_error) best = tried, least_error = error;
    }
    return best;
}

template <packed_dtype T>
inline constexpr byte_table byte_table_of = [] {
    if constexpr (float_table<T>) {
        return rounded_table<T>();
    } else {
        // The smaller the bytes, the more of their products fit in 16 bits.
        constexpr auto& values = dtype_traits<T>::values;
        const auto [least, most] = std::minmax_element(values.begin(), values.end());
        const int lift = *most - *least < 128 ? -*least : 128;
        byte_table table{.zero_code = lift + packed_traits<T>::zero_code};
        for (std::size_t code = 0; code < values.size(); ++code)
            table.bytes[code] = static_cast<std::uint8_t>(values[code] + lift);
        return table;
    }
}();

/// The bits of the bytes that the integer loop multiplies.
template <packed_dtype T>
constexpr int byte_bits() {
    if constexpr (packed_traits<T>::has_values)
        return 8 - std::countl_zero(*std::max_element(byte_table_of<T>.bytes.begin(), byte_table_of<T>.bytes.end()));
    else
        return dtype_traits<T>::code_bits;
}

/// What is subtracted from each byte that the integer loop multiplies.
template <packed_dtype T>
constexpr int zero_byte() {
    if constexpr (packed_traits<T>::has_values)
        return byte_table_of<T>.zero_code;
    else
        return packed_traits<T>::zero_code;
}

}  // namespace weft::detail
