// Times the two scans of a Mamba-2 layer of Nemotron 3 Nano's size, for a prompt and for decoding.
#include <weft/tensors.hpp>

#include "timing.hpp"

#include <cstdio>

using namespace weft;

namespace {

constexpr std::size_t heads = 64, size = 64, groups = 8, state_size = 128, width = 4;
constexpr std::size_t channels = heads * size + 2 * groups * state_size;
constexpr std::size_t layers = 23;  // each has a state, so that decoding finds none in a core's own caches

template <class... Sizes>
auto filled(float value, Sizes... sizes) {
    tensor<f32, (static_cast<void>(sizeof(Sizes)), dyn)...> x(sizes...);
    std::fill_n(x.data(), x.size(), value);
    return x;
}

void time_scans(std::size_t tokens, std::size_t threads) {
    cpu_executor cpu({.threads = threads});
    const auto x = filled(0.5F, tokens, heads, size);
    const auto dt = filled(0.1F, tokens, heads);
    const auto a = filled(-1, heads);
    const auto b = filled(0.25F, tokens, groups, state_size);
    const auto c = b;
    auto y = x;
    auto states = filled(0, layers, heads, state_size, size);
    const auto inputs = filled(0.5F, tokens, channels);
    const auto taps = filled(0.25F, channels, width);
    auto convolved = inputs;
    auto pasts = filled(0, layers, width - 1, channels);

    std::size_t turn = 0;
    const std::vector<double> seconds =
        bench::median_seconds({[&] { y.on(cpu) = mamba2_scan(x, dt, a, b, c, a, states[++turn % layers]); },
                               [&] { convolved.on(cpu) = causal_conv(inputs, taps, pasts[++turn % layers]); }});
    const double scale = 1e6 / static_cast<double>(tokens);
    std::printf("%6zu %7zu %11.1f %11.1f\n", tokens, threads, seconds[0] * scale, seconds[1] * scale);
}

}  // namespace

int main() try {
    std::puts("microseconds a token\ntokens threads mamba2_scan causal_conv");
    for (const std::size_t tokens : {256U, 1U})
        for (const std::size_t threads : {1U, 2U}) time_scans(tokens, threads);
} catch (const std::exception& problem) {
    std::puts(problem.what());
    return 1;
}
