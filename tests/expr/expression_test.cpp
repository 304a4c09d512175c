#include <doctest/doctest.h>
#include <support/numbers.hpp>
#include <support/reference.hpp>
#include <support/wkv_reference.hpp>

using namespace weft;
using test::max_error;
using test::normal;
using test::values;
namespace reference = test::reference;

namespace {

using list = std::vector<double>;

constexpr std::size_t three_vectors = 48;

list each(list x, double (*function)(double)) {
    for (double& value : x) value = function(value);
    return x;
}

auto built_from_locals(const auto& x) {
    const float k = 2;
    const auto e = exp(x);
    const tensor<f32, 1> one{1};
    return e * k + e + tensor<f32, 1>(one);
}

template <std::size_t... Extents>
std::vector<i32> integers(const tensor<i32, Extents...>& x) {
    return {x.data(), x.data() + x.size()};
}

}  // namespace

TEST_CASE("division is rounded as a float's is, at any size") {
    const tensor<f32, dyn> a{1, 2, 7, 100, 3e38F, 1e-40F};
    const tensor<f32, dyn> b{3, 7, 7, 41, 3e38F, 1e-40F};
    const tensor<f32, dyn> quotients = a / b;
    for (std::size_t i = 0; i < a.size(); ++i) CHECK(quotients(i) == a(i) / b(i));
}

TEST_CASE("each function matches float64 from -100 to 100") {
    tensor<f32, dyn> x(4001);
    for (std::size_t i = 0; i < x.size(); ++i)
        x(i) = static_cast<float>(std::pow((static_cast<double>(i) - 2000) / 2000, 3) * 100);
    const list in = values(x);
    CHECK(max_error(sigmoid(x), each(in, [](double v) { return 1 / (1 + std::exp(-v)); })) < 3e-7);
    CHECK(max_error(silu(x), each(in, [](double v) { return v / (1 + std::exp(-v)); })) < 3e-7);
    CHECK(max_error(tanh(x), each(in, [](double v) { return std::tanh(v); })) < 3e-7);
    CHECK(max_error(gelu(x), each(in, [](double v) { return v * (1 + std::erf(v / std::sqrt(2))) / 2; })) < 5e-7);
    CHECK(max_error(gelu_tanh(x), each(in, [](double v) {
                        return v * (1 + std::tanh(0.7978845608 * (v + 0.044715 * v * v * v))) / 2;
                    })) < 5e-7);
    CHECK(max_error(log(sqrt(square(relu(-x)) + abs(x) + 1)), each(in, [](double v) {
                        return std::log(std::pow(std::max(-v, 0.0), 2) + std::abs(v) + 1) / 2;
                    })) < 3e-7);
    const list powers = values(exp(x));
    double worst = 0;
    for (std::size_t i = 0; i < in.size(); ++i)
        if (in[i] > -86.9 && in[i] < 88.7) worst = std::max(worst, std::abs(powers[i] / std::exp(in[i]) - 1));
    CHECK(worst < 3e-7);
}

TEST_CASE("infinities and NaN pass through") {
    const tensor<f32, dyn> x{-test::infinity, 0, test::infinity, test::not_a_number};
    const auto finite = [](const list& y) { return std::isnan(y[3]) ? list(y.begin(), y.end() - 1) : list{}; };
    CHECK(finite(values(exp(x))) == list{0, 1, HUGE_VAL});
    CHECK(finite(values(log(relu(x)))) == list{-HUGE_VAL, -HUGE_VAL, HUGE_VAL});
    CHECK(std::isnan(item(log(tensor<f32>{-1}))));
    CHECK(max_error(log(tensor<f32, 1>{0x1p-140F}), {-140 * std::log(2)}) < 3e-7);
    CHECK(finite(values(sigmoid(x))) == list{0, 0.5, 1});
    CHECK(finite(values(relu(x))) == list{0, 0, HUGE_VAL});
    CHECK(finite(values(minimum(1, maximum(x, -1)))) == list{-1, 0, 1});
    CHECK(std::isnan(item(max(x))));
}

TEST_CASE("broadcasting follows NumPy") {
    const tensor<f32, dyn, dyn, dyn> a{{{1, 2}}, {{3, 4}}};
    const tensor<f16, dyn, dyn> b{{10}, {20}, {30}};
    CHECK((a + b).shape() == shape<3>{2, 3, 2});
    CHECK(values(a + b) == list{11, 12, 21, 22, 31, 32, 13, 14, 23, 24, 33, 34});
    CHECK(values(lerp(a, 12 / a, 0.5F)) == list{6.5, 4, 3.5, 3.5});
    CHECK((tensor<f32, dyn>(0) + b).shape() == shape<2>{3, 0});
    CHECK_THROWS_WITH_AS(
        (a + tensor<f32, dyn>(3)),
        "the shapes [2, 1, 2] and [3] do not broadcast: from the last axis, extents must be equal or 1", shape_error);
}

TEST_CASE("casts round, and a user's function is fused") {
    const tensor<f32, dyn> x{2049, 2.5F, -200.25F};
    static_assert(std::same_as<decltype(eval(cast<f16>(x))), tensor<f16, dyn>>);
    CHECK(values(cast<f16>(x) + 0) == list{2048, 2.5, -200.25});
    CHECK(values(cast<i8>(x)) == list{127, 2, -128});
    CHECK(values(map([](float a, float b) { return std::floor(a) + b; }, x, 1) * 2) == list{4100, 6, -400});
    CHECK(values(map([k = 2.0F](auto v) { return v * k; }, x)) == list{4098, 5, -400.5});
}

TEST_CASE("a slice with contiguous rows is read in place, a whole vector at a time") {
    constexpr std::size_t lanes = simd::lanes;
    const auto wide = normal(1, 5, three_vectors + 3);
    const auto x = slice<1>(wide, 1, 1 + three_vectors);
    std::size_t calls = 0;
    const auto counted = [&calls](auto v) {
        static_assert(sizeof(v) == lanes * sizeof(float));
        ++calls;
        return v;
    };
    tensor<f32, dyn, dyn> y(5, three_vectors + 2);
    const auto into = slice<1>(y, 2, 2 + three_vectors);
    cpu_executor cpu({.threads = 1});
    into.on(cpu) = map(counted, x);
    CHECK(values(into) == values(x));
    CHECK(calls == 5 * three_vectors / lanes);

    // Rows that must be gathered need a buffer, and these need no more scratch than a dense tensor's.
    const auto scratch_for = [](const auto& from) {
        cpu_executor fresh({.threads = 1});
        tensor<f32, dyn, dyn> doubled(from.shape());
        fresh.assign(doubled.as_view(), from * 2);  // the general path, though this is small
        return fresh.counters().scratch_bytes;
    };
    const auto dense = normal(1, 5, three_vectors);
    const auto tall = normal(1, three_vectors, 5);
    CHECK(scratch_for(x) == scratch_for(dense));
    CHECK(scratch_for(transpose(tall)) > scratch_for(dense));
}

TEST_CASE("an expression outlives the locals and temporaries that it was built from") {
    const auto e = built_from_locals(tensor<f32, dyn>{0} + 0);
    CHECK(values(e) == list{4});
    const tensor<f32, 2, 3> a{{1, 2, 3}, {4, 5, 6}};
    const auto of_temporary_view = slice(transpose(a), 1, 3);
    const auto doubled = slice<1>(of_temporary_view, 1, 2) * 2;
    CHECK(values(doubled) == list{10, 12});
}

TEST_CASE("overlapping assignments give the right answer") {
    tensor<f32, dyn> x{1, 2, 3, 4};
    slice(x, 1, 4) = slice(x, 0, 3);
    CHECK(values(x) == list{1, 1, 2, 3});
    x = slice(x, 2, 4);
    CHECK(values(x) == list{2, 3});

    auto a = normal(1, 40, 40);
    const list before = values(a);
    const list turned = values(transpose(a));
    a = transpose(a);
    CHECK(values(a) == turned);
    a = transpose(a) * 1;
    CHECK(values(a) == before);
    a -= a[0];
    CHECK(a(39, 39) == static_cast<float>(before.back() - before[39]));

    tensor<f32, dyn, dyn> rows{{1}, {2}, {3}};
    rows = embedding(tensor<i32, 3>{2, 0, 1}, rows);
    CHECK(values(rows) == list{3, 1, 2});
    CHECK_THROWS_WITH_AS(eval(embedding(tensor<i32, 3>{0, 3, 0}, rows)),
                         "embedding: id 3 at index 1 is not one of the table's 3 rows", value_error);
}

TEST_CASE("reductions are right at every length, and along every axis") {
    for (std::size_t n = 1; n <= 3 * three_vectors; ++n) {
        tensor<f32, dyn> x(n);
        x = -3;
        x(n / 2) = -1;
        CHECK(item(max(x)) == -1);
        CHECK(item(min(-x)) == 1);
        CHECK(item(sum(x)) == 2 - 3 * static_cast<float>(n));
    }
    const tensor<f32, dyn, dyn, dyn> a{{{1, 2}, {3, 4}, {5, 6}}, {{7, 8}, {9, 10}, {11, 12}}};
    CHECK(values(sum<0>(a)) == list{8, 10, 12, 14, 16, 18});
    CHECK(values(mean<1>(a)) == list{3, 4, 9, 10});
    CHECK(values(a - max<-1>(a, keepdims)) == list{-1, 0, -1, 0, -1, 0, -1, 0, -1, 0, -1, 0});
    CHECK(item(sum(tensor<f32, dyn>())) == 0);
    CHECK_THROWS_AS(max(tensor<f32, dyn>()), shape_error);
}

TEST_CASE("a row's own reduction needs no temporary, and has the bits that it has alone") {
    for (const std::size_t n : {1U, 5U, 100U}) {
        tensor<f32, dyn, dyn> x = normal(4, n, n);
        const tensor<f32, dyn, dyn> means = mean<-1>(x, keepdims);
        cpu_executor cpu({.threads = 2});
        const auto centred = eval(cpu, x - mean<-1>(x, keepdims));
        CHECK(cpu.counters().temporaries == 0);
        CHECK(test::same_bits(centred, eval(x - means)));
        x = x - mean<-1>(x, keepdims);
        CHECK(test::same_bits(x, centred));
    }
}

TEST_CASE("a long reduction runs once, with the same bits on any number of threads") {
    const tensor<f32, dyn> x = normal(3, 100'000) + 5;
    double total = 0;
    for (const double value : values(x)) total += value;
    cpu_executor cpu({.threads = 3});
    const auto y = eval(cpu, x - mean(x));
    CHECK(cpu.counters().temporaries == 1);
    CHECK(std::abs(x(0) - y(0) - total / 100'000) < 1e-6);
    CHECK(test::same_bits(y, eval(x - mean(x))));
}

TEST_CASE("norms and softmax match float64 at every length up to three vectors") {
    for (std::size_t n = 1; n <= three_vectors; ++n) {
        CAPTURE(n);
        const auto wide = normal(1, 2, n + 3);
        const auto x = slice<1>(wide, n % 4, n % 4 + n);
        const auto gain = normal(2, n);
        const auto bias = normal(3, n);
        CHECK(max_error(rms_norm(x, gain, 1e-3F), reference::rms_norm(values(x), values(gain), 1e-3)) < 1e-6);
        CHECK(max_error(layer_norm(x, gain, bias, 1e-3F),
                        reference::norm(values(x), values(gain), values(bias), 1e-3, true)) < 1e-5);
        CHECK(max_error(softmax(x * 4 + 1000), reference::softmax(values(x * 4 + 1000), n)) < 1e-6);
    }
    CHECK(values(softmax(tensor<f32, dyn, dyn>{{-test::infinity, -test::infinity}, {-test::infinity, 3}})) ==
          list{0, 0, 0, 1});
    CHECK_THROWS_AS(rms_norm(normal(1, 2, 8), normal(1, 1)), shape_error);
}

TEST_CASE("a norm works in place, on very long rows, and broadcast") {
    auto x = normal(1, 2, 20'000);
    const auto gain = normal(2, 20'000);
    const list right = reference::rms_norm(values(x), values(gain), 1e-5);
    CHECK(max_error(rms_norm(x[0], gain) + x * 0, reference::rms_norm(values(x[0] + x * 0), values(gain), 1e-5)) <
          1e-6);
    cpu_executor cpu({.threads = 2});
    x.on(cpu) = rms_norm(x, gain);
    CHECK(max_error(x, right) < 1e-6);
    CHECK(cpu.counters().temporaries == 0);
}

TEST_CASE("rope matches float64 in both pairings, far into a context") {
    const tensor<i32, dyn> positions{0, 1, 511, 131'071};
    for (const std::size_t size : {2U, 8U, 34U, 128U}) {
        const auto x = normal(4, 4, 3, size);
        const std::vector<float> radians = rope_config{}.frequencies(size);
        const view<const f32, dyn> frequencies(radians.data(), radians.size());
        for (const bool interleaved : {false, true})
            CHECK(max_error(rope(x, positions, frequencies, {.interleaved = interleaved, .scale = 1.5F}),
                            reference::rope(values(x), values(positions), values(frequencies), interleaved, 1.5)) <
                  2e-6);
        CHECK_THROWS_AS(rope(x, slice(positions, 0, 3), frequencies), shape_error);
    }
}

TEST_CASE("one rank's all_reduce of elementwise functions is right on many rows") {
    const auto a = normal(1, 64, 64);
    const auto b = normal(2, 64, 64);
    list right = values(a);
    for (std::size_t i = 0; i < right.size(); ++i) right[i] = right[i] * b.data()[i] + (right[i] - b.data()[i]);
    cpu_executor cpu({.threads = 1});
    { const auto room = cpu.scratch<f32, dyn>(1 << 16); }  // so that an overrun stays within the arena
    const any_ranks one;
    CHECK(max_error(eval(cpu, one.all_reduce(a * b) + one.all_reduce(a - b)), right) < 1e-6);
}

TEST_CASE("wkv4 takes a row's own reduction, on rows of several strips") {
    for (const std::size_t channels : {128U, 129U, 768U}) {
        CAPTURE(channels);
        const auto k = normal(1, 4, channels);
        const auto v = normal(2, 4, channels);
        const tensor<f32, dyn> w = -abs(normal(3, channels));
        const auto u = normal(4, channels);
        const auto keys = k - mean<-1>(square(k), keepdims);
        const auto held = v - mean<-1>(square(v), keepdims);
        tensor<f32, dyn, dyn> state(3, channels);
        state[2] = wkv4_empty_exponent;
        CHECK(max_error(wkv4(keys, held, w, u, state), test::wkv_reference::plain_wkv4(keys, held, w, u)) < 1e-5);
    }
}

TEST_CASE("arithmetic on integers is exact wherever it is assigned") {
    using row = tensor<i32, dyn>;
    using all = std::vector<i32>;
    constexpr i32 most = std::numeric_limits<i32>::max();
    row ids{16'777'217, -16'777'219, most};
    CHECK(integers(row(ids + 2)) == all{16'777'219, -16'777'217, -most});
    CHECK(integers(row(maximum(abs(ids) * 3 - ids, 0))) == all{33'554'434, 67'108'876, 0});
    CHECK(integers(row(concat(-ids, row{5}))) == all{-16'777'217, 16'777'219, -most, 5});
    slice(ids, 1, 3) -= slice(ids, 0, 2);
    CHECK(integers(ids) == all{16'777'217, -33'554'436, -2'130'706'430});

    tensor<i32, 2, 2> grid;
    grid = 16'777'217;
    transpose(grid) += tensor<i8, 2, 1>{{2}, {4}};
    CHECK(integers(grid) == all{16'777'219, 16'777'221, 16'777'219, 16'777'221});
}

TEST_CASE("integers and masks are the same in every instruction set") {
    using row = tensor<i32, dyn>;
    constexpr i32 most = std::numeric_limits<i32>::max();
    const row a{-most - 1, most, -7, 7, 16'777'217};
    const row b{-1, 3, 2, 0, -16'777'216};
    CHECK(integers(row(floor_divide(a, b))) == std::vector{-most - 1, 715'827'882, -4, 0, -2});
    const tensor<f32, dyn> x{test::not_a_number, 3e9F, -2.5F, 3.5F, -3e9F};
    const tensor<bool, dyn> differ = (x != x) ^ (a < b);  // NOLINT(misc-redundant-expression): NaN differs
    CHECK(integers(row(where(differ, x % 2 * 2, x))) == std::vector{0, most, 3, 4, -most - 1});
}

TEST_CASE("a quotient of integers is a float") {
    const tensor<i32, 2> odd{5, 7};
    CHECK(values(odd / 2) == list{2.5, 3.5});
    CHECK(integers(tensor<i32, 2>(cast<f32>(odd) / 2)) == std::vector<i32>{2, 4});
}

#ifdef WEFT_DETAIL_ASAN
TEST_CASE("under AddressSanitizer, scratch is poisoned but for what is lent") {
    const auto poisoned = [](const float* at) { return __asan_address_is_poisoned(at) != 0; };
    cpu_executor cpu({.threads = 1});
    const auto first = cpu.scratch<f32, dyn>(16);
    const float* returned = nullptr;
    {
        const auto second = cpu.scratch<f32, dyn>(5);
        returned = second.data();
        CHECK(!poisoned(first.data() + 15));
        CHECK(poisoned(first.data() + 16));
        CHECK(!poisoned(second.data() + 4));
        CHECK(poisoned(second.data() + 5));
    }
    CHECK(poisoned(returned));

    detail::engine alone;
    detail::statement pass(alone);
    const std::array buffers{pass.reserve(16), pass.reserve(16)};
    pass.run(1, [&](std::size_t /*task*/, const detail::workspace& work) {
        for (const std::size_t buffer : buffers) {
            CHECK(!poisoned(work.floats + buffer + 15));
            CHECK(poisoned(work.floats + buffer + 16));
        }
    });
}
#endif
