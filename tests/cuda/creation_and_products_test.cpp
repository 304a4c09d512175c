#include "device.hpp"

#include <weft/io/npy.hpp>

#include <support/files.hpp>
#include <support/plain_loops.hpp>

using namespace weft;
using test::max_error;
using test::numbers;
using test::read;

namespace {

template <expression X>
numbers on_gpu(const X& x) {
    return read(to_device(x));
}

template <expression X>
std::vector<i32> exactly(const X& x) {
    const auto host = to_host(detail::tensor_for<i32, device_memory, X::extents>(x));
    return {host.begin(), host.end()};
}

}  // namespace

TEST_CASE("a GPU makes constants and ranges as a CPU does") {
    CHECK(on_gpu(full({2, 3}, 0.5) + eye(2, 3, 1)) == numbers{0.5, 1.5, 0.5, 0.5, 0.5, 1.5});
    CHECK(on_gpu(linspace(-1, 1, 11))[5] == 0);
    CHECK(on_gpu(linspace(1, 0, 50))[49] == 0);
    CHECK(on_gpu(arange(1.0, 0, -0.5)) == numbers{1, 0.5});
    CHECK(exactly(arange(16777217, 16777222, 2)) == std::vector{16777217, 16777219, 16777221});
    CHECK(exactly(arange(2) + full({2, 1}, 16777217)) == std::vector{16777217, 16777218, 16777217, 16777218});
}

TEST_CASE("a GPU's random elements are those of the seed and the index") {
    CHECK(on_gpu(rand({.seed = 1ULL << 40}, 7, 43)) == test::plain_rand(1ULL << 40, 301));
    CHECK(max_error(on_gpu(randn({.seed = 5}, 301)), test::plain_randn(5, 301)) < 2e-6);
    CHECK(exactly(randint({.seed = 3}, -7, 2000000000, 301)) == test::plain_randint(3, -7, 2000000000, 301));
}

TEST_CASE("a GPU's products with a vector match float64, by rows and by columns") {
    for (const auto& [batches, m, k] : {shape<3>{2, 3, 0}, {1, 1, 4500}, {2, 5, 7}, {2, 3, 600}}) {
        const auto a = test::device_normal(1, batches, m, k);
        const auto v = test::device_normal(2, k);
        const device_tensor<f32, dyn, dyn, dyn> turned = transpose(a);
        const numbers right = test::plain_product(read(a), read(v), batches, m, k, 1);
        CHECK(max_error(read(matmul(a, v)), right) < 1e-5);
        CHECK(max_error(read(matmul(transpose(turned), v)), right) < 1e-5);
        CHECK(max_error(read(matmul(v, turned)), right) < 1e-5);
    }
    const auto halves = test::device_from<f16>({1, 2, 3}, 3);
    CHECK(item(dot(halves, linspace(1, 3, 3))) == 14);
    CHECK(read(outer(halves, halves)) == numbers{1, 2, 3, 2, 4, 6, 3, 6, 9});
}

TEST_CASE("a GPU's products of integers are exact, and wrap") {
    using integers = device_tensor<i32, dyn, dyn, dyn>;
    const auto words = [](const integers& x) {
        const std::vector<i32> all = exactly(x);
        return std::vector<std::uint32_t>(all.begin(), all.end());
    };
    for (const auto& [m, k, n] : {shape<3>{3, 5, 4}, {2, 2100, 1}, {1, 300, 3}}) {
        const integers a = randint({.seed = 1}, -2000000000, 2000000000, 1, m, k);
        const integers b = randint({.seed = 2}, -2000000000, 2000000000, 2, k, n);
        CHECK(words(matmul(a, b)) == test::plain_product(words(a), words(b), 2, m, k, n));
    }
    const device_tensor<i8, dyn, dyn> codes = to_device(tensor<i8, dyn, dyn>{{-128, 127}, {1, 2}});
    CHECK(exactly(linear(codes, codes)) == std::vector{32513, 126, 126, 5});
}

TEST_CASE("a GPU's conv1d matches float64") {
    for (const std::size_t outputs : {1U, 8U}) {
        const conv1d_options options{.stride = outputs == 1 ? 1U : 3U, .padding = 4, .dilation = 2, .groups = 2};
        const auto x = test::device_normal(1, 2, 6, 19);
        const auto w = test::device_normal(2, 2 * outputs, 3, 4);
        const auto bias = test::device_normal(3, 2 * outputs);
        CHECK(max_error(read(conv1d(x, w, bias, options)),
                        test::plain_conv1d(read(x), x.shape(), read(w), w.shape(), read(bias), options)) < 1e-5);
        CHECK(max_error(read(conv1d(x[0], w, options)),
                        test::plain_conv1d(read(x), {1, 6, 19}, read(w), w.shape(), {}, options)) < 1e-5);
    }
}

TEST_CASE("a GPU's tensors and views go to and from .npy") {
    const test::temp_dir dir;
    const auto x = test::device_from({1, 2, 3, 4}, 2, 2);
    save_npy(dir / "a.npy", transpose(x));
    CHECK(read(load_npy<device_tensor<i32, dyn, 2>>(dir / "a.npy")) == numbers{1, 3, 2, 4});
}
