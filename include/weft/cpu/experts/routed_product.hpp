// The routed product on the matmul's kernels. Picks are grouped by expert, each input row is rounded once and copied to
// its experts, and one parallel job runs all the matrices. A result has the bits that `linear` gives for its row.
#pragma once

#include <weft/cpu/matmul/deferred_matrix.hpp>
#include <weft/cpu/matmul/matmul.hpp>
#include <weft/expr/routed_linear.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Picks in the order of their experts, and within one expert in their own order.
class expert_groups {
public:
    /// Throws value_error for a choice that is not an expert.
    expert_groups(arena& scratch, std::span<const i32> choices, std::size_t experts)
        : choices_(choices.data()),
          starts_(scratch.take<std::size_t>(experts + 1)),
          places_(scratch.take<std::size_t>(choices.size())),
          picks_(scratch.take<std::size_t>(choices.size())) {
        std::fill_n(starts_, experts + 1, 0);
        for (std::size_t pick = 0; pick < choices.size(); ++pick) {
            if (expert_of(pick) >= experts) fail_choice(choices[pick], pick, experts);
            places_[pick] = starts_[expert_of(pick) + 1]++;
        }
        for (std::size_t expert = 0; expert < experts; ++expert) starts_[expert + 1] += starts_[expert];
        for (std::size_t pick = 0; pick < choices.size(); ++pick)
            picks_[starts_[expert_of(pick)] + places_[pick]] = pick;
    }

    [[nodiscard]] std::size_t expert_of(std::size_t pick) const { return static_cast<std::size_t>(choices_[pick]); }
    /// Among its expert's picks.
    [[nodiscard]] std::size_t place_of(std::size_t pick) const { return places_[pick]; }
    [[nodiscard]] std::span<const std::size_t> picks_of(std::size_t expert) const {
        return {picks_ + starts_[expert], picks_ + starts_[expert + 1]};
    }

private:
    const i32* choices_;
    std::size_t *starts_, *places_, *picks_;
};

/// One evaluation. How much scratch it takes does not depend on the choices, if the experts' dtypes are alike.
template <class = void>
class routed_product {
public:
    /// There is at least one pick.
    routed_product(statement& pass, const routed_shape& sizes, const expert_groups& groups)
        : pass_(pass),
          sizes_(sizes),
          groups_(groups),
          parts_(pass.cpu.scratch.take<part>(sizes.experts() * sizes.stacks.size())) {
        std::size_t bytes = 0;
        for (std::size_t expert = 0; expert < sizes.experts(); ++expert)
            if (!groups.picks_of(expert).empty()) describe(expert, bytes);
        activations_ = pass.cpu.scratch.take<std::byte>(bytes);
    }

    /// Writes [picks, outputs]. Every input is read before any output is written.
    void run(reader x, float* out) {
        const std::size_t gathered = pass_.reserve(widest_order_);
        pass_.for_each(sizes_.input_rows(), sizes_.inputs(), [&](std::size_t row, const workspace& work) {
            pack(row, x.read({row, 0, sizes_.inputs()}, work), work.floats + gathered);
        });
        const std::span<const piece> pieces = cut();
        const std::size_t tile = pass_.reserve(tile_floats);
        const std::size_t spare = pass_.reserve(spare_bytes_ / sizeof(float));
        pass_.run(pieces.size(), [&](std::size_t task, const workspace& work) {
            const std::byte* panels = panels_for(pieces[task], reinterpret_cast<std::byte*>(work.floats + spare));
            multiply(pieces[task], panels, work.floats + tile, out);
        });
        for (const piece& task : pieces)
            if (task.of->room != nullptr && task.first == 0) task.of->deferred->publish();
    }

private:
    /// One expert's matrix in one stack.
    struct part {
        const panel_kernel* kernel;
        const column_order* order;
        const std::byte* panels;  // null if it is deferred, and each piece must pack its own
        std::size_t panel_bytes, stored_columns;
        std::size_t first_output, outputs;
        std::span<const std::size_t> picks;
        std::size_t offset;  // of its input, [block of tokens][slice][token], among the activations
        bool packs;          // or else it shares the input of an earlier stack
        const deferred_matrix* deferred = nullptr;
        std::byte* room = nullptr;  // where the pieces pack it for good

        [[nodiscard]] std::size_t slices() const { return divide_up(stored_columns, slice_inputs); }
        [[nodiscard]] std::size_t token_bytes() const { return slices() * kernel->input.slice_bytes; }
        [[nodiscard]] bool takes_input_of(const part& other) const {
            return kernel->input == other.kernel->input && order == other.order;
        }
        /// Of `unit` outputs, in bytes of weights times tokens. A few tokens take as long as one.
        [[nodiscard]] std::size_t unit_cost() const {
            return (unit / panel_rows * panel_bytes + 1) * std::max(picks.size(), few_tokens);
        }
    };

    /// A task: some outputs of one matrix, for all its tokens, so that only one core reads those weights.
    struct piece {
        const part* of;
        std::size_t first, outputs;
    };

    /// One token's slices.
    struct slices_at {
        std::byte* data;
        std::size_t stride;
    };

    static constexpr std::size_t unit = decode_streams * panel_rows;  // outputs that no piece cuts
    // A few tokens want long streams of weights, and many want sums that fit the cache.
    static constexpr std::size_t streamed_tokens = 8, streamed_units = 16, tiled_units = 4;
    static constexpr std::size_t tile_floats =
        std::max(streamed_tokens * (streamed_units * unit + panel_rows), block_tokens*(tiled_units* unit + panel_rows));

    [[nodiscard]] std::span<part> parts_of(std::size_t expert) const {
        return {parts_ + expert * sizes_.stacks.size(), sizes_.stacks.size()};
    }

    void describe(std::size_t expert, std::size_t& activation_bytes) {
        const bool rounds = pass_.cpu.activations == activation_dtype::int8;
        const std::span<part> parts = parts_of(expert);
        std::size_t first_output = 0;
        for (std::size_t s = 0; s < parts.size(); ++s) {
            const weight_storage& matrix = sizes_.stacks[s][expert];
            const panel_format& format = format_of(matrix);
            part& now = parts[s];
            now = {.kernel = rounds ? &format.with_int8 : &format.with_f32,
                   .order = matrix.order.get(),
                   .panels = ready_panels(matrix),
                   .panel_bytes = format.panel_bytes(matrix.stored_columns()),
                   .stored_columns = matrix.stored_columns(),
                   .first_output = std::exchange(first_output, first_output + matrix.rows),
                   .outputs = matrix.rows,
                   .picks = groups_.picks_of(expert),
                   .offset = activation_bytes,
                   .packs = true};
            if (now.panels == nullptr && matrix.deferred) find_room(now, matrix);
            for (const part& earlier : parts.first(s)) {
                if (!now.takes_input_of(earlier)) continue;
                now.offset = earlier.offset;
                now.packs = false;
            }
            if (now.packs) activation_bytes += checked_product(now.picks.size(), now.token_bytes());
            if (now.order != nullptr) widest_order_ = std::max(widest_order_, now.stored_columns);
            total_cost_ += divide_up(now.outputs, unit) * now.unit_cost();
        }
    }

    [[gnu::cold]] void find_room(part& now, const weight_storage& matrix) {
        now.deferred = &deferred_matrix::of(matrix);
        now.room = now.deferred->claim(matrix.bytes);
        if (now.room == nullptr)
            spare_bytes_ = std::max(spare_bytes_, tiled_units * unit / panel_rows * now.panel_bytes);
    }

    /// A piece that is packed here is still in the cache when it is multiplied.
    const std::byte* panels_for(const piece& task, std::byte* spare) const {
        const part& matrix = *task.of;
        const std::size_t offset = task.first / panel_rows * matrix.panel_bytes;
        if (matrix.deferred == nullptr) return matrix.panels + offset;
        if (matrix.room == nullptr)
            std::fill_n(spare, divide_up(task.outputs, panel_rows) * matrix.panel_bytes, std::byte{});
        std::byte* panels = matrix.room != nullptr ? matrix.room + offset : spare;
        matrix.deferred->pack(task.first, task.outputs, panels);
        return panels;
    }

    [[nodiscard]] slices_at input_of(const part& matrix, std::size_t token) const {
        const std::size_t block = token - token % block_tokens;
        const std::size_t slice_bytes = matrix.kernel->input.slice_bytes;
        return {activations_ + matrix.offset + block * matrix.token_bytes() + (token - block) * slice_bytes,
                std::min(block_tokens, matrix.picks.size() - block) * slice_bytes};
    }

    /// Gives one row to each expert that it chose. `gathered` is room for it in another order.
    void pack(std::size_t row, const float* values, float* gathered) const {
        for (std::size_t s = 0; s < sizes_.stacks.size(); ++s) {
            const part* packed = nullptr;
            slices_at from{};
            for (std::size_t pick = row * sizes_.picks_per_input; pick < (row + 1) * sizes_.picks_per_input; ++pick) {
                const part& matrix = parts_of(groups_.expert_of(pick))[s];
                if (!matrix.packs) continue;
                const activation_format& format = matrix.kernel->input;
                const slices_at to = input_of(matrix, groups_.place_of(pick));
                if (packed != nullptr && matrix.takes_input_of(*packed)) {
                    for (std::size_t slice = 0; slice < matrix.slices(); ++slice)
                        std::memcpy(to.data + slice * to.stride, from.data + slice * from.stride, format.slice_bytes);
                    continue;
                }
                if (matrix.order != nullptr) gather_columns(*matrix.order, values, gathered);
                format.pack(matrix.order != nullptr ? gathered : values, matrix.stored_columns, format.zero_code,
                            to.data, to.stride);
                packed = &matrix;
                from = to;
            }
        }
    }

    /// Each piece takes a share of the work that is left, so pieces grow shorter and the threads end together.
    [[nodiscard]] std::span<const piece> cut() const {
        constexpr std::size_t least_cost = 2 * task_elements * few_tokens;  // less is not worth another core
        const std::size_t threads = pass_.cpu.pool.size();
        const std::size_t units_each = sizes_.outputs() / unit + sizes_.stacks.size();
        auto* pieces = pass_.cpu.scratch.take<piece>(std::min(sizes_.experts(), sizes_.picks) * units_each);
        std::size_t count = 0;
        std::size_t cost_left = total_cost_;
        for (std::size_t expert = 0; expert < sizes_.experts(); ++expert) {
            if (groups_.picks_of(expert).empty()) continue;
            for (const part& matrix : parts_of(expert)) {
                const bool streams = matrix.picks.size() <= streamed_tokens && matrix.deferred == nullptr;
                const std::size_t most = streams ? streamed_units : tiled_units;
                for (std::size_t first = 0; first < matrix.outputs;) {
                    const std::size_t share = std::max(least_cost, cost_left / (2 * threads));
                    const std::size_t units =
                        threads == 1 ? most : std::min(most, divide_up(share, matrix.unit_cost()));
                    const std::size_t outputs = std::min(units * unit, matrix.outputs - first);
                    pieces[count++] = {&matrix, first, outputs};
                    cost_left -= divide_up(outputs, unit) * matrix.unit_cost();
                    first += outputs;
                }
            }
        }
        return {pieces, count};
    }

    void multiply(const piece& task, const std::byte* weights, float* tile, float* out) const {
        const part& matrix = *task.of;
        const std::size_t panels = divide_up(task.outputs, panel_rows);
        const std::size_t stride = round_up(task.outputs, unit) + panel_rows;  // with the kernels' spare panel
        const std::size_t width = sizes_.outputs();
        for (std::size_t first = 0; first < matrix.picks.size(); first += block_tokens) {
            const std::size_t tokens = std::min(block_tokens, matrix.picks.size() - first);
            std::fill_n(tile, tokens * stride, 0.0F);
            matrix.kernel->multiply({weights, matrix.panel_bytes, panels, matrix.slices(), input_of(matrix, first).data,
                                     tokens, tile, stride});
            for (std::size_t t = 0; t < tokens; ++t)
                std::copy_n(tile + t * stride, task.outputs,
                            out + matrix.picks[first + t] * width + matrix.first_output + task.first);
        }
    }

    statement& pass_;
    routed_shape sizes_;
    const expert_groups& groups_;
    part* parts_;  // [expert][stack], set only for experts that were chosen
    std::byte* activations_ = nullptr;
    std::size_t widest_order_ = 0, spare_bytes_ = 0, total_cost_ = 0;
};

}  // namespace weft::detail::inline WEFT_ISA
