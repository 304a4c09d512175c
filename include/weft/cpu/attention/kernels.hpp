// Maps attention nodes, and appends to a cache, to the attention driver.
#pragma once

#include <weft/cpu/attention/attention.hpp>
#include <weft/cpu/eval/evaluate.hpp>
#include <weft/cpu/observed.hpp>

namespace weft::detail::inline WEFT_ISA {

/// get(i) gives each cached_sequence, whose rows are laid out as [token][head].
std::span<attended_sequence> attended(statement& pass, std::size_t count, std::size_t heads, const auto& get) {
    const std::span sequences(pass.cpu.scratch.take<attended_sequence>(count), count);
    for (std::size_t i = 0; i < count; ++i) sequences[i] = attended_sequence::of(get(i), heads);
    return sequences;
}

inline std::span<attended_sequence> attended(statement& pass, const cached_sequences& cache, std::size_t heads) {
    return attended(pass, cache.count, heads, [&](std::size_t i) { return cache[i]; });
}

template <class X>
const float* sinks_of(statement& pass, const X& sinks) {
    return sinks.shape()[0] == 0 ? nullptr : dense_floats(pass.cpu, sinks);
}

struct cached_attention_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const auto& [q, sinks] = x.args;
        const std::size_t heads = x.shape()[1];
        const auto sequences = attended(pass, x.op.cache, heads);
        const reader queries = rows_of(q, pass);
        attention_pass<>(pass, sequences, heads, queries, nullptr, sinks_of(pass, sinks), x.op.options, out).run();
    }
};

/// Each text's keys and values go to f32 pages of its own in scratch, so its blocks start where it does.
struct packed_attention_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const auto& [q, k, v, sinks] = x.args;
        const row_segments& texts = x.op.segments;
        const std::size_t heads = x.shape()[1];
        const kv_layout layout{kv_dtype::float32, k.shape()[1], k.shape()[2], v.shape()[2]};
        auto* pages = pass.cpu.scratch.take<std::byte>(checked_product(texts.pages(x.shape()[0]), layout.page_bytes()));
        const auto text = [&](std::size_t i) { return texts.in_pages(i, pages, layout); };
        const reader key_rows = rows_of(k, pass);
        const reader value_rows = rows_of(v, pass);
        store_in_scratch(pass, attended(pass, texts.count, layout.heads, text), key_rows, value_rows);
        const auto sequences = attended(pass, texts.count, heads, text);
        const reader queries = rows_of(q, pass);
        attention_pass<>(pass, sequences, heads, queries, nullptr, sinks_of(pass, sinks), x.op.options, out).run();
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
        const std::size_t bytes = checked_product(divide_up(keys, block_positions), layout.page_bytes());
        for (std::size_t i = 0; i < batches; ++i) {
            const kv_pages pages{.start = pass.cpu.scratch.take<std::byte>(bytes), .stride = layout.page_bytes()};
            sequences[i] = {pages, layout, keys, keys, i * layout.heads * keys, 1, keys};
        }
        store_in_scratch(pass, sequences, key_rows, value_rows);
        for (std::size_t i = 0; i < batches; ++i)
            sequences[i] = {sequences[i].pages, layout, queries, keys, i * heads * queries, 1, queries};
        reader mask{};
        if constexpr (sizeof...(Mask) > 0) {
            const auto scores = with_last(q.shape(), keys);
            frame in(pass, scores, frame::cut::rows);
            const auto& given = std::get<3>(x.args);
            if constexpr ((stored<Mask> && ...))
                mask = in.buffered(bind(given, in));
            else
                mask = in.buffered(in.stored(materialise(pass.cpu, given)));
        }
        const reader* added = sizeof...(Mask) > 0 ? &mask : nullptr;
        attention_pass<>(pass, sequences, heads, rows_of(q, pass), added, nullptr, x.op.options, out).run();
    }
};

template <class K, class V>
void append(engine& cpu, const cached_sequences& cache, const K& keys, const V& values) {
    statement pass(cpu);
    const reader key_rows = rows_of(keys, pass);
    const reader value_rows = rows_of(values, pass);
    store_keys_and_values(pass, attended(pass, cache, keys.shape()[1]), key_rows, value_rows);
    if (!cpu.observers.empty()) show_appended(pass, cache.layer, keys.shape(), key_rows, values.shape(), value_rows);
}

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <>
struct kernel<detail::cached_attention_op<host_memory>, host_memory> : detail::cached_attention_kernel {};
template <>
struct kernel<detail::packed_attention_op, host_memory> : detail::packed_attention_kernel {};
template <>
struct kernel<detail::attention_op, host_memory> : detail::plain_attention_kernel {};

}  // namespace weft
