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

/// For queries and a result of [tokens, heads, size].
template <class Q, class Sinks>
attention_job job_by_tokens(statement& pass, const Q& q, const Sinks& sinks, const shape<3>& sizes, float* out) {
    return {.q = heads_of(pass, q),
            .mask = {},
            .out = {out, 0, sizes[1] * sizes[2], sizes[2]},
            .sinks = sinks.shape()[0] == 0 ? nullptr : pass.dense_floats(sinks)};
}

struct cached_attention_launch {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        attend(pass.gpu, job_by_tokens(pass, std::get<0>(x.args), std::get<1>(x.args), x.shape(), out),
               x.op.cache.count, getter(x.op.cache), x.shape()[1], x.op.options);
    }
};

/// Each text's keys and values go to f32 pages of its own in scratch.
struct packed_attention_launch {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const auto& k = std::get<1>(x.args);
        const row_segments& texts = x.op.segments;
        const std::size_t rows = x.shape()[0];
        const kv_layout layout{kv_dtype::float32, k.shape()[1], k.shape()[2], x.shape()[2]};
        auto* pages = pass.gpu.scratch.take<std::byte>(checked_product(texts.pages(rows), layout.page_bytes()));
        const auto text = [&](std::size_t i) { return texts.in_pages(i, pages, layout); };
        const auto key_rows = heads_of(pass, k);
        const auto value_rows = heads_of(pass, std::get<2>(x.args));
        cuda::append(pass.gpu.work, texts.count, text, rows, key_rows, value_rows);
        attend(pass.gpu, job_by_tokens(pass, std::get<0>(x.args), std::get<3>(x.args), x.shape(), out), texts.count,
               text, x.shape()[1], x.op.options);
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
        const std::size_t bytes = checked_product(divide_up(keys, kv_layout::block_positions), layout.page_bytes());
        auto* caches = pass.gpu.scratch.take<std::byte>(checked_product(batches, bytes));
        const auto sequences_of = [&](std::size_t tokens) {
            return [&, tokens](std::size_t i) {
                const kv_pages pages{.start = caches + i * bytes, .stride = layout.page_bytes()};
                return cached_sequence{pages, layout, i * tokens, tokens, keys};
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
struct kernel<detail::packed_attention_op, device_memory> : detail::cuda::packed_attention_launch {};
template <>
struct kernel<detail::attention_op, device_memory> : detail::cuda::plain_attention_launch {};

}  // namespace weft
