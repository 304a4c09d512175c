// Maps attention nodes, and appends to a cache, to their launches.
#pragma once

#include <weft/cuda/attention/attention.hpp>
#include <weft/cuda/eval/kernels/rope.hpp>

namespace weft::detail::cuda {

inline auto getter(const cached_sequences& cache) {
    return [&cache](std::size_t i) { return cache[i]; };
}

/// x is [tokens, heads, size]. A `rope` is left to the kernel that reads it.
template <class X>
head_rows<const float> heads_of(statement& pass, const X& x) {
    if constexpr (node_of<X, rope_op>) {
        if constexpr (!node_of<argument<0, X>, rope_op>) {
            auto rows = heads_of(pass, std::get<0>(x.args));
            rows.turn = rotation_of(pass, x);
            return rows;
        }
    } else if constexpr (stored_floats<X>) {
        if (const auto& strides = x.elements.strides(); strides[2] == 1)
            return {x.elements.data(), 0, strides[0], strides[1]};
    }
    return {pass.materialise(x).data(), 0, x.shape()[1] * x.shape()[2], x.shape()[2]};
}

template <class K, class V>
void append_rows(engine& gpu, const cached_sequences& cache, const K& keys, const V& values,
                 cache_overflows* overflows) {
    statement pass(gpu);
    const auto key_rows = heads_of(pass, keys);
    const auto value_rows = heads_of(pass, values);
    cuda::append(pass.gpu.work, cache.count, getter(cache), keys.shape()[0], key_rows, value_rows, overflows);
}

struct cached_attention_launch {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const std::size_t heads = x.shape()[1];
        const std::size_t size = x.shape()[2];
        attend(pass.gpu, {.q = heads_of(pass, std::get<0>(x.args)), .mask = {}, .out = {out, 0, heads * size, size}},
               x.op.cache.count, getter(x.op.cache), heads, x.op.options);
    }
};

/// Plain keys and values go through an f32 cache in scratch.
struct plain_attention_launch {
    template <auto Extents, class Q, class K, class V, class... Mask>
    static void compute(statement& pass, const node<attention_op, Extents, Q, K, V, Mask...>& x, float* out) {
        using rows = head_rows<const float>;
        const auto& k = std::get<1>(x.args);
        const std::size_t heads = from_back(x.shape(), 2);
        const std::size_t queries = from_back(x.shape(), 1);
        const std::size_t keys = from_back(k.shape(), 1);
        const kv_layout layout{kv_dtype::float32, from_back(k.shape(), 2), k.shape().back(), x.shape().back()};
        const std::size_t batches = element_count(x.shape()) / (heads * queries * layout.value_size);
        auto* caches = pass.gpu.scratch.take<std::byte>(checked_product(batches, layout.bytes(keys)));
        const auto sequences_of = [&](std::size_t tokens) {
            return [&, tokens](std::size_t i) {
                return cached_sequence{caches + i * layout.bytes(keys), layout, i * tokens, tokens, keys};
            };
        };
        cuda::append(pass.gpu.work, batches, sequences_of(keys), batches * keys,
                     rows::heads_first(pass.dense_floats(k), layout.heads, keys, layout.key_size),
                     rows::heads_first(pass.dense_floats(std::get<2>(x.args)), layout.heads, keys, layout.value_size));
        attention_job job{
            .q = rows::heads_first(pass.dense_floats(std::get<0>(x.args)), heads, queries, layout.key_size),
            .mask = {},
            .out = head_rows<float>::heads_first(out, heads, queries, layout.value_size)};
        if constexpr (sizeof...(Mask) > 0)
            job.mask = rows::heads_first(pass.materialise(std::get<3>(x.args), with_last(x.shape(), keys)).data(),
                                         heads, queries, keys);
        attend(pass.gpu, job, batches, sequences_of(queries), heads, x.op.options);
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <>
struct kernel<detail::cached_attention_op<device_memory>, device_memory> : detail::cuda::cached_attention_launch {};
template <>
struct kernel<detail::attention_op, device_memory> : detail::cuda::plain_attention_launch {};

}  // namespace weft
