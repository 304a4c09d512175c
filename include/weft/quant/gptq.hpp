// GPTQ: rounds a matrix to standard blocks so that its outputs, and not its weights, change least.
//
// For a row's error e, the loss is |C e + z|^2, where H = C^T C with C upper triangular, and z accounts for inputs that
// have drifted. Term j holds only errors from j on, so columns are rounded from the last to the first, each making up
// for those before. That is Frantar et al.'s update with no inverse of H.
#pragma once

#include <weft/quant/cholesky.hpp>
#include <weft/quant/group_search.hpp>

#include <numeric>

namespace weft {

struct gptq_options {
    /// The share of itself and of the median that is added to each entry of H's diagonal. More trusts the data less.
    float damping = 0.05F;
    /// From 0 to 1: how much of the inputs' drift to make up for, where `input_moments` was given exact inputs.
    /// All of it would also fit the accidents of the data.
    float correction = 0.6F;
};

namespace detail::inline WEFT_ISA {

/// The columns from the least important to the most, with each group kept together. The most important are rounded
/// first, while there are most others left to make up for them.
inline std::vector<std::size_t> by_importance(const input_moments& h, std::size_t group_size) {
    std::vector<double> totals(h.inputs() / group_size);
    for (std::size_t j = 0; j < h.inputs(); ++j) totals[j / group_size] += h(j, j);
    std::vector<std::size_t> order(h.inputs());
    std::iota(order.begin(), order.end(), 0);
    const auto key = [&](std::size_t j) { return std::tuple(totals[j / group_size], j / group_size, h(j, j), j); };
    std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return key(a) < key(b); });
    return order;
}

/// C for the reordered and damped H, scaled so that a typical diagonal entry is 1. Gives that scale of H.
inline float damped_factor(cpu_executor& cpu, const input_moments& h, std::span<const std::size_t> order, float damping,
                           float_matrix& c) {
    // The median and not the mean, which a few massive activations would make large enough to drown all the others.
    std::vector<float> seen;
    for (const std::size_t j : order)
        if (h(j, j) > 1e-30F) seen.push_back(h(j, j));
    std::sort(seen.begin(), seen.end());
    const float typical = seen.empty() ? 1 : std::max(seen[seen.size() / 2], seen.back() * 1e-12F);
    do {  // rounding can leave a nearly singular H indefinite, but not once its diagonal is doubled
        for (std::size_t i = 0; i < order.size(); ++i) {
            for (std::size_t j = i; j < order.size(); ++j) c(i, j) = h(order[i], order[j]) / typical;
            c(i, i) += damping * (c(i, i) + 1);
        }
        damping *= 10;
    } while (!factorise(cpu, c));
    return typical;
}

/// Some rows of the matrix, transposed and in the order of C: [column, row].
class gptq_slab {
    using floats = simd::floats;

public:
    static constexpr std::size_t task_rows = 16, most_rows = 65 * task_rows;  // no stride is a power of two

    gptq_slab(cpu_executor& cpu, const block_format& format, std::span<const std::size_t> order, const float_matrix& c,
              const const_matrix_view& rows)
        : cpu_(cpu),
          format_(format),
          order_(order),
          c_(c),
          rows_(rows.extent(0)),
          values_(order.size(), round_up(rows_, task_rows)),
          errors_(values_.shape()),
          carried_(values_.shape()),
          factors_(2 * order.size() / format.group_size, values_.extent(1)),
          units_(2 * order.size() / format.block_values, values_.extent(1)) {
        for_each_task([&](group_search& search, std::size_t first) {
            for (std::size_t j = 0; j < order.size(); ++j)
                for (std::size_t row = first; row < std::min(rows_, first + task_rows); ++row)
                    if (!std::isfinite(values_(j, row) = rows(row, order[j])))
                        fail<value_error>(format.name, " cannot hold the value ", values_(j, row));
            for (std::size_t row = first; row < first + task_rows; row += simd::lanes) fix_units(search, row);
        });
    }

    /// Sets z, where C^T z = drift w.
    void aim_at_exact_outputs(const float_matrix& drift) {
        add_product(cpu_, carried_, 1, drift, values_);
        solve_transposed(cpu_, c_, carried_);
    }

    /// Errors reach the columns of their own panel at once, and the other panels through one matmul each.
    void round() {
        const std::size_t columns = order_.size();
        const std::size_t panel = round_up(128, format_.group_size);
        for (std::size_t end = columns; end > 0; end -= std::min(end, panel)) {
            const std::size_t begin = end - std::min(end, panel);
            add_product(cpu_, slice(carried_, begin, end), 1, part_of(c_, begin, end, end, columns),
                        slice(errors_, end, columns));
            for_each_task([&](group_search& search, std::size_t first) {
                for (std::size_t row = first; row < first + task_rows; row += simd::lanes)
                    round_panel(search, begin, end, row);
            });
        }
    }

    void write(std::byte* blocks) {
        std::vector<std::size_t> place(order_.size());
        for (std::size_t j = 0; j < order_.size(); ++j) place[order_[j]] = j;
        const std::size_t row_blocks = order_.size() / format_.block_values;
        for_each_task([&](group_search& search, std::size_t first) {
            std::vector<std::int32_t> fields(format_.fields());
            for (std::size_t block = 0; block < row_blocks; ++block) {
                for (std::size_t row = first; row < std::min(rows_, first + task_rows); ++row) {
                    gather_scales(search, block, row, fields);
                    for (std::size_t i = 0; i < format_.block_values; ++i)
                        fields[i] = search.code_of(values_(place[block * format_.block_values + i], row));
                    format_.write(fields, blocks + (row * row_blocks + block) * format_.block_bytes);
                }
            }
        });
    }

private:
    template <class Task>
    void for_each_task(const Task& task) {
        executor_access(cpu_)->pool.run(values_.extent(1) / task_rows, [&](std::size_t index, std::size_t /*thread*/) {
            group_search search(format_);
            task(search, index * task_rows);
        });
    }

    static lane_grid load(const float_matrix& pairs, std::size_t index, std::size_t row) {
        return {simd::load(&pairs(2 * index, row)), simd::load(&pairs(2 * index + 1, row))};
    }
    static void store(float_matrix& pairs, std::size_t index, std::size_t row, const lane_grid& grid) {
        simd::store(&pairs(2 * index, row), grid.scale);
        simd::store(&pairs(2 * index + 1, row), grid.offset);
    }

    /// A block's own scale is fixed beforehand, so that its groups can be visited in any order.
    void fix_units(const group_search& search, std::size_t row) {
        std::vector<floats> group(format_.group_size);
        for (std::size_t first = 0; first < order_.size() && !search.free_scales(); first += group.size()) {
            for (std::size_t i = 0; i < group.size(); ++i) group[i] = simd::load(&values_(first + i, row));
            const std::size_t block = order_[first] / format_.block_values;
            const lane_grid needs = search.covering(group);
            const lane_grid so_far = load(units_, block, row);
            store(units_, block, row,
                  {group_search::peak(so_far.scale, needs.scale), group_search::peak(so_far.offset, needs.offset)});
        }
        for (std::size_t block = 0; block < units_.extent(0) / 2; ++block)
            store(units_, block, row,
                  search.free_scales() ? lane_grid{1.0F, 1.0F} : search.units(load(units_, block, row)));
    }

    void round_panel(group_search& search, std::size_t begin, std::size_t end, std::size_t row) {
        const std::size_t size = format_.group_size;
        std::vector<floats> errors(end - begin), aims(size), levels(size);
        for (std::size_t first = end; first > begin;) {
            first -= size;
            // With no rounding, the group would move by just enough to cancel its terms of the loss.
            for (std::size_t j = first + size; j-- > first;) {
                const float* shares = &c_(j, 0);
                floats term = simd::load(&carried_(j, row));
                for (std::size_t k = end - 1; k > j; --k) term = simd::fma(floats(shares[k]), errors[k - begin], term);
                errors[j - begin] = simd::divide(-term, floats(shares[j]));
                aims[j - first] = simd::load(&values_(j, row)) - errors[j - begin];
            }
            const lane_grid unit = load(units_, order_[first] / format_.block_values, row);
            const lane_grid factors = search.choose(aims, {&c_(first, first), c_.extent(1)}, unit, levels);
            store(factors_, order_[first] / size, row, factors);
            for (std::size_t j = first; j < first + size; ++j) {
                errors[j - begin] = simd::fma(-simd::product(factors.scale, unit.scale), levels[j - first],
                                              simd::fma(factors.offset, unit.offset, simd::load(&values_(j, row))));
                simd::store(&errors_(j, row), errors[j - begin]);
                simd::store(&values_(j, row), levels[j - first]);
            }
        }
    }

    void gather_scales(const group_search& search, std::size_t block, std::size_t row,
                       std::span<std::int32_t> fields) const {
        for (std::size_t which = 0; which < 2; ++which) {  // the scale, then the offset
            for (std::size_t g = 0; g < format_.groups(); ++g) {
                const float factor = factors_(2 * (block * format_.groups() + g) + which, row);
                if (std::isnan(factor))
                    fail<value_error>(format_.name, " cannot hold values this large: their scale overflows");
                fields[format_.sub_scale_field(g) + which] = search.free_scales() ? 1 : static_cast<int>(factor);
            }
            const float_matrix& own = search.free_scales() ? factors_ : units_;
            fields[format_.scale_field() + which] = format_.bits_of(own(2 * block + which, row));
        }
    }

    cpu_executor& cpu_;
    const block_format& format_;
    std::span<const std::size_t> order_;
    const float_matrix& c_;
    std::size_t rows_;
    float_matrix values_;           // weights, each replaced by its level once it is rounded
    float_matrix errors_;           // weight - rounded
    float_matrix carried_;          // z, plus C e over the panels that are done
    float_matrix factors_, units_;  // a scale and an offset for each group, and for each block, in the file's order
};

inline void check(const gptq_options& options) {
    if (!(options.damping >= 1e-6F && options.damping <= 1e6F))
        fail<value_error>("gptq: damping is ", options.damping, ", but it must be from 1e-6 to 1e6");
    if (!(options.correction >= 0 && options.correction <= 1))
        fail<value_error>("gptq: correction is ", options.correction, ", but it must be from 0 to 1");
}

/// Writes the blocks of a matrix with h.inputs() columns. rows_of(first, end) gives some of its rows.
inline void gptq(cpu_executor& cpu, const block_format& format, const input_moments& h, const gptq_options& options,
                 std::size_t rows, const std::function<const_matrix_view(std::size_t, std::size_t)>& rows_of,
                 std::byte* blocks) {
    check(options);
    const std::size_t n = h.inputs();
    if (n == 0) return;
    const std::vector<std::size_t> order = by_importance(h, format.group_size);
    float_matrix c(n, n);
    const float typical = damped_factor(cpu, h, order, options.damping, c);
    float_matrix drift;
    if (const const_matrix_view unordered = h.drift(); !unordered.empty() && options.correction > 0) {
        drift = float_matrix(n, n);
        for (std::size_t i = 0; i < n; ++i)
            for (std::size_t j = 0; j < n; ++j)
                drift(i, j) = unordered(order[i], order[j]) * (options.correction / typical);
    }
    for (std::size_t first = 0; first < rows; first += gptq_slab::most_rows) {
        gptq_slab slab(cpu, format, order, c, rows_of(first, std::min(rows, first + gptq_slab::most_rows)));
        if (drift.size() > 0) slab.aim_at_exact_outputs(drift);
        slab.round();
        slab.write(blocks + first * (n / format.block_values) * format.block_bytes);
    }
}

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// w, [outputs, inputs], as blocks of any packed dtype. The bytes do not depend on the number of threads.
/// Throws shape_error unless a row is whole blocks and as wide as the inputs, value_error for a weight that T cannot
/// hold or an option out of range, and unsupported_error if T's fields are not plain bits of its block.
template <packed_dtype T>
tensor<T, dyn, dyn> gptq(cpu_executor& cpu, const view<const f32, dyn, dyn>& w, const input_moments& inputs,
                         const gptq_options& options = {}) {
    if (w.extent(1) != inputs.inputs())
        detail::fail<shape_error>("gptq: the weights are ", w.shape(), ", but there are ", inputs.inputs(), " inputs");
    tensor<T, dyn, dyn> blocks(w.shape());
    detail::gptq(
        cpu, detail::block_format::of<T>(), inputs, options, w.extent(0),
        [&](std::size_t first, std::size_t end) { return slice(w, first, end); },
        reinterpret_cast<std::byte*>(blocks.data()));
    return blocks;
}

}  // namespace WEFT_ISA
}  // namespace weft
