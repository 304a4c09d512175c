#include <doctest/doctest.h>
#include <support/numbers.hpp>
#include <support/reference.hpp>

#include <numeric>

using namespace weft;
using test::max_error;
using test::normal;
using test::values;
namespace reference = test::reference;

namespace {

using list = std::vector<double>;
using heads_of = tensor<f32, dyn, dyn, dyn>;

/// q, k and v are [heads, tokens, size], and the mask is empty or [queries, keys].
list expected(const heads_of& q, const heads_of& k, const heads_of& v, const attention_options& options,
              const list& mask = {}, const list& sinks = {}) {
    list all;
    const double scale = options.scale ? *options.scale : 1 / std::sqrt(q.extent(2));
    const list queries = values(q);
    for (std::size_t head = 0; head < q.extent(0); ++head) {
        const std::size_t kv_head = head / (q.extent(0) / k.extent(0));
        const list keys = values(k[kv_head]);
        const list held = values(v[kv_head]);
        for (std::size_t t = 0; t < q.extent(1); ++t) {
            const long position = static_cast<long>(k.extent(1) + t) - static_cast<long>(q.extent(1));
            const list row = reference::attend(
                reference::part(queries, head * q.extent(1) + t, q.extent(2)), keys, held, position, options.causal,
                options.window, scale, mask.empty() ? mask : reference::part(mask, t, k.extent(1)),
                {options.window_after, options.soft_cap, sinks.empty() ? -HUGE_VAL : sinks[head]});
            all.insert(all.end(), row.begin(), row.end());
        }
    }
    return all;
}

/// The same inputs through a cache, `chunk` tokens at a time.
heads_of through_cache(const heads_of& q, const heads_of& k, const heads_of& v, const attention_options& options,
                       kv_dtype type, std::size_t chunk, std::size_t threads,
                       const std::vector<kv_head_scales>& scales = {}, const tensor<f32, dyn>& sinks = {},
                       bool values_in_keys = false) {
    cpu_executor cpu({.threads = threads});
    state_layout slots{.type = type};
    slots.add(0, kv_slot{k.extent(0), k.extent(2), v.extent(2), options.window, scales, values_in_keys});
    kv_cache cache(slots);
    heads_of out(q.extent(0), q.extent(1), v.extent(2));
    for (std::size_t first = 0; first < q.extent(1); first += chunk) {
        const std::size_t rows = std::min(chunk, q.extent(1) - first);
        const auto part = [&](auto& all) { return transpose<0, 1>(slice<1>(all, first, first + rows)); };
        tensor<i32, dyn> positions(rows);
        std::iota(positions.data(), positions.data() + rows, static_cast<i32>(first));
        const std::array sequences{sequence_rows<kv_cache>{&cache, 0, rows, first}};
        const step<kv_cache> now{sequences, positions};
        cache.prepare(rows);
        if (values_in_keys)
            now.cache(0).append(cpu, part(k));
        else
            now.cache(0).append(cpu, part(k), part(v));
        part(out).on(cpu) = attention(part(q), now.cache(0), sinks, options);
        cache.commit(rows);
    }
    return out;
}

}  // namespace

TEST_CASE("attention matches float64: grouped, causal, windowed, and at odd sizes") {
    struct sizes {
        std::size_t heads, kv_heads, queries, keys, size, value_size;
    };
    cpu_executor cpu({.threads = 2});
    for (const sizes s : {sizes{1, 1, 1, 1, 1, 1},
                          {6, 2, 70, 70, 8, 8},
                          {4, 4, 3, 200, 64, 80},
                          {50, 1, 2, 65, 5, 17},
                          {2, 1, 9, 4, 16, 3}}) {
        const heads_of q = normal(1, s.heads, s.queries, s.size);
        const heads_of k = normal(2, s.kv_heads, s.keys, s.size);
        const heads_of v = normal(3, s.kv_heads, s.keys, s.value_size);
        for (const attention_options options : {attention_options{},
                                                {.causal = true},
                                                {.causal = true, .window = 5},
                                                {.window = 67, .scale = 0.1F},
                                                {.window = 3, .window_after = 3},
                                                {.window_after = 2, .soft_cap = 1.5F}}) {
            CAPTURE(s.keys);
            CAPTURE(options.window);
            CHECK(max_error(eval(cpu, attention(q, k, v, options)), expected(q, k, v, options)) < 2e-6);
        }
    }
}

TEST_CASE("a mask is added to the scores, and a query that sees nothing gives zeros") {
    const heads_of q = normal(1, 4, 3, 16);
    const heads_of k = normal(2, 2, 130, 16);
    const heads_of v = normal(3, 2, 130, 16);
    auto mask = normal(4, 3, 130);
    mask[0] = -test::infinity;
    slice(mask[1], 0, 70) = -test::infinity;
    const heads_of y = attention(q, k, v, mask);
    CHECK(max_error(y, expected(q, k, v, {}, values(mask))) < 2e-6);
    CHECK(values(y[3][0]) == list(16, 0));
    CHECK(max_error(attention(reshape(q, 2, 2, 3, 16), reshape(k, 2, 1, 130, 16), reshape(v, 2, 1, 130, 16), mask),
                    values(y)) == 0);
    CHECK_THROWS_AS(attention(q, k, v, normal(1, 3, 129)), shape_error);
    CHECK_THROWS_AS(attention(slice(q, 0, 3), k, v), shape_error);
}

TEST_CASE("cached attention has the same bits for any chunks and threads") {
    const heads_of q = normal(1, 6, 270, 48);
    const heads_of k = cast<f16>(normal(2, 2, 270, 48));
    const heads_of v = cast<f16>(normal(3, 2, 270, 48));
    for (const std::size_t window : {0U, 100U}) {
        const attention_options options{.causal = true, .window = window};
        const heads_of whole = through_cache(q, k, v, options, kv_dtype::float32, 270, 1);
        CHECK(max_error(whole, expected(q, k, v, options)) < 2e-6);
        CHECK(test::same_bits(whole, through_cache(q, k, v, options, kv_dtype::float16, 270, 2)));
        CHECK(test::same_bits(whole, through_cache(q, k, v, options, kv_dtype::float16, 1, 2)));
        CHECK(test::same_bits(whole, through_cache(q, k, v, options, kv_dtype::float32, 7, 5)));
    }
}

TEST_CASE("sinks and a soft cap match float64, with the same bits for any chunks and threads") {
    const heads_of q = 3 * normal(1, 4, 200, 24);
    const heads_of k = normal(2, 2, 200, 24);
    const heads_of v = normal(3, 2, 200, 40);
    const tensor<f32, dyn> sinks{-test::infinity, 0.5F, 4, 200};
    for (const attention_options options :
         {attention_options{.causal = true}, {.causal = true, .window = 7, .soft_cap = 2}}) {
        const heads_of whole = through_cache(q, k, v, options, kv_dtype::float32, 200, 1, {}, sinks);
        CHECK(max_error(whole, expected(q, k, v, options, {}, values(sinks))) < 5e-6);
        CHECK(test::same_bits(whole, through_cache(q, k, v, options, kv_dtype::float32, 1, 3, {}, sinks)));
    }
    CHECK_THROWS_AS(through_cache(q, k, v, {}, kv_dtype::float32, 200, 1, {}, normal(1, 2)), shape_error);
    for (const float cap : {-1.0F, test::infinity, test::not_a_number})
        CHECK_THROWS_AS(attention(q, k, v, {.soft_cap = cap}), value_error);
}

TEST_CASE("texts that lie end to end match float64, and each has the bits that it has alone") {
    std::vector<sequence_rows<model_state>> texts;
    std::size_t rows = 0;
    for (const std::size_t length : {5U, 64U, 0U, 1U, 150U, 17U, 33U, 16U}) {
        texts.push_back({nullptr, rows, length, 0});
        rows += length;
    }
    const heads_of q = normal(1, rows, 4, 32);
    const heads_of k = normal(2, rows, 2, 32);
    const heads_of v = normal(3, rows, 2, 20);
    const tensor<f32, dyn> sinks = normal(4, 4);
    const tensor<i32, dyn> positions(rows);
    cpu_executor one({.threads = 1});
    cpu_executor three({.threads = 3});
    const step<model_state> all{texts, positions};
    for (const attention_options options :
         {attention_options{}, {.causal = true}, {.window = 9, .window_after = 9, .soft_cap = 3}}) {
        const heads_of packed = eval(three, attention(q, k, v, all.segments(), sinks, options));
        for (const auto& text : texts) {
            CAPTURE(text.rows);
            if (text.rows == 0) continue;
            const auto own = [&](const heads_of& x) {
                return heads_of(slice(x, text.first_row, text.first_row + text.rows));
            };
            const auto by_heads = [&](const heads_of& x) {
                const heads_of part = own(x);
                return heads_of(transpose<0, 1>(part));
            };
            CHECK(max_error(by_heads(packed),
                            expected(by_heads(q), by_heads(k), by_heads(v), options, {}, values(sinks))) < 2e-6);
            const std::array alone{sequence_rows<model_state>{nullptr, 0, text.rows, 0}};
            const std::array parts{own(q), own(k), own(v)};
            const step<model_state> now{alone, positions};
            CHECK(test::same_bits(own(packed),
                                  eval(one, attention(parts[0], parts[1], parts[2], now.segments(), sinks, options))));
        }
    }
    CHECK_THROWS_AS(attention(q, v, v, all.segments()), shape_error);
    texts.back().rows += 1;
    CHECK_THROWS_AS(attention(q, k, v, all.segments()), shape_error);
    CHECK_THROWS_AS(attention(q, all.cache(0)), value_error);
}

TEST_CASE("a q8_0 cache holds what q8_0 does, with the same bits for any chunks and threads") {
    for (const std::size_t size : {8U, 64U, 80U}) {
        const heads_of q = normal(1, 6, 140, size);
        const heads_of k = normal(2, 2, 140, size);
        const heads_of v = normal(3, 2, 140, size);
        const heads_of whole = through_cache(q, k, v, {.causal = true}, kv_dtype::q8, 140, 1);
        CHECK(max_error(whole, expected(q, k, v, {.causal = true})) < 0.03);
        CHECK(test::same_bits(whole, through_cache(q, k, v, {.causal = true}, kv_dtype::q8, 1, 2)));
        if (size != 64) continue;
        const heads_of exact = tensor<q8_0, dyn, dyn, dyn>(k);
        CHECK(max_error(through_cache(q, exact, exact, {}, kv_dtype::q8, 140, 2), expected(q, exact, exact, {})) <
              2e-6);
    }
}

TEST_CASE("an int8 cache holds each head's nearest codes, with the same bits for any chunks and threads") {
    const std::vector<kv_head_scales> scales{{{0.015625F, 0}, {0.03F, 0}}, {{0.02F, 0.4F}, {0.01F, -0.3F}}};
    const auto rounded = [&](heads_of x, kv_scale kv_head_scales::*part) {
        for (std::size_t i = 0; i < x.size(); ++i) {
            const kv_scale s = scales[i * 2 / x.size()].*part;
            x.data()[i] =
                std::clamp(std::nearbyint((x.data()[i] - s.zero) / s.scale), -128.0F, 127.0F) * s.scale + s.zero;
        }
        return x;
    };
    for (const std::size_t size : {6U, 64U, 80U}) {
        const heads_of q = normal(1, 6, 140, size);
        heads_of k = normal(2, 2, 140, size);
        k(0, 0, 0) = 2.5F / 64, k(0, 0, 1) = 3.5F / 64;  // ties
        const heads_of v = normal(3, 2, 140, size);
        const heads_of whole = through_cache(q, k, v, {.causal = true}, kv_dtype::int8, 140, 1, scales);
        CHECK(max_error(whole, expected(q, rounded(k, &kv_head_scales::keys), rounded(v, &kv_head_scales::values),
                                        {.causal = true})) < 2e-6);
        CHECK(test::same_bits(whole, through_cache(q, k, v, {.causal = true}, kv_dtype::int8, 1, 2, scales)));
    }
}

TEST_CASE("an int8 cache is half the size of f16, and needs a sound scale for every head") {
    kv_cache bytes({2, 1, 64, 4096, kv_dtype::int8, {{}, {}}}), halves({2, 1, 64, 4096, kv_dtype::float16});
    bytes.prepare(1000);
    halves.prepare(1000);
    CHECK(2 * bytes.bytes() == halves.bytes());
    using list_of_scales = std::vector<kv_head_scales>;
    for (const list_of_scales& scales :
         {list_of_scales(), list_of_scales(1), {{}, {{0, 0}, {}}}, {{}, {{}, {1, test::infinity}}}})
        CHECK_THROWS_AS(kv_cache({2, 1, 64, 4096, kv_dtype::int8, scales}), value_error);
}

TEST_CASE("queries and keys of 300 stay finite in an f16 cache") {
    heads_of x(1, 3, 64);
    x = 300;
    CHECK(max_error(through_cache(x, x, x, {.causal = true}, kv_dtype::float16, 1, 1), values(x)) < 1e-6);
}

TEST_CASE("a cache takes the largest key or value that it can hold, and refuses a larger one") {
    const heads_of zeros(1, 1, 37);
    for (const auto& limit : {std::pair{kv_dtype::float16, 65504.0F}, {kv_dtype::q8, 127 * 65504.0F}}) {
        const kv_dtype type = limit.first;
        CAPTURE(name_of(type));
        heads_of large = zeros;
        large(0, 0, 36) = -limit.second;
        CHECK(values(through_cache(zeros, large, large, {}, type, 1, 1)) == values(large));
        large *= 1.001F;
        const doctest::Contains advice("set the `kv` option to f32");
        CHECK_THROWS_WITH_AS(through_cache(zeros, large, zeros, {}, type, 1, 1), advice, value_error);
        CHECK_THROWS_WITH_AS(through_cache(zeros, zeros, large, {}, type, 1, 1), advice, value_error);
    }
}

TEST_CASE("wide heads match float64, and values that lie in the keys give the bits of a copy of them") {
    const attention_options options{.causal = true};
    const std::vector<kv_head_scales> scales{{{0.03F, 0.1F}, {0.03F, 0.1F}}};
    for (const std::size_t size : {53U, 512U, 576U}) {
        const std::size_t value_size = size == 53 ? 21 : 512;
        CAPTURE(size);
        const heads_of q = normal(1, 3, 70, size);
        const heads_of k = normal(2, 1, 70, size);
        heads_of v(1, 70, value_size);
        for (std::size_t i = 0; i < v.size(); ++i)
            v.data()[i] = k(0, i / value_size, size - value_size + i % value_size);
        for (const kv_dtype type : {kv_dtype::float32, kv_dtype::float16, kv_dtype::q8, kv_dtype::int8}) {
            CAPTURE(name_of(type));
            const heads_of copied = through_cache(q, k, v, options, type, 70, 1, scales);
            if (type == kv_dtype::float32) CHECK(max_error(copied, expected(q, k, v, options)) < 1e-5);
            CHECK(values(through_cache(q, k, v, options, type, 70, 1, scales, {}, true)) == values(copied));
            CHECK(values(through_cache(q, k, v, options, type, 3, 3, scales, {}, true)) == values(copied));
        }
    }
}
