// Unsigned 4- and 8-bit codes with a scale and a zero for each group: what GPTQ, AWQ and TurboMind hold, exactly.
// No file stores these blocks. A longer group, or a whole output, is several blocks with the same scale and zero.
#pragma once

#include <weft/dtype/parts/bit_field.hpp>
#include <weft/dtype/parts/rounding.hpp>

namespace weft {

/// Group weights as codes of 4 or 8 bits: weight = scale * code - offset.
template <int Bits, std::size_t Group>
struct grouped_int {
    static_assert((Bits == 4 || Bits == 8) && (Group == 32 || Group == 128),
                  "weft::grouped_int: codes have 4 or 8 bits, and groups 32 or 128 weights");
};

using int4_g32 = grouped_int<4, 32>;
using int4_g128 = grouped_int<4, 128>;
using int8_g32 = grouped_int<8, 32>;
using int8_g128 = grouped_int<8, 128>;

namespace detail {

template <class T>
inline constexpr bool is_grouped_int = false;
template <int Bits, std::size_t Group>
inline constexpr bool is_grouped_int<grouped_int<Bits, Group>> = true;

/// weight = scale * code - unit * count. A zero that is a code is `count` units of the scale, and one that is given as
/// a weight is one unit of itself.
struct scale_and_zero {
    float scale, unit;
    int count;
};

/// The scale and zero that span the values' range, rounded to Scale, and then the nearest codes from 0 to `top`.
template <class Scale>
scale_and_zero round_to_range(std::span<const float> values, int top, std::uint8_t* codes) {
    const auto [least, greatest] = std::minmax_element(values.begin(), values.end());
    const float scale = Scale((*greatest - *least) / static_cast<float>(top));
    const float zero = Scale(-*least);
    const bool usable = scale > 0 && std::isfinite(scale) && std::isfinite(zero);
    for (std::size_t i = 0; i < values.size(); ++i) {
        const float nearest = usable ? std::nearbyint((values[i] + zero) / scale) : 0;
        codes[i] = static_cast<std::uint8_t>(std::clamp(nearest, 0.0F, static_cast<float>(top)));
    }
    return {scale, zero, 1};
}

template <class Traits, class Scale>
typename Traits::block encode_range(std::span<const float> values) {
    std::array<std::uint8_t, Traits::group_size> codes{};
    const scale_and_zero range = round_to_range<Scale>(values, (1 << Traits::code_bits) - 1, codes.data());
    return Traits::make_block(range, codes.data());
}

}  // namespace detail

/// The offset is an f16 times an integer, since an f16 alone cannot hold scale * zero.
template <std::size_t Group>
struct dtype_traits<grouped_int<4, Group>> {
    static constexpr std::string_view name = Group == 32 ? "int4_g32" : "int4_g128";
    static constexpr std::size_t group_size = Group;
    static constexpr int code_bits = 4;
    struct block {
        f16 scale, unit;
        std::int8_t count, unused;
        detail::bit_fields<4, 16, Group> codes;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static constexpr f16 scale(const block& b) { return b.scale; }
    static constexpr f16 offset(const block& b) { return b.unit; }
    static constexpr int sub_offset(const block& b, std::size_t /*group*/) { return b.count; }

    static block make_block(const detail::scale_and_zero& group, const std::uint8_t* codes) {
        block b{group.scale, group.unit, static_cast<std::int8_t>(group.count), 0, {}};
        for (std::size_t first = 0; first < Group; first += 32)
            for (std::size_t i = 0; i < 16; ++i)
                b.codes.bytes[first / 2 + i] = static_cast<std::uint8_t>(codes[first + i] | codes[first + i + 16] << 4);
        return b;
    }
    static block encode(std::span<const float, Group> values) {
        return detail::encode_range<dtype_traits, f16>(values);
    }
};

/// The zeros of 8-bit codes pass what a sub-offset holds, so these have floats, which also take any scale as it is.
template <std::size_t Group>
struct dtype_traits<grouped_int<8, Group>> {
    static constexpr std::string_view name = Group == 32 ? "int8_g32" : "int8_g128";
    static constexpr std::size_t group_size = Group;
    static constexpr int code_bits = 8;
    struct block {
        float scale, offset;
        std::array<std::uint8_t, Group> codes;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static constexpr float scale(const block& b) { return b.scale; }
    static constexpr float offset(const block& b) { return b.offset; }

    static block make_block(const detail::scale_and_zero& group, const std::uint8_t* codes) {
        block b{group.scale, group.unit * static_cast<float>(group.count), {}};
        std::copy_n(codes, Group, b.codes.begin());
        return b;
    }
    static block encode(std::span<const float, Group> values) {
        return detail::encode_range<dtype_traits, float>(values);
    }
};

}  // namespace weft
