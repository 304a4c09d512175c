// Rotary position embedding, as a term of whatever kernel reads it.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/rope.hpp>

namespace weft::detail::cuda {

/// The settings of a `rope`, or with no frequencies of none.
struct rotation {
    const i32* positions = nullptr;
    const float* frequencies = nullptr;
    std::size_t unturned = 0;  // elements at the end of each head
    float scale = 1;
    unsigned interleaved = 0;

    /// Element i of a token's turned head, whose elements before turning are get(0) ... get(size - 1).
    WEFT_DEVICE float element(std::size_t token, unsigned i, unsigned size, const auto& get) const {
        size -= static_cast<unsigned>(unturned);
        if (i >= size) return get(i);
        const bool second = interleaved != 0 ? i % 2 != 0 : i >= size / 2;
        const unsigned apart = interleaved != 0 ? 1 : size / 2;
        const unsigned first = second ? i - apart : i;
        const float2 pair =
            turned(get(first), get(first + apart), positions[token], frequencies[interleaved != 0 ? first / 2 : first]);
        return (second ? pair.y : pair.x) * scale;
    }
};

template <class Term>
struct rope_term {
    Term x;
    rotation turn;
    std::size_t size;

    WEFT_DEVICE float operator()(auto at) const {
        return turn.element(at[0], static_cast<unsigned>(at.back()), static_cast<unsigned>(size), [&](unsigned i) {
            at.back() = i;
            return x(at);
        });
    }
};

template <class X>
rotation rotation_of(statement& pass, const X& x) {
    const i32* positions = pass.dense_elements(std::get<1>(x.args));
    const auto& frequencies = std::get<2>(x.args);
    const std::size_t unturned = x.shape().back() - 2 * frequencies.shape()[0];
    return {positions, pass.dense_floats(frequencies), unturned, x.op.options.scale,
            x.op.options.interleaved ? 1U : 0U};
}

struct rope_terms {
    static constexpr bool is_term = true;

    template <std::size_t Rank, class X>
    static auto term(statement& pass, const X& x) {
        if constexpr (rank_of<X> == Rank) {
            const auto heads = pass.term_of<Rank>(std::get<0>(x.args));
            return rope_term<std::remove_const_t<decltype(heads)>>{heads, rotation_of(pass, x), x.shape().back()};
        } else {
            return floats_term<Rank>(pass.materialise(x));
        }
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <>
struct kernel<detail::rope_op, device_memory> : detail::cuda::rope_terms {};

}  // namespace weft
