// Embedding lookups.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/gather.hpp>

namespace weft::detail::cuda {

/// Ids as a dense list. Throws value_error for one that is not below `rows`, unless a graph is being collected.
template <class Ids>
const i32* checked_ids(statement& pass, const Ids& ids, std::size_t rows) {
    const dynamic_view<const i32, 1> list(pass.dense_elements(ids), element_count(ids.shape()));
    if (pass.gpu.work.replays()) return list.data();
    for (std::size_t i = 0; const i32 id : downloaded(list)) {
        if (id < 0 || static_cast<std::size_t>(id) >= rows)
            fail<value_error>("embedding: id ", id, " at index ", i, " is not one of the table's ", rows, " rows");
        ++i;
    }
    return list.data();
}

/// A row of a plain table. An id that is not a row gives NaN.
template <class Table, std::size_t Rank>
struct lookup_term {
    stored_term<const i32, Rank> ids;
    Table table;
    std::size_t rows;

    WEFT_DEVICE float operator()(const shape<Rank>& at) const {
        const auto id = static_cast<std::size_t>(ids[at]);
        return id < rows ? table(shape<2>{id, at.back()}) : not_a_number;
    }
};

struct lookup_terms {
    static constexpr bool is_term = true;

    template <std::size_t Rank, class X>
    static auto term(statement& pass, const X& x) {
        const auto& ids = std::get<0>(x.args);
        const std::size_t rows = std::get<1>(x.args).shape()[0];
        const dynamic_view<const i32, rank_of<X>> list(checked_ids(pass, ids, rows), with_last(x.shape(), 1));
        const auto table = pass.term_of<2>(std::get<1>(x.args));
        return lookup_term<std::remove_const_t<decltype(table)>, Rank>{stored_term<const i32, Rank>(list), table, rows};
    }
};

struct embedding_launch {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const auto& ids = std::get<0>(x.args);
        const device_matrix table(x.op.table);
        table.format.expand(pass.gpu.work,
                            {table.panels, nullptr, checked_ids(pass, ids, x.op.whole), table.order(), out,
                             element_count(ids.shape()), x.op.first, table.rows, table.slices, x.op.table.columns});
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <>
struct kernel<detail::plain_embedding_op, device_memory> : detail::cuda::lookup_terms {};
template <>
struct kernel<detail::embedding_op<device_memory>, device_memory> : detail::cuda::embedding_launch {};

}  // namespace weft
