// The rules of integers, comparisons and logic, against int64 and float64 loops, for any back end.
//
// A Device has `send(tensor)`, which copies one to its memory, and `fetch(expression)`, which gives a host tensor.
#pragma once

#include <doctest/doctest.h>
#include <support/values.hpp>

#include <bit>

namespace weft::test::value_rules {

using wide = std::int64_t;
inline constexpr i32 least = std::numeric_limits<i32>::min(), most = std::numeric_limits<i32>::max();

inline std::uint32_t next_word(std::uint64_t& state) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    return static_cast<std::uint32_t>(state >> 32);
}

/// Of any number of bits.
inline i32 next_integer(std::uint64_t& state) {
    const auto word = static_cast<i32>(next_word(state));
    return word >> next_word(state) % 32;
}

/// Every pair of the edges, and then random pairs.
template <class T>
struct pairs {
    tensor<T, dyn> a, b;

    pairs(const std::vector<T>& edges, std::size_t random, T (*next)(std::uint64_t&))
        : a(edges.size() * edges.size() + random), b(a.size()) {
        std::uint64_t state = 1;
        for (std::size_t i = 0; i < a.size(); ++i) {
            const bool is_edge = i < edges.size() * edges.size();
            a(i) = is_edge ? edges[i / edges.size()] : next(state);
            b(i) = is_edge ? edges[i % edges.size()] : next(state);
        }
    }

    /// The first pair at which `got` is not right(a, b), as text. Zeros must have the right sign.
    template <class Result>
    std::string first_wrong(const tensor<Result, dyn>& got, std::type_identity_t<Result> (*right)(T, T)) const {
        if (got.size() != a.size()) return "the size";
        for (std::size_t i = 0; i < a.size(); ++i) {
            const double x = got(i);
            const double y = right(a(i), b(i));
            if (std::bit_cast<wide>(x) != std::bit_cast<wide>(y) && !(std::isnan(x) && std::isnan(y)))
                return detail::message(double(a(i)), " and ", double(b(i)), " give ", x, ", not ", y);
        }
        return "";
    }
};

inline i32 wrapped(wide x) { return static_cast<i32>(x); }
inline wide floored(wide a, wide b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

template <class Device>
void check_integers(Device& device, std::size_t random) {
    const pairs<i32> in({least, least + 1, -16'777'217, -7, -2, -1, 0, 1, 2, 3, 16'777'216, 16'777'217, most - 1, most},
                        random, next_integer);
    const auto a = device.send(in.a);
    const auto b = device.send(in.b);
    const auto wrong = [&](const auto& x, auto right) { return in.first_wrong(device.fetch(x), right); };
    CHECK(wrong(a * b + a - 3, [](i32 x, i32 y) { return wrapped(wide{x} * y + x - 3); }) == "");
    CHECK(wrong(square(a) + abs(b) - relu(-a), [](i32 x, i32 y) {
              return wrapped(wide{x} * x + std::abs(wide{y}) - std::max(wrapped(-wide{x}), 0));
          }) == "");
    CHECK(wrong(clamp(a, b, 16'777'217) + sign(b), [](i32 x, i32 y) {
              return wrapped(wide{std::min(std::max(x, y), 16'777'217)} + std::clamp(y, -1, 1));
          }) == "");
    CHECK(wrong(floor_divide(a, b), [](i32 x, i32 y) { return wrapped(floored(x, y)); }) == "");
    CHECK(wrong(a % b, [](i32 x, i32 y) { return y == 0 ? 0 : wrapped(x - floored(x, y) * y); }) == "");
    CHECK(wrong((a & b) ^ (~a | 5), [](i32 x, i32 y) { return (x & y) ^ (~x | 5); }) == "");
    CHECK(wrong(a / b, [](i32 x, i32 y) { return static_cast<float>(x) / static_cast<float>(y); }) == "");
    CHECK(wrong((a == b) + 2 * (a != b) + 4 * (a < b) + 8 * (a <= b) + 16 * (a > b) + 32 * (a >= b), [](i32 x, i32 y) {
              if (x == y) return 1 + 8 + 32;
              return x < y ? 2 + 4 + 8 : 2 + 16 + 32;
          }) == "");
    CHECK(wrong(where(a, b, most - 2), [](i32 x, i32 y) { return x != 0 ? y : most - 2; }) == "");

    const auto count_where = [&](const auto& x, auto holds) {
        const auto got = device.fetch(x);
        std::size_t right = 0;
        for (std::size_t i = 0; i < got.size(); ++i) right += got(i) == holds(in.a(i)) ? 1U : 0U;
        return right;
    };
    for (const double n : {-HUGE_VAL, -3e9, 1.0 * least, -1.5, 0.0, 16'777'217.0, 1.0 * most, 3e9, double(NAN)}) {
        CAPTURE(n);
        for (const std::size_t right :
             {count_where(a == n, [n](i32 x) { return x == n; }), count_where(a != n, [n](i32 x) { return x != n; }),
              count_where(a < n, [n](i32 x) { return x < n; }), count_where(a <= n, [n](i32 x) { return x <= n; }),
              count_where(n < a, [n](i32 x) { return n < x; }), count_where(n <= a, [n](i32 x) { return n <= x; }),
              count_where(n > a, [n](i32 x) { return n > x; }), count_where(n >= a, [n](i32 x) { return n >= x; })})
            CHECK(right == in.a.size());
    }
    CHECK(wrong(a < std::size_t{3}, [](i32 x, i32) { return x < 3; }) == "");
    CHECK(wrong(a < ~std::size_t{0}, [](i32, i32) { return true; }) == "");
}

inline float next_float(std::uint64_t& state) {
    const auto digits = static_cast<float>(next_integer(state) % (1 << 24));
    return std::ldexp(digits, static_cast<int>(next_word(state) % 6) - 12);
}

/// Python's divmod, in which each step is rounded to f32 as NumPy's is.
inline std::pair<float, float> divmod(float a, float b) {
    float rest = std::fmod(a, b);
    if (b == 0) return {a / b, rest};
    float quotient = (a - rest) / b;
    if (rest != 0 && (b < 0) != (rest < 0)) {
        rest += b;
        quotient -= 1;
    }
    const float whole = std::floor(quotient) + (quotient - std::floor(quotient) > 0.5F ? 1.0F : 0.0F);
    return {quotient == 0 ? std::copysign(0.0F, a / b) : whole, rest == 0 ? std::copysign(0.0F, b) : rest};
}

template <class Device>
void check_floats(Device& device, std::size_t random) {
    const pairs<float> in({-infinity, -0x1p31F, -2.5F, -1, -0.0F, 0, 1e-42F, 0.1F, 0.5F, 1, 1.000005F, 1.5F, 8'388'609,
                           0x1p31F - 128, 0x1p31F, 3e38F, infinity, not_a_number},
                          random, next_float);
    const auto a = device.send(in.a);
    const auto b = device.send(in.b);
    const auto wrong = [&](const auto& x, auto right) { return in.first_wrong(device.fetch(x), right); };
    CHECK(wrong((a == b) + 2 * (a != b) + 4 * (a < b) + 8 * (a <= b) + 16 * (a > b) + 32 * (a >= b),
                [](float x, float y) {
                    if (std::isunordered(x, y)) return 2;
                    if (x == y) return 1 + 8 + 32;
                    return x < y ? 2 + 4 + 8 : 2 + 16 + 32;
                }) == "");
    CHECK(wrong(isnan(a) + 2 * isinf(a) + 4 * isfinite(a) + 8 * logical_xor(a, b), [](float x, float y) {
              const int finite_or_not = std::isinf(x) ? 2 : 4;
              return (std::isnan(x) ? 1 : finite_or_not) + ((x != 0) != (y != 0) ? 8 : 0);
          }) == "");
    CHECK(wrong(isclose(a, b), [](float x, float y) {
              return x == y || (std::isfinite(y) && std::abs(double{x} - y) <= 1e-8 + 1e-5 * std::abs(y));
          }) == "");
    CHECK(wrong(isclose(a, b, {.rtol = 0, .atol = 0.5F, .equal_nan = true}), [](float x, float y) {
              return x == y || std::abs(x - y) <= 0.5F || (std::isnan(x) && std::isnan(y));
          }) == "");
    CHECK(wrong(where(a > 0, a, b * 2), [](float x, float y) { return x > 0 ? x : y * 2; }) == "");
    CHECK(wrong(sign(a), [](float x, float) { return x == 0 ? 0 : std::copysign(std::isnan(x) ? x : 1, x); }) == "");
    CHECK(wrong(clamp(a, -2, b) + 0, [](float x, float y) {
              return std::isunordered(x, y) ? not_a_number : std::min(std::max(x, -2.0F), y) + 0;
          }) == "");
    CHECK(wrong(floor_divide(a, b), [](float x, float y) { return divmod(x, y).first; }) == "");
    CHECK(wrong(a % b, [](float x, float y) { return divmod(x, y).second; }) == "");
    CHECK(wrong(cast<i32>(a), [](float x, float) { return dtype_traits<i32>::from_float(x); }) == "");
    CHECK(wrong(cast<bool>(a), [](float x, float) { return x != 0; }) == "");
}

template <class Device>
void check_booleans(Device& device, std::size_t random) {
    const pairs<bool> in({false, true}, random, [](std::uint64_t& state) { return next_word(state) % 2 == 1; });
    const auto a = device.send(in.a);
    const auto b = device.send(in.b);
    const auto wrong = [&](const auto& x, auto right) { return in.first_wrong(device.fetch(x), right); };
    CHECK(wrong((a & ~b) | (!a && b), [](bool x, bool y) { return x != y; }) == "");
    CHECK(wrong(where(a, b ^ true, a < b) == (a >= b), [](bool x, bool y) { return (x ? !y : y) == (x || !y); }) == "");
    CHECK(wrong(a + b - 2 * (a || b), [](bool x, bool y) { return x != y ? -1 : 0; }) == "");
    CHECK(wrong(a * 0.5F + b, [](bool x, bool y) { return (x ? 0.5F : 0.0F) + (y ? 1.0F : 0.0F); }) == "");
}

}  // namespace weft::test::value_rules
