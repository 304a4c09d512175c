// Times the gated delta rule of a layer of Qwen3.5-9B's size, for a prompt and for decoding.
#include <weft/tensors.hpp>

#include "timing.hpp"

#include <cstdio>

using namespace weft;

namespace {

constexpr std::size_t key_heads = 16, heads = 32, size = 128;
constexpr std::size_t layers = 24;  // each has a state, so that decoding finds none in a core's own caches

void time_delta_rule(std::size_t tokens, std::size_t threads) {
    cpu_executor cpu({.threads = threads});
    tensor<f32, dyn, dyn, dyn> q(tokens, key_heads, size);
    tensor<f32, dyn, dyn, dyn> v(tokens, heads, size);
    tensor<f32, dyn, dyn> gates(tokens, heads);
    tensor<f32, dyn, dyn, dyn, dyn> states(layers, heads, size, size);
    std::fill_n(q.data(), q.size(), 0.05F);
    std::fill_n(v.data(), v.size(), 0.5F);
    std::fill_n(gates.data(), gates.size(), 0.9F);
    const auto k = q;
    auto y = v;

    std::size_t turn = 0;
    const std::vector<double> seconds =
        bench::median_seconds({[&] { y.on(cpu) = gated_delta_rule(q, k, v, gates, gates, states[++turn % layers]); }});
    std::printf("%6zu %7zu %16.1f\n", tokens, threads, seconds[0] * 1e6 / static_cast<double>(tokens));
}

}  // namespace

int main() try {
    std::puts("microseconds a token\ntokens threads gated_delta_rule");
    for (const std::size_t tokens : {256U, 1U})
        for (const std::size_t threads : {1U, 2U}) time_delta_rule(tokens, threads);
} catch (const std::exception& problem) {
    std::puts(problem.what());
    return 1;
}
