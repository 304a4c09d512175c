// Convolution, pooling and the int8 operations, against plain float64 loops.
#include <support/numbers.hpp>

#include <doctest/doctest.h>

using namespace weft;

namespace {

template <class T>
using maps = tensor<T, dyn, dyn, dyn, dyn>;

/// Channels-first values in float64.
struct batch {
    shape<4> sizes;
    std::vector<double> values = std::vector<double>(detail::element_count(sizes));

    /// Each is value(image, channel, y, x).
    void fill(const std::function<double(std::size_t, std::size_t, std::size_t, std::size_t)>& value) {
        const auto [count, channels, height, width] = sizes;
        for (std::size_t i = 0; i < values.size(); ++i)
            values[i] =
                value(i / width / height / channels, i / width / height % channels, i / width % height, i % width);
    }
    /// Coordinates above or left of the image wrap, and so are outside too.
    [[nodiscard]] double at(std::size_t n, std::size_t c, std::size_t y, std::size_t x, double outside = 0) const {
        return y < sizes[2] && x < sizes[3] ? values[((n * sizes[1] + c) * sizes[2] + y) * sizes[3] + x] : outside;
    }

    /// The values in a layout's order.
    [[nodiscard]] std::vector<double> in(image_layout layout) const {
        if (layout == channels_first) return values;
        batch last{{sizes[0], sizes[2], sizes[3], sizes[1]}};
        last.fill([&](auto n, auto y, auto x, auto c) { return at(n, c, y, x); });
        return last.values;
    }
    template <class T>
    [[nodiscard]] maps<T> as(image_layout layout = channels_first) const {
        maps<T> x(layout == channels_first ? sizes : shape<4>{sizes[0], sizes[2], sizes[3], sizes[1]});
        std::ranges::transform(in(layout), x.data(), [](double value) { return static_cast<T>(value); });
        return x;
    }
};

/// Whole numbers from -127 to 127, many of them at those ends.
batch random_codes(std::uint64_t seed, const shape<4>& sizes) {
    batch x{sizes};
    std::vector<float> normal(x.values.size());
    test::fill_normal(normal, seed, 90);
    std::ranges::transform(normal, x.values.begin(), [](float v) { return std::clamp(std::round(v), -127.F, 127.F); });
    return x;
}

batch plain_conv(const batch& x, const batch& w, std::span<const float> bias, const conv_options& o, double zero = 0) {
    const auto positions = [&](std::size_t axis, std::size_t extent2d::*of) {
        return (x.sizes[axis] + 2 * o.padding.*of - o.dilation.*of * (w.sizes[axis] - 1) - 1) / o.stride.*of + 1;
    };
    batch y{{x.sizes[0], w.sizes[0], positions(2, &extent2d::height), positions(3, &extent2d::width)}};
    y.fill([&](auto n, auto out, auto row, auto column) {
        double sum = bias.empty() ? 0 : bias[out];
        const std::size_t first = out / (w.sizes[0] / o.groups) * w.sizes[1];
        for (std::size_t c = 0; c < w.sizes[1]; ++c)
            for (std::size_t i = 0; i < w.sizes[2]; ++i)
                for (std::size_t j = 0; j < w.sizes[3]; ++j)
                    sum += w.at(out, c, i, j) *
                           (x.at(n, first + c, row * o.stride.height + i * o.dilation.height - o.padding.height,
                                 column * o.stride.width + j * o.dilation.width - o.padding.width, zero) -
                            zero);
        return sum;
    });
    return y;
}

/// The maximum, or the mean with `padding` outside.
batch plain_pool(const batch& x, const pool_options& o, std::optional<double> padding = {}) {
    const extent2d stride = o.stride.value_or(o.size);
    batch y{{x.sizes[0], x.sizes[1], (x.sizes[2] + 2 * o.padding.height - o.size.height) / stride.height + 1,
             (x.sizes[3] + 2 * o.padding.width - o.size.width) / stride.width + 1}};
    y.fill([&](auto n, auto c, auto row, auto column) {
        double sum = 0, greatest = -HUGE_VAL;
        for (std::size_t i = 0; i < o.size.height * o.size.width; ++i) {
            const double value =
                x.at(n, c, row * stride.height + i / o.size.width - o.padding.height,
                     column * stride.width + i % o.size.width - o.padding.width, padding.value_or(-HUGE_VAL));
            sum += value;
            greatest = std::max(greatest, value);
        }
        return padding ? sum / static_cast<double>(o.size.height * o.size.width) : greatest;
    });
    return y;
}

batch requantised(batch sums, double step, double zero, double least = -128) {
    for (double& sum : sums.values) sum = std::clamp(std::nearbyint(sum / step) + zero, least, 127.0);
    return sums;
}

template <class Tensor>
std::vector<double> elements(const Tensor& x) {
    return {x.data(), x.data() + x.size()};
}

cpu_executor& three_threads() {
    static cpu_executor cpu({.threads = 3});
    return cpu;
}

/// In one layout: the convolution, that pooled in the same pass, and that pooled apart.
template <image_layout Layout, class T>
std::array<std::vector<double>, 3> run(const batch& input, const conv_weights<T>& w, const pool_options& pool) {
    const maps<T> x = input.as<T>(Layout);
    maps<T> y, fused, apart;
    y.on(three_threads()) = conv2d<Layout>(x, w);
    fused.on(three_threads()) = max_pool2d<Layout>(conv2d<Layout>(x, w), pool);
    apart.on(three_threads()) = max_pool2d<Layout>(y, pool);
    return {elements(y), elements(fused), elements(apart)};
}

template <class T>
void check_conv(const batch& x, const conv_weights<T>& w, const pool_options& pool, const batch& right) {
    const batch pooled = plain_pool(right, pool);
    const auto expected = [&](image_layout l) { return std::array{right.in(l), pooled.in(l), pooled.in(l)}; };
    CHECK((run<channels_first>(x, w, pool) == expected(channels_first)));
    CHECK((run<channels_last>(x, w, pool) == expected(channels_last)));
}

}  // namespace

TEST_CASE("conv2d is exact on whole numbers, in f32 and int8, for any geometry and either layout") {
    std::uint64_t state = 7;
    const auto pick = [&](std::initializer_list<std::size_t> choices) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        return choices.begin()[(state >> 33) % choices.size()];
    };
    for (std::uint64_t seed = 0; seed < 90; ++seed) {
        CAPTURE(seed);
        const bool depthwise = seed % 6 == 0;
        const conv_options options{.stride = {pick({1, 1, 1, 2}), pick({1, 1, 2, 3})},
                                   .padding = {pick({0, 1, 2, 6}), pick({0, 1, 2})},
                                   .dilation = {pick({1, 1, 1, 1, 2}), pick({1, 1, 1, 1, 3})},
                                   .groups = depthwise ? pick({2, 16, 19, 70}) : pick({1, 1, 2, 3})};
        const std::size_t outputs = options.groups * (depthwise ? 1 : pick({1, 5, 16, 33, 70}));
        const shape<4> sizes{outputs, depthwise ? 1 : pick({1, 2, 3, 8}), pick({1, 2, 3, 3, 5, 5}), pick({1, 2, 3, 5})};
        batch w = random_codes(seed, sizes);
        for (std::size_t o = 0; o < outputs; ++o) w.values[o * w.values.size() / outputs] = 127;  // a scale of 1
        const batch x = random_codes(seed + 100, {pick({1, 2}), sizes[1] * options.groups,
                                                  (sizes[2] - 1) * options.dilation.height + pick({3, 4, 7, 9}),
                                                  (sizes[3] - 1) * options.dilation.width + pick({4, 7, 8, 13})});
        tensor<f32, dyn> bias(outputs);
        for (std::size_t o = 0; o < outputs; ++o) bias(o) = static_cast<float>(o * 997 % 5000) - 2500;
        const std::span<const float> biases(bias.data(), outputs);
        const pool_options pool = std::array<pool_options, 3>{{{}, {3, 2, 1}, {1, 2}}}[pick({0, 1, 2})];

        check_conv<f32>(x, {w.as<f32>(), bias, options}, pool, plain_conv(x, w, biases, options));

        const auto zero = static_cast<i32>(pick({0, 100, 128, 255})) - 128;
        const bool relu = pick({0, 0, 1}) == 1;
        const auto step = static_cast<float>(pick({16, 512, 2048}));
        check_conv<i8>(x, {w.as<f32>(), bias, options, {{1, zero}, {step, -9}, true, relu}}, pool,
                       requantised(plain_conv(x, w, biases, options, zero), step, -9, relu ? -9 : -128));
    }
}

TEST_CASE("int8 sums do not saturate, and are right to the last unit, with every code at its extreme") {
    // The last has too large a sum for Winograd's form. A bias takes away all but a few units of each.
    for (const shape<4>& sizes :
         {shape<4>{1, 64, 1, 1}, {1, 1, 1, 3}, {1, 900, 3, 3}, {1, 320, 5, 5}, {1, 1000, 3, 3}}) {
        for (const double weight : {127, -127}) {
            for (const i32 code : {127, -128}) {
                batch w{sizes}, x{{1, sizes[1], sizes[2] + 4, sizes[3] + 1}};
                std::ranges::fill(w.values, weight);
                std::ranges::fill(x.values, code);
                const double sum = weight * (2 * code + 1) * static_cast<double>(w.values.size());
                const tensor<f32, dyn> bias{static_cast<float>(5 - sum)};
                check_conv<i8>(x, {w.as<f32>(), bias, {}, {{1, -1 - code}, {1, 0}}}, {},
                               plain_conv(x, w, {bias.data(), 1}, {}, -1 - code));
            }
        }
    }
    batch ones{{1, 70000, 1, 1}};
    std::ranges::fill(ones.values, 1);
    CHECK_THROWS_WITH_AS((conv_weights<i8>(ones.as<f32>(), {}, {}, {})),
                         "int8 weights: the sum over the 70000 inputs of output 0 could overflow 32 bits", value_error);
}

TEST_CASE("f32 conv2d is near float64, with the same bits for any layout, threads and bands") {
    batch x = random_codes(1, {1, 5, 45, 30}), w = random_codes(2, {20, 5, 3, 3});
    for (double& value : x.values) value = static_cast<float>(value / 311);
    for (double& value : w.values) value = static_cast<float>(value / 173);
    maps<f32> y = x.as<f32>();
    y = conv2d(y, w.as<f32>(), {}, {.padding = 1});  // over its own input, and on one thread
    CHECK(test::max_error(elements(y), plain_conv(x, w, {}, {.padding = 1}).values) < 1e-6);
    check_conv<f32>(x, {w.as<f32>(), {}, {.padding = 1}}, {3, 2, 1}, {y.shape(), elements(y)});
}

TEST_CASE("int8 linear quantises its weights by row or as a whole, for any number of rows") {
    batch w = random_codes(3, {70, 37, 1, 1});
    for (std::size_t o = 0; o < 70; ++o) w.values[o * 37] = 127;
    maps<f32> halved = w.as<f32>();
    for (std::size_t i = 0; i < 37; ++i)
        halved.data()[i] /= 2;  // the first row keeps its codes only with its own scale
    for (const bool per_channel : {true, false}) {
        const int8_weights<70, 37> packed(reshape(halved, 70, 37), {}, {{0.25F, 3}, {64, 1}, per_channel});
        batch kept = w;
        for (std::size_t i = 0; i < 37; ++i)
            kept.values[i] = per_channel ? w.values[i] / 2 : std::nearbyint(w.values[i] / 2);
        for (const std::size_t rows : {1U, 7U, 48U, 101U}) {
            const batch x = random_codes(rows, {rows, 37, 1, 1});
            const maps<i8> codes = x.as<i8>();
            const batch right = requantised(plain_conv(x, kept, {}, {}, 3), 256, 1);
            const auto y = linear(reshape(codes, rows, 37), packed);
            CHECK(elements(eval(three_threads(), y)) == right.values);
            CHECK(elements(tensor<f32, dyn, 70>(y)) == right.values);
        }
    }
    const int8_weights<> dead(tensor<f32, 1, 4>(), tensor<f32, 1>{50}, {{0.001F, 0}, {1, 0}});
    CHECK(eval(linear(tensor<i8, 4>(), dead))(0) == 50);  // a row of zeros keeps its bias
}

TEST_CASE("pooling matches plain loops, in both dtypes and layouts") {
    const batch x = random_codes(4, {2, 11, 7, 9});
    for (const pool_options& o : {pool_options{}, {3, 1, 1}, {{2, 4}, extent2d{3, 1}, {1, 2}}, {{7, 9}}}) {
        batch mean = plain_pool(x, o, -5);
        for (double& code : mean.values) code = std::nearbyint(code + 5) - 5;
        const maps<i8> first = x.as<i8>(), last = x.as<i8>(channels_last);
        CHECK(elements(eval(avg_pool2d(first, o, {1, -5}))) == mean.values);
        CHECK(elements(eval(avg_pool2d<channels_last>(last, o, {1, -5}))) == mean.in(channels_last));
        CHECK(test::max_error(elements(eval(avg_pool2d(x.as<f32>(), o))), plain_pool(x, o, 0).values) < 1e-6);
    }
    for (std::size_t i = 0; i < 4; ++i) {
        maps<f32> square(1, 1, 2, 2);
        square.data()[i] = test::not_a_number;
        CHECK(std::isnan(eval(max_pool2d(square)).data()[0]));
    }
}

TEST_CASE("quantize rounds ties to even and saturates; add and relu work on codes") {
    const tensor<f32, dyn> x{0.25F, 0.75F, -0.25F, -0.75F, 0.3F, 1e30F, -test::infinity, test::not_a_number, 62.5F};
    const quantization q{0.5F, 3};
    const tensor<i8, dyn> codes = quantize(x, q);
    CHECK(elements(codes) == std::vector<double>{3, 5, 3, 1, 4, 127, -128, -128, 127});
    for (std::size_t i = 0; i < x.size(); ++i) CHECK(q.code(x(i)) == codes(i));
    CHECK(elements(eval(fake_quantize(x, q, {0, 255}))) ==
          std::vector<double>{0, 1, 0, -1, 0.5, 126, -1.5, -1.5, 62.5});
    CHECK(elements(eval(relu(codes, q))) == std::vector<double>{3, 5, 3, 3, 4, 127, 3, 3, 127});
    CHECK(elements(eval(add(codes, q, tensor<i8, 1>{10}, {0.25F, 6}, {0.25F, -100}))) ==
          std::vector<double>{-96, -92, -96, -100, -94, 127, -128, -128, 127});
    CHECK(elements(tensor<i8, dyn>(x)) == std::vector<double>{0, 1, 0, -1, 0, 127, -128, 0, 62});
}

TEST_CASE("convolution and pooling refuse what does not fit, and say why") {
    const maps<f32> x(1, 3, 4, 6), w(8, 3, 5, 5);
    CHECK_THROWS_WITH_AS(conv2d(x, w),
                         "conv2d: the input [1, 3, 4, 6] has images of [4, 6], which with padding of [0, 0] do not "
                         "hold a window of [5, 5]",
                         shape_error);
    CHECK_THROWS_WITH_AS(conv2d<channels_last>(x, w),
                         "conv2d: the input [1, 3, 4, 6] has 6 channels, which come last, but the weights take 3",
                         shape_error);
    CHECK_THROWS_AS(conv2d(x, w, {}, {.stride = 0}), value_error);
    CHECK_THROWS_AS(conv2d(x, w, {}, {.groups = 3}), shape_error);
    CHECK_THROWS_AS(conv2d(x, w, tensor<f32, 7>(), {.padding = 2}), shape_error);
    CHECK_THROWS_AS(conv2d(x, conv_weights<f32>()), value_error);
    CHECK_THROWS_AS((conv_weights<f32, 8, 4>(w, {})), shape_error);
    CHECK_THROWS_AS((conv_weights<i8>(w, {}, {}, {{0, 0}, {}})), value_error);
    CHECK_THROWS_AS((int8_weights<>(tensor<f32, 1, 2>{{test::not_a_number, 1}}, {}, {})), value_error);
    CHECK_THROWS_AS(max_pool2d(x, {.size = 2, .padding = 2}), value_error);
    CHECK_THROWS_AS(quantize(x, {1, 128}), value_error);
    CHECK(eval(conv2d(maps<f32>(0, 3, 5, 5), w)).shape() == shape<4>{0, 8, 1, 1});
}
