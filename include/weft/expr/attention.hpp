// Scaled dot-product attention, over plain tensors or a KV cache.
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

    bool operator==(const attention_options&) const = default;
};

namespace detail {

/// Arguments: q, k, v and perhaps a mask.
struct attention_op : dense_op {
    attention_options options;
    bool operator==(const attention_op&) const = default;
};

/// Argument: q.
template <class Memory>
struct cached_attention_op : dense_op {
    using memory = Memory;
    attention_options options;
    cached_sequences cache;
    bool operator==(const cached_attention_op&) const = default;
};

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
                  "[..., kv heads, keys, value size], with heads a multiple of kv heads");
    static_assert((stretches_to(Mask::extents, with_last(Q::extents, from_back(K::extents, 1))) && ...),
                  "weft::attention: the mask must broadcast to [..., heads, queries, keys]");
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
/// q and the result are [rows, heads, size]. Throws shape_error.
template <expression Q, class Memory>
auto attention(Q&& q, const cache_layer<Memory>& cache, const attention_options& options = {}) {
    static_assert(detail::rank_of<Q> == 3, "weft::attention: with a cache, q must be [rows, heads, size]");
    const auto sizes = q.shape();
    cache.sequences().check("attention: the queries", sizes, false);
    return detail::make_node<detail::extents_of<Q>>(detail::cached_attention_op<Memory>{{}, options, cache.sequences()},
                                                    sizes, detail::hold(std::forward<Q>(q)));
}

}  // namespace weft
