// Prints the instruction set in use and the CPU's best, if a norm and a quantised product agree with plain loops.
#include <weft/cpu/executor.hpp>
#include <weft/dtype/builtin.hpp>

#include <cmath>
#include <cstdio>

int main() {
    using namespace weft;
    constexpr std::size_t tokens = 3, inputs = 64, outputs = 20;
    constexpr float eps = 1e-5f;
    tensor<f32, tokens, inputs> x;
    tensor<f32, inputs> gain;
    tensor<f32, outputs, inputs> w;
    for (std::size_t i = 0; i < inputs; ++i) {
        gain(i) = 1 + static_cast<float>(i) / inputs;
        for (std::size_t t = 0; t < tokens; ++t) x(t, i) = std::sin(static_cast<float>(i * (t + 1)));
        // Each block holds every code from -8 to 7, so q4_0 stores these weights exactly.
        for (std::size_t o = 0; o < outputs; ++o) w(o, i) = (static_cast<float>((i * 3 + o) % 16) - 8) / 8;
    }

    cpu_executor cpu({.threads = 2});
    const weights<q4_0, outputs, inputs> packed(w);
    tensor<f32, tokens, outputs> y;
    y.on(cpu) = linear(rms_norm(x, gain, eps), packed);

    for (std::size_t t = 0; t < tokens; ++t) {
        float squares = 0;
        for (std::size_t i = 0; i < inputs; ++i) squares += x(t, i) * x(t, i);
        for (std::size_t o = 0; o < outputs; ++o) {
            float expected = 0;
            for (std::size_t i = 0; i < inputs; ++i)
                expected += x(t, i) * gain(i) / std::sqrt(squares / inputs + eps) * w(o, i);
            constexpr float tolerance = 0.12f;  // four standard deviations of rounding 64 inputs to int8
            if (std::abs(y(t, o) - expected) < tolerance) continue;
            std::printf("y(%zu, %zu) is %g, not %g\n", t, o, y(t, o), expected);
            return 1;
        }
    }
    std::printf("%s of %s\n", instruction_set.data(), best_instruction_set().data());
}
