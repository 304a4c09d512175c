// The CPU executor's side of the comparisons. It is compiled once, for the harness and for the GPU.
#include <weft/cpu/executor.hpp>
#include <weft/dtype/q4_0.hpp>

#include <cuda/small_models.hpp>

std::vector<double> weft::test::cpu_logits(const llama_config& config, bool quantised) {
    cpu_executor cpu({.threads = 1, .activations = activation_dtype::float32});
    return logits_of_two(quantised ? randomised<q4_0>(llama<>(config)) : randomised<f32>(llama<>(config)), cpu);
}

std::vector<double> weft::test::cpu_logits(const rwkv_config& config) {
    cpu_executor cpu({.threads = 1});
    return logits_of_two(randomised<f32>(rwkv<>(config)), cpu);
}

std::vector<double> weft::test::cpu_logits(const granite_moe_family::settings& config) {
    cpu_executor cpu({.threads = 1, .activations = activation_dtype::float32});
    return logits_of_two(randomised<q4_0>(granite_moe_family::model<nn::transformer_spec>(config)), cpu);
}
