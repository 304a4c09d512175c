// Blocks and models with seeded parameters.
#pragma once

#include <weft/models/llama.hpp>

#include <support/values.hpp>

namespace weft::test {

inline constexpr std::size_t small_vocab = 50;

/// It has every setting that changes what a block does.
inline llama_config small_llama() {
    return {.dim = 64,
            .heads = 6,
            .kv_heads = 2,
            .head_size = 16,
            .ffn = 96,
            .layers = 2,
            .vocab = small_vocab,
            .context = 600,
            .qkv_bias = true,
            .out_bias = true,
            .ffn_bias = true,
            .qk_norm = true,
            .windows = {0, 9},
            .rope = {.scaling = rope_scaling::yarn, .factor = 4, .original_context = 64}};
}

/// The same random parameters in any memory space.
template <class T, class Module>
Module randomised(Module target) {
    target.visit([seed = 0U](std::string_view /*name*/, auto& member, split /*axis*/) mutable {
        using memory = typename std::remove_cvref_t<decltype(member)>::memory;
        std::vector<float> values(detail::element_count(member.shape()));
        if constexpr (requires { member.rows(); }) {
            fill_normal(values, ++seed, 1 / std::sqrt(static_cast<float>(member.columns())));
            basic_tensor<f32, memory, dyn, dyn> plain(member.shape());
            memory::upload(plain.data(), values.data(), plain.bytes());
            member = basic_weights<T, memory, dyn, dyn>(plain);
        } else {
            fill_normal(values, ++seed);
            memory::upload(member.data(), values.data(), member.bytes());
        }
    });
    return target;
}

}  // namespace weft::test
