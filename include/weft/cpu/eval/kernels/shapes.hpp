// Rearranged results of other operations, flips, padding, triangles and joins.
#pragma once

#include <weft/cpu/eval/kernels/movers.hpp>
#include <weft/expr/shapes/joining.hpp>
#include <weft/expr/shapes/moves.hpp>

namespace weft::detail::inline WEFT_ISA {

struct restride_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, element_of<X>* out) {
        const auto& whole = std::get<0>(x.args);
        if (only_reshapes(x)) return assign(pass.cpu, dense_view(out, whole.shape()), whole);
        copy_blocks(dense_of(out, x.shape()), elements_of(pass.cpu, x), &pass.cpu.pool);
    }

    template <class X>
    requires(!of_integers<X>) static const source* fuse(const X& x, frame& in) {
        return &in.stored(elements_of(in.pass.cpu, x));
    }
};

template <class T, class Rule>
class rule_mover {
public:
    /// `sizes` are the result's, and must outlive the mover.
    rule_mover(const Rule& rule, T filler, std::span<const std::size_t> sizes, const strided& from)
        : rule_(rule),
          filler_(filler),
          sizes_(sizes),
          data_(from.data),
          reader_(from),
          last_(sizes.size() - 1),
          row_stride_(from.byte_stride(1)),
          plain_(reader_.is_plain(from.columns())) {
        for (std::size_t axis = 0; axis < last_; ++axis) strides_[axis] = from.byte_stride(last_ - axis);
    }

    WEFT_INLINE void operator()(const run_of_row& run, T* out) const {
        const matrix_place matrix = place_of(run.row);
        const std::size_t origin = last_ == 0 ? 0 : rule_.origin(last_ - 1, matrix.row);
        if (matrix.data == nullptr || origin == nowhere) return fill_run(out, run.count, filler_);
        const std::byte* row = matrix.data + origin * row_stride_;
        if constexpr (std::same_as<Rule, flip_rule>)
            flip_row(row, run, out);
        else if constexpr (std::same_as<Rule, pad_rule>)
            pad_row(row, run, out);
        else
            band_row(row, static_cast<std::int64_t>(matrix.row), run, out);
    }

    [[nodiscard]] bool has_short_rows() const { return plain_ && !std::same_as<Rule, band_rule>; }

    /// Down each column in turn, for as many rows as stay in the first-level cache.
    void short_rows(std::size_t first, std::size_t count, T* out) const {
        constexpr std::size_t batch = 256;
        const matrix_place matrix = place_of(first);
        const std::size_t columns = sizes_[last_];
        const T filler = filler_;
        std::array<const T*, batch> rows;
        for (std::size_t done = 0; done < count; done += batch) {
            const std::size_t size = std::min(batch, count - done);
            for (std::size_t i = 0; i < size; ++i) {
                const std::size_t origin = rule_.origin(last_ - 1, matrix.row + done + i);
                const bool inside = matrix.data != nullptr && origin != nowhere;
                rows[i] = inside ? reinterpret_cast<const T*>(matrix.data + origin * row_stride_) : nullptr;
            }
            for (std::size_t column = 0; column < columns; ++column) {
                T* to = out + done * columns + column;
                const std::size_t origin = rule_.origin(last_, column);
#pragma GCC unroll 4
                for (std::size_t i = 0; i < size; ++i)
                    to[i * columns] = origin == nowhere || rows[i] == nullptr ? filler : rows[i][origin];
            }
        }
    }

private:
    struct matrix_place {
        const std::byte* data;  // the argument's matrix, or null if the result's is all filler
        std::size_t row;        // the index of the row within the result's
    };

    [[nodiscard]] WEFT_INLINE matrix_place place_of(std::size_t row) const {
        matrix_place place{data_, 0};
        for_each_row_axis(sizes_, row, [&](std::size_t axis, std::size_t index) WEFT_INLINE_LAMBDA {
            if (axis + 1 == last_) {
                place.row = index;
            } else if (place.data != nullptr) {
                const std::size_t origin = rule_.origin(axis, index);
                place.data = origin == nowhere ? nullptr : place.data + origin * strides_[axis];
            }
        });
        return place;
    }

    void flip_row(const std::byte* row, const run_of_row& run, T* out) const {
        if (rule_.flipped[last_] == 0) return reader_.read(row, run.first, run.count, out);
        reader_.read_reversed(row, rule_.flipped[last_] - run.first - run.count, run.count, out);
    }

    void pad_row(const std::byte* row, const run_of_row& run, T* out) const {
        const std::size_t before = rule_.before[last_];
        const std::size_t end = run.first + run.count;
        const std::size_t from = std::clamp(before, run.first, end);
        const std::size_t to = std::clamp(before + rule_.sizes[last_], run.first, end);
        if (from > run.first) pad_margin(row, run.first, from - run.first, out);
        reader_.read(row, from - before, to - from, out + (from - run.first));
        if (to < end) pad_margin(row, to, end - to, out + (to - run.first));
    }

    /// Columns that are all before the row's own, or all after them.
    void pad_margin(const std::byte* row, std::size_t first, std::size_t count, T* out) const {
        if (rule_.mode == pad_mode::constant) return fill_run(out, count, filler_);
        const std::size_t last = rule_.sizes[last_] - 1;
        if (rule_.mode == pad_mode::edge || last == 0) {
            reader_.read(row, rule_.origin(last_, first), 1, out);
            return fill_run(out, count, *out);
        }
        for (std::size_t done = 0; done < count;) {  // from one end of the row to the other, and back
            const std::size_t origin = rule_.origin(last_, first + done);
            const bool rises = rule_.origin(last_, first + done + 1) > origin;
            const std::size_t length = std::min(count - done, rises ? last - origin : origin);
            if (rises)
                reader_.read(row, origin, length, out + done);
            else
                reader_.read_reversed(row, origin + 1 - length, length, out + done);
            done += length;
        }
    }

    void band_row(const std::byte* row, std::int64_t matrix_row, const run_of_row& run, T* out) const {
        const auto in_run = [&](std::int64_t diagonal) {
            const std::int64_t at = matrix_row + diagonal - static_cast<std::int64_t>(run.first);
            return static_cast<std::size_t>(std::clamp<std::int64_t>(at, 0, static_cast<std::int64_t>(run.count)));
        };
        const std::size_t from = in_run(rule_.least);
        const std::size_t to = in_run(rule_.most + 1);
        fill_run(out, from, filler_);
        reader_.read(row, run.first + from, to - from, out + from);
        fill_run(out + to, run.count - to, filler_);
    }

    Rule rule_;
    T filler_;
    std::span<const std::size_t> sizes_;
    const std::byte* data_;
    row_reader<T> reader_;
    std::size_t last_, row_stride_;
    bool plain_;
    shape<max_rank> strides_{};  // in bytes
};

struct rule_movers {
    template <class X>
    static auto mover(engine& cpu, const X& x) {
        return rule_mover(x.op.rule, x.op.filler, x.shape(), elements_of(cpu, std::get<0>(x.args)));
    }
};

/// Each part goes straight to its place.
struct join_kernel {
    template <class X>
    requires(!of_integers<X>) static void place(engine& cpu, const strided& to, const X& x) {
        using Op = typename X::op_type;
        const auto place_of = [&](std::size_t first, std::size_t count) {
            return Op::stacks ? to.at(Op::axis, first) : to.range(Op::axis, first, count);
        };
        if constexpr (joined_at_once<X>) {
            std::array<assignment, std::tuple_size_v<decltype(x.args)>> computed;
            std::size_t listed = 0;
            for_each_part(x, [&](const auto& part, std::size_t first, std::size_t count) {
                if (!is_copy(to, part)) computed[listed++] = {place_of(first, count), erase(part)};
            });
            store_all(cpu, std::span(computed).first(listed));
        }
        // Copies come after products, which may have the destination as an input.
        for_each_part(x, [&](const auto& part, std::size_t first, std::size_t count) {
            if constexpr (stored<std::remove_cvref_t<decltype(part)>>) {
                if (is_copy(to, part)) return copy_blocks(place_of(first, count), strided(part.elements), &cpu.pool);
            }
            if constexpr (!joined_at_once<X>) {
                if (count > 0) store(cpu, place_of(first, count), part);
            }
        });
    }

    template <of_integers X>
    static void compute(statement& pass, const X& x, element_of<X>* out) {
        using Op = typename X::op_type;
        const auto strides = dense_strides<f32>(x.shape());
        for_each_part(x, [&](const auto& part, std::size_t first, std::size_t count) {
            using place = view_for<element_of<X>, host_memory, all_dyn<rank_of<decltype(part)>>()>;
            element_of<X>* start = out + first * strides[Op::axis];
            if constexpr (Op::stacks)
                assign(pass.cpu, place(start, part.shape(), without_axis(strides, Op::axis)), part);
            else if (count > 0)
                assign(pass.cpu, place(start, part.shape(), strides), part);
        });
    }

private:
    /// Whether a part needs no conversion. A copy is quicker than a source where rows are short.
    template <class Part>
    static bool is_copy(const strided& to, const Part& /*part*/) {
        return stored<Part> && std::same_as<value_type_of<Part>, f32> && to.is_f32;
    }
};

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <class T, std::size_t Rank>
struct kernel<detail::restride_op<T, Rank>, host_memory> : detail::restride_kernel {};
template <class T, class Rule>
struct kernel<detail::move_op<T, Rule>, host_memory> : detail::mover_kernel<detail::rule_movers> {};
template <class T, std::size_t Axis, bool Stacks>
struct kernel<detail::join_op<T, Axis, Stacks>, host_memory> : detail::join_kernel {};
template <class Part, std::size_t Axis, bool Stacks>
struct kernel<detail::join_list_op<Part, Axis, Stacks>, host_memory> : detail::join_kernel {};

}  // namespace weft
