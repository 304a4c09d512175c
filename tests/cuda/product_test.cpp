#include <cuda/device.hpp>
#include <support/random_blocks.hpp>

namespace {

/// A user's dtype, with all that no built-in one has: a table of floats, 3 bits, and blocks of 16.
struct tabled {};

}  // namespace

template <>
struct weft::dtype_traits<tabled> {
    static constexpr std::string_view name = "tabled";
    static constexpr std::size_t group_size = 16;
    static constexpr int code_bits = 3;
    static constexpr std::array<float, 8> values{-1, -0.6F, -0.3F, -0.1F, 0.1F, 0.3F, 0.6F, 1};
    struct block {
        float scale;
        std::array<std::uint8_t, 16> codes;
    };
    static int code(const block& b, std::size_t i) { return b.codes[i]; }
    static float scale(const block& b) { return b.scale; }
    static block encode(std::span<const float, 16> weights) {
        block b{1 + std::abs(weights[0]), {}};
        for (std::size_t i = 0; i < 16; ++i)
            b.codes[i] = static_cast<std::uint8_t>(std::clamp(weights[i] * 3 + 4, 0.0F, 7.0F));
        return b;
    }
};

using namespace weft;
using namespace weft::test;

namespace {

using any_device_weights = device_weights<any_dtype, dyn, dyn>;

struct matrix_case {
    any_device_weights weights;
    numbers values;
    bool rounds_inputs;

    template <class T>
    static matrix_case of(std::size_t rows, std::size_t columns, std::uint64_t seed = 1, float deviation = 1) {
        columns = detail::round_up(columns, block_size<T>);
        const auto blocks = to_device(random_blocks<T>(seed, rows, columns, deviation));
        return {device_weights<T, dyn, dyn>(blocks), read(blocks),
                packed_dtype<T> && !std::same_as<T, tabled> && !dtype_name<T>.starts_with("fp8")};
    }
};

/// Each 32 inputs of a row, rounded to 127ths of their largest.
numbers rounded(numbers x, std::size_t columns) {
    for (std::size_t first = 0; first < x.size();) {
        const auto slice = std::span(x).subspan(first, std::min<std::size_t>(32, columns - first % columns));
        const double step = std::abs(std::ranges::max(slice, {}, [](double v) { return std::abs(v); })) / 127;
        for (double& value : slice) value = std::nearbyint(value / step) * step;
        first += slice.size();
    }
    return x;
}

/// The greatest difference, as a share of the right values' root mean square.
double relative_error(numbers got, numbers right) {
    double squares = 0;
    for (const double value : right) squares += value * value / static_cast<double>(right.size());
    for (numbers* side : {&got, &right})
        for (double& value : *side) value /= std::sqrt(squares);
    return max_error(got, right);
}

/// Whole numbers up to 127 with 127 in each slice, times a factor: int8 rounds them the same on any device.
device_matrix exact_inputs(std::size_t tokens, std::size_t columns) {
    std::vector<float> x = normal_values(7, tokens * columns, 40);
    for (std::size_t i = 0; i < x.size(); ++i)
        x[i] = (i % columns % 32 == 0 ? 127 : std::nearbyint(x[i]) + 0.25F) *
               static_cast<float>(1 + i % columns / 32 % 3) / 99;
    return device_from(x, tokens, columns);
}

void check_products(const matrix_case& w) {
    const std::size_t columns = w.weights.columns();
    CAPTURE(w.weights.dtype_name());
    CAPTURE(columns);
    const device_tensor<i32, 3> ids{0, static_cast<i32>(w.weights.rows()) - 1, 2};
    const numbers looked_up = read(embedding(ids, w.weights));
    CHECK(max_error(looked_up, table_of(3 * columns, [&, rows = read(ids)](std::size_t i) {
                        return w.values[static_cast<std::size_t>(rows[i / columns]) * columns + i % columns];
                    })) < 3e-7);
    static std::array executors{cuda_options{}, cuda_options{activation_dtype::float32}};
    for (const cuda_options& options : executors) {
        cuda_executor gpu(options);
        for (const std::size_t tokens : {1U, 5U, 25U}) {
            CAPTURE(tokens);
            const bool in_f32 = options.activations == activation_dtype::float32 || w.weights.dtype_name() == "f32";
            const bool as_bytes = !in_f32 && tokens < 25 && w.rounds_inputs;
            const device_matrix x = exact_inputs(tokens, columns);
            const numbers right = reference::linear(as_bytes ? rounded(read(x), columns) : read(x), w.values, columns);
            // In f16, weights and inputs each have an error of up to 2^-11.
            CHECK(relative_error(read(eval(gpu, linear(x, w.weights))), right) <
                  (!in_f32 && tokens == 25 ? 2e-3 : 1e-5));
        }
    }
}

template <class... Ts>
void check_dtypes(dtype_list<Ts...> /*all*/) {
    for (const auto make : {matrix_case::of<Ts>...}) check_products(make(35, 67, 1, 1));
}

}  // namespace

TEST_CASE("every dtype's lookups and products match float64, for one token, a few and many") {
    check_dtypes(default_dtypes{});
    check_dtypes(dtype_list<tabled>{});
}

TEST_CASE("products match float64 with more panels than blocks and more slices than warps") {
    const std::size_t rows = 32 * detail::cuda::device_limits().multiprocessors + 37;
    check_products(matrix_case::of<q4_0>(rows, 96));
    check_products(matrix_case::of<q4_0>(3, 6752));
    check_products(matrix_case::of<f16>(3, 1700));
    for (const auto make : {matrix_case::of<iq2_xs>, matrix_case::of<tq1_0>, matrix_case::of<fp8_g128>})
        check_products(make(3, 700, 1, 1));
    check_products(matrix_case::of<f32>(3, 60000));  // too wide for shared memory
    CHECK(read(linear(device_matrix(1, 0), device_weights<f32, dyn, dyn>(device_matrix(2, 0)))) == numbers{0, 0});
}

TEST_CASE("many rows keep their precision beyond the range of f16") {
    for (const float size : {1e-12F, 1e12F}) {
        const auto w = matrix_case::of<bf16>(5, 40, 1, size);
        const auto x = device_from(normal_values(2, 1200, size), 30, 40);
        CHECK(relative_error(read(linear(x, w.weights)), reference::linear(read(x), w.values, 40)) < 2e-3);
    }
}

TEST_CASE("a norm, biases, a gate and a residual run inside the product's launch") {
    const auto gate = matrix_case::of<f16>(100, 100, 1, 0.1F);
    const auto up = matrix_case::of<f16>(100, 100, 2, 0.1F);
    const auto other = matrix_case::of<q8_0>(100, 128, 3, 0.1F);
    const auto gain = device_normal(3, 100);
    const auto bias = device_normal(4, 100);
    for (const std::size_t tokens : {1U, 6U, 26U}) {
        CAPTURE(tokens);
        cuda_executor gpu({activation_dtype::float32});
        auto x = device_normal(5, tokens, 100);
        auto y = device_normal(6, tokens, 100);
        const auto h = rms_norm(x, gain);
        const numbers normed = reference::rms_norm(read(x), read(gain), 1e-5);
        const numbers g = reference::linear(normed, gate.values, 100);
        const numbers u = reference::linear(normed, up.values, 100, read(bias));
        const numbers before = read(y);
        y.on(gpu) += silu(linear(h, gate.weights)) * linear(h, up.weights, bias);
        CHECK(max_error(read(y), table_of(g.size(), [&](std::size_t i) {
                            return before[i] + g[i] / (1 + std::exp(-g[i])) * u[i];
                        })) < 1e-5);

        const numbers plain = reference::linear(read(x), gate.values, 100);
        y.on(gpu) = concat(tanh(linear(h, gate.weights)), square(relu(linear(h, up.weights, bias))),
                           sigmoid(linear(x, gate.weights)));
        CHECK(max_error(read(y), table_of(3 * g.size(), [&](std::size_t i) {
                            const std::size_t at = i / 300 * 100 + i % 100;
                            const std::array parts{std::tanh(g[at]), std::pow(std::max(u[at], 0.0), 2),
                                                   1 / (1 + std::exp(-plain[at]))};
                            return parts[i % 300 / 100];
                        })) < 1e-5);
        CHECK(gpu.counters().temporaries == 0);
        if (tokens < 25) CHECK(gpu.counters().launches == 2);

        // None of this fuses: the gate's two sides differ, an input is not aligned, and the result overwrites one.
        const auto wide = device_normal(7, tokens, 129);
        const numbers second = reference::linear(read(slice<1>(wide, 1, 129)), other.values, 128);
        x.on(gpu) = relu(linear(x, gate.weights)) * linear(slice<1>(wide, 1, 129), other.weights);
        CHECK(max_error(read(x),
                        table_of(g.size(), [&](std::size_t i) { return std::max(plain[i], 0.0) * second[i]; })) < 1e-5);
    }
}

TEST_CASE("weights whose columns are stored in another order give the same lookups and products") {
    const std::vector<float> values = normal_values(1, std::size_t{4} * 37);
    auto order = std::make_shared<detail::column_order>(40, -1);
    for (std::size_t i = 0; i < 37; ++i) (*order)[i * 7 % 40] = static_cast<i32>(i);
    const any_device_weights w(
        detail::backend<device_memory>::pack_rows<f32>(4, 37, order, [&](std::size_t row, std::span<std::byte> bytes) {
            std::vector<float> stored;
            for (const i32 input : *order)
                stored.push_back(input < 0 ? 9 : values[row * 37 + static_cast<std::size_t>(input)]);
            encode<f32>(stored, bytes);
        }));
    const numbers plain(values.begin(), values.end());
    CHECK(read(embedding(device_tensor<i32, 4>{0, 1, 2, 3}, w)) == plain);
    CHECK(read(embedding(device_tensor<i32, 2>{1, 6}, w, 2, 7)) ==
          numbers(std::size_t{2} * 37));  // rows of other ranks
    for (const std::size_t tokens : {2U, 25U}) {
        const auto x = device_normal(2, tokens, 37);
        CHECK(max_error(read(linear(x, w)), reference::linear(read(x), plain, 37)) < 1e-5);
    }
}
