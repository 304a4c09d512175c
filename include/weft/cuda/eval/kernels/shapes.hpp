// Rearranged results of other operations, flips, padding, triangles and joins.
#pragma once

#include <weft/cuda/eval/kernels/pickers.hpp>
#include <weft/expr/shapes/joining.hpp>
#include <weft/expr/shapes/moves.hpp>

namespace weft::detail::cuda {

struct restride_launch {
    template <class X>
    static void compute(statement& pass, const X& x, element_of<X>* out) {
        using T = element_of<X>;
        const auto& whole = std::get<0>(x.args);
        if (only_reshapes(x)) return pass.assign(dynamic_view<T, rank_of<decltype(whole)>>(out, whole.shape()), whole);
        pass.assign(dynamic_view<T, rank_of<X>>(out, x.shape()), elements_of(pass, x).as_leaf());
    }

protected:
    template <class X>
    static auto elements_of(statement& pass, const X& x) {
        const auto* all = pass.dense_elements(std::get<0>(x.args));
        const std::size_t offset = element_count(x.shape()) == 0 ? 0 : x.op.offset;
        return dynamic_view<const element_of<X>, rank_of<X>>(all + offset, x.shape(), x.op.strides);
    }
};

/// Floats are read where their operation left them.
struct restride_terms : restride_launch {
    static constexpr bool is_term = true;

    template <std::size_t Rank, class X>
    static auto term(statement& pass, const X& x) {
        return floats_term<Rank>(elements_of(pass, x));
    }
};

template <class T, class Rule, class Picker>
struct rule_picker {
    Picker x;
    Rule rule;
    double filler;  // which holds any T, and leaves no padding

    template <std::size_t Rank>
    WEFT_DEVICE T operator()(shape<Rank> at) const {
        bool inside = true;
        if constexpr (std::same_as<Rule, band_rule>) {
            const auto diagonal = static_cast<std::int64_t>(at[Rank - 1] - at[Rank - 2]);
            inside = rule.least <= diagonal && diagonal <= rule.most;
        }
        WEFT_DEVICE_UNROLL
        for (std::size_t axis = 0; axis < Rank; ++axis) {
            at[axis] = rule.origin(axis, at[axis]);
            inside = inside && at[axis] != nowhere;
        }
        return inside ? x(at) : static_cast<T>(filler);
    }
};

struct rule_pickers {
    template <class X>
    static auto picker(statement& pass, const X& x) {
        auto values = picker_of(pass, std::get<0>(x.args));
        return rule_picker<element_of<X>, decltype(x.op.rule), decltype(values)>{values, x.op.rule,
                                                                                 static_cast<double>(x.op.filler)};
    }
};

/// Each part goes straight to its place. Products that are joined along the last axis are multiplied together.
struct join_launch {
    template <class View, class X>
    requires(!of_integers<X>) static void place(statement& pass, const View& to, const X& x) {
        if constexpr (joined_at_once<X>) {
            std::array<product, std::tuple_size_v<decltype(x.args)>> products;
            std::size_t listed = 0;
            for_each_part(x, [&](const auto& part, std::size_t first, std::size_t count) {
                if (count == 0) return;
                const View columns = slice<-1>(to, first, first + count);
                if (pass.as_product(columns, part, products[listed]))
                    ++listed;
                else
                    pass.store(columns, part);
            });
            multiply(pass.gpu, std::span(products).first(listed), to.size() / to.shape().back());
        } else {
            store_parts(pass, to, x);
        }
    }

    template <of_integers X>
    static void compute(statement& pass, const X& x, element_of<X>* out) {
        store_parts(pass, dynamic_view<element_of<X>, rank_of<X>>(out, x.shape()), x);
    }

private:
    template <class View, class X>
    static void store_parts(statement& pass, const View& to, const X& x) {
        using Op = typename X::op_type;
        for_each_part(x, [&](const auto& part, std::size_t first, std::size_t count) {
            constexpr int back = static_cast<int>(Op::axis) - static_cast<int>(rank_of<X>);
            const auto range = slice<back>(to, first, first + count);
            if constexpr (Op::stacks)
                pass.assign(squeeze<back>(range), part);
            else if (count > 0)
                pass.assign(range, part);
        });
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <class T, std::size_t Rank>
struct kernel<detail::restride_op<T, Rank>, device_memory>
    : std::conditional_t<std::is_integral_v<T>, detail::cuda::restride_launch, detail::cuda::restride_terms> {};
template <class T, class Rule>
struct kernel<detail::move_op<T, Rule>, device_memory> : detail::cuda::picker_launch<detail::cuda::rule_pickers, T> {};
template <class T, std::size_t Axis, bool Stacks>
struct kernel<detail::join_op<T, Axis, Stacks>, device_memory> : detail::cuda::join_launch {};
template <class Part, std::size_t Axis, bool Stacks>
struct kernel<detail::join_list_op<Part, Axis, Stacks>, device_memory> : detail::cuda::join_launch {};

}  // namespace weft
