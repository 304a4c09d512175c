// Scaled dot-product attention, over plain tensors, a KV cache, or texts that lie end to end.
#pragma once

#include <weft/expr/cache_layer.hpp>
#include <weft/expr/kernel.hpp>

#include <optional>

namespace weft {

/// With fewer queries than keys, the queries are the last positions, as they are when decoding.
struct attention_options {
    bool causal = false;                        ///< hide keys after the query's position
    std::size_t window = 0;                     ///< if not 0, hide keys at or before position - window
    std::optional<float> scale = std::nullopt;  ///< multiplies the scores; by default 1 / sqrt(head size)
    std::size_t window_after = 0;               ///< if not 0, hide keys at or after position + window_after
    float soft_cap = 0;  ///< if not 0, a scaled score s becomes soft_cap * tanh(s / soft_cap), before any mask

    bool operator==(const attention_options&) const = default;
};

namespace detail {

/// Arguments: q, k, v and perhaps a mask.
struct attention_op : dense_op {
    attention_options options;
    bool operator==(const attention_op&) const = default;
};

/// Arguments: q and the sinks.
template <class Memory>
struct cached_attention_op : dense_op {
    using memory = Memory;
    attention_options options;
    cached_sequences cache;
    bool operator==(const cached_attention_op&) const = default;
};

/// Arguments: q, k, v and the sinks.
struct packed_attention_op : dense_op {
    attention_options options;
    row_segments segments;
    bool operator==(const packed_attention_op&) const = default;
};

/// How many positions from its own on a query sees, or 0 for all.
constexpr std::size_t reach_ahead(const attention_options& options) {
    return options.causal ? 1 : options.window_after;
}

inline void check_soft_cap(float cap) {
    if (cap != 0 && !(cap > 0 && std::isnormal(cap)))
        fail<value_error>("attention: soft_cap is ", cap, ", but it must be 0, or finite and above 0");
}

inline void check_sinks(std::size_t sinks, std::size_t heads) {
    if (sinks != 0 && sinks != heads)
        fail<shape_error>("attention: there are ", sinks, " sinks, but the queries have ", heads, " heads");
}

template <class Memory>
auto no_sinks() {
    return basic_view<const f32, Memory, dyn>(nullptr, 0);
}

/// Checks a step's queries against its caches, and gives the size of the values.
inline std::size_t check_cached_attention(const cached_sequences& cache, const shape<3>& q,
                                          const attention_options& options) {
    check_soft_cap(options.soft_cap);
    cache.check("attention: the queries", q, &kv_layout::key_size, false);
    if (cache.count == 0) return q[2];
    const kv_layout first = cache[0].layout;
    for (std::size_t i = 0; i < cache.count; ++i) {
        const cached_sequence sequence = cache[i];
        if (sequence.layout.heads != first.heads || sequence.layout.value_size != first.value_size ||
            sequence.layout.values_in_keys != first.values_in_keys)
            fail<shape_error>("attention: the caches of a step have different heads or values in layer ", cache.layer);
        if (!window_covers(sequence.window, options.window))
            fail<value_error>("attention: its window is ", options.window, ", but the KV slot of layer ", cache.layer,
                              " keeps a window of only ", sequence.window, " (0 is no window)");
    }
    if (reach_ahead(options) != 1) cache.look_ahead(cache.owner, cache.count);
    return first.value_size;
}

template <std::size_t Q, std::size_t K, std::size_t V>
constexpr bool packed_shapes_fit(const shape<Q>& q, const shape<K>& k, const shape<V>& v) {
    if constexpr (Q != 3 || K != 3 || V != 3)
        return false;
    else
        return may_equal(q[0], k[0]) && may_equal(q[2], k[2]) && may_equal(with_last(k, dyn), v) &&
               (q[1] == dyn || k[1] == dyn || (k[1] > 0 && q[1] % k[1] == 0));
}

inline void check_packed_attention(const row_segments& segments, const shape<3>& q, const shape<3>& k,
                                   const shape<3>& v, const attention_options& options) {
    check_soft_cap(options.soft_cap);
    if (!packed_shapes_fit(q, k, v))
        fail<shape_error>("attention: q is ", q, ", k is ", k, " and v is ", v,
                          ", but they must be [rows, heads, size], [rows, kv heads, size] and "
                          "[rows, kv heads, value size], with heads a multiple of kv heads");
    std::size_t rows = 0;
    for (std::size_t i = 0; i < segments.count; ++i) {
        if (segments[i].first_row != rows)
            fail<shape_error>("attention: sequence ", i, " starts at row ", segments[i].first_row,
                              ", but those before it have ", rows, " rows");
        rows += segments[i].rows;
    }
    if (q[0] != rows) fail<shape_error>("attention: the queries are ", q, ", but the step has ", rows, " rows");
    // Even a causal query needs its whole sequence here, since nothing keeps the keys of an earlier step.
    segments.look_ahead(segments.owner, segments.count);
}

template <std::size_t Q, std::size_t K, std::size_t V>
constexpr bool attention_shapes_fit(const shape<Q>& q, const shape<K>& k, const shape<V>& v) {
    if constexpr (Q < 2 || Q != K || Q != V) {
        return false;
    } else {
        const std::size_t heads = from_back(q, 2);
        const std::size_t kv_heads = from_back(k, 2);
        for (std::size_t back = 3; back < Q; ++back)
            if (!may_equal(from_back(q, back), from_back(k, back))) return false;
        return may_equal(q.back(), k.back()) && may_equal(with_last(k, dyn), v) &&
               (heads == dyn || kv_heads == dyn || (kv_heads > 0 && heads % kv_heads == 0));
    }
}

template <class Q, class K, class V, class... Mask>
auto attention_node(const attention_options& options, Q q, K k, V v, Mask... mask) {
    static_assert(attention_shapes_fit(Q::extents, K::extents, V::extents),
                  "weft::attention: q must be [..., heads, queries, size], k [..., kv heads, keys, size] and v "
                  "[..., kv heads, keys, value size], with heads a multiple of kv heads" WEFT_DETAIL_DYN_NOTE);
    static_assert((stretches_to(Mask::extents, with_last(Q::extents, from_back(K::extents, 1))) && ...),
                  "weft::attention: the mask must broadcast to [..., heads, queries, keys]" WEFT_DETAIL_DYN_NOTE);
    check_soft_cap(options.soft_cap);
    if (!attention_shapes_fit(q.shape(), k.shape(), v.shape()))
        fail<shape_error>("attention: q is ", q.shape(), ", k is ", k.shape(), " and v is ", v.shape(),
                          ", but they must be [..., heads, queries, size], [..., kv heads, keys, size] and "
                          "[..., kv heads, keys, value size], with heads a multiple of kv heads");
    [[maybe_unused]] const auto check = [scores = with_last(q.shape(), from_back(k.shape(), 1))](const auto& sizes) {
        if (!stretches_to(sizes, scores))
            fail<shape_error>("attention: the mask is ", sizes, ", but it must broadcast to the scores, ", scores);
    };
    (check(mask.shape()), ...);
    const auto sizes = with_last(q.shape(), from_back(v.shape()));
    return make_node<with_last(Q::extents, from_back(V::extents))>(attention_op{{}, options}, sizes, std::move(q),
                                                                   std::move(k), std::move(v), std::move(mask)...);
}

}  // namespace detail

/// softmax(scale * q k^T) v. q is [..., heads, queries, size], k is [..., kv heads, keys, size] and v is
/// [..., kv heads, keys, value size]; head h reads KV head h / (heads / kv heads). A query that sees no key gives
/// zeros. Throws shape_error.
template <expression Q, expression K, expression V>
auto attention(Q&& q, K&& k, V&& v, const attention_options& options = {}) {
    using detail::hold;
    return detail::attention_node(options, hold(std::forward<Q>(q)), hold(std::forward<K>(k)),
                                  hold(std::forward<V>(v)));
}

/// The same with a mask, which broadcasts to [..., heads, queries, keys] and is added to the scores: -infinity hides.
template <expression Q, expression K, expression V, expression Mask>
auto attention(Q&& q, K&& k, V&& v, Mask&& mask, const attention_options& options = {}) {
    using detail::hold;
    return detail::attention_node(options, hold(std::forward<Q>(q)), hold(std::forward<K>(k)), hold(std::forward<V>(v)),
                                  hold(std::forward<Mask>(mask)));
}

/// Attention of each sequence in a step over its own cache, to which the step's keys and values have been appended.
/// q is [rows, heads, key size] and the result [rows, heads, value size]. `sinks` is [heads], or empty for none: a
/// head's sink is one more score in its softmax, neither scaled nor capped, whose value is zeros. Throws shape_error,
/// and value_error for a window that is wider than the cache keeps.
template <expression Q, class Memory, expression Sinks>
auto attention(Q&& q, const cache_layer<Memory>& cache, Sinks&& sinks, const attention_options& options = {}) {
    using namespace detail;
    static_assert(rank_of<Q> == 3, "weft::attention: with a cache, q must be [rows, heads, size]" WEFT_DETAIL_DYN_NOTE);
    static_assert(rank_of<Sinks> == 1, "weft::attention: the sinks must be [heads]" WEFT_DETAIL_DYN_NOTE);
    check_sinks(sinks.shape()[0], q.shape()[1]);
    const auto sizes = with_last(q.shape(), check_cached_attention(cache.sequences(), q.shape(), options));
    if (!may_equal(from_back(extents_of<Q>), sizes[2]))
        fail<shape_error>("attention: the cached values have a size of ", sizes[2], ", so the queries' size of ",
                          q.shape()[2], " must not be fixed at compile time");
    return make_node<extents_of<Q>>(cached_attention_op<Memory>{{}, options, cache.sequences()}, sizes,
                                    hold(std::forward<Q>(q)), hold(std::forward<Sinks>(sinks)));
}

/// The same with no sinks.
template <expression Q, class Memory>
auto attention(Q&& q, const cache_layer<Memory>& cache, const attention_options& options = {}) {
    return attention(std::forward<Q>(q), cache, detail::no_sinks<Memory>(), options);
}

/// Attention of each sequence in `step.segments()` over its own rows, with no cache. q is [rows, heads, size], k is
/// [rows, kv heads, size] and v is [rows, kv heads, value size]. `sinks` is as above. Throws shape_error.
template <expression Q, expression K, expression V, expression Sinks>
auto attention(Q&& q, K&& k, V&& v, const detail::row_segments& segments, Sinks&& sinks,
               const attention_options& options = {}) {
    using namespace detail;
    static_assert(packed_shapes_fit(extents_of<Q>, extents_of<K>, extents_of<V>),
                  "weft::attention: with segments, q must be [rows, heads, size], k [rows, kv heads, size] and v "
                  "[rows, kv heads, value size], with heads a multiple of kv heads" WEFT_DETAIL_DYN_NOTE);
    static_assert(rank_of<Sinks> == 1, "weft::attention: the sinks must be [heads]" WEFT_DETAIL_DYN_NOTE);
    check_sinks(sinks.shape()[0], q.shape()[1]);
    check_packed_attention(segments, q.shape(), k.shape(), v.shape(), options);
    const auto sizes = with_last(q.shape(), v.shape()[2]);
    return make_node<with_last(extents_of<Q>, from_back(extents_of<V>))>(
        packed_attention_op{{}, options, segments}, sizes, hold(std::forward<Q>(q)), hold(std::forward<K>(k)),
        hold(std::forward<V>(v)), hold(std::forward<Sinks>(sinks)));
}

/// The same with no sinks. Segments has a name so that `{}` in this place means the options of plain attention.
template <expression Q, expression K, expression V, std::same_as<detail::row_segments> Segments>
auto attention(Q&& q, K&& k, V&& v, const Segments& segments, const attention_options& options = {}) {
    return attention(std::forward<Q>(q), std::forward<K>(k), std::forward<V>(v), segments,
                     detail::no_sinks<detail::memory_of<Q>>(), options);
}

}  // namespace weft
