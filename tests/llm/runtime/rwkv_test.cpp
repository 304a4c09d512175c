// RWKV models and their state: the same bits, constant memory, and a trained model built from the public blocks.
#include <weft/io/pth.hpp>
#include <weft/llm/runtime/loading/load.hpp>
#include <weft/weft.hpp>

#include <doctest/doctest.h>

#include <support/allocations.hpp>
#include <support/files.hpp>
#include <support/numbers.hpp>

#include <algorithm>
#include <string>
#include <vector>

using namespace weft;

namespace {

using matrix = tensor<f32, dyn, dyn>;
using enum rwkv_version;
constexpr std::array versions{v4, v5_1, v5_2, v6, v7};

rwkv_config small_config(rwkv_version which, std::size_t dim = 60) {
    return {.version = which,
            .dim = dim,
            .head_size = dim / 3,
            .ffn = 40,
            .layers = 2,
            .vocab = 23,
            .mix_rank = 5,
            .decay_rank = 7,
            .rate_rank = 9,
            .value_rank = 3,
            .gate_rank = 11};
}

/// `key_scale` is about the size of the time mix's keys.
template <class Spec = rwkv_spec>
rwkv<Spec> random_model(const rwkv_config& config, float key_scale = 1) {
    rwkv<Spec> model(config);
    std::uint64_t seed = 0;
    model.visit([&]<class Member>(std::string_view name, Member& member, split /*axis*/) {
        if constexpr (requires { member.columns(); }) {
            const float scale = name.ends_with("att.key.weight") ? key_scale : 1;
            matrix values = test::normal(++seed, member.rows(), member.columns());
            values *= scale / std::sqrt(static_cast<float>(member.columns()));
            member = Member(values);
        } else {
            test::fill_normal({member.data(), member.size()}, ++seed);
            member = sigmoid(member);
        }
    });
    return model;
}

std::vector<token> some_tokens(std::size_t count) {
    std::vector<token> tokens(count);
    for (std::size_t i = 0; i < count; ++i) tokens[i] = static_cast<token>((i * i + i / 7) % 23);
    return tokens;
}

bool same_state(const rwkv_state& a, const rwkv_state& b) {
    return a.length() == b.length() && test::same_bits(eval(a.values()), eval(b.values()));
}

/// Two RWKV-7 blocks, with a bias between the halves of each, and no norm after the embedding.
struct digit_reverser : language_model_base<digit_reverser, rwkv_state> {
    static constexpr rwkv_config config{.version = v7,
                                        .dim = 32,
                                        .head_size = 16,
                                        .layers = 2,
                                        .vocab = 12,
                                        .decay_rank = 8,
                                        .rate_rank = 8,
                                        .value_rank = 8,
                                        .gate_rank = 8};
    weights<f32, 12, 32> embeddings, head;
    std::array<rwkv7_block<>, 2> blocks{rwkv7_block<>(config, 0), rwkv7_block<>(config, 1)};
    std::array<tensor<f32, 32>, 2> middle_bias;
    tensor<f32, 32> gain, bias;
    tensor<f32, 12> head_bias;

    static std::size_t vocab_size() { return 12; }
    static std::size_t width() { return 32; }
    static void check_state(const rwkv_state& /*state*/) {}

    void hidden_states(cpu_executor& cpu, const auto& step, const auto& ids, view<f32, dyn, dyn> x) const {
        auto first_values = cpu.scratch<f32, dyn, dyn>(x.extent(0), 32);
        x.on(cpu) = embedding(ids, embeddings);
        for (const auto& block : blocks) {
            block.mix_time(cpu, step, x, first_values);
            x.on(cpu) += middle_bias[block.layer];
            block.mix_channels(cpu, step, x);
        }
    }
    [[nodiscard]] auto logits(const expression auto& x) const {
        return linear(layer_norm(x, gain, bias), head, head_bias);
    }

    void visit(auto&& f) {
        f("e.weight", embeddings, split::none), f("o.weight", head, split::none), f("o.bias", head_bias, split::none);
        f("lno.weight", gain, split::none), f("lno.bias", bias, split::none);
        for (auto& block : blocks) {
            const std::string n = std::to_string(block.layer + 1);
            f("rosa" + n + ".o.bias", middle_bias[block.layer], split::none);
            block.visit([&](std::string_view name, auto& member, split axis) {
                const std::string part = name.starts_with("att")   ? "rwkv" + n
                                         : name.starts_with("ffn") ? "ffn" + n
                                                                   : "ln" + n + (name.starts_with("ln1") ? 'a' : 'b');
                f(part + std::string(name.substr(3)), member, axis);
            });
        }
    }
};

struct fixed_seven : rwkv_spec {
    using weight = f32;
    using low_rank_weight = f32;
    static constexpr auto version = v7;
    static constexpr std::size_t dim = 64, head_size = 64, ffn = 256, layers = 12, vocab = 256;
};

}  // namespace

TEST_CASE("RWKV gives the same bits for a sequence, single steps and a batch") {
    const auto tokens = some_tokens(600);  // more than two steps' worth
    for (const rwkv_version which : versions) {
        CAPTURE(name_of(which));
        const auto model = random_model(small_config(which));
        cpu_executor one({.threads = 1});
        cpu_executor three({.threads = 3});
        auto state = model.make_state();
        matrix whole;
        model.forward(one, tokens, state, whole);

        auto stepped = model.make_state();
        matrix logits(600, 23);
        for (std::size_t t = 0; t < 600; ++t) model.forward(three, std::span(tokens).subspan(t, 1), stepped, logits[t]);
        CHECK(test::same_bits(logits, whole));
        CHECK(same_state(stepped, state));

        std::vector states(3, model.make_state());
        model.forward(one, std::span(tokens).first(5), states[2]);
        logits = 0;
        model.forward(
            three, std::array{sequence<rwkv_state>{std::span(tokens).first(5), &states[0], slice(logits, 0, 5)},
                              sequence<rwkv_state>{{}, &states[1]},
                              sequence<rwkv_state>{std::span(tokens).subspan(5), &states[2], slice(logits, 5, 600)}});
        CHECK(test::same_bits(logits, whole));
        CHECK(same_state(states[1], model.make_state()));
        CHECK(same_state(states[2], state));
    }
}

TEST_CASE("an RWKV state forks, rewinds, resets and goes through flat floats") {
    const auto tokens = some_tokens(9);
    cpu_executor cpu({.threads = 1});
    for (const rwkv_version which : versions) {
        CAPTURE(name_of(which));
        const auto model = random_model(small_config(which));
        auto state = model.make_state();
        model.forward(cpu, tokens, state);
        auto fork = state;
        auto restored = model.make_state();
        restored.restore(state.values(), state.length());
        const auto mark = state.mark();
        model.forward(cpu, tokens, state);
        CHECK_THROWS_AS(fork.rewind(state.mark()), value_error);
        model.forward(cpu, tokens, fork);
        model.forward(cpu, tokens, restored);
        CHECK(same_state(fork, state));
        CHECK(same_state(restored, state));

        state.rewind(mark);
        CHECK_FALSE(same_state(state, fork));
        model.forward(cpu, tokens, state);
        CHECK(same_state(state, fork));
        state.reset();
        CHECK(same_state(state, model.make_state()));
        CHECK_THROWS_AS(state.restore(slice(fork.values(), 0, 5), 1), shape_error);
    }
}

TEST_CASE("an RWKV state is in rwkv.cpp's order") {
    const auto model = random_model(small_config(v4));
    auto state = model.make_state();
    std::vector<double> fresh(600);
    for (const std::size_t layer : {0U, 1U}) std::fill_n(&fresh[layer * 300 + 240], 60, -1e30F);
    CHECK(test::values(state.values()) == fresh);

    // After one token, the numerator is v, the denominator 1 and the exponent k.
    cpu_executor cpu({.threads = 1});
    model.forward(cpu, std::array{token{3}}, state);
    const auto& block = std::get<rwkv4_block<>>(model.blocks[0].block);
    const auto parts = reshape(state.values(), 10, 60);
    const auto x = eval(block.time_norm(model.input(embedding(tensor<i32, 1>{3}, model.embeddings))));
    CHECK(test::values(parts[1]) == test::values(x));
    CHECK(test::max_error(parts[2], test::values(linear(x * block.time_mix.mix_v, block.time_mix.w_v))) < 1e-5);
    CHECK(test::values(parts[3]) == std::vector<double>(60, 1));
    CHECK(test::max_error(parts[4], test::values(linear(x * block.time_mix.mix_k, block.time_mix.w_k))) < 1e-5);
    CHECK(rwkv<>(small_config(v7)).make_state().values().size() == 2 * (2 + 20) * 60);
}

TEST_CASE("an RWKV pass that throws leaves the state as it was") {
    auto model = random_model(small_config(v7));
    cpu_executor cpu({.threads = 1});
    auto state = model.make_state({.context = 400});
    model.forward(cpu, some_tokens(5), state);
    auto before = state;
    CHECK_THROWS_AS(model.forward(cpu, some_tokens(396), state), context_error);
    CHECK_THROWS_AS(model.forward(cpu, std::array{token{1}, token{23}}, state), value_error);
    model.head.emplace(23, 60);  // with no values, so it throws after every layer has run
    tensor<f32, dyn> logits;
    CHECK_THROWS_AS(model.forward(cpu, some_tokens(300), state, logits), value_error);
    CHECK(same_state(state, before));
    model.forward(cpu, some_tokens(3), state);
    model.forward(cpu, some_tokens(3), before);
    CHECK(same_state(state, before));
}

TEST_CASE("RWKV refuses another model's state, and settings that do not fit") {
    cpu_executor cpu({.threads = 1});
    auto state = rwkv<>(small_config(v6)).make_state();  // of the same size as version 7's
    CHECK_THROWS_AS(random_model(small_config(v7)).forward(cpu, some_tokens(1), state), shape_error);
    CHECK_THROWS_AS(random_model(small_config(v6, 30)).forward(cpu, some_tokens(1), state), shape_error);
    CHECK_THROWS_WITH_AS(rwkv<>({.dim = 64}), "rwkv: version is any, but it must be 4, 5.1, 5.2, 6 or 7", value_error);
    CHECK_THROWS_WITH_AS(rwkv<>({.version = v7, .dim = 96}), "rwkv: dim is 96, which is no multiple of head_size, 64",
                         value_error);
    CHECK_THROWS_AS(rwkv4_block<>(small_config(v7)), value_error);
}

TEST_CASE("100,000 tokens with keys past 100 give finite logits, and allocate nothing") {
    const auto tokens = some_tokens(1000);
    for (const rwkv_version which : versions) {
        CAPTURE(name_of(which));
        const auto model = random_model(small_config(which, 24), 100);
        cpu_executor cpu({.threads = 1});
        auto state = model.make_state();
        matrix logits(1000, 23);
        model.forward(cpu, tokens, state, logits);
        if (which == v4) CHECK(item(max(state.values())) > 100);
        const std::size_t bytes = state.bytes();
        const std::size_t allocations = test::allocations();
        bool finite = true;
        while (state.length() < 100000) {
            model.forward(cpu, tokens, state, logits);
            finite = finite && std::all_of(logits.data(), logits.data() + logits.size(),
                                           [](float x) { return std::isfinite(x); });
        }
        model.forward(cpu, std::span(tokens).first(1), state, logits[0]);
        CHECK(test::allocations() == allocations);
        CHECK(finite);
        CHECK(state.bytes() == bytes);
    }
}

TEST_CASE("a static RWKV spec gives the run-time model's bits, and refuses another version") {
    const auto seven = test::shared_file("data/rwkv/tiny-rwkv-7v0-834K-FP32.bin");
    const auto six = test::shared_file("data/rwkv/tiny-rwkv-6v0-1m-FP32.bin");
    if (!seven || !six) return;
    cpu_executor cpu({.threads = 1});
    const auto run = [&](const auto& model) {
        auto state = model.make_state();
        matrix logits;
        model.forward(cpu, some_tokens(5), state, logits);
        return logits;
    };
    CHECK(test::same_bits(run(load<rwkv<fixed_seven>>(*seven)), run(load<rwkv<>, dtype_list<f32>>(*seven))));
    const std::string why = six->string() + ": rwkv: version is 6, but the spec fixes it at 7";
    CHECK_THROWS_WITH_AS(load<rwkv<fixed_seven>>(*six), why.c_str(), shape_error);
}

TEST_CASE("trained RWKV-7 blocks reverse numbers of 1 to 60 digits") {
    const auto path = test::shared_file("data/rwkv/260123_reverse_L2_only_rwkv7.pth");
    if (!path) return;
    CHECK_THROWS_AS((load<rwkv<>, dtype_list<f32>>(*path)), unsupported_error);

    digit_reverser model;
    const auto find = [](const tensor_file& file, std::string_view name) {
        parameter_source source{file.at(name)};
        source.transposed = name.ends_with('1') || name.ends_with('2');
        if (name.ends_with("r_k")) source.stored_shape = {2, 16};
        return source;
    };
    const auto unused = [](std::string_view name) {
        return name.starts_with("rosa") || name.starts_with("rwkv1.v") || name.substr(3).starts_with("c.");
    };
    load_parameters<dtype_list<f32>>(model, read_pth(*path), {}, {find, unused});

    constexpr token comma = 10;
    constexpr token end = 11;
    cpu_executor cpu({.threads = 1});
    std::uint32_t random = 1;
    for (std::size_t digits = 1; digits <= 60; ++digits) {
        std::vector<token> tokens;
        while (tokens.size() < digits) {
            random = random * 1664525U + 1013904223U;
            if (const auto digit = static_cast<token>((random >> 16) % 10); digit > 0 || !tokens.empty())
                tokens.push_back(digit);
        }
        std::vector<token> expected = tokens;
        expected.push_back(comma);
        expected.insert(expected.end(), tokens.rbegin(), tokens.rend());
        expected.push_back(end);

        tokens.push_back(comma);
        rwkv_state state(rwkv_state_config::of(digit_reverser::config));
        tensor<f32, 12> logits;
        while (tokens.size() < expected.size()) {
            model.forward(cpu, std::span(tokens).subspan(state.length()), state, logits);
            tokens.push_back(static_cast<token>(std::max_element(logits.data(), logits.data() + 12) - logits.data()));
        }
        CAPTURE(digits);
        CHECK(tokens == expected);
    }
}
