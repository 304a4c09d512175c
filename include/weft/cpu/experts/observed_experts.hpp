// The routed product for an executor that has observers: an expert at a time, each with its own rows.
#pragma once

#include <weft/cpu/experts/routed_product.hpp>

namespace weft::detail::inline WEFT_ISA {

template <class = void>
class observed_experts {
    using rows_view = view<const f32, dyn, dyn>;

public:
    /// `rows` is the number of rows that chose, each of which made as many picks.
    observed_experts(statement& pass, const routed_shape& sizes, const expert_groups& groups, std::size_t rows)
        : pass_(pass),
          cpu_(pass.cpu),
          sizes_(sizes),
          groups_(groups),
          first_twin_(cpu_.stand_in && rows % (2 * block_tokens) == 0 ? sizes.picks / 2 : sizes.picks),
          picks_per_row_(sizes.picks / rows),
          inputs_(cpu_.scratch.take<float>(checked_product(sizes.input_rows(), sizes.inputs()))) {}

    /// As routed_product's, with the same bits.
    void run(reader x, float* out) {
        const std::size_t columns = sizes_.inputs();
        pass_.for_each(sizes_.input_rows(), columns, [&](std::size_t row, const workspace& work) {
            std::copy_n(x.read({row, 0, columns}, work), columns, inputs_ + row * columns);
        });
        for (std::size_t expert = 0; expert < sizes_.experts(); ++expert)
            if (stands_in() || !groups_.picks_of(expert).empty()) run_expert(expert, out);
    }

private:
    [[nodiscard]] bool stands_in() const { return first_twin_ < sizes_.picks; }

    void run_expert(std::size_t expert, float* out) {
        const arena::scope scope(cpu_.scratch);
        const std::span<const std::size_t> picks = groups_.picks_of(expert);
        const rows_view input = gathered(picks);
        const auto exact = static_cast<std::size_t>(
            std::lower_bound(picks.data(), picks.data() + picks.size(), first_twin_) - picks.data());
        const rows_view twins = stands_in() ? with_twins(expert, picks.subspan(exact)) : slice(input, 0, 0);
        std::size_t first_output = 0;
        for (std::size_t s = 0; s < sizes_.stacks.size(); ++s) {
            const weight_storage& matrix = sizes_.stacks[s][expert];
            const weight_storage stand_in = stands_in() ? ask(matrix, twins, s > 0) : weight_storage{};
            auto* output = cpu_.scratch.take<float>(picks.size() * matrix.rows);
            multiply(slice(input, 0, exact), matrix, output);
            multiply(slice(input, exact, picks.size()), stand_in.data ? stand_in : matrix,
                     output + exact * matrix.rows);
            for (std::size_t t = 0; t < picks.size(); ++t)
                std::copy_n(output + t * matrix.rows, matrix.rows, out + picks[t] * sizes_.outputs() + first_output);
            first_output += matrix.rows;
            if (!picks.empty()) show(expert, s, input, rows_view(output, picks.size(), matrix.rows));
        }
    }

    /// The input of each pick.
    [[nodiscard]] rows_view gathered(std::span<const std::size_t> picks) const {
        const std::size_t columns = sizes_.inputs();
        auto* rows = cpu_.scratch.take<float>(picks.size() * columns);
        for (std::size_t t = 0; t < picks.size(); ++t)
            std::copy_n(inputs_ + picks[t] / sizes_.picks_per_input * columns, columns, rows + t * columns);
        return rows_view(rows, picks.size(), columns);
    }

    /// What a stand_in_hook takes, for an expert's picks in the second half of the rows. The halves may have chosen
    /// differently. A token that did not choose this expert in the first half stands for itself there.
    [[nodiscard]] rows_view with_twins(std::size_t expert, std::span<const std::size_t> picks) const {
        auto* both = cpu_.scratch.take<std::size_t>(2 * picks.size());
        for (std::size_t t = 0; t < picks.size(); ++t) {
            both[t] = picks[t];
            both[picks.size() + t] = picks[t];
            const std::size_t first = (picks[t] - first_twin_) / picks_per_row_ * picks_per_row_;
            for (std::size_t twin = first; twin < first + picks_per_row_; ++twin)
                if (groups_.expert_of(twin) == expert) both[t] = twin;
        }
        return gathered({both, 2 * picks.size()});
    }

    [[nodiscard]] weight_storage ask(const weight_storage& matrix, const rows_view& twins, bool same_input) const {
        stand_in_hook hook = std::exchange(cpu_.stand_in, nullptr);  // its own products are not its business
        weight_storage stand_in =
            hook({.address = matrix.data.get(), .input = twins, .same_input = same_input, .is_expert = true});
        cpu_.stand_in = std::move(hook);
        return stand_in;
    }

    /// As a stack of one, which every row chooses.
    void multiply(const rows_view& x, const weight_storage& matrix, float* out) const {
        const std::size_t rows = x.extent(0);
        if (rows == 0) return;
        statement pass(cpu_);
        const auto itself = [](const void* one, std::size_t /*index*/) -> const weight_storage& {
            return *static_cast<const weight_storage*>(one);
        };
        const matrix_stack alone{&matrix, itself, 1, matrix.rows, matrix.columns};
        const std::span choices(cpu_.scratch.take<i32>(rows), rows);
        std::fill(choices.begin(), choices.end(), 0);
        const expert_groups all(cpu_.scratch, choices, 1);
        frame in(pass, x.shape(), frame::cut::rows);
        routed_product<>(pass, {{&alone, 1}, rows, 1}, all).run(in.buffered(in.stored(strided(x))), out);
    }

    void show(std::size_t expert, std::size_t stack, const rows_view& input, const rows_view& output) const {
        const std::span<const std::size_t> picks = groups_.picks_of(expert);
        const std::span rows(cpu_.scratch.take<std::size_t>(picks.size()), picks.size());
        for (std::size_t t = 0; t < picks.size(); ++t) rows[t] = picks[t] / picks_per_row_;
        for (const attached_observer* observer : cpu_.observers) {
            const auto known_in = [&](const matrix_stack& one) { return observer->find(one[expert].data.get()); };
            const bool same_input = std::any_of(sizes_.stacks.data(), sizes_.stacks.data() + stack, known_in);
            if (const named_matrix* known = known_in(sizes_.stacks[stack]))
                observer->hooks.linear({known->name, input, output, same_input, rows});
        }
    }

    statement& pass_;
    engine& cpu_;
    routed_shape sizes_;
    const expert_groups& groups_;
    std::size_t first_twin_;  // the picks from here on meet stand-ins
    std::size_t picks_per_row_;
    float* inputs_;
};

}  // namespace weft::detail::inline WEFT_ISA
