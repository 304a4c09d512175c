// Applies low-rank terms: y += (scale * x downᵀ) upᵀ, in f32 whatever the matrix's dtype. The order of each sum depends
// on the term's shape alone, so neither threads nor the other rows of a step can change a bit.
//
// A product's factors lie in panels of 16 rows, [panel][column][row], and a lookup's are plain rows.
#pragma once

#include <weft/cpu/adapters/hooks.hpp>
#include <weft/cpu/matmul/float_kernel.hpp>
#include <weft/cpu/matmul/matmul.hpp>
#include <weft/expr/routed_linear.hpp>

namespace weft::detail::inline WEFT_ISA {

/// A dense matrix of `columns`, laid out as the kernels read a factor in this use.
inline buffer<host_memory> laid_out_factor(std::span<const float> values, std::size_t columns, matrix_use use) {
    const std::size_t rows = values.size() / columns;
    const std::size_t side_by_side = use == matrix_use::product ? panel_rows : 1;
    const std::size_t count = round_up(rows, side_by_side) * columns;
    buffer<host_memory> factor(count * sizeof(float));
    auto* to = reinterpret_cast<float*>(factor.data());
    std::fill_n(to, count, 0.0F);
    for (std::size_t row = 0; row < rows; ++row) {
        float* start = to + (row - row % side_by_side) * columns + row % side_by_side;
        for (std::size_t column = 0; column < columns; ++column)
            start[column * side_by_side] = values[row * columns + column];
    }
    return factor;
}

/// One term of a product, for a run of its rows.
struct low_rank_rows {
    const low_rank_term* term;
    float scale;
    std::size_t first, count;
    float* projected;  // scale * x downᵀ, as [count, rank in whole panels]
    const low_rank_rows* next;
};

template <class = void>
class low_rank_kernels {
public:
    static constexpr adapter_kernels table() { return {{}, project, add_to_tile, look_up, add_routed, add_row}; }

private:
    using parts = std::span<const adapter_part>;

    // Rows that share one reading of a panel of `down`: whole register tiles for every instruction set.
    static constexpr std::size_t task_rows = 24;

    static const float* floats_of(const buffer<host_memory>& factor) {
        return reinterpret_cast<const float*>(factor.data());
    }
    static std::size_t padded_rank(const low_rank_term& term) { return round_up(term.rank, panel_rows); }

    /// out[t][r] += the sum over k of rows[t][k] * panels[r][k], for `count` whole panels.
    [[gnu::noinline]] static void multiply(const float* panels, std::size_t count, const float_rows& rows,
                                           std::size_t tokens, float* out) {
        for (std::size_t panel = 0; panel < count; ++panel) {
            for (std::size_t k = 0; k < rows.depth; k += chain_inputs) {
                const float* stretch = panels + (panel * rows.depth + k) * panel_rows;
                const panel_set<1, float> set{{stretch}, {out + panel * panel_rows}};
                const float_rows chain{rows.data + k, rows.stride, std::min(chain_inputs, rows.depth - k),
                                       rows.out_stride};
                const auto fetch = [stretch](std::size_t input) WEFT_INLINE_LAMBDA {
                    simd::prefetch(stretch + input * panel_rows, 2 * prefetch_bytes);
                };
                for_each_token_tile<simd::float_tile_tokens, false>(
                    tokens, [&](auto size, std::size_t first)
                                WEFT_INLINE_LAMBDA { float_tile<size, tile_sums::add>(set, chain, first, fetch); });
            }
        }
    }

    /// Sets one panel's columns of `projected`, for some dense rows of x.
    static void project_panel(const low_rank_term& term, float scale, std::size_t panel, const float* x,
                              std::size_t tokens, float* projected) {
        const std::size_t stride = padded_rank(term);
        float* out = projected + panel * panel_rows;
        for (std::size_t t = 0; t < tokens; ++t) std::fill_n(out + t * stride, panel_rows, 0.0F);
        multiply(floats_of(term.down) + panel * panel_rows * term.columns, 1, {x, term.columns, term.columns, stride},
                 tokens, out);
        for (std::size_t t = 0; t < tokens; ++t)
            for (std::size_t i = 0; i < panel_rows; ++i) out[t * stride + i] *= scale;
    }

    /// Calls visit(parts, first row, rows) for each run of a value that has `rows`, and `leading` on its first axis.
    static void for_each_run(const adapted_rows& step, std::size_t leading, std::size_t rows, const auto& visit) {
        if (step.runs().size() == 1) return visit(parts(step.runs()[0].parts, step.runs()[0].part_count), 0, rows);
        if (leading != step.rows && leading != step.rows - step.first_read_row)
            fail<unsupported_error>("forward: the model multiplies ", leading, " of a step's ", step.rows,
                                    " rows by an adapted matrix, so sequences with different adapters cannot share a "
                                    "call");
        const std::size_t skipped = step.rows - leading;
        const std::size_t each = rows / leading;
        std::size_t end = 0;
        for (const adapted_rows::run& run : step.runs()) {
            const std::size_t begin = std::max(end, skipped);
            end += run.rows;
            if (begin < end) visit(parts(run.parts, run.part_count), (begin - skipped) * each, (end - begin) * each);
        }
    }

    static const parts* parts_by_row(engine& cpu, std::size_t leading, std::size_t rows) {
        auto* all = cpu.scratch.take<parts>(rows);
        for_each_run(*cpu.adapted, leading, rows, [&](parts own, std::size_t first, std::size_t count) {
            std::uninitialized_fill_n(all + first, count, own);
        });
        return all;
    }

    static bool is_adapted(const adapted_rows& step, const void* matrix, matrix_use use) {
        for (const adapted_rows::run& run : step.runs())
            for (const adapter_part& part : parts(run.parts, run.part_count))
                if (part.weights->find(matrix, use) != nullptr) return true;
        return false;
    }

    /// Lists a product's terms in the order in which they are added, and returns how many tasks project them.
    static std::size_t list_terms(engine& cpu, product& p, std::size_t rows) {
        if (!is_adapted(*cpu.adapted, p.address, matrix_use::product)) return 0;
        const low_rank_rows** end = &p.low_rank;
        std::size_t tasks = 0;
        for_each_run(*cpu.adapted, p.leading, rows, [&](parts own, std::size_t first, std::size_t count) {
            for (const adapter_part& part : own) {
                const low_rank_term* term = part.weights->find(p.address, matrix_use::product);
                if (term == nullptr) continue;
                auto* projected = cpu.scratch.take<float>(count * padded_rank(*term));
                auto& added =
                    cpu.scratch.make<low_rank_rows>(term, part.scale * term->scale, first, count, projected, nullptr);
                *std::exchange(end, &added.next) = &added;
                tasks += divide_up(count, task_rows) * divide_up(term->rank, panel_rows);
            }
        });
        return tasks;
    }

    struct projection {
        const low_rank_rows* of;
        const float* x;  // at the run's first row
        std::size_t row, panel;
    };

    static projection* list_projections(const product& p, projection* next) {
        for (const low_rank_rows* one = p.low_rank; one != nullptr; one = one->next)
            for (std::size_t row = 0; row < one->count; row += task_rows)
                for (std::size_t panel = 0; panel < divide_up(one->term->rank, panel_rows); ++panel)
                    *next++ = {one, p.left.copy + one->first * p.left.columns, row, panel};
        return next;
    }

    static void project(statement& pass, std::span<const output* const> outputs) {
        std::size_t count = 0;
        for (const output* out : outputs)
            for (product* p = out->products; p != nullptr; p = p->next) count += list_terms(pass.cpu, *p, out->rows);
        if (count == 0) return;
        auto* const tasks = pass.cpu.scratch.take<projection>(count);
        projection* next = tasks;
        for (const output* out : outputs)
            for (const product* p = out->products; p != nullptr; p = p->next) next = list_projections(*p, next);
        const std::size_t cost = std::min(outputs[0]->rows, task_rows) * panel_rows * tasks[0].of->term->columns;
        pass.for_each(count, cost, [&](std::size_t index, const workspace& /*work*/) {
            const projection& task = tasks[index];
            const low_rank_term& term = *task.of->term;
            project_panel(term, task.of->scale, task.panel, task.x + task.row * term.columns,
                          std::min(task_rows, task.of->count - task.row),
                          task.of->projected + task.row * padded_rank(term));
        });
    }

    static void add_to_tile(const product& to, std::size_t tokens, std::size_t columns, const workspace& work) {
        for (const low_rank_rows* one = to.low_rank; one != nullptr; one = one->next) {
            const std::size_t begin = std::max(one->first, work.tile_row);
            const std::size_t end = std::min(one->first + one->count, work.tile_row + tokens);
            if (begin >= end) continue;
            const low_rank_term& term = *one->term;
            const std::size_t stride = padded_rank(term);
            multiply(floats_of(term.up) + work.tile_column * term.rank, divide_up(columns, panel_rows),
                     {one->projected + (begin - one->first) * stride, stride, term.rank, to.stride}, end - begin,
                     work.floats + to.tile + (begin - work.tile_row) * to.stride);
        }
    }

    static void add_row(std::span<const float> up, const float* down, float scale, std::span<float> out) {
        simd::for_each_chunk(out.size(), [&](auto chunk) {
            simd::floats sum(0);
            for (std::size_t k = 0; k < up.size(); ++k)
                sum = simd::fma(simd::floats(up[k]), chunk.load(down + k * out.size()), sum);
            chunk.store(out.data(), simd::fma(simd::floats(scale), sum, chunk.load(out.data())));
        });
    }

    class adapted_lookup final : public source {
    public:
        adapted_lookup(const source& plain, const void* table, std::size_t first, const i32* ids, const parts* of_row)
            : plain_(plain), table_(table), first_(first), ids_(ids), of_row_(of_row) {}

        const float* read(const run_of_row& run, float* out, const workspace& work) const override {
            plain_.read(run, out, work);
            const std::size_t row = static_cast<std::size_t>(ids_[run.row]) - first_;  // wraps if it is before
            for (const adapter_part& part : of_row_[run.row]) {
                const low_rank_term* term = part.weights->find(table_, matrix_use::lookup);
                if (term == nullptr || row >= term->rows) continue;
                add_row({floats_of(term->up) + row * term->rank, term->rank}, floats_of(term->down),
                        part.scale * term->scale, {out, run.count});
            }
            return out;
        }

    private:
        const source& plain_;  // it always writes to `out`
        const void* table_;
        std::size_t first_;
        const i32* ids_;
        const parts* of_row_;
    };

    static const source& look_up(const source& plain, const void* table, std::size_t first, const i32* ids, frame& in) {
        if (!is_adapted(*in.pass.cpu.adapted, table, matrix_use::lookup)) return plain;
        return in.make<adapted_lookup>(plain, table, first, ids, parts_by_row(in.pass.cpu, in.leading(), in.rows));
    }

    /// out += one term's change to one row. `projected` and `sums` have room for whole panels.
    static void add_to_row(const low_rank_term& term, float scale, const float* x, float* projected, float* sums,
                           float* out) {
        for (std::size_t panel = 0; panel < divide_up(term.rank, panel_rows); ++panel)
            project_panel(term, scale, panel, x, 1, projected);
        std::fill(std::copy_n(out, term.rows, sums), sums + round_up(term.rows, panel_rows), 0.0F);
        multiply(floats_of(term.up), divide_up(term.rows, panel_rows), {projected, 0, term.rank, 0}, 1, sums);
        std::copy_n(sums, term.rows, out);
    }

    static void add_routed(statement& pass, const routed_shape& sizes, reader x, const i32* choices, std::size_t rows,
                           float* out) {
        const parts* of_pick = parts_by_row(pass.cpu, rows, sizes.picks);
        std::size_t most_rank = 0;
        for (const adapted_rows::run& run : pass.cpu.adapted->runs())
            for (const adapter_part& part : parts(run.parts, run.part_count))
                most_rank = std::max(most_rank, part.weights->most_rank);
        const std::size_t projected = pass.reserve(most_rank);
        const std::size_t sums = pass.reserve(sizes.outputs());
        pass.for_each(sizes.picks, sizes.inputs() + sizes.outputs(), [&](std::size_t pick, const workspace& work) {
            const float* input = nullptr;
            float* result = out + pick * sizes.outputs();
            for (const matrix_stack& stack : sizes.stacks) {
                const void* matrix = stack[static_cast<std::size_t>(choices[pick])].data.get();
                for (const adapter_part& part : of_pick[pick]) {
                    const low_rank_term* term = part.weights->find(matrix, matrix_use::product);
                    if (term == nullptr) continue;
                    if (input == nullptr) input = x.read({pick / sizes.picks_per_input, 0, sizes.inputs()}, work);
                    add_to_row(*term, part.scale * term->scale, input, work.floats + projected, work.floats + sums,
                               result);
                }
                result += stack.rows;
            }
        });
    }
};

/// To call it is to compile them.
template <class Unused = void>
const adapter_kernels& host_adapter_kernels() {
    static constexpr adapter_kernels kernels = low_rank_kernels<Unused>::table();
    return kernels;
}

#ifdef WEFT_COMPILED
extern template const adapter_kernels& host_adapter_kernels<>();
#endif

}  // namespace weft::detail::inline WEFT_ISA
