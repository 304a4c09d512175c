#include <cuda/device.hpp>

using namespace weft;
using namespace weft::test;

namespace {

/// What a cache of this dtype gives back for heads of `size`.
numbers as_cached(numbers x, kv_dtype type, std::size_t size, const kv_scale& fixed) {
    for (std::size_t first = 0; first < x.size();) {
        const auto group = std::span(x).subspan(first, std::min<std::size_t>(32, size - first % size));
        const double peak = std::abs(std::ranges::max(group, {}, [](double v) { return std::abs(v); }));
        const float step = f16(static_cast<float>(peak) / 127);
        for (double& exact : group) {
            const auto value = static_cast<float>(exact);
            if (type == kv_dtype::float16) exact = f16(value);
            if (type == kv_dtype::q8) exact = std::nearbyint(value * (1 / step)) * step;
            if (type == kv_dtype::int8)
                exact = std::clamp(std::nearbyint((value - fixed.zero) / fixed.scale), -128.0F, 127.0F) * fixed.scale +
                        fixed.zero;
        }
        first += group.size();
    }
    return x;
}

/// One head of [tokens, heads, size].
numbers head_of(const numbers& all, std::size_t head, std::size_t heads, std::size_t size) {
    return table_of(all.size() / heads,
                    [&](std::size_t i) { return all[(i / size * heads + head) * size + i % size]; });
}

/// Two sequences, with caches of their own dtypes, and all that has been appended to them.
struct two_sequences {
    using cache = basic_kv_cache<device_memory>;
    static constexpr kv_head_scales scales{{0.03F, 0.1F}, {0.02F, -0.2F}};

    std::size_t heads, kv_heads, size;
    std::array<kv_dtype, 2> types;
    std::size_t window;
    std::size_t latent = 0;  // if not 0, the values are the last so many elements of the keys
    std::array<cache, 2> caches{make(types[0]), make(types[1])};
    std::array<numbers, 2> keys{}, values{};

    [[nodiscard]] cache make(kv_dtype type) const {
        state_layout slots{.type = type};
        slots.add(
            0, kv_slot{kv_heads, size, latent > 0 ? latent : size, window, std::vector(kv_heads, scales), latent > 0});
        return cache(slots);
    }

    /// Appends rows to each, and gives the error of attention over them.
    double error_of_step(cuda_executor& gpu, std::array<std::size_t, 2> counts, const attention_options& options) {
        const std::size_t rows = counts[0] + counts[1];
        const std::array<sequence_rows<cache>, 2> sequences{
            {{&caches[0], 0, counts[0], caches[0].length()}, {&caches[1], counts[0], counts[1], caches[1].length()}}};
        for (const auto& one : sequences) one.state->prepare(one.rows);
        const device_tensor<i32, dyn> positions(rows);
        const step<cache> now{sequences, positions};
        const auto q = device_normal(rows, rows, heads, size);
        const auto k = device_normal(rows + 1, rows, kv_heads, size);
        const auto v = device_normal(rows + 2, rows, kv_heads, size);
        if (latent > 0)
            now.cache(0).append(gpu, k);
        else
            now.cache(0).append(gpu, k, v);
        const auto sinks = device_normal(7, options.soft_cap != 0 ? heads : 0);
        const numbers got = read(eval(gpu, attention(q, now.cache(0), sinks, options)));

        const numbers qs = read(q);
        const numbers sink = sinks.size() > 0 ? read(sinks) : numbers(heads, -HUGE_VAL);
        numbers right;
        for (std::size_t s = 0; s < 2; ++s) {
            const auto [state, first, count, position, cut] = sequences[s];
            const auto add = [&, begin = first, end = first + count](numbers& to, const auto& from,
                                                                     const kv_scale& fixed) {
                const numbers stored = as_cached(read(slice(from, begin, end)), types[s], size, fixed);
                to.insert(to.end(), stored.begin(), stored.end());
            };
            add(keys[s], k, scales.keys);
            add(values[s], latent > 0 ? k : v, latent > 0 ? scales.keys : scales.values);
            state->commit(count);
            for (std::size_t i = 0; i < count * heads; ++i) {
                const std::size_t head = i % heads / (heads / kv_heads);
                const numbers out = reference::attend(
                    reference::part(qs, first * heads + i, size), head_of(keys[s], head, kv_heads, size),
                    head_of(values[s], head, kv_heads, size), static_cast<long>(position + i / heads), options.causal,
                    options.window, 1 / std::sqrt(static_cast<double>(size)), {},
                    {0, options.soft_cap, sink[i % heads]});
                right.insert(right.end(), out.end() - static_cast<long>(latent > 0 ? latent : size), out.end());
            }
        }
        return max_error(got, right);
    }
};

}  // namespace

TEST_CASE("attention over each dtype of cache matches float64, for prompts and for split decoding") {
    using enum kv_dtype;
    cuda_executor gpu;
    for (const std::size_t window : {0U, 37U}) {
        CAPTURE(window);
        std::array cases{two_sequences{3, 1, 40, {float16, q8}, window},
                         two_sequences{2, 2, 7, {int8, float32}, window},
                         two_sequences{9, 1, 150, {q8, float16}, window}};
        for (two_sequences& both : cases) {
            CAPTURE(both.size);
            const attention_options options{.causal = true, .window = window, .soft_cap = window > 0 ? 2.0F : 0};
            CHECK(both.error_of_step(gpu, {both.size == 150 ? 34U : 95U, 2}, options) < 1e-5);
            for (int token = 0; token < 2; ++token) CHECK(both.error_of_step(gpu, {1, 1}, options) < 1e-5);
            CHECK(both.error_of_step(gpu, {0, 3}, options) < 1e-5);
        }
    }
}

TEST_CASE("attention runs heads that are wider than a tile, and values that lie in the keys") {
    using enum kv_dtype;
    cuda_executor gpu;
    std::array cases{two_sequences{2, 1, 512, {float16, q8}, 0}, two_sequences{2, 2, 277, {int8, float32}, 0},
                     two_sequences{2, 1, 576, {q8, float16}, 0, 512}, two_sequences{4, 2, 45, {float32, int8}, 0, 21}};
    for (two_sequences& both : cases) {
        CAPTURE(both.size);
        CHECK(both.error_of_step(gpu, {both.size == 45 ? 70U : 35U, 2}, {.causal = true}) < 1e-5);
        CHECK(both.error_of_step(gpu, {1, 1}, {.causal = true}) < 1e-5);
    }
}

TEST_CASE("a fork and a window read their own pages") {
    cuda_executor gpu;
    const attention_options options{.causal = true, .window = 5};
    two_sequences first{1, 1, 4, {kv_dtype::float32, kv_dtype::float16}, options.window};
    CHECK(first.error_of_step(gpu, {140, 62}, options) < 1e-5);
    two_sequences fork = first;
    CHECK(fork.error_of_step(gpu, {2, 1}, options) < 1e-5);
    CHECK(first.error_of_step(gpu, {1, 3}, options) < 1e-5);
    CHECK(fork.error_of_step(gpu, {1, 1}, options) < 1e-5);
    CHECK_FALSE(fork.caches[0].mark_at(10));
}

TEST_CASE("texts that lie end to end match float64, with a window on both sides") {
    using state = basic_model_state<device_memory>;
    constexpr std::size_t rows = 79, heads = 2, size = 6, value_size = 5;
    const std::array<sequence_rows<state>, 4> texts{
        {{nullptr, 0, 3, 0}, {nullptr, 3, 0, 0}, {nullptr, 3, 70, 0}, {nullptr, 73, 6, 0}}};
    const device_tensor<i32, dyn> positions(rows);
    const step<state> now{texts, positions};
    const auto q = device_normal(1, rows, heads, size);
    const auto k = device_normal(2, rows, 1, size);
    const auto v = device_normal(3, rows, 1, value_size);
    const auto sinks = device_normal(4, heads);
    const numbers qs = read(q);
    const numbers sink = read(sinks);
    for (const std::size_t window : {0U, 4U}) {
        numbers right;
        for (const auto& text : texts) {
            if (text.rows == 0) continue;
            const numbers keys = read(slice(k, text.first_row, text.first_row + text.rows));
            const numbers values = read(slice(v, text.first_row, text.first_row + text.rows));
            for (std::size_t i = 0; i < text.rows * heads; ++i) {
                const numbers out = reference::attend(reference::part(qs, text.first_row * heads + i, size), keys,
                                                      values, static_cast<long>(i / heads), false, window, 0.5, {},
                                                      {window, 0, sink[i % heads]});
                right.insert(right.end(), out.begin(), out.end());
            }
        }
        const attention_options options{.window = window, .scale = 0.5F, .window_after = window};
        CHECK(max_error(read(attention(q, k, v, now.segments(), sinks, options)), right) < 1e-5);
    }
}

TEST_CASE("plain attention matches float64 with batches, a mask, and queries that see nothing") {
    constexpr std::size_t heads = 4, size = 9, value_size = 21;
    for (const auto& [queries, keys] : {std::pair<std::size_t, std::size_t>{3, 70}, {35, 33}}) {
        const auto q = device_normal(1, 2, heads, queries, size);
        const auto k = device_normal(2, 2, 2, keys, size);
        const auto v = device_normal(3, 2, 2, keys, value_size);
        auto mask = device_normal(4, queries, keys);
        slice<1>(mask, 0, 32) = -infinity;
        const numbers qs = read(q), ks = read(k), vs = read(v), masks = read(mask);
        for (const bool causal : {false, true}) {
            numbers right;
            for (std::size_t i = 0; i < 2 * heads * queries; ++i) {
                const std::size_t kv_head = i / queries / 2;
                const numbers out = reference::attend(
                    reference::part(qs, i, size), reference::part(ks, kv_head, keys * size),
                    reference::part(vs, kv_head, keys * value_size), static_cast<long>(keys - queries + i % queries),
                    causal, 0, 0.5, reference::part(masks, i % queries, keys));
                right.insert(right.end(), out.begin(), out.end());
            }
            CHECK(max_error(read(attention(q, k, v, mask, {.causal = causal, .scale = 0.5F})), right) < 1e-5);
        }
    }
    const device_matrix wide(1, 769);
    CHECK_THROWS_WITH_AS(eval(attention(wide, wide, wide)), doctest::Contains("at most 768"), shape_error);
}

TEST_CASE("a key or value that is too large for its cache is an error at the next wait, and only then") {
    using cache = basic_kv_cache<device_memory>;
    cuda_executor gpu;
    for (const auto& limit : {std::pair{kv_dtype::float16, 65504.0F}, {kv_dtype::q8, 127 * 65504.0F}}) {
        cache one({1, 1, 2, 10, limit.first});
        one.prepare(1);
        const std::array<sequence_rows<cache>, 1> sequences{{{&one, 0, 1, 0}}};
        const device_tensor<i32, dyn> positions(1);
        const step<cache> now{sequences, positions};
        const auto append = [&](float key, float value) {
            now.cache(0).append(gpu, device_from({0, key}, 1, 1, 2), device_from({value, 0}, 1, 1, 2));
            gpu.check_appends();
        };
        CHECK_THROWS_WITH_AS(append(1.001F * limit.second, 1), doctest::Contains("too large for the"), value_error);
        CHECK_THROWS_WITH_AS(append(1, -1.001F * limit.second), doctest::Contains("too large for the"), value_error);
        CHECK_NOTHROW(append(limit.second, -limit.second));
    }
}
