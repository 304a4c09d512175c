#include <support/weight_checks.hpp>

using namespace weft;
using test::max_error;
using test::multiply;
using test::normal;
using test::values;
namespace reference = test::reference;

namespace {

using list = std::vector<double>;
using matrix = tensor<f32, dyn, dyn>;

/// A user's dtype that differs from the built-in ones in every way: 16 to a block, 3 bits, a table, a float scale.
template <class Level>
struct octal {};

/// The same with levels that no unit divides.
struct irregular {};

}  // namespace

template <class Level>
struct weft::dtype_traits<octal<Level>> {
    static constexpr std::string_view name = "octal";
    static constexpr std::size_t group_size = 16;
    static constexpr int code_bits = 3;
    // As floats they are whole only in units of 1.25, which the integer loop must find.
    static constexpr auto values = std::same_as<Level, i8> ? std::array<Level, 8>{-128, -50, -20, 0, 10, 30, 70, 127}
                                                           : std::array<Level, 8>{-125, -50, -20, 0, 10, 30, 70, 120};
    struct block {
        float scale;
        std::array<std::uint8_t, 16> codes;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static constexpr float scale(const block& b) { return b.scale; }
    static block encode(std::span<const float, 16> weights) {
        block b{std::abs(detail::signed_peak(weights)) / 128, {}};
        for (std::size_t i = 0; i < 16; ++i)
            while (b.codes[i] < 7 && static_cast<float>(values[b.codes[i]]) * b.scale < weights[i]) ++b.codes[i];
        return b;
    }
};

template <>
struct weft::dtype_traits<irregular> : dtype_traits<octal<float>> {
    static constexpr std::array<float, 8> values{-1, -0.6961F, -0.2844F, 0, 0.0796F, 0.3379F, 0.5626F, 0.9F};
};

namespace {

template <class T>
any_weights filled(float value, std::size_t columns) {
    tensor<T, dyn, dyn> w(1, columns);
    w = value;
    return any_weights(w);
}

}  // namespace

// One dtype for each way of unpacking. tests/dtype/weights_test.cpp has them all, on one instruction set.
TEST_CASE_TEMPLATE("linear matches float64, with the same bits for any chunks and threads", T, f32, f16, bf16, i8, q4_0,
                   q4_1, q5_0, q8_0, q2_k, q6_k, iq4_nl, int8_g32, octal<i8>, octal<float>, mxfp4, nvfp4_scaled,
                   f8_e4m3, fp8_g32, tq1_0, iq1_m, iq2_xxs, iq3_s) {
    test::check_dtype<T>(1, 555);
    test::check_dtype<T>(83, 43);
}

TEST_CASE("products read every 8-bit float, and every one-byte scale") {
    tensor<f8_e4m3, dyn, dyn> floats(256, 1);
    tensor<mxfp4, dyn, dyn> powers(256, 32);
    tensor<nvfp4, dyn, dyn> scales(256, 64);
    for (std::size_t row = 0; row < 256; ++row) {
        const auto bits = static_cast<std::uint8_t>(row);
        floats.data()[row] = f8_e4m3::from_bits(bits);
        powers.data()[row] = {{bits}, {1}};
        scales.data()[row] = {{{{bits}}}, {{1}}};
    }
    for (const any_weights& w : {any_weights(floats), any_weights(powers), any_weights(scales)}) {
        CAPTURE(w.dtype_name());
        matrix x(1, w.columns());
        x(0, 0) = 1;
        const matrix y = multiply({1, activation_dtype::float32}, x, w);
        for (i32 row = 0; row < 256; ++row) {
            CAPTURE(row);
            const double right = values(embedding(tensor<i32, dyn>{row}, w))[0];
            const double got = y.data()[row];
            CHECK((std::isnan(right) ? std::isnan(got) : std::abs(got - right) < 0x1p-126));
        }
    }
}

TEST_CASE("a table of floats is exact with f32 activations, and within 1/254 of its peak with int8 ones") {
    tensor<irregular, dyn, dyn> blocks(8, 16);
    for (std::uint8_t code = 0; code < 8; ++code) blocks.data()[code] = {1, {code}};
    matrix x(1, 16);
    x(0, 0) = 127;
    const list right = reference::linear(values(x), values(blocks), 16);
    const list exact = values(multiply({1, activation_dtype::float32}, x, any_weights(blocks)));
    const list fast = values(multiply({1}, x, any_weights(blocks)));
    for (std::size_t code = 0; code < 8; ++code) {
        CHECK(std::abs(exact[code] - right[code]) / 127 < 1e-7);
        CHECK(std::abs(fast[code] - right[code]) / 127 <= 1.0 / 254);
    }
    CHECK(fast != exact);
}

TEST_CASE("weights with a column order take each input where it is stored, and zeros for padding") {
    const tensor<q4_1, dyn, dyn> blocks = normal(3, 19, 96);
    const list stored = values(blocks);
    detail::column_order order(96, -1);
    list decoded(std::size_t{19} * 45);
    for (std::size_t input = 0; input < 45; ++input) {
        order[input * 29 % 96] = static_cast<i32>(input);
        for (std::size_t row = 0; row < 19; ++row) decoded[row * 45 + input] = stored[row * 96 + input * 29 % 96];
    }
    detail::weight_storage storage = any_weights(blocks).storage();
    storage.columns = 45;
    storage.order = std::make_shared<const detail::column_order>(order);
    const any_weights w(storage);
    const tensor<i32, dyn> last{18};
    CHECK(values(embedding(last, w)) == reference::part(decoded, 18, 45));
    const matrix x = normal(2, 71, 45) / 8;
    const list right = reference::linear(values(x), decoded, 45);
    CHECK(max_error(multiply({2, activation_dtype::float32}, x, w), right) < 2e-5);
    CHECK(max_error(multiply({2}, x, w), right) < 0.03);
    CHECK(test::same_bits(multiply({2}, x, w), multiply({1}, x, w, 1)));
}

TEST_CASE_TEMPLATE("the largest codes and inputs do not saturate", T, q4_0, q4_1, q5_0, q8_0, q2_k, q6_k, iq4_nl,
                   mxfp4) {
    tensor<T, dyn, dyn> blocks(1, 256);
    blocks = concat(tensor<f32, 1, 1>{{-1}}, tensor<f32, 1, 255>() + 1);
    const any_weights w(blocks);
    CHECK(w.bytes() == 16 * blocks.bytes());
    for (const float input : {3000.0F, -3000.0F}) {
        matrix x(2, 256);
        x = input;
        CHECK(max_error(multiply({1}, x, w), reference::linear(values(x), values(blocks), 256)) < 1e-5);
    }
}

TEST_CASE("int8 activations confine an outlier, ignore tiny groups and keep a NaN") {
    const any_weights w = filled<q4_1>(1, 64);
    matrix x(4, 64);
    x[0] = 1;
    x(0, 5) = 1000;
    x[1] = 1e-38F;
    x(3, 40) = test::not_a_number;
    const matrix y = multiply({1}, x, w);
    CHECK(y(0, 0) == doctest::Approx(1000 + 32));
    CHECK(y(1, 0) == 0);
    CHECK(y(2, 0) == 0);
    CHECK(std::isnan(y(3, 0)));
}

TEST_CASE("many outputs, of any number, are all written") {
    const matrix w = normal(1, 4099, 32);
    for (const std::size_t tokens : {1U, 9U}) {
        const matrix x = normal(2, tokens, 32);
        CHECK(max_error(multiply({5}, x, any_weights(w)), reference::linear(values(x), values(w), 32)) < 1e-5);
    }
}

TEST_CASE("matrices that are large enough to be cut into uneven parts give the bits of one thread") {
    for (const std::size_t outputs : {40U, 1030U, 5000U}) {
        CAPTURE(outputs);
        const std::size_t inputs = 420'000 / outputs;  // 1.7 MB
        const any_weights w(normal(1, outputs, inputs));
        const matrix x = normal(2, 2, inputs);
        for (const std::size_t threads : {2U, 3U})
            CHECK(values(multiply({threads}, x, w)) == values(multiply({1}, x, w)));
    }
}

TEST_CASE("what feeds and follows products is fused, and a shared input is evaluated once") {
    const matrix x = normal(1, 70, 64);
    const auto gain = normal(2, 64);
    const auto bias = normal(3, 300);
    const any_weights gate(weights<q4_0, dyn, dyn>(normal(4, 300, 64)));
    const any_weights up(weights<f16, dyn, dyn>(normal(5, 300, 64)));
    const matrix h = rms_norm(x, gain);
    const matrix gated = linear(h, gate, bias);
    const matrix raised = multiply({1}, h, up);
    CHECK(max_error(gated, values(multiply({1}, h, gate) + bias)) < 1e-5);

    cpu_executor cpu({.threads = 2});
    CHECK(values(eval(cpu, silu(linear(rms_norm(x, gain), gate, bias)) * linear(rms_norm(x, gain), up))) ==
          values(silu(gated) * raised));
    CHECK(cpu.counters().product_inputs == 70);
    CHECK(values(eval(cpu, concat(linear(h, gate, bias), x, linear(h, up)))) == values(concat(gated, x, raised)));
    CHECK(cpu.counters().product_inputs == 140);
    CHECK(cpu.counters().temporaries == 0);
    CHECK(values(eval(cpu, linear(h, up) - linear(x, up))) == values(raised - multiply({1}, x, up)));
    CHECK(cpu.counters().product_inputs == 280);
}

TEST_CASE("products nest, broadcast, and overwrite their own input") {
    matrix x = normal(1, 70, 96);
    const matrix plain = normal(2, 96, 96) / 10;
    const any_weights w(plain);
    const list once = reference::linear(values(x), values(plain), 96);
    CHECK(max_error(linear(linear(x, w), plain), reference::linear(once, values(plain), 96)) < 1e-5);
    CHECK(max_error(softmax(linear(x, w)), reference::softmax(once, 96)) < 1e-6);
    const matrix spread = linear(x[3], w) + x * 0;
    CHECK(max_error(spread[69], reference::part(once, 3, 96)) < 1e-5);
    const tensor<q8_0, dyn, dyn> packed = linear(x, w);
    CHECK(max_error(packed, once) < 0.03);
    cpu_executor cpu({.threads = 3});
    x.on(cpu) = linear(x, w);
    CHECK(max_error(x, once) < 1e-5);
}

TEST_CASE("linear and matmul take plain tensors, and broadcast batches") {
    const matrix a{{1, 2}};
    CHECK(values(linear(a, matrix{{3, 4}, {5, 5}, {6, 7}}, tensor<f32, dyn>{0, 1, 1})) == list{11, 16, 21});
    const tensor<q8_0, dyn, dyn> blocks = normal(1, 20, 64);
    const matrix x = normal(2, 3, 64);
    CHECK(values(linear(x, blocks)) == values(multiply({1}, x, any_weights(blocks))));
    CHECK(values(matmul(matrix(2, 0), matrix(0, 1))) == list{0, 0});

    const auto left = normal(3, 2, 1, 5, 37);
    const auto right = normal(4, 3, 37, 19);
    const auto y = eval(matmul(left, right));
    REQUIRE(y.shape() == shape<4>{2, 3, 5, 19});
    for (std::size_t i = 0; i < 6; ++i)
        CHECK(max_error(y[i / 3][i % 3],
                        reference::linear(values(left[i / 3][0]), values(transpose(right[i % 3])), 37)) < 1e-5);
}

TEST_CASE("mistakes name both shapes") {
    const any_weights w = filled<f32>(1, 768);
    CHECK_THROWS_WITH_AS(
        linear(matrix(7, 512), w),
        "linear: the input is [7, 512] and the weights are [1, 768], but their last extents must be equal",
        shape_error);
    CHECK_THROWS_AS(linear(matrix(7, 768), w, tensor<f32, dyn>(2)), shape_error);
    CHECK_THROWS_AS(matmul(matrix(2, 3), matrix(2, 3)), shape_error);
    CHECK_THROWS_AS((weights<any_dtype, 2, 768>(w)), shape_error);
    CHECK_THROWS_WITH_AS(linear(matrix(1, 4), any_weights(2, 4)),
                         "linear: the weights of shape [2, 4] have no values yet", value_error);
}
