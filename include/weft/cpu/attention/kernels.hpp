// Maps attention nodes, and appends to a cache, to the attention driver.
#pragma once

#include <weft/cpu/attention/attention.hpp>
#include <weft/cpu/eval/evaluate.hpp>
#include <weft/cpu/observed.hpp>

namespace weft::detail::inline WEFT_ISA {

struct cached_attention_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const std::size_t heads = x.shape()[1];
        const std::span sequences(pass.cpu.scratch.take<attended_sequence>(x.op.cache.count), x.op.cache.count);
        for (std::size_t i = 0; i < sequences.size(); ++i) sequences[i] = attended_sequence::of(x.op.cache[i], heads);
        attention_pass<>(pass, sequences, heads, rows_of(std::get<0>(x.args), pass), nullptr, x.op.options, out).run();
    }
};

/// Plain keys and values go through an f32 cache in scratch.
struct plain_attention_kernel {
    template <auto Extents, class Q, class K, class V, class... Mask>
    static void compute(statement& pass, const node<attention_op, Extents, Q, K, V, Mask...>& x, float* out) {
        const auto& q = std::get<0>(x.args);
        const auto& k = std::get<1>(x.args);
        const std::size_t heads = from_back(q.shape(), 2);
        const std::size_t queries = from_back(q.shape(), 1);
        const std::size_t keys = from_back(k.shape(), 1);
        const kv_layout layout{kv_dtype::float32, from_back(k.shape(), 2), from_back(k.shape()), from_back(x.shape())};
        const reader key_rows = rows_of(k, pass);
        const reader value_rows = rows_of(std::get<2>(x.args), pass);
        const std::size_t batches = row_count(q.shape()) / (heads * queries);
        const std::span sequences(pass.cpu.scratch.take<attended_sequence>(batches), batches);
        for (std::size_t i = 0; i < batches; ++i) {
            auto* cache = pass.cpu.scratch.take<std::byte>(layout.bytes(keys));
            std::fill_n(cache, layout.bytes(keys), std::byte{});
            store_keys_and_values(pass, {cache, layout, keys, keys, i * layout.heads * keys, 1, keys}, key_rows,
                                  value_rows);
            sequences[i] = {cache, layout, queries, keys, i * heads * queries, 1, queries};
        }
        reader mask{};
        if constexpr (sizeof...(Mask) > 0) {
            const auto scores = with_last(q.shape(), keys);
            frame in(pass, scores, frame::cut::rows);
            const auto& added = std::get<3>(x.args);
            if constexpr ((stored<Mask> && ...))
                mask = in.buffered(bind(added, in));
            else
                mask = in.buffered(in.stored(materialise(pass.cpu, added)));
        }
        attention_pass<>(pass, sequences, heads, rows_of(q, pass), sizeof...(Mask) > 0 ? &mask : nullptr, x.op.options,
                         out)
            .run();
    }
};

template <class K, class V>
void append(engine& cpu, const cached_sequences& cache, const K& keys, const V& values) {
    statement pass(cpu);
    const reader key_rows = rows_of(keys, pass);
    const reader value_rows = rows_of(values, pass);
    for (std::size_t i = 0; i < cache.count; ++i)
        store_keys_and_values(pass, attended_sequence::of(cache[i], keys.shape()[1]), key_rows, value_rows);
    if (!cpu.observers.empty()) show_appended(pass, cache.layer, keys.shape(), key_rows, value_rows);
}

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <>
struct kernel<detail::cached_attention_op<host_memory>, host_memory> : detail::cached_attention_kernel {};
template <>
struct kernel<detail::attention_op, host_memory> : detail::plain_attention_kernel {};

}  // namespace weft
