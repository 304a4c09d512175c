#include <weft/dtype/builtin.hpp>

#include <doctest/doctest.h>

#include <array>
#include <cmath>
#include <limits>
#include <vector>

using namespace weft;

namespace {

template <class T>
std::vector<float> round_trip(const std::vector<float>& values) {
    std::vector<std::byte> blocks(values.size() / block_size<T> * sizeof(block_t<T>));
    encode<T>(values, blocks);
    std::vector<float> back(values.size());
    decode<T>(blocks, back);
    return back;
}

}  // namespace

TEST_CASE("every f16 converts to the float that its fields define, and back") {
    for (unsigned bits = 0; bits < 0x10000; ++bits) {
        const float value = f16::from_bits(static_cast<std::uint16_t>(bits));
        const int exponent = static_cast<int>(bits >> 10 & 31);
        const double fraction = bits & 1023;
        const double size = exponent == 31  ? (fraction > 0 ? NAN : HUGE_VAL)
                            : exponent == 0 ? std::ldexp(fraction, -24)
                                            : std::ldexp(1024 + fraction, exponent - 25);
        const bool right = std::isnan(size) ? std::isnan(value) && std::isnan(float{f16(value)})
                                            : value == (bits >= 0x8000 ? -size : size) && f16(value).bits == bits;
        if (!right) FAIL("bits ", bits);
    }
    CHECK(f16(1.0F).bits == 0x3c00);
}

TEST_CASE("f16 and bf16 round to nearest, ties to even") {
    for (std::uint16_t bits = 0; bits < 0x7bff; ++bits) {
        const float middle = (f16::from_bits(bits) + f16::from_bits(bits + 1)) / 2;
        if (f16(middle).bits != bits + bits % 2 || f16(std::nextafter(middle, 0.0F)).bits != bits ||
            f16(std::nextafter(middle, 1e9F)).bits != bits + 1)
            FAIL("bits ", bits);
    }
    CHECK(float{f16(65519.0F)} == 65504);
    CHECK(std::isinf(float{f16(65520.0F)}));
    CHECK(float{bf16(257.0F)} == 256);
    CHECK(float{bf16(259.0F)} == 260);
    CHECK(std::isnan(float{bf16(std::bit_cast<float>(0x7f800001))}));
}

TEST_CASE("integers round to even and saturate") {
    CHECK(round_trip<i8>({0.5F, 1.5F, -2.5F, 300, -300, NAN}) == std::vector<float>{0, 2, -2, 127, -128, 0});
    CHECK(dtype_traits<i32>::from_float(1e20F) == std::numeric_limits<i32>::max());
}

TEST_CASE("q4_0 puts the first peak at code 0, and weight j + 16 in the high half of byte j") {
    std::array<float, 32> values{};
    values[1] = 4;
    values[2] = -4;
    values[17] = 1;
    const auto block = dtype_traits<q4_0>::encode(values);
    CHECK(float{block.scale} == -0.5F);
    CHECK(block.codes[0] == 0x88);
    CHECK(block.codes[1] == 0x60);
    CHECK(block.codes[2] == 0x8f);
}

TEST_CASE_TEMPLATE("a packed dtype keeps values close, and refuses what it cannot hold", T, q4_0, q4_1, q5_0, q5_1,
                   q8_0, q2_k, q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs, int4_g32, int4_g128, int8_g32, int8_g128) {
    std::vector<float> values(512);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i * i));
    const auto back = round_trip<T>(values);
    double squares = 0;
    const bool has_table = requires { dtype_traits<T>::values; };  // whose outer steps are the widest
    const double step = has_table ? 24.0 / 113 : 2.0 / (1 << dtype_traits<T>::code_bits);
    // A least-squares scale clips peaks on purpose. test_dtypes.py holds those formats to llama.cpp's error.
    const bool clips_peaks = has_table || dtype_name<T>.ends_with("_k");
    for (std::size_t i = 0; i < values.size(); ++i) {
        if (!clips_peaks) REQUIRE(std::abs(back[i] - values[i]) <= 1.01 * step);
        squares += std::pow(back[i] - values[i], 2) / static_cast<double>(values.size());
    }
    CHECK(std::sqrt(squares) < 0.4 * step);  // rounding alone gives step / sqrt(12)

    constexpr bool has_halves = std::same_as<typename detail::packed_traits<T>::scale_type, f16>;
    for (const float tiny : {0.0F, 1e-38F})
        CHECK(round_trip<T>(std::vector<float>(256, tiny)) == std::vector<float>(256, has_halves ? 0 : tiny));
    values[300] = NAN;
    CHECK_THROWS_AS(round_trip<T>(values), value_error);
    values[300] = has_halves ? 1e30F : 3e38F;
    if (!has_halves) values[301] = -3e38F;
    CHECK_THROWS_AS(round_trip<T>(values), value_error);
    CHECK_THROWS_AS(round_trip<T>(std::vector<float>(block_size<T> + 1)), shape_error);
}
