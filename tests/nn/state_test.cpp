// The one state: shared pages, windows, marks, and steps that may not be cut.
#include <doctest/doctest.h>
#include <support/reference.hpp>
#include <support/slotted_model.hpp>

#include <random>
#include <set>
#include <thread>

using namespace weft;
using test::last_logits;
using test::slotted_model;
using test::varied_tokens;

namespace {

constexpr attention_options unwindowed{.causal = true};
constexpr attention_options windowed(std::size_t window) { return {.causal = true, .window = window}; }
constexpr std::size_t page_bytes = 64 * slotted_model::heads * (slotted_model::key_size + 16) * sizeof(float);

/// What the model gives when its state keeps everything, and is fed once.
std::vector<double> from_scratch(const slotted_model& model, std::span<const token> tokens) {
    state_layout slots = model.make_state().layout();
    for (auto& entry : slots.kv) entry.second.window = 0;
    model_state state(slots);
    return last_logits(model, state, tokens);
}

/// Host memory that counts what is done with it.
struct counted_memory : host_memory {
    static inline std::size_t live = 0, copied = 0;

    static void* allocate(std::size_t bytes) {
        live += bytes;
        return host_memory::allocate(bytes);
    }
    static void deallocate(void* start, std::size_t bytes) noexcept {
        live -= bytes;
        host_memory::deallocate(start, bytes);
    }
    static void copy(void* to, const void* from, std::size_t bytes) {
        copied += bytes;
        host_memory::copy(to, from, bytes);
    }
};

void grow(basic_model_state<counted_memory>& state, std::size_t tokens) {
    state.prepare(tokens, 256);
    state.commit(tokens);
}

}  // namespace

TEST_CASE("bytes_at foretells bytes, and values that lie in the keys take none") {
    state_layout slots;
    slots.add(0, kv_slot{2, 8, 8, 70});
    slots.add(1, kv_slot{.heads = 1, .key_size = 48, .value_size = 40, .values_in_keys = true});
    slots.add(2, recurrent_slot{"carried", {5}});
    model_state state(slots);
    for (std::size_t length = 0; length < 300; ++length) {
        REQUIRE(state.bytes() == state.bytes_at(length));
        state.prepare(1);
        state.commit(1);
    }
    slots.kv.erase(0);
    slots.recurrent.clear();
    CHECK(model_state(slots).bytes_at(128) == std::size_t{128} * 48 * sizeof(f16));
}

TEST_CASE("forking a state of 4,096 tokens copies no full page, and its memory goes with its last holder") {
    for (const std::size_t length : {4096U, 4100U}) {
        CAPTURE(length);
        std::optional state = basic_kv_cache<counted_memory>({2, 2, 32, 100'000});
        grow(*state, length);
        const std::size_t page = state->bytes() / detail::divide_up(length, 64);
        const std::size_t before = counted_memory::live;
        counted_memory::copied = 0;
        std::optional fork = state;
        CHECK(counted_memory::live == before);
        CHECK(counted_memory::copied == 0);
        grow(*fork, 100);
        grow(*state, 100);
        CHECK(counted_memory::copied == (length % 64 == 0 ? 0 : page));
        for (std::size_t position = 0; position < length + 100; position += 64)
            CHECK((fork->page_of(1, position) == state->page_of(1, position)) == (position < 4096));

        grow(*fork, 20'000);
        fork.reset();
        CHECK(counted_memory::live < 2 * before);
        state.reset();
        CHECK(counted_memory::live == 0);
    }
}

TEST_CASE("a window's memory stays flat over ten times its length, token by token and in one call") {
    constexpr std::size_t window = 1000;
    state_layout slots;
    slots.add(0, kv_slot{2, 32, 32, window});
    basic_model_state<counted_memory> state(slots);
    for (std::size_t i = 0; i < 2 * window; ++i) grow(state, 1);
    const std::size_t settled = counted_memory::live;
    const std::size_t page = state.layout().kv.at(0).heads * 64 * 64 * sizeof(f16);
    CHECK(settled < (window / 64 + 8) * page);
    for (std::size_t i = 0; i < 8 * window; ++i) grow(state, 1);
    CHECK(counted_memory::live == settled);
    CHECK(state.bytes() <= (window / 64 + 3) * page);

    // A call keeps the window that it started from, in case it fails, and goes round one more and a step.
    grow(state, 10 * window);
    grow(state, 100 * window);
    CHECK(counted_memory::live < settled + (window / 64 + 12) * page);
    CHECK(state.bytes() <= (window / 64 + 3) * page);
}

TEST_CASE("a windowed model gives the bits of a cache that keeps all, and a long call that fails leaves no trace") {
    slotted_model model({windowed(70), unwindowed, windowed(5)}, true);
    const auto tokens = varied_tokens(900);
    const auto right = from_scratch(model, tokens);
    model_state state = model.make_state();
    last_logits(model, state, std::span(tokens).first(150));

    std::vector<std::size_t> steps;
    model.steps = &steps;
    model.fail_at = 3;
    CHECK_THROWS_WITH_AS(last_logits(model, state, varied_tokens(1000, 1)), "this step fails", value_error);
    CHECK(state.length() == 150);
    CHECK(last_logits(model, state, std::span(tokens).subspan(150)) == right);
    CHECK(state.bytes() < (15 + 4 + 3) * page_bytes + 1000);
}

TEST_CASE("any order of feeding, forking, marking and rewinding gives the bits of feeding once") {
    for (const bool shifts : {false, true}) {
        const slotted_model model({windowed(20), windowed(3)}, shifts);
        struct branch {
            model_state state;
            std::vector<token> tokens{};
            std::vector<model_state::mark_type> marks{};
        };
        std::vector<branch> branches(2, {model.make_state()});
        std::mt19937 random(shifts ? 1 : 2);
        std::set<bool> reached;
        for (std::size_t turn = 0; turn < 45; ++turn) {
            CAPTURE(turn);
            branch& one = branches[random() % 2];
            const std::size_t choice = random() % 5;
            if (choice == 0) one = branches[random() % 2];
            if (choice == 1) one.marks.push_back(one.state.mark());
            if (choice == 2 && !one.marks.empty()) one.state.rewind(one.marks[random() % one.marks.size()]);
            if (choice == 3) {
                const auto mark = one.state.mark_at(random() % (one.state.length() + 1));
                reached.insert(mark.has_value());
                if (mark) one.state.rewind(*mark);
            }
            if (choice == 4 && one.state.length() > 250) one.state.reset();
            one.tokens.resize(one.state.length());
            std::erase_if(one.marks, [&](const auto& mark) { return mark.length > one.state.length(); });
            const auto more = varied_tokens(1 + random() % 70, turn);
            one.tokens.insert(one.tokens.end(), more.begin(), more.end());
            REQUIRE(last_logits(model, one.state, more) == from_scratch(model, one.tokens));
        }
        CHECK(reached == (shifts ? std::set{false} : std::set{false, true}));
    }
}

TEST_CASE("a window can take back its last 64 tokens, and further only to a mark") {
    const slotted_model model({windowed(10)});
    const auto tokens = varied_tokens(400);
    model_state state = model.make_state();
    CHECK(state.rewind_reach() == 64);
    CHECK(model.make_state({.context = 10}).rewind_reach() > 10'000);
    last_logits(model, state, std::span(tokens).first(100));
    const auto mark = state.mark();
    for (const token& next : std::span(tokens).subspan(100)) {
        last_logits(model, state, {&next, 1});
        REQUIRE(state.mark_at(state.length() - 64));
    }
    CHECK_FALSE(state.mark_at(100));
    CHECK_FALSE(state.rewind_to(100));
    CHECK_THROWS_AS(state.rewind({100}), value_error);
    CHECK_THROWS_AS(state.rewind(slotted_model({windowed(11)}).make_state().mark()), value_error);
    CHECK(state.length() == 400);
    state.rewind(mark);
    CHECK(last_logits(model, state, std::span(tokens).subspan(100, 2)) ==
          from_scratch(model, std::span(tokens).first(102)));
}

TEST_CASE("forks of one state go on in their own threads") {
    const slotted_model model({windowed(30), unwindowed}, true);
    const auto opening = varied_tokens(100);
    model_state shared = model.make_state();
    last_logits(model, shared, opening);
    std::vector<std::vector<double>> got(3);
    std::vector<std::thread> users;
    users.reserve(got.size());
    for (std::size_t i = 0; i < got.size(); ++i) {
        users.emplace_back([&, i, own = shared]() mutable {
            for (int round = 0; round < 3; ++round) {
                model_state fork = own;
                got[i] = last_logits(model, fork, varied_tokens(150, i));
            }
        });
    }
    shared.reset();
    last_logits(model, shared, varied_tokens(200, 9));
    for (std::thread& user : users) user.join();
    for (std::size_t i = 0; i < got.size(); ++i) {
        std::vector<token> all = opening;
        for (const token id : varied_tokens(150, i)) all.push_back(id);
        CHECK(got[i] == from_scratch(model, all));
    }
}

TEST_CASE("a model that is not causal is never cut inside a sequence, whether or not it says so") {
    constexpr std::size_t length = 300;
    const auto tokens = varied_tokens(length);
    slotted_model model({attention_options{}});

    // The first token's logits in float64: it attends to all 300.
    const std::vector<double> table = test::values(model.table);
    const auto part = [&](token id, std::size_t head, std::size_t first, std::size_t end) {
        const double* start = &table[static_cast<std::size_t>(id) * slotted_model::dim + head * 8];
        return std::vector<double>(start + first, start + end);
    };
    std::vector<double> x;
    for (std::size_t head = 0; head < 2; ++head) {
        std::vector<double> keys;
        std::vector<double> values;
        for (const token id : tokens) {
            std::ranges::copy(part(id, head, 0, 8), std::back_inserter(keys));
            std::ranges::copy(part(id, head, 4, 8), std::back_inserter(values));
        }
        std::vector<double> own = part(tokens[0], head, 0, 8);
        const auto mixed = test::reference::attend(own, keys, values, 0, false, 0, 1 / std::sqrt(8.0));
        for (std::size_t i = 0; i < 4; ++i) own[i] -= mixed[i];
        std::ranges::copy(own, std::back_inserter(x));
    }
    const auto right = test::reference::linear(x, table, slotted_model::dim);

    cpu_executor cpu({.threads = 2});
    std::vector<std::size_t> steps;
    model.steps = &steps;
    for (const bool says_causal : {true, false}) {
        model.says_causal = says_causal;
        std::vector states(4, model.make_state());
        CHECK(states[0].is_causal() == says_causal);
        tensor<f32, dyn, dyn> logits(length, slotted_model::vocab);
        using one = sequence<model_state>;
        steps.clear();
        model.forward(
            cpu, std::array{one{std::span(tokens).first(256), &states[0]}, one{std::span(tokens).first(9), &states[1]},
                            one{tokens, &states[2], logits}, one{std::span(tokens).first(5), &states[3]}});
        CHECK(steps == std::vector<std::size_t>{256, 9, 300, 5});
        CHECK(test::max_error(logits[0], right) < 1e-5);
        CHECK(states[2].length() == length);
        CHECK_FALSE(states[2].is_causal());
    }
}

TEST_CASE("a state refuses slots that make no sense, and a model or attention that needs others") {
    const auto with = [](const auto&... slots) {
        state_layout layout;
        (layout.add(1, slots), ...);
        return model_state(layout);
    };
    const kv_slot keys{2, 8, 4, 5};
    const recurrent_slot last{"last", {2, 3}};
    CHECK(test::values(with(keys, recurrent_slot{"a", {1}, {7}}, last).values()) ==
          std::vector<double>{7, 0, 0, 0, 0, 0, 0});
    CHECK_THROWS_AS(with(keys, keys), value_error);
    CHECK_THROWS_AS(with(kv_slot{0, 8, 8}), value_error);
    CHECK_THROWS_WITH_AS(with(last, last), "state: the slot \"last\" of layer 1 was added twice", value_error);
    CHECK_THROWS_AS(with(keys, recurrent_slot{"values", {1}}), value_error);
    CHECK_THROWS_AS(with(recurrent_slot{"a", {2, 0}}), value_error);
    CHECK_THROWS_AS(with(recurrent_slot{"a", {2}, {1}}), value_error);
    CHECK_THROWS_AS(with(recurrent_slot{"a", {1}, {-test::infinity}}), value_error);
    CHECK_THROWS_AS(with(keys, last).restore(tensor<f32, dyn>(6), 3), value_error);

    CHECK_NOTHROW(with(kv_slot{2, 8, 4}).check_fits(with(keys).layout()));
    CHECK_THROWS_AS(with(keys).check_fits(with(kv_slot{2, 8, 4}).layout()), shape_error);
    CHECK_THROWS_AS(with(keys).check_fits(with(keys, last).layout()), shape_error);
    CHECK_THROWS_AS(with(last).check_fits(with(recurrent_slot{"last", {6}}).layout()), shape_error);

    model_state narrow = slotted_model({windowed(5)}).make_state();
    const auto tokens = varied_tokens(3);
    CHECK_THROWS_WITH_AS(last_logits(slotted_model({unwindowed}), narrow, tokens),
                         doctest::Contains("a window of only 5"), value_error);
    CHECK_THROWS_WITH_AS(last_logits(slotted_model({windowed(5)}, true), narrow, tokens),
                         "state: layer 0 has no recurrent slot \"last\"", shape_error);
}
