// The attention layer with all of its options, and the encoder frame.
#include <weft/cpu/executor.hpp>
#include <weft/models/bert.hpp>

#include <doctest/doctest.h>
#include <support/randomised.hpp>
#include <support/reference.hpp>

#include <numeric>

using namespace weft;
namespace reference = test::reference;

namespace {

using matrix = tensor<f32, dyn, dyn>;
using numbers = std::vector<double>;

constexpr std::size_t length = 21, dim = 20, heads = 6, kv_heads = 2, head_size = 10, rotated = 4, window = 5;
const nn::transformer_settings settings{.dim = dim,
                                        .heads = heads,
                                        .kv_heads = kv_heads,
                                        .head_size = head_size,
                                        .qkv_bias = true,
                                        .out_bias = true,
                                        .qk_norm = true,
                                        .windows = {window}};
const nn::self_attention_options options{
    .scale = 0.7F, .rope = rope_config{.theta = 30}, .rotated = rotated, .soft_cap = 2, .sinks = true};

/// Those, with a gate, growing queries, and normed keys for values.
nn::self_attention_options more_options() {
    nn::self_attention_options more = options;
    more.gated = true;
    more.growth = {.beta = 0.4F, .period = 7};
    more.norm_values = true;
    more.keys_as_values = true;
    return more;
}

numbers product(const auto& layer, const numbers& x) {
    tensor<i32, dyn> rows(layer.outputs());
    std::iota(rows.data(), rows.data() + rows.size(), 0);
    const matrix plain = embedding(rows, layer.weight);
    return reference::linear(x, test::dense_values(plain), layer.inputs(), test::dense_values(layer.bias.value()));
}

/// One head of [length, count, head_size], from position `first` up to `end`.
numbers head_of(const numbers& all, std::size_t count, std::size_t head, std::size_t first, std::size_t end) {
    numbers one;
    for (std::size_t position = first; position < end; ++position)
        for (std::size_t i = 0; i < head_size; ++i) one.push_back(all[(position * count + head) * head_size + i]);
    return one;
}

/// The first or the second half of each gated head.
numbers halves_of(const numbers& all, std::size_t half) {
    numbers some;
    for (std::size_t i = 0; i < all.size(); ++i)
        if (i / head_size % 2 == half) some.push_back(all[i]);
    return some;
}

numbers attention_in_float64(const auto& layer, const numbers& x, bool causal, bool more) {
    numbers positions(length);
    std::iota(positions.begin(), positions.end(), 0);
    const auto turned = [&](const numbers& projected, const auto& norm) {
        const numbers normed = reference::rms_norm(projected, test::dense_values(norm.value().gain), 1e-5);
        return reference::rope(normed, positions, {1, 1 / std::sqrt(30.0)}, false, 1, head_size);
    };
    const numbers queries = product(layer.query, x);
    const numbers keys = product(layer.key, x);
    numbers q = turned(more ? halves_of(queries, 0) : queries, layer.query_norm);
    for (std::size_t i = 0; more && i < q.size(); ++i) {
        const std::size_t periods = i / (heads * head_size) / 7;
        q[i] *= 1 + 0.4 * std::log1p(static_cast<double>(periods));
    }
    const numbers k = turned(keys, layer.key_norm);
    const numbers v = more ? reference::rms_norm(keys, numbers(head_size, 1), 1e-5) : product(layer.value, x);
    numbers mixed;
    for (std::size_t row = 0; row < length; ++row) {
        for (std::size_t head = 0; head < heads; ++head) {
            const std::size_t shared = head / (heads / kv_heads);
            const numbers one =
                reference::attend(head_of(q, heads, head, row, row + 1), head_of(k, kv_heads, shared, 0, length),
                                  head_of(v, kv_heads, shared, 0, length), static_cast<long>(row), causal, window, 0.7,
                                  {}, {.window_after = causal ? 0 : window, .soft_cap = 2, .sink = layer.sinks(head)});
            mixed.insert(mixed.end(), one.begin(), one.end());
        }
    }
    const numbers gates = halves_of(queries, 1);
    for (std::size_t i = 0; more && i < mixed.size(); ++i) mixed[i] /= 1 + std::exp(-gates[i]);
    return product(layer.output, mixed);
}

template <nn::attends Way>
void check_attention_layer(bool more) {
    state_layout slots{.type = kv_dtype::float32};
    const auto layer = test::randomised<f32>(
        nn::self_attention<model_spec, Way>(settings, {.slots = &slots}, more ? more_options() : options));
    CHECK(slots.kv.size() == (Way == nn::attends::backwards ? 1 : 0));
    model_state state(slots);
    state.prepare(length);
    tensor<i32, dyn> positions(length);
    std::iota(positions.data(), positions.data() + length, 0);
    const std::array sequences{sequence_rows<model_state>{&state, 0, length, 0}};

    cpu_executor cpu({.threads = 2});
    const matrix x = test::normal(1, length, dim);
    const auto mixed = layer(cpu, step<model_state>{sequences, positions}, x);
    matrix y;
    y.on(cpu) = mixed;
    const numbers right = attention_in_float64(layer, test::dense_values(x), Way == nn::attends::backwards, more);
    CHECK(test::max_error(test::dense_values(y), right) < 2e-5);
}

using small_encoder = bert_family::model<nn::transformer_spec>;

small_encoder random_encoder(std::size_t labels) {
    bert_family::settings s;
    static_cast<nn::transformer_settings&>(s) = {.dim = 16, .heads = 2, .ffn = 24, .vocab = 50, .context = 300};
    s.labels = labels;
    return test::randomised<f32>(small_encoder(s));
}

}  // namespace

TEST_CASE("an attention layer with every option matches float64, backwards and both ways") {
    for (const bool more : {false, true}) {
        CAPTURE(more);
        check_attention_layer<nn::attends::backwards>(more);
        check_attention_layer<nn::attends::both_ways>(more);
    }
    using layer = nn::self_attention<model_spec>;
    CHECK_THROWS_AS(layer(settings, {}, {.rotated = 3}), value_error);
    CHECK_THROWS_AS(layer(settings, {}, {.rotated = 12}), value_error);
    CHECK_THROWS_AS(layer(settings, {}, {.kv_heads = 4}), value_error);
    CHECK_THROWS_AS(layer(settings, {}, {.growth = {.beta = 1, .period = 0}}), value_error);
    CHECK_THROWS_AS(layer(settings, {.index = 1}, {.cache_of = 1}), value_error);
}

TEST_CASE("an encoder gives each text the bits that it gets alone, and sees all of one that is longer than a step") {
    const small_encoder model = random_encoder(3);
    std::vector<token> ids(300);
    for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<token>((i * i + 3) % 50);
    const std::array<token, 3> types{0, 1, 1};
    const std::array<encoder_input, 4> batch{
        {{std::span(ids).first(7)}, {std::span(ids).last(3), types}, {ids}, {std::span(ids).last(1)}}};
    cpu_executor many({.threads = 3}), one({.threads = 1});
    matrix states(311, 16), scores(4, 3);
    model.encode(many, batch, states);
    model.classify(many, batch, scores);
    for (std::size_t i = 0, first = 0; i < batch.size(); first += batch[i++].tokens.size()) {
        matrix alone(batch[i].tokens.size(), 16), score(1, 3);
        model.encode(one, std::span(&batch[i], 1), alone);
        model.classify(one, std::span(&batch[i], 1), score);
        CHECK(test::dense_values(alone) == test::dense_values(matrix(slice(states, first, first + alone.extent(0)))));
        CHECK(test::dense_values(score) == test::dense_values(matrix(slice(scores, i, i + 1))));
    }

    ids.back() = (ids.back() + 1) % 50;
    matrix changed(300, 16);
    model.encode(one, std::span(&batch[2], 1), changed);
    CHECK(item(max(abs(changed[0] - states[10]))) > 0);
}

TEST_CASE("an encoder refuses texts and outputs that do not fit") {
    const small_encoder model = random_encoder(0);
    cpu_executor cpu({.threads = 1});
    const std::vector<token> ids(301, 2);
    const auto two = std::span(ids).first(2);
    matrix out(2, 16);
    const auto encode = [&](const encoder_input& text) { model.encode(cpu, std::span(&text, 1), out); };
    CHECK_THROWS_AS(encode({ids}), context_error);
    CHECK_THROWS_AS(encode({std::array{1, 50}}), value_error);
    CHECK_THROWS_AS(encode({two, two}), value_error);
    CHECK_THROWS_AS(encode({two, two.first(1)}), shape_error);
    CHECK_THROWS_AS(encode({two.first(1)}), shape_error);
    CHECK_THROWS_AS(model.classify(cpu, std::array{encoder_input{two}}, out), unsupported_error);
}
