// zeros, arange, rand and their kin, which are made a run at a time inside whatever reads them.
#pragma once

#include <weft/cpu/eval/evaluate.hpp>
#include <weft/cpu/eval/generators.hpp>

namespace weft::detail::inline WEFT_ISA {

template <class Rule>
inline constexpr bool is_constant_rule = std::same_as<Rule, constant_rule<typename Rule::value_type>>;

/// A source of the rule's value_type.
template <class Rule>
class generator_source final : public source {
public:
    generator_source(const Rule& rule, std::size_t columns) : rule_(rule), columns_(columns) {}

    const float* read(const run_of_row& run, float* out, const workspace& /*work*/) const override {
        make_elements(rule_, run.row * columns_ + run.first, run.count,
                      reinterpret_cast<typename Rule::value_type*>(out));
        return out;
    }
    [[nodiscard]] bool repeats() const override { return is_constant_rule<Rule>; }

private:
    Rule rule_;
    std::size_t columns_;
};

template <class Rule>
struct generator_kernel {
    using T = typename Rule::value_type;

    template <class X>
    static void compute(statement& pass, const X& x, T* out) {
        write(pass, x.op.rule, element_count(x.shape()), out);
    }

    template <class X>
    requires std::same_as<T, f32>
    static const source* fuse(const X& x, frame& in) { return source_in(in, x.op.rule, x.shape()); }

    template <class X>
    requires std::same_as<T, i32>
    static const source* fuse_exactly(const X& x, frame& in) { return source_in(in, x.op.rule, x.shape()); }

private:
    static constexpr std::size_t shortest_row = 256;  // below this, a call for each row costs more than scratch does

    [[gnu::noinline]] static void write(statement& pass, const Rule& rule, std::size_t count, T* out) {
        pass.for_each(divide_up(count, task_elements), task_elements, [&](std::size_t task, const workspace& /*work*/) {
            const std::size_t first = task * task_elements;
            make_elements(rule, first, std::min(task_elements, count - first), out + first);
        });
    }

    static const source* source_in(frame& in, const Rule& rule, std::span<const std::size_t> sizes) {
        const bool short_rows = in.rows > 1 && in.columns < shortest_row && element_count(sizes) > task_elements;
        if (short_rows || !(is_constant_rule<Rule> || same_shape(sizes, in.sizes))) return nullptr;
        return &in.make<generator_source<Rule>>(rule, in.columns);
    }
};

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <class Rule>
struct kernel<detail::generator_op<Rule>, host_memory> : detail::generator_kernel<Rule> {};

}  // namespace weft
