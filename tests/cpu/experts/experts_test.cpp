#include <doctest/doctest.h>
#include <support/allocations.hpp>
#include <support/experts_reference.hpp>
#include <support/numbers.hpp>

#include <map>

using namespace weft;
using test::max_error;
using test::normal;
using test::values;
namespace reference = test::reference;

namespace {

/// A user's dtype: the upper half of a float's bits, and then a byte more.
struct three_bytes {
    std::array<std::uint8_t, 3> bytes;
};

}  // namespace

template <>
struct weft::dtype_traits<three_bytes> {
    static constexpr std::string_view name = "three_bytes";
    static constexpr float to_float(three_bytes x) {
        return std::bit_cast<float>(std::array<std::uint8_t, 4>{0, x.bytes[0], x.bytes[1], x.bytes[2]});
    }
    static constexpr three_bytes from_float(float x) {
        const auto all = std::bit_cast<std::array<std::uint8_t, 4>>(x);
        return {{all[1], all[2], all[3]}};
    }
};

namespace {

using list = std::vector<double>;
using matrix = tensor<f32, dyn, dyn>;
using cube = tensor<f32, dyn, dyn, dyn>;
using choice_table = tensor<i32, dyn, dyn>;
using any_stack = stacked_weights<any_dtype, dyn, dyn>;

/// The same weights, for inputs that come in the opposite order.
any_weights with_reversed_inputs(const any_weights& w) {
    detail::weight_storage storage = w.storage();
    detail::column_order order(w.columns());
    std::iota(order.rbegin(), order.rend(), 0);
    storage.order = std::make_shared<const detail::column_order>(order);
    return any_weights(storage);
}

/// Neighbours differ in dtype, and one has its columns in another order.
any_stack mixed_stack(std::size_t outputs, std::size_t inputs, std::size_t seed) {
    any_stack stack(7, outputs, inputs);
    for (std::size_t e = 0; e < stack.size(); ++e) {
        const matrix w = normal(100 * seed + e, outputs, inputs);
        const std::size_t kind = (e + seed / 2) % 5;
        if (kind == 0) stack[e] = weights<q4_0, dyn, dyn>(w);
        if (kind == 1) stack[e] = weights<q8_0, dyn, dyn>(w);
        if (kind == 2) stack[e] = weights<f32, dyn, dyn>(w);
        if (kind == 3) stack[e] = weights<three_bytes, dyn, dyn>(w);
        if (kind == 4) stack[e] = with_reversed_inputs(weights<q4_0, dyn, dyn>(w));
    }
    return stack;
}

/// Each expert's rows in the first stack, and then in the second.
std::vector<list> decoded(const any_stack& first, const any_stack& second) {
    std::vector<list> experts(first.size());
    for (const any_stack* stack : {&first, &second}) {
        tensor<i32, dyn> rows(stack->rows());
        std::iota(rows.data(), rows.data() + rows.size(), 0);
        for (std::size_t e = 0; e < experts.size(); ++e)
            for (const double value : values(embedding(rows, (*stack)[e]))) experts[e].push_back(value);
    }
    return experts;
}

struct two_stacks {
    any_stack gate = mixed_stack(70, 64, 1), up = mixed_stack(19, 64, 2);

    void visit(auto&& f) {
        for (std::size_t e = 0; e < gate.size(); ++e) {
            f(std::string_view(detail::message("gate.", e)), gate[e], split::none);
            f(std::string_view(detail::message("up.", e)), up[e], split::none);
        }
    }
};

/// The rows of x, [rows * k, n] or [rows, n], for the picks of one expert among those from `first` on.
list rows_that_chose(const list& x, std::size_t n, const choice_table& choices, i32 expert, std::size_t first = 0) {
    list rows;
    for (std::size_t pick = first; pick < choices.size(); ++pick)
        if (choices.data()[pick] == expert)
            for (const double value : reference::part(x, pick * (x.size() / n) / choices.size(), n))
                rows.push_back(value);
    return rows;
}

}  // namespace

TEST_CASE("top_k matches a stable sort at every length up to three vectors, with ties, infinities and NaN") {
    cpu_executor cpu({.threads = 2});
    for (std::size_t n = 1; n <= 50; ++n) {
        matrix x = normal(n, 4, n);
        for (std::size_t i = 0; i < n; ++i) {
            x(1, i) = std::round(x(1, i));  // with zeros of both signs
            if (i % 7 == 3) x(2, i) = i % 2 == 0 ? test::not_a_number : -test::not_a_number;
            x(3, i) = i % 19 == 18 ? test::infinity : -test::infinity;
        }
        for (const std::size_t k : {std::size_t{1}, (n + 3) / 4, n}) {
            CAPTURE(n);
            CAPTURE(k);
            const auto best = top_k(x, k);
            const choice_table indices = eval(cpu, best.indices);
            const matrix greatest = eval(cpu, best.values);
            REQUIRE(values(indices) == reference::top_k_indices(values(x), n, k));
            matrix right(4, k);
            for (std::size_t i = 0; i < right.size(); ++i) right.data()[i] = x(i / k, indices.data()[i]);
            CHECK(test::same_bits(greatest, right));
        }
    }
}

TEST_CASE("top_k takes an expression, feeds another, and may overwrite its input") {
    matrix x{{1, 4, 2}, {9, 7, 8}};
    const auto [greatest, indices] = top_k(-x, 2);
    CHECK(values(greatest + indices) == list{-1, 0, -6, -6});
    CHECK(top_k(x, 0).values.shape() == shape<2>{2, 0});
    x = top_k(x, 3).values;
    CHECK(values(x) == list{4, 2, 1, 9, 8, 7});
    CHECK_THROWS_WITH_AS(top_k(x, 4), "top_k: the input is [2, 3], but axis 1 must have at least 4 elements",
                         shape_error);
}

TEST_CASE("routed_linear matches float64, with an input for each row or for each choice") {
    const two_stacks w;
    const std::vector<list> experts = decoded(w.gate, w.up);
    cpu_executor cpu({.threads = 2, .activations = activation_dtype::float32});
    for (const std::size_t rows : {1U, 5U, 70U}) {
        CAPTURE(rows);
        const choice_table choices = test::uneven_choices(rows, 3, 7);
        const matrix x = normal(1, rows, 64);
        CHECK(max_error(eval(cpu, routed_linear(x, choices, w.gate, w.up)),
                        reference::routed_linear(values(x), values(choices), experts, 64)) < 1e-5);
        const cube each = normal(2, rows, 3, 64);
        CHECK(max_error(eval(cpu, routed_linear(each, choices, w.gate, w.up)),
                        reference::routed_linear(values(each), values(choices), experts, 64)) < 1e-5);
    }
}

TEST_CASE("a routed row has the bits of linear on that row alone, whatever the batch and the threads") {
    const any_stack gate = mixed_stack(1100, 32, 1);  // wider than any task
    const any_stack up = mixed_stack(19, 32, 2);
    const choice_table choices = test::uneven_choices(67, 2, 7);
    const matrix x = normal(1, 67, 32);
    cube right(67, 2, 1119);
    for (std::size_t row = 0; row < 67; ++row) {
        for (std::size_t j = 0; j < 2; ++j) {
            const auto e = static_cast<std::size_t>(choices(row, j));
            right[row][j] = concat(linear(x[row], gate[e]), linear(x[row], up[e]));
        }
    }
    for (const auto& [threads, chunk] : {std::pair{1U, 67U}, {3U, 67U}, {1U, 1U}, {4U, 6U}}) {
        cpu_executor cpu({.threads = threads});
        cube got(right.shape());
        for (std::size_t first = 0; first < 67; first += chunk) {
            const std::size_t end = std::min<std::size_t>(67, first + chunk);
            slice(got, first, end).on(cpu) = routed_linear(slice(x, first, end), slice(choices, first, end), gate, up);
        }
        CHECK(test::same_bits(got, right));
    }
}

TEST_CASE("routing with biases is one expression, and adds a row's results in the order of its choices") {
    const stacked_weights<f32, 2, 1> w(cube{{{1e8F}, {1}}, {{-1e8F}, {2}}, {{0.5F}, {4}}, {{7}, {8}}});
    const matrix bias{{0, 0}, {0, 0}, {0.5F, 0}, {0, 0}};
    const matrix logits{{3, 2, 1, 0}, {2, 1, 3, 0}};
    const choice_table choices = top_k(logits, 3).indices;
    const matrix x{{1}, {1}};
    CHECK(values(sum<1>(routed_linear(x, top_k(logits, 3).indices, w) + embedding(choices, bias))) == list{1, 7, 0, 7});
}

TEST_CASE("routed_linear evaluates each input row once, and allocates nothing whatever is chosen") {
    const stacked_weights<q4_0, dyn, dyn> w(normal(1, 6, 40, 64));
    const matrix x = normal(2, 20, 64);
    choice_table choices(20, 3);
    cube y(20, 3, 80);
    cpu_executor cpu({.threads = 2});
    const auto product = routed_linear(x, choices, w, w);
    y.on(cpu) = product;
    choices = test::uneven_choices(20, 3, 6);
    const choice_table others = test::uneven_choices(20, 3, 4);
    const cpu_counters before = cpu.counters();
    const std::size_t allocations = test::allocations();
    y.on(cpu) = routed_linear(x, choices, w, w);
    y.on(cpu) = routed_linear(x, others, w, w);
    CHECK(test::allocations() == allocations);
    CHECK(cpu.counters().scratch_bytes == before.scratch_bytes);
    CHECK(cpu.counters().product_inputs - before.product_inputs == 2 * 20);
}

TEST_CASE("routed_linear takes empty axes, and refuses what does not fit") {
    any_stack w(normal(1, 3, 5, 8));
    const matrix x = normal(2, 2, 8);
    CHECK(eval(routed_linear(x, choice_table(2, 0), w)).shape() == shape<3>{2, 0, 5});
    const any_stack no_inputs(cube(3, 2, 0));
    CHECK(values(routed_linear(matrix(1, 0), choice_table(1, 1), no_inputs)) == list{0, 0});

    const any_stack fewer(normal(1, 2, 5, 8));
    const any_stack none(0, 5, 8);
    const choice_table zeros(2, 1);
    CHECK_THROWS_AS(routed_linear(x, choice_table(3, 1), w), shape_error);
    CHECK_THROWS_AS(routed_linear(cube(2, 2, 8), zeros, w), shape_error);
    CHECK_THROWS_AS(routed_linear(matrix(2, 9), zeros, w), shape_error);
    CHECK_THROWS_AS(routed_linear(x, zeros, w, fewer), shape_error);
    CHECK_THROWS_AS(routed_linear(x, zeros, none), shape_error);
    CHECK_THROWS_AS(static_cast<void>(w[3]), shape_error);
    const auto run = [&](i32 choice) { eval(routed_linear(x, choice_table{{0}, {choice}}, w)); };
    CHECK_THROWS_WITH_AS(run(3), "routed_linear: choice 3 at index 1 is not one of the 3 experts", value_error);
    CHECK_THROWS_AS(run(-1), value_error);
    w[1] = any_weights(5, 8);
    CHECK_THROWS_WITH_AS(run(1), "routed_linear: matrix 1 of the stack has no values yet", value_error);
    w[1] = any_weights(matrix(6, 8));
    CHECK_THROWS_WITH_AS(run(1), "routed_linear: matrix 1 is [6, 8], but its stack is [3, 5, 8]", shape_error);
}

TEST_CASE("an observer sees each chosen expert under its own name with its own rows, and changes no bit") {
    const two_stacks w;
    const choice_table choices = test::uneven_choices(9, 3, 7);
    const matrix x = normal(1, 9, 64);
    cpu_executor cpu({.threads = 2});
    const cube unseen = eval(cpu, routed_linear(x, choices, w.gate, w.up));
    std::map<std::string, std::pair<list, list>> seen;
    const auto watching = cpu.observe(w, {.linear = [&](const linear_call& call) {
                                          CHECK(call.same_input == call.name.starts_with("up"));
                                          for (std::size_t t = 0; t < call.input.extent(0); ++t)
                                              CHECK(call.input(t, 0) == x(call.rows[t], 0));
                                          const std::pair both{values(call.input), values(call.output)};
                                          CHECK(seen.emplace(call.name, both).second);
                                      }});
    CHECK(test::same_bits(eval(cpu, routed_linear(x, choices, w.gate, w.up)), unseen));
    CHECK_FALSE(seen.contains("gate.6"));
    for (i32 e = 0; e < 7; ++e) {
        CAPTURE(e);
        const list input = rows_that_chose(values(x), 64, choices, e);
        const list gated = rows_that_chose(values(slice<2>(unseen, 0, 70)), 70, choices, e);
        const list raised = rows_that_chose(values(slice<2>(unseen, 70, 89)), 19, choices, e);
        CHECK((seen[detail::message("gate.", e)] == std::pair(input, gated)));
        CHECK((seen[detail::message("up.", e)] == std::pair(input, raised)));
    }
}

TEST_CASE("stand-ins serve the second half of the rows, and see a token's first run only if that chose alike") {
    // Tokens choose {0, 1} in the first half. In the second, even ones choose {1, 0}, and odd ones {2, 0}.
    const any_stack w(cube{{{1}}, {{2}}, {{3}}, {{4}}});
    choice_table choices(128, 2);
    cube x(128, 2, 1);
    std::iota(x.data(), x.data() + x.size(), 0.0F);
    for (std::size_t token = 0; token < 64; ++token) {
        choices(token, 1) = 1;
        choices(64 + token, 0) = token % 2 == 0 ? 1 : 2;
    }
    cpu_executor cpu({.threads = 1, .activations = activation_dtype::float32});
    const auto watching = cpu.observe(two_stacks{}, {});
    std::vector<list> asked;
    detail::executor_access(cpu)->stand_in = [&](const detail::stand_in_request& product) {
        CHECK(product.is_expert);
        CHECK(product.address == w[asked.size()].storage().data.get());
        asked.push_back(values(product.input));
        return asked.size() == 3 ? detail::weight_storage{} : any_weights(matrix{{-1}}).storage();
    };
    const cube y = eval(cpu, routed_linear(x, choices, w));
    REQUIRE(asked.size() == 4);
    CHECK((std::array{asked[0].size(), asked[1].size(), asked[2].size(), asked[3].size()} ==
           std::array<std::size_t, 4>{128, 64, 64, 0}));
    CHECK(list{asked[0][1], asked[0][65], asked[1][1], asked[1][33], asked[2][0], asked[2][32]} ==
          list{2, 131, 5, 132, 130, 130});
    CHECK(values(slice(y, 63, 66)) == list{126, 254, -128, -129, 390, -131});
}
