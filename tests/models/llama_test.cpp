#include <doctest/doctest.h>
#include <nn/plain_executor.hpp>
#include <support/allocations.hpp>
#include <support/numbers.hpp>
#include <support/randomised.hpp>

using namespace weft;
using test::randomised;

namespace {

using matrix = tensor<f32, dyn, dyn>;

struct elsewhere : llama_spec {
    using memory = test::inverted_memory;
    using kv = f32;
};

const llama_config every_setting = test::small_llama();

std::vector<token> some_tokens(std::size_t count, std::size_t seed = 1) {
    std::vector<token> tokens(count);
    for (std::size_t i = 0; i < count; ++i) tokens[i] = static_cast<token>((i * i + 7 * seed) % 50);
    return tokens;
}

matrix logits_of(const llama<>& model, std::span<const token> tokens, std::size_t threads = 1, std::size_t chunk = 1000,
                 kv_dtype kv = kv_dtype::float16) {
    cpu_executor cpu({.threads = threads});
    auto state = model.make_state({.kv = kv});
    matrix logits(tokens.size(), model.vocab_size());
    for (std::size_t first = 0; first < tokens.size(); first += chunk) {
        const std::size_t count = std::min(chunk, tokens.size() - first);
        model.forward(cpu, tokens.subspan(first, count), state, slice(logits, first, first + count));
    }
    return logits;
}

}  // namespace

static_assert(language_model<llama<>>);

TEST_CASE("two sequences in one step, on a plain executor in its own memory, match the CPU") {
    const auto model = randomised<f32>(llama<elsewhere>(every_setting));
    test::plain_executor plain;
    const std::array tokens{some_tokens(14, 1), some_tokens(5, 2)};
    std::array states{model.make_state(), model.make_state()};
    model.forward(plain, std::span(tokens[0]).first(9), states[0]);
    basic_tensor<f32, test::inverted_memory, dyn, dyn, dyn> logits(2, 5, 50);
    using one = sequence<llama<elsewhere>::state_type>;
    model.forward(plain, std::array{one{std::span(tokens[0]).last(5), &states[0], logits[0]},
                                    one{tokens[1], &states[1], logits[1]}});

    const auto on_cpu = randomised<f32>(llama<>(every_setting));
    for (std::size_t i = 0; i < 2; ++i) {
        const matrix all = logits_of(on_cpu, tokens[i], 2, 1000, kv_dtype::float32);
        CHECK(test::max_error(slice(all, tokens[i].size() - 5, tokens[i].size()),
                              test::plain_executor::compute(logits[i].as_leaf())) < 2e-5);
        CHECK(states[i].length() == tokens[i].size());
    }
}

TEST_CASE_TEMPLATE("logits have the same bits for any threads, chunks and batch", T, f16, q4_0) {
    const auto model = randomised<T>(llama<>(every_setting));
    const auto tokens = some_tokens(300);
    const matrix whole = logits_of(model, tokens);
    CHECK(test::same_bits(whole, logits_of(model, tokens, 2, 1)));
    CHECK(test::same_bits(whole, logits_of(model, tokens, 5, 7)));

    cpu_executor cpu({.threads = 2});
    std::vector states(70, model.make_state());
    matrix last(states.size(), 50);
    std::vector<sequence<kv_cache>> batch;
    for (std::size_t i = 0; i < states.size(); ++i)
        batch.push_back({std::span(tokens).first(1 + i % 9), &states[i], slice(last, i, i + 1)});
    model.forward(cpu, batch);
    for (std::size_t i = 0; i < states.size(); ++i) CHECK(test::values(last[i]) == test::values(whole[i % 9]));
}

TEST_CASE("a state forks, rewinds and grows, and a failed call leaves it as it was") {
    const auto model = randomised<q4_0>(llama<>(every_setting));
    const auto tokens = some_tokens(20);
    const matrix whole = logits_of(model, tokens);
    cpu_executor cpu({.threads = 1});
    auto state = model.make_state({.context = 500});
    CHECK(state.bytes() == 0);
    model.forward(cpu, std::span(tokens).first(12), state);
    auto fork = state;
    const auto mark = state.mark();
    model.forward(cpu, some_tokens(400, 3), state);
    CHECK(state.bytes() > fork.bytes());
    CHECK_THROWS_WITH_AS(model.forward(cpu, some_tokens(89), state),
                         "the context is full: it holds 412 of at most 500 tokens, and 89 more do not fit",
                         context_error);
    state.rewind(mark);
    CHECK_THROWS_AS(model.forward(cpu, std::array{1, 50}, state), value_error);
    CHECK_THROWS_AS(state.rewind({13}), value_error);
    for (kv_cache* resumed : {&state, &fork}) {
        tensor<f32, dyn> logits;
        model.forward(cpu, std::span(tokens).last(8), *resumed, logits);
        CHECK(test::values(logits) == test::values(whole[19]));
    }
    kv_cache foreign({2, 3, 16, 100});
    CHECK_THROWS_AS(model.forward(cpu, tokens, foreign), shape_error);
}

TEST_CASE("a value that is too large for the cache is an error, and leaves the state as it was") {
    const auto plain = randomised<f32>(llama<>(every_setting));
    auto loud = plain;
    loud.visit([](std::string_view name, auto& member, split /*axis*/) {
        if constexpr (!requires { member.rows(); }) {
            if (name.ends_with("1.input_layernorm.weight")) member = 1e8F;
        }
    });
    const auto tokens = some_tokens(12);
    CHECK(std::isfinite(item(sum(logits_of(loud, tokens, 1, 1000, kv_dtype::float32)))));
    cpu_executor cpu({.threads = 2});
    for (const kv_dtype kv : {kv_dtype::float16, kv_dtype::q8}) {
        auto state = plain.make_state({.kv = kv});
        plain.forward(cpu, std::span(tokens).first(5), state);
        CHECK_THROWS_WITH_AS(loud.forward(cpu, tokens, state), doctest::Contains("too large for the"), value_error);
        tensor<f32, dyn> logits;
        plain.forward(cpu, std::span(tokens).last(7), state, logits);
        const matrix whole = logits_of(plain, tokens, 1, 1000, kv);
        CHECK(test::values(logits) == test::values(whole[11]));
    }
}

TEST_CASE("a block allocates nothing on its second call, evaluates each h once and makes no temporary") {
    const auto block = randomised<q4_0>(llama_block<>(every_setting));
    for (const std::size_t rows : {1U, 100U}) {
        cpu_executor cpu({.threads = 2});
        kv_cache cache({1, 2, 16, 100});
        cache.prepare(rows);
        const std::array sequences{sequence_rows<kv_cache>{&cache, 0, rows, 0}};
        const tensor<i32, dyn> positions(rows);
        matrix x = test::normal(1, rows, 64);
        const std::size_t at_start = test::allocations();
        block.forward(cpu, step<kv_cache>{sequences, positions}, x);
        const cpu_counters first = cpu.counters();
        const std::size_t after_first = test::allocations();
        block.forward(cpu, step<kv_cache>{sequences, positions}, x);
        const std::size_t after_second = test::allocations();
        CHECK(after_first > at_start);
        CHECK(after_second == after_first);
        CHECK(cpu.counters().allocations == first.allocations);
        CHECK(first.product_inputs == 4 * rows);  // of seven products: q, k and v share one, as do gate and up
        CHECK(first.temporaries == 0);
    }
}

TEST_CASE("threads may share a model and an executor") {
    const auto model = randomised<q4_0>(llama<>(every_setting));
    const auto tokens = some_tokens(30);
    cpu_executor cpu({.threads = 2});
    std::vector<tensor<f32, dyn>> logits(4);
    std::vector<std::thread> users;
    users.reserve(logits.size());
    for (auto& mine : logits) {
        users.emplace_back([&] {
            auto state = model.make_state();
            for (const token& next : tokens) model.forward(cpu, {&next, 1}, state, mine);
        });
    }
    for (std::thread& user : users) user.join();
    const matrix whole = logits_of(model, tokens);
    for (const auto& mine : logits) CHECK(test::values(mine) == test::values(whole[29]));
}

namespace {
struct small : llama_spec {
    using weight = q4_0;
    static constexpr std::size_t dim = 576, heads = 9, kv_heads = 3, ffn = 1536;
};
}  // namespace

TEST_CASE("a spec gives a block its shapes, and a config must agree with it") {
    const llama_block<small> block;
    CHECK(block.attention.key.weight.shape() == shape<2>{192, 576});
    std::size_t parameters = 0;
    visit_parameters(block, [&](std::string_view /*name*/, const auto& /*member*/, split /*axis*/) { ++parameters; });
    CHECK(parameters == 9);
    CHECK_THROWS_WITH_AS(llama<small>{every_setting}, "dim is 64, but the spec fixes it at 576", shape_error);
    CHECK_THROWS_AS(llama<>({.dim = 64, .heads = 4, .kv_heads = 3, .ffn = 8}), value_error);
    CHECK_THROWS_AS(llama<>({.dim = 64, .heads = 4, .ffn = 8, .rope = {.theta = 0}}), value_error);
}

TEST_CASE("a width of 384 in groups of 128 is cut between groups, at one place in gate, up and down") {
    for (const share& own : {share{0, 128, 384}, share{128, 256, 384}}) {
        const llama_block<> block({.dim = 256, .heads = 2, .ffn = 384}, 0, {own.first > 0 ? 1U : 0U, 2, 128});
        std::vector<share> parts;
        visit_parameters(block, [&](std::string_view name, const auto& /*member*/, const placement& where) {
            if (name.starts_with("mlp.")) parts.push_back(where.part);
        });
        CHECK(parts == std::vector(3, own));
        CHECK(block.ffn.down.weight.columns() == own.count);
    }
}

TEST_CASE("observers see every linear by name and every cached key, and change no bit") {
    const llama<> model = randomised<f32>(llama<>(every_setting));
    const std::vector<token> tokens = some_tokens(70);
    cpu_executor cpu({.threads = 3});
    std::vector<std::string> names;
    std::vector<double> values;
    std::size_t appends = 0;
    const auto on_linear = [&](const linear_call& call) {
        names.push_back(std::string(call.name) + (call.same_input ? " again" : ""));
        if (call.name.ends_with("v_proj.weight")) values = test::values(call.output);
        if (call.name != "model.layers.1.mlp.gate_proj.weight") return;
        const any_weights unnamed(matrix(embedding(tensor<i32, 2>{0, 95}, model.blocks[1].ffn.gate.weight)));
        matrix two;
        two.on(cpu) = linear(call.input, unnamed);  // a hook may use the executor
        CHECK(two(69, 1) + (*model.blocks[1].ffn.gate.bias)(95) == doctest::Approx(call.output(69, 95)));
    };
    const auto on_cache = [&](std::size_t layer, auto keys, auto cached) {
        CHECK(layer == appends++);
        CHECK(keys.shape() == shape<3>{70, 2, 16});
        CHECK(test::values(cached) == values);
    };
    auto state = model.make_state();
    matrix logits;
    {
        const auto watching = cpu.observe(model, {.linear = on_linear, .cache = on_cache});
        model.forward(cpu, tokens, state, logits);
    }
    model.forward(cpu, tokens, state);
    CHECK(test::same_bits(logits, logits_of(model, tokens)));
    CHECK(appends == 2);
    REQUIRE(names.size() == 2 * 7 + 2);  // the head takes 64 rows at a time
    CHECK(names[0] == "model.layers.0.self_attn.q_proj.weight");
    CHECK(names[2] == "model.layers.0.self_attn.v_proj.weight again");
    CHECK(names[13] == "model.layers.1.mlp.down_proj.weight");
    CHECK(names[15] == "lm_head.weight");

    const auto refusing = cpu.observe(model, {.linear = [](const linear_call& /*call*/) { throw value_error("no"); }});
    CHECK_THROWS_AS(model.forward(cpu, tokens, state), value_error);
    CHECK(state.length() == 140);
}

namespace {
struct own_block {
    std::optional<matrix> w = test::normal(1, 300, 5);
    void visit(auto&& f) { f("w", w, split::none); }
};
}  // namespace

TEST_CASE("observers see a user's own block, plain matrices too") {
    const own_block block;
    const matrix x = test::normal(2, 3, 5);
    cpu_executor cpu({.threads = 2});
    matrix input;
    matrix output;
    matrix y;
    const auto watching = cpu.observe(block, {.linear = [&](const linear_call& call) {
                                          if (call.name == "w") input = call.input, output = call.output;
                                      }});
    y.on(cpu) = 2 * linear(2 * x, *block.w);
    CHECK(test::same_bits(input, matrix(2 * x)));
    CHECK(test::same_bits(y, matrix(2 * output)));
}
