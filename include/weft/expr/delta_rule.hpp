// The gated delta rule: the recurrence of gated DeltaNet, as in Qwen3.5. Its `state` is as wkv.hpp describes.
#pragma once

#include <weft/expr/operation.hpp>

namespace weft {
namespace detail {

struct delta_sizes {
    std::size_t tokens, key_heads, key_size, value_heads, value_size;

    static delta_sizes of(const shape<3>& k, const shape<3>& v) { return {v[0], k[1], k[2], v[1], v[2]}; }
};

struct gated_delta_rule_op : scan_op {
    static constexpr std::string_view name = "gated_delta_rule";

    static void check(const shape<3>& q, const shape<3>& k, const shape<3>& v, const shape<2>& decay,
                      const shape<2>& rate) {
        if (q != k) fail<shape_error>(name, ": q is ", q, " and k is ", k, ", but they must be the same");
        if (k[0] != v[0] || k[1] == 0 || v[1] % k[1] != 0)
            fail<shape_error>(name, ": k is ", k, " and v is ", v,
                              ", but v must have k's tokens, and a multiple of its heads");
        const shape<2> each{v[0], v[1]};
        if (decay != each || rate != each)
            fail<shape_error>(name, ": decay is ", decay, " and rate is ", rate, ", but both must be ", each,
                              ", one value for each token and head of v");
    }
};

}  // namespace detail

/// In each head, the state forgets a little, and what it recalls for the key k moves towards v:
///     S = decay S,  then  S = S + rate k^T (v - k S),  and then  y = q S.
/// q and k are [tokens, key heads, key size], and k should have a length of at most 1. v and the result are
/// [tokens, heads, size], and decay and rate are [tokens, heads]. Neighbouring heads share a key head, as in grouped
/// attention. The state is [heads, key size, size], at first 0. Throws shape_error.
template <expression Q, expression K, expression V, expression Decay, expression Rate, class State>
auto gated_delta_rule(Q&& q, K&& k, V&& v, Decay&& decay, Rate&& rate, State&& state) {
    using namespace detail;
    using op = gated_delta_rule_op;
    constexpr bool ranks_fit =
        rank_of<Q> == 3 && rank_of<K> == 3 && rank_of<V> == 3 && rank_of<Decay> == 2 && rank_of<Rate> == 2;
    static_assert(ranks_fit,
                  "weft::gated_delta_rule: q, k and v must be [tokens, heads, size], and decay and rate "
                  "[tokens, heads]" WEFT_DETAIL_DYN_NOTE);
    if constexpr (ranks_fit) {
        static_assert(may_equal(extents_of<Q>, extents_of<K>),
                      "weft::gated_delta_rule: q and k must have the same shape" WEFT_DETAIL_DYN_NOTE);
        op::check(q.shape(), k.shape(), v.shape(), decay.shape(), rate.shape());
        const shape<3> sizes = v.shape();
        const shape<3> needed{sizes[1], k.shape()[2], sizes[2]};
        const carried_sequences sequences = carry(op::name, std::forward<State>(state), sizes[0], needed);
        return make_node<extents_of<V>>(
            carrying_op<op, memory_of<State>>{{}, op{}, sequences, scan_cut::of(needed, true)}, sizes,
            hold(std::forward<Q>(q)), hold(std::forward<K>(k)), hold(std::forward<V>(v)),
            hold(std::forward<Decay>(decay)), hold(std::forward<Rate>(rate)));
    }
}

}  // namespace weft
