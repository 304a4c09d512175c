// A dtype and an elementwise function that the library knows nothing about, both on its tuned kernels:
//     example-custom_dtype MODEL [nf4|q4_0]
#include <weft/llm.hpp>

#include <iostream>

/// QLoRA's NormalFloat (Dettmers et al., 2023): 64 weights as 4-bit codes for quantiles of a normal distribution.
struct nf4 {};

template <>
struct weft::dtype_traits<nf4> {
    static constexpr std::string_view name = "nf4";
    static constexpr std::size_t group_size = 64;
    static constexpr int code_bits = 4;
    static constexpr std::array<float, 16> values{
        -1.0F,      -0.6961928F, -0.5250731F, -0.3949175F, -0.2844414F, -0.1847734F, -0.0910500F, 0.0F,
        0.0795803F, 0.1609302F,  0.2461123F,  0.3379152F,  0.4407098F,  0.5626170F,  0.7229568F,  1.0F};
    struct block {
        float peak;
        std::array<std::uint8_t, 32> codes;  // byte j: weight 2j in the high half, and weight 2j + 1 in the low
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i / 2] >> (i % 2 == 0 ? 4 : 0) & 0xf; }
    static constexpr float scale(const block& b) { return b.peak; }

    static block encode(std::span<const float, group_size> weights) {
        block b{};
        for (const float weight : weights) b.peak = std::max(b.peak, std::abs(weight));
        for (std::size_t i = 0; i < group_size; ++i) {
            int nearest = 0;
            for (std::size_t c = 1; c < values.size(); ++c)
                nearest += weights[i] > b.peak * ((values[c - 1] + values[c]) / 2) ? 1 : 0;
            b.codes[i / 2] |= static_cast<std::uint8_t>(nearest << (i % 2 == 0 ? 4 : 0));
        }
        return b;
    }
};

int main(int argc, char** argv) try {
    using namespace weft;
    if (argc < 2) throw value_error("usage: example-custom_dtype MODEL [nf4|q4_0]");

    // A function that takes `auto` gets whole SIMD vectors. This one runs on each tile of the product while it is hot.
    const auto softsign = [](auto v) { return v / (abs(v) + 1.0F); };
    const weights<nf4, 2, 64> w(tensor<f32, 2, 64>() + tensor<f32, 2, 1>{{0.25F}, {-1}});
    const tensor<f32, 1, 64> x = tensor<f32, 1, 64>() + 0.0625F;
    cpu_executor cpu;
    std::cout << eval(cpu, 2 * map(softsign, linear(x, w))) << " with " << cpu.counters().temporaries
              << " temporaries\n";

    // Each matrix is converted as it is read. `open_model` takes such a list too.
    auto model = load<llama<>, dtype_list<nf4, q4_0>>(argv[1], {.weights = argc > 2 ? argv[2] : "nf4"});
    generator writer(any_model(std::move(model), open_tokenizer(argv[1])));
    generation text = writer.generate("The capital of France is",
                                      {.sampling = {.temperature = 0}, .max_tokens = 128, .speculate = false});
    for (const std::string_view piece : text) std::cout << piece << std::flush;
    std::cout << '\n';
    std::cerr << text.result().decode_speed() << " tokens a second\n";
} catch (const std::exception& problem) {
    std::cerr << problem.what() << '\n';
    return 2;
}
