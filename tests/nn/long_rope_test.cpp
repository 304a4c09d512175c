// LongRoPE, whose frequencies follow a state's context.
#include <weft/cpu/executor.hpp>

#include <doctest/doctest.h>
#include <support/numbers.hpp>
#include <support/randomised.hpp>

using namespace weft;

TEST_CASE("short and long contexts in one batch get the bits that each gets alone") {
    llama_config config = test::small_llama();
    config.rope = {.scaling = rope_scaling::longrope, .original_context = 8, .long_divisors = std::vector(8, 3.0F)};
    const auto model = test::randomised<f32>(llama<>(config));
    cpu_executor cpu({.threads = 1});
    const std::array<token, 5> tokens{3, 1, 4, 1, 5};
    const std::array<std::size_t, 3> contexts{8, 9, 5};

    std::vector<model_state> states;
    states.reserve(contexts.size());
    tensor<f32, dyn, dyn> alone(contexts.size(), test::small_vocab);
    tensor<f32, dyn, dyn> together(alone.shape());
    std::vector<sequence<model_state>> batch;
    for (std::size_t i = 0; i < contexts.size(); ++i) {
        model_state own = model.make_state({.context = contexts[i]});
        states.push_back(own);
        model.forward(cpu, std::array{sequence<model_state>{tokens, &own, slice(alone, i, i + 1)}});
        batch.push_back({tokens, &states.back(), slice(together, i, i + 1)});
    }
    model.forward(cpu, batch);
    CHECK(test::values(together) == test::values(alone));
    CHECK(test::values(alone[0]) == test::values(alone[2]));
    CHECK(test::values(alone[0]) != test::values(alone[1]));
}
