#include <cuda/device.hpp>
#include <cuda/small_models.hpp>
#include <support/experts_reference.hpp>

using namespace weft;
using namespace weft::test;

namespace {

using device_stack = device_stacked_weights<any_dtype, dyn, dyn>;

/// Two stacks on one input, and each expert's rows in both.
struct stack_pair {
    static constexpr std::size_t experts = 5, inputs = 64;

    std::array<device_stack, 2> stacks{device_stack(experts, 35, inputs), device_stack(experts, 6, inputs)};
    std::vector<numbers> values = std::vector<numbers>(experts);

    /// If `mixed`, the dtypes differ within a stack, and one matrix has its columns in another order.
    explicit stack_pair(bool mixed) {
        for (std::size_t i = 0; i < 2 * experts; ++i) {
            auto& w = stacks[i / experts][i % experts];
            const std::size_t rows = w.rows();
            if (mixed && i % 2 == 1)
                w = device_weights<f16, dyn, dyn>(device_normal<f16>(i, rows, inputs));
            else
                w = device_weights<q4_0, dyn, dyn>(device_normal<q4_0>(i, rows, inputs));
            if (mixed && i == 2) w = reordered(rows);
            tensor<i32, dyn> ids(rows);
            std::iota(ids.data(), ids.data() + rows, 0);
            for (const double value : read(embedding(to_device(ids), w))) values[i % experts].push_back(value);
        }
    }

    static device_stack::matrix reordered(std::size_t rows) {
        detail::column_order order(inputs + 32, -1);
        for (std::size_t input = 0; input < inputs; ++input) order[input * 29 % order.size()] = static_cast<i32>(input);
        const auto fill = [size = order.size()](std::size_t row, std::span<std::byte> blocks) {
            encode<q4_0>(normal_values(row, size), blocks);
        };
        return device_stack::matrix(detail::backend<device_memory>::pack_rows<q4_0>(
            rows, inputs, std::make_shared<const detail::column_order>(order), fill));
    }
};

}  // namespace

TEST_CASE("top_k on the device matches a stable sort, with ties and NaN") {
    for (const std::size_t n : {1U, 33U, 300U}) {
        CAPTURE(n);
        std::vector<float> x = normal_values(n, 2 * n, 3);
        for (std::size_t i = 0; i < n; ++i) x[i] = i % 200 == 31 ? not_a_number : std::round(x[i]);
        const std::size_t k = std::min<std::size_t>(n, 6);
        const numbers right = reference::top_k_indices({x.begin(), x.end()}, n, k);
        const device_matrix there = device_from(x, 2, n);
        CHECK(read(top_k(there, k).indices) == right);
        const numbers greatest = read(top_k(there, k).values);
        for (std::size_t j = k; j < 2 * k; ++j) CHECK(greatest[j] == x[n + static_cast<std::size_t>(right[j])]);
    }
}

TEST_CASE("a router's groups and shares on the device are those worked out by hand") {
    const device_matrix scores = device_from({8, 0, 5, 4, 3, 6, 1, 2, 2, 1, 3, 0}, 2, 6);
    const auto kept = detail::best_groups(scores, 3, 2);
    CHECK(read(top_k(kept, 3).indices) == numbers{5, 2, 3, 1, 2, 0});
    const auto choices = to_device(tensor<i32, dyn, dyn>{{5, 0}, {1, 2}});
    const auto factors = device_from({1, 2, 3, 4, 5, 6}, 6);
    CHECK(read(detail::chosen_shares(scores, choices, factors, {{}, true, 2, 4})) == numbers{9, 2, 2.0F / 6 * 8, 4});
}

TEST_CASE("routed_linear on the device matches float64, with few picks and with many, in one dtype or several") {
    cuda_executor exact({activation_dtype::float32});
    cuda_executor fast;
    for (const bool mixed : {false, true}) {
        const stack_pair w(mixed);
        for (const std::size_t rows : {1U, 3U, 9U}) {
            CAPTURE(mixed);
            CAPTURE(rows);
            const auto choices = to_device(uneven_choices(rows, 3, w.experts));
            const auto x = device_normal(1, rows, w.inputs);
            const auto product = routed_linear(x, choices, w.stacks[0], w.stacks[1]);
            CHECK(max_error(read(eval(exact, product)),
                            reference::routed_linear(read(x), read(choices), w.values, w.inputs)) < 1e-5);

            // With 127 in every slice and whole numbers elsewhere, int8 holds the inputs exactly.
            std::vector<float> whole = normal_values(2, rows * 3 * w.inputs, 30);
            for (std::size_t i = 0; i < whole.size(); ++i) whole[i] = (i % 3 == 0 ? 127 : std::round(whole[i])) / 128;
            const auto each = device_from(whole, rows, 3, w.inputs);
            CHECK(max_error(read(eval(fast, routed_linear(each, choices, w.stacks[0], w.stacks[1]))),
                            reference::routed_linear(read(each), read(choices), w.values, w.inputs)) < 1e-5);
        }
    }
}

TEST_CASE("a choice that is no expert throws on the device, and in a graph gives NaN in its own row") {
    const stack_pair w(false);
    cuda_executor gpu;
    for (const std::size_t rows : {2U, 12U}) {
        tensor<i32, dyn, dyn> choices(rows, 1);
        choices(1, 0) = rows == 2 ? -1 : 5;
        const auto there = to_device(choices);
        const auto x = device_normal(1, rows, w.inputs);
        device_tensor<f32, dyn, dyn, dyn> y(rows, 1, 6);
        CHECK_THROWS_AS(y.on(gpu) = routed_linear(x, there, w.stacks[1]), value_error);
        gpu.as_graph([&] { y.on(gpu) = routed_linear(x, there, w.stacks[1]); });
        const numbers got = read(y);
        for (std::size_t i = 0; i < got.size(); ++i) CHECK(std::isnan(got[i]) == (i / 6 == 1));
    }
}

TEST_CASE("a mixture of experts matches the CPU executor, and decodes as a graph whatever is chosen") {
    const auto model = randomised<q4_0>(granite_moe_family::model<on_device<nn::transformer_spec>>(small_granite()));
    cuda_executor gpu({activation_dtype::float32});
    CHECK(max_error(logits_of_two(model, gpu), cpu_logits(small_granite())) < 5e-5);

    auto state = model.make_state();
    device_tensor<f32, dyn> logits(small_vocab);
    for (const token id : {1, 2}) model.forward(gpu, std::array{id}, state, logits);
    const cuda_counters before = gpu.counters();
#ifdef WEFT_CUDA_HARNESS
    const std::size_t downloaded = harness::totals_now().downloaded;
#endif
    for (const token id : {3, 4, 5}) model.forward(gpu, std::array{id}, state, logits);
    const cuda_counters after = gpu.counters();
    constexpr std::size_t after_steps = 3;  // each call's logits are divided once its steps are over
    CHECK(after.replayed_launches - before.replayed_launches == after.launches - before.launches - after_steps);
    CHECK(after.allocations == before.allocations);
#ifdef WEFT_CUDA_HARNESS
    CHECK(harness::totals_now().downloaded == downloaded);
#endif
}
