#include <cuda/device.hpp>
#include <support/wkv_reference.hpp>

using namespace weft;
using namespace weft::test;

namespace {

struct hypotenuse {
    float factor;
    __host__ __device__ float operator()(float a, float b) const { return factor * sqrtf(a * a + b * b); }
};

}  // namespace

TEST_CASE("an elementwise expression is one kernel, which broadcasts and follows strides") {
    cuda_executor gpu;
    for (const std::size_t n : {1U, 31U, 33U, 300U}) {
        CAPTURE(n);
        const auto a = device_normal(1, 3, n);
        const auto b = device_normal<f16>(2, n, 3);
        const auto c = device_normal<bf16>(3, 3, 1);
        device_matrix y(3, 2 * n);
        const std::size_t before = gpu.counters().launches;
        slice<1>(y, 1, 2 * n, 2).on(gpu) = lerp(a, transpose(b), 0.25F) * c - map(hypotenuse{2}, a, 1) / 3;
        CHECK(gpu.counters().launches == before + 1);
        const numbers as = read(a), bs = read(b), cs = read(c);
        const numbers right = table_of(6 * n, [&](std::size_t i) {
            const std::size_t row = i / (2 * n), column = i % (2 * n) / 2;
            const double x = as[row * n + column];
            return i % 2 == 0 ? 0 : (x + (bs[column * 3 + row] - x) / 4) * cs[row] - 2 * std::hypot(x, 1) / 3;
        });
        CHECK(max_error(read(y), right) < 1e-6);
    }
    CHECK(gpu.counters().temporaries == 0);
}

TEST_CASE("each function matches float64") {
    const auto x = device_from(normal_values(1, 101, 6), 101);
    const numbers xs = read(x);
    const auto error = [&](const auto& got, double (*f)(double)) {
        return max_error(read(got), table_of(xs.size(), [&](std::size_t i) { return f(xs[i]); }));
    };
    CHECK(error(exp(-x), [](double v) { return std::exp(-v); }) < 1e-6);
    CHECK(error(log(abs(x)) + sqrt(square(x)), [](double v) { return std::log(std::abs(v)) + std::abs(v); }) < 1e-6);
    CHECK(error(sigmoid(x) + tanh(x), [](double v) { return 1 / (1 + std::exp(-v)) + std::tanh(v); }) < 1e-6);
    CHECK(error(silu(x) + relu(x), [](double v) { return v / (1 + std::exp(-v)) + std::max(v, 0.0); }) < 1e-6);
    CHECK(error(gelu(x), [](double v) { return v * (1 + std::erf(v / std::sqrt(2))) / 2; }) < 1e-6);
    CHECK(error(gelu_tanh(x), [](double v) {
              return v * (1 + std::tanh(std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))) / 2;
          }) < 1e-6);
    CHECK(error(maximum(minimum(x, 2), -1), [](double v) { return std::clamp(v, -1.0, 2.0); }) == 0);
    CHECK(error(cast<f16>(x), [](double v) -> double { return f16(static_cast<float>(v)); }) == 0);
    CHECK(error(cast<i8>(x * 32), [](double v) { return std::clamp(std::nearbyint(v * 32), -128.0, 127.0); }) == 0);
    CHECK(error(quantize(x, {0.0625F, 3}),
                [](double v) { return std::clamp(std::nearbyint(v * 16) + 3, -128.0, 127.0); }) == 0);
    const float factor = item(max(x * 0 + 4));
    const auto scaled = map([factor] __device__(float v) { return factor * v; }, x);
    CHECK(error(scaled, [](double v) { return 4 * v; }) == 0);
    CHECK(std::isnan(item(max(maximum(log(x), 0)))));
}

TEST_CASE("norms and softmax match float64 on rows of any length, also in place") {
    cuda_executor gpu;
    for (const std::size_t n : {1U, 5U, 32U, 131U, 4133U}) {
        CAPTURE(n);
        auto x = device_normal(1, 2, n);
        const auto gain = device_normal(2, n);
        const auto bias = device_normal(3, n);
        const numbers xs = read(x);
        CHECK(max_error(read(rms_norm(x, gain)), reference::rms_norm(xs, read(gain), 1e-5)) < 1e-6);
        CHECK(max_error(read(softmax(x)), reference::softmax(xs, n)) < 1e-6);
        const numbers unit(n, 1 / std::sqrt(static_cast<double>(n)));
        CHECK(max_error(read(l2_norm(x)), reference::rms_norm(xs, unit, 0)) < 1e-6);
        x.on(gpu) = layer_norm(x, gain, bias);
        CHECK(max_error(read(x), reference::norm(xs, read(gain), read(bias), 1e-5, true)) < 2e-6);
    }
    const device_matrix extreme{{-infinity, -infinity}, {1e30F, -infinity}};
    CHECK(read(softmax(extreme)) == numbers{0, 0, 1, 0});
}

TEST_CASE("reductions match float64 along each axis, in one round or several") {
    const auto x = device_normal(1, 3, 70, 37);
    const numbers xs = read(x);
    const auto along = [&](std::size_t length, std::size_t inner, const auto& combine) {
        return table_of(xs.size() / length, [&](std::size_t i) {
            const double* first = &xs[i / inner * length * inner + i % inner];
            double value = *first;
            for (std::size_t j = 1; j < length; ++j) value = combine(value, first[j * inner]);
            return value;
        });
    };
    CHECK(max_error(read(sum<1>(x)), along(70, 37, std::plus{})) < 5e-6);
    CHECK(max_error(read(mean<1>(x) * 70), along(70, 37, std::plus{})) < 5e-6);
    CHECK(read(max<-1>(x, keepdims)) == along(37, 1, std::ranges::max));
    CHECK(read(min<0>(x)) == along(3, xs.size() / 3, std::ranges::min));
    CHECK(item(sum(x)) == doctest::Approx(along(xs.size(), 1, std::plus{})[0]).epsilon(1e-5));
    CHECK(read(sum<1>(device_matrix(2, 0))) == numbers{0, 0});
}

TEST_CASE("rope matches float64 at large positions, in both pairings and in place") {
    const device_tensor<i32, 3> positions{0, 7, 1000000};
    const auto frequencies = device_normal(1, 19);
    for (const bool interleaved : {false, true}) {
        auto x = device_normal(2, 3, 2, 38);
        const numbers right = reference::rope(read(x), read(positions), read(frequencies), interleaved, 1.5);
        x = rope(x, positions, frequencies, {.interleaved = interleaved, .scale = 1.5F});
        CHECK(max_error(read(x), right) < 2e-6);
    }
}

TEST_CASE("lookups, concatenation and overlapping copies place values exactly") {
    device_matrix x{{1, 2, 3}, {4, 5, 6}, {7, 8, 9}};
    const device_tensor<i32, 2> ids{2, 0};
    CHECK(read(concat(embedding(ids, x) + 1, slice(x, 0, 2))) == numbers{8, 9, 10, 1, 2, 3, 2, 3, 4, 4, 5, 6});
    CHECK_THROWS_WITH_AS(eval(embedding(device_tensor<i32, 2>{1, 3}, x)),
                         "embedding: id 3 at index 1 is not one of the table's 3 rows", value_error);
    x = transpose(x);
    CHECK(to_string(x) == "[[1. 4. 7.]\n [2. 5. 8.]\n [3. 6. 9.]]");
    slice(x, 1, 3) = slice(x, 0, 2) + x[0];
    CHECK(read(x) == numbers{1, 4, 7, 2, 8, 14, 3, 9, 15});

    const device_tensor<i32, 2> large{16777217, -16777219};
    CHECK(to_host(slice(large, 1, 2))(0) == -16777219);
    const auto values = normal_values(1, 128);
    const device_tensor<q4_0, dyn, dyn> packed = device_from(values, 2, 64);
    CHECK(read(packed) == read(device_from<q4_0>(values, 2, 64)));
    CHECK(read(slice<1>(packed, 32, 64) * 1) == read(slice<1>(packed, 32, 64)));
}

TEST_CASE("plain matrices multiply through cuBLAS, in both orders and in batches") {
    const auto x = device_normal(1, 2, 5, 35);
    const auto w = device_normal(2, 7, 35);
    const auto bias = device_normal(3, 7);
    const numbers right = reference::linear(read(x), read(w), 35);
    CHECK(max_error(read(linear(x, w, bias)), reference::linear(read(x), read(w), 35, read(bias))) < 1e-5);
    CHECK(max_error(read(matmul(x, transpose(w))), right) < 1e-5);
    CHECK(max_error(read(matmul(x, transpose(reshape(w, 1, 7, 35)))), right) < 1e-5);
    CHECK(read(matmul(device_matrix(2, 0), device_matrix(0, 1))) == numbers{0, 0});
}

TEST_CASE("statements that come again are replayed as a graph, with each run's own uploads") {
    cuda_executor gpu;
    device_tensor<f32, 1> step;
    device_tensor<f32, 1> total;
    for (int run = 1; run <= 4; ++run) {
        gpu.as_graph([&] {
            const auto value = static_cast<float>(run);
            device_memory::upload(step.data(), &value, sizeof value);
            for (int i = 0; i < 20; ++i) total.on(gpu) += step * 2;
        });
        CHECK(gpu.counters().replayed_launches == 21 * static_cast<std::size_t>(run - 1));
    }
    CHECK(read(total) == numbers{400});

    gpu.as_graph([&] {
        total.on(gpu) = device_tensor<f32, 1>{5} + 1;  // freed while its statement is held back
        CHECK(read(total) == numbers{6});
    });
    const auto failing = [&] {
        total.on(gpu) += 1;
        total.on(gpu) = device_tensor<f32, dyn>(2);
    };
    CHECK_THROWS_AS(gpu.as_graph(failing), shape_error);
    gpu.synchronize();
    CHECK(read(total) == numbers{7});
}

TEST_CASE("too little memory and a missing device are named, and the device goes on working") {
    CHECK_THROWS_WITH_AS((device_tensor<f32, dyn>(std::size_t{1} << 40)), doctest::Contains("too little memory"),
                         cuda_error);
    CHECK_THROWS_WITH_AS(use_cuda_device(99), doctest::Contains("there is no device 99"), cuda_error);
    CHECK(item(sum(device_tensor<f32, 2>{1, 2})) == 3);
}

TEST_CASE("arithmetic on integers that is assigned to integers is exact") {
    device_tensor<i32, 2> ids{16'777'217, -16'777'219};
    ids = abs(ids) * 3 - ids + 1;
    const auto got = to_host(ids);
    CHECK(got(0) == 33'554'435);
    CHECK(got(1) == 67'108'877);
}

TEST_CASE("one rank's all_reduce and wkv4 take elementwise functions and row reductions") {
    constexpr std::size_t rows = 3, channels = 129;
    const auto a = device_normal(1, rows, channels);
    const auto b = device_normal(2, rows, channels);
    const numbers as = read(a), bs = read(b);
    const any_ranks one;
    const numbers sums = table_of(as.size(), [&](std::size_t i) { return as[i] * bs[i] + (as[i] - bs[i]); });
    CHECK(max_error(read(one.all_reduce(a * b) + one.all_reduce(a - b)), sums) < 1e-6);

    const auto keys = a - mean<-1>(square(a), keepdims);
    device_matrix state(3, channels);
    state[2] = wkv4_empty_exponent;
    const tensor<f32, dyn> zeros(channels);
    const numbers means = wkv_reference::plain_wkv4(to_host(keys), to_host(b), zeros, zeros);
    CHECK(max_error(read(wkv4(keys, b, 0, 0, state)), means) < 1e-5);
}
