// Embedding lookup.
#pragma once

#include <weft/dtype/integer.hpp>
#include <weft/expr/linear.hpp>
#include <weft/expr/shapes/joining.hpp>

namespace weft {
namespace detail {

/// Argument: the ids, which must be below `whole`. The table has the rows from `first` on, and other ids give zeros.
template <class Memory>
struct embedding_op : dense_op {
    using memory = Memory;
    weight_storage table;
    std::size_t first = 0, whole = table.rows;
    bool operator==(const embedding_op&) const = default;
};

/// Arguments: the ids and a plain table.
struct plain_embedding_op : dense_op {};

}  // namespace detail

/// The table's rows at the given ids: [...] and [rows, n] give [..., n]. The table is `weights` or a plain matrix.
/// Evaluation throws value_error for an id that is not a row.
template <expression Ids, detail::matrix_operand Table>
auto embedding(Ids&& ids, Table&& table) {
    using namespace detail;
    static_assert(std::same_as<value_type_of<Ids>, i32>, "weft::embedding: the ids must be i32");
    static_assert(rank_of<Table> == 2, "weft::embedding: the table must be a matrix" WEFT_DETAIL_DYN_NOTE);
    constexpr auto extents = with_appended(extents_of<Ids>, from_back(extents_of<Table>));
    const auto sizes = with_appended(ids.shape(), from_back(table.shape()));
    if constexpr (expression<Table>)
        return make_node<extents>(plain_embedding_op{}, sizes, hold(std::forward<Ids>(ids)),
                                  hold(std::forward<Table>(table)));
    else
        return make_node<extents>(embedding_op<memory_of<Table>>{{}, loaded_storage("embedding", table)}, sizes,
                                  hold(std::forward<Ids>(ids)));
}

/// The same for one rank's part of a table of `whole` rows, which starts at row `first`. An id that is in another part
/// gives zeros, so the sum over the parts is the whole table's result. Throws shape_error if the part does not fit.
template <expression Ids, class T, class Memory, std::size_t Rows, std::size_t Columns>
auto embedding(Ids&& ids, const basic_weights<T, Memory, Rows, Columns>& part, std::size_t first, std::size_t whole) {
    if (first > whole || part.rows() > whole - first)
        detail::fail<shape_error>("embedding: ", part.rows(), " rows from row ", first, " are no part of ", whole);
    auto lookup = embedding(std::forward<Ids>(ids), part);
    lookup.op.first = first;
    lookup.op.whole = whole;
    return lookup;
}

}  // namespace weft
