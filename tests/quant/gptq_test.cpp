#include <weft/quant/gptq.hpp>

#include <doctest/doctest.h>
#include <support/numbers.hpp>

using namespace weft;

namespace {

using matrix = tensor<f32, dyn, dyn>;

/// A user's dtype, with spare bits in its codes. Its scale is a float, or else only an exponent.
template <bool Exponent>
struct uneven {};

}  // namespace

template <bool Exponent>
struct weft::dtype_traits<uneven<Exponent>> {
    static constexpr std::string_view name = "uneven";
    static constexpr std::size_t group_size = 16;
    static constexpr int code_bits = 3;
    static constexpr std::array<float, 8> values{0, 0.2F, 0.5F, 1, -0.1F, -0.3F, -0.6F, -1};
    struct block {
        std::conditional_t<Exponent, std::int8_t, float> scale;
        std::array<std::uint8_t, 16> codes;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static float scale(const block& b) { return Exponent ? std::exp2(static_cast<float>(b.scale)) : b.scale; }
    static block encode(std::span<const float, 16> weights) {
        block b{static_cast<decltype(block::scale)>(std::abs(detail::signed_peak(weights))), {}};
        for (std::size_t i = 0; i < 16; ++i)
            for (std::uint8_t c = 1; c < 8; ++c)
                if (std::abs(values[c] * scale(b) - weights[i]) < std::abs(values[b.codes[i]] * scale(b) - weights[i]))
                    b.codes[i] = c;
        return b;
    }
};

namespace {

/// Inputs as layers get them: neighbours are correlated, a few are large, and one is always 0.
matrix activations(std::uint64_t seed, std::size_t rows, std::size_t width) {
    matrix x = test::normal(seed, rows, width);
    for (float* row = x.data(); row != x.data() + x.size(); row += width) {
        for (std::size_t j = 1; j < width; ++j) row[j] = 0.9F * row[j - 1] + 0.4F * row[j];
        for (std::size_t j = 3; j < width; j += 50) row[j] *= 8;
        row[5] = 0;
    }
    return x;
}

/// The sum of (w exact - q x)^2 over all outputs, in float64.
double output_error(const matrix& w, const matrix& exact, const std::vector<double>& q, const matrix& x) {
    const std::size_t width = w.extent(1);
    double total = 0;
    for (std::size_t t = 0; t < x.size(); t += width) {
        for (std::size_t r = 0; r < w.size(); r += width) {
            double error = 0;
            for (std::size_t j = 0; j < width; ++j)
                error += double{w.data()[r + j]} * exact.data()[t + j] - q[r + j] * x.data()[t + j];
            total += error * error;
        }
    }
    return total;
}

template <class T>
std::vector<double> plainly_rounded(const matrix& w) {
    tensor<T, dyn, dyn> blocks(w.shape());
    encode<T>({w.data(), w.size()}, {reinterpret_cast<std::byte*>(blocks.data()), blocks.bytes()});
    return test::values(blocks);
}

}  // namespace

TEST_CASE("moments and their Cholesky factor match float64") {
    constexpr std::size_t n = 203, rows = 530;
    cpu_executor cpu({.threads = 2});
    const matrix x = test::normal(1, rows, n);
    input_moments moments(n);
    moments.add(cpu, slice(x, 0, 515));
    moments.add(cpu, slice(x, 515, rows));
    matrix c(n, n);
    std::vector<double> right(n * n), got(n * n), again(n * n);
    for (std::size_t at = 0; at < n * n; ++at) got[at] = (c.data()[at] = moments(at / n, at % n)) / double{rows};
    REQUIRE(detail::factorise(cpu, c));
    for (std::size_t i = 0; i < n; ++i) {
        for (std::size_t j = 0; j < n; ++j) {
            for (std::size_t t = 0; t < rows; ++t)
                right[i * n + j] += double{x.data()[t * n + i]} * x.data()[t * n + j] / rows;
            for (std::size_t k = 0; k <= std::min(i, j); ++k)
                again[i * n + j] += double{c.data()[k * n + i]} * c.data()[k * n + j] / rows;
        }
    }
    CHECK(test::max_error(got, right) < 1e-5);
    CHECK(test::max_error(again, right) < 1e-5);
    matrix indefinite{{1, 2}, {2, 1}};
    CHECK_FALSE(detail::factorise(cpu, indefinite));
}

TEST_CASE("gptq has under half the output error of plain rounding on new inputs, in every packed dtype") {
    constexpr std::size_t n = 256;
    cpu_executor cpu({.threads = 1});
    input_moments moments(n);
    moments.add(cpu, activations(1, 1000, n));
    const matrix w = test::normal(2, 13, n);
    const matrix x = activations(3, 50, n);
    const auto check = [&]<class... Ts>(dtype_list<Ts...> /*list*/) {
        const std::array names{dtype_name<Ts>...};
        const std::array ours{test::values(gptq<Ts>(cpu, w, moments))...};
        const std::array plain{plainly_rounded<Ts>(w)...};
        for (std::size_t i = 0; i < names.size(); ++i) {
            CAPTURE(std::string(names[i]));
            CHECK(output_error(w, x, ours[i], x) < 0.5 * output_error(w, x, plain[i], x));
        }
    };
    check(dtype_list<q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs, uneven<false>>{});
    CHECK_THROWS_AS(gptq<uneven<true>>(cpu, w, moments), unsupported_error);
}

TEST_CASE("gptq makes up for inputs that have drifted") {
    constexpr std::size_t n = 160;
    cpu_executor cpu({.threads = 1});
    const matrix exact = activations(1, 800, n);
    matrix x = exact;
    for (std::size_t i = 1; i < x.size(); ++i) x.data()[i] += i % n > 6 ? 0.1F * exact.data()[i - 1] : 0;
    input_moments moments(n);
    moments.add(cpu, x, exact);
    const matrix w = test::normal(2, 5, n);
    const auto error = [&](float correction) {
        return output_error(w, exact,
                            test::values(gptq<q8_0>(cpu, w, moments, {.damping = 1e-4F, .correction = correction})), x);
    };
    CHECK(error(1) < 0.02 * error(0));
    CHECK(error(0.5F) / error(0) == doctest::Approx(0.25).epsilon(0.02));
}

TEST_CASE("gptq treats each row alone, on any threads, and copes with zeros and with no data") {
    cpu_executor one({.threads = 1});
    cpu_executor three({.threads = 3});
    input_moments moments(32);
    matrix w = test::normal(1, 1050, 32);  // more than one slab
    std::fill_n(w.data(), 32, 0.0F);
    CHECK(test::max_error(test::values(gptq<q8_0>(one, w, moments)), test::values(w)) < 0.05);
    moments.add(one, activations(2, 3, 32));
    const auto whole = test::values(gptq<q4_0>(three, w, moments));
    CHECK(std::vector(whole.end() - 640, whole.end()) == test::values(gptq<q4_0>(one, slice(w, 1030, 1050), moments)));
    CHECK(std::vector(whole.begin(), whole.begin() + 32) == std::vector<double>(32));
}

TEST_CASE("weights for an input that stays zero through calibration stay finite, and near what they were") {
    cpu_executor cpu({.threads = 1});
    matrix x = activations(2, 200, 32);
    slice<1>(x, 5, 6) = 0;
    input_moments moments(32);
    moments.add(cpu, x);
    const matrix w = test::normal(1, 20, 32);
    const matrix rounded = gptq<q8_0>(cpu, w, moments);
    CHECK(test::max_error(slice<1>(rounded, 5, 6), test::values(slice<1>(w, 5, 6))) < 0.05);
}

TEST_CASE("gptq refuses what it cannot round") {
    cpu_executor cpu({.threads = 1});
    input_moments moments(32);
    matrix w = test::normal(1, 2, 32);
    CHECK_THROWS_AS(gptq<q4_k>(cpu, w, moments), shape_error);
    CHECK_THROWS_AS(gptq<q4_0>(cpu, matrix(2, 64), moments), shape_error);
    CHECK_THROWS_AS(moments.add(cpu, matrix(2, 64)), shape_error);
    CHECK_THROWS_AS(moments.add(cpu, w, matrix(3, 32)), shape_error);
    CHECK_THROWS_AS(gptq<q4_0>(cpu, w, moments, {.damping = 0}), value_error);
    CHECK_THROWS_AS(gptq<q4_0>(cpu, w, moments, {.correction = 2}), value_error);
    w(1, 7) = 1e9F;
    CHECK_THROWS_WITH(gptq<q4_0>(cpu, w, moments), "q4_0 cannot hold values this large: their scale overflows");
    w(1, 7) = test::not_a_number;
    CHECK_THROWS_WITH(gptq<q4_0>(cpu, w, moments), "q4_0 cannot hold the value nan");
    CHECK_THROWS_AS(moments.add(cpu, w), value_error);
    CHECK(moments(0, 0) == 0);
}
