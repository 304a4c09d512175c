// Lookups, which give a row at a time to whatever reads them.
#pragma once

#include <weft/cpu/adapters/hooks.hpp>
#include <weft/cpu/eval/evaluate.hpp>
#include <weft/cpu/matmul/deferred_matrix.hpp>
#include <weft/expr/gather.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Ids of any shape as a dense list. Throws value_error for one that is not below `rows`.
template <class Ids>
const i32* checked_ids(engine& cpu, const Ids& ids, std::size_t rows) {
    const std::size_t count = element_count(ids.shape());
    const i32* list = dense_elements(cpu, ids);
    for (std::size_t i = 0; i < count; ++i)
        if (list[i] < 0 || static_cast<std::size_t>(list[i]) >= rows)
            fail<value_error>("embedding: id ", list[i], " at index ", i, " is not one of the table's ", rows, " rows");
    return list;
}

class embedding_source final : public source {
public:
    /// `stored` is a place in the workspace for a row as it is stored, if the table has a column_order.
    embedding_source(const i32* ids, const embedding_op<host_memory>& op, std::size_t stored)
        : ids_(ids), op_(op), stored_(stored) {}

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        const std::size_t row = static_cast<std::size_t>(ids_[run.row]) - op_.first;  // wraps if it is before
        if (row >= op_.table.rows)
            std::fill_n(out, run.count, 0.0F);
        else if (op_.table.deferred)
            decode_row(packed_rows(op_.table, row, 1), 0, out, work.floats + stored_);
        else
            decode_row(op_.table, row, out, work.floats + stored_);
        return out;
    }

private:
    const i32* ids_;
    const embedding_op<host_memory>& op_;
    std::size_t stored_;
};

class plain_embedding_source final : public source {
public:
    plain_embedding_source(const i32* ids, const source& table) : ids_(ids), table_(table) {}

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        return table_.read({static_cast<std::size_t>(ids_[run.row]), 0, run.count}, out, work);
    }

private:
    const i32* ids_;
    const source& table_;
};

struct embedding_kernel {
    template <class X>
    static const source& rows(const X& x, frame& in) {
        const i32* ids = checked_ids(in.pass.cpu, std::get<0>(x.args), x.op.whole);
        const source& plain =
            in.make<embedding_source>(ids, x.op, x.op.table.order ? in.pass.reserve(x.op.table.stored_columns()) : 0);
        if (in.pass.cpu.adapted == nullptr) return plain;
        return kernels_of(*in.pass.cpu.adapted).look_up(plain, x.op.table.data.get(), x.op.first, ids, in);
    }
};

struct plain_embedding_kernel {
    template <class X>
    static const source& rows(const X& x, frame& in) {
        const auto& [ids, table] = x.args;
        frame of_table(in.pass, table.shape(), frame::cut::rows);
        const i32* checked = checked_ids(in.pass.cpu, ids, of_table.rows);
        return in.make<plain_embedding_source>(checked, bind(table, of_table));
    }
};

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <>
struct kernel<detail::embedding_op<host_memory>, host_memory> : detail::embedding_kernel {};
template <>
struct kernel<detail::plain_embedding_op, host_memory> : detail::plain_embedding_kernel {};

}  // namespace weft
