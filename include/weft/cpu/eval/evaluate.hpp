// Evaluates an expression by the kinds of its operations, which decide what is fused and what goes through scratch.
//
//   elementwise     fuse with each other, and into whatever reads them
//   row             run row by row inside whatever reads whole rows of them
//   dense, scan     write a dense result: into the destination if it is one, and otherwise into scratch
//   products        fill the tiles of the assignment that they stand in
//
// Besides `run` or in its place, a kernel of weft's own may have these, which get the node with its inputs unevaluated:
//
//   compute(statement, node, T* out)     writes the dense result
//   rows(node, frame)                    gives a source of whole rows
//   fuse(node, frame)                    gives a source if it can in that frame, and otherwise null
//   place(engine, destination, node)     assigns to elements of its own shape, with any strides and any scalar dtype
//
// The last three carry floats, so a node of i32 has only the first.
#pragma once

#include <weft/cpu/eval/assignment.hpp>
#include <weft/cpu/eval/chain.hpp>
#include <weft/cpu/eval/scan.hpp>
#include <weft/cpu/eval/workers.hpp>
#include <weft/expr/aliasing.hpp>
#include <weft/expr/values/round_trips.hpp>

namespace weft::detail::inline WEFT_ISA {

template <class X>
using host_kernel = kernel_for<X, host_memory>;

template <class X>
concept binds_own_rows = requires(const X& x, frame& in) {
    host_kernel<X>::rows(x, in);
};
template <class X>
concept fuses_itself = requires(const X& x, frame& in) {
    host_kernel<X>::fuse(x, in);
};
template <class X>
concept places_itself = requires(engine& cpu, const strided& to, const X& x) {
    host_kernel<X>::place(cpu, to, x);
};
template <class X, class T>
concept computes_itself = requires(statement& pass, const X& x, T* out) {
    host_kernel<X>::compute(pass, x, out);
};

template <class X>
concept by_rows = node_of<X, row_op> || binds_own_rows<X>;

/// A node that writes a dense result of T.
template <class X, class T>
concept computed_as = (node_of<X, dense_op> || node_of<X, scan_op>)&&!by_rows<X> && !places_itself<X> &&
                      (std::same_as<T, element_of<X>> || computes_itself<X, T>);

template <class X>
inline constexpr bool has_product = node_of<X, product_op>;
template <class Op, auto Extents, class... Args>
requires std::derived_from<Op, elementwise_op> || may_pass_through<node<Op, Extents, Args...>>
inline constexpr bool has_product<node<Op, Extents, Args...>> = (has_product<Args> || ...);

template <class X>
[[gnu::noinline]] void store(engine& cpu, const strided& to, const X& x);
template <class X>
[[gnu::noinline]] const source& bind(const X& x, frame& in);

/// x, evaluated into scratch.
template <class X>
[[gnu::noinline]] strided materialise(engine& cpu, const X& x) {
    const strided dense = take_dense(cpu, x.shape());
    if (element_count(x.shape()) > 0) store(cpu, dense, x);
    return dense;
}

/// x as row-major floats, where they are if it has them.
template <class X>
const float* dense_floats(engine& cpu, const X& x) {
    if constexpr (stored<X>) {
        if (const strided from(x.elements); from.is_dense_f32()) return reinterpret_cast<const float*>(from.data);
    }
    return reinterpret_cast<const float*>(materialise(cpu, x).data);
}

/// The same, but integers stay integers.
template <class X>
const element_of<X>* dense_elements(engine& cpu, const X& x) {
    using T = element_of<X>;
    if constexpr (std::same_as<T, f32>) {
        return dense_floats(cpu, x);
    } else {
        if constexpr (stored<X>)
            if (x.elements.is_contiguous()) return x.elements.data();
        const view_for<T, host_memory, X::extents> dense(cpu.scratch.take<T>(element_count(x.shape())), x.shape());
        ++cpu.counters.temporaries;
        if (!dense.empty()) assign(cpu, dense, x);
        return dense.data();
    }
}

template <class T, std::size_t Rank>
auto dense_view(T* elements, const shape<Rank>& sizes) {
    return view_for<T, host_memory, all_dyn<Rank>()>(elements, sizes);
}

/// x's own elements, or else its dense result in scratch.
template <class X>
strided stored_elements([[maybe_unused]] engine& cpu, const X& x) {
    if constexpr (stored<X>)
        return strided(x.elements);
    else
        return strided(dense_view(dense_elements(cpu, x), x.shape()));
}

/// Reads x a whole row at a time.
template <class X>
reader rows_of(const X& x, statement& pass) {
    frame in(pass, x.shape(), frame::cut::rows);
    return in.buffered(bind(x, in));
}

/// Reads the row of x that goes with each row of `result`.
template <class X, std::size_t Rank>
row_input rows_for(const shape<Rank>& result, const X& x, statement& pass) {
    const shape<Rank> sizes = with_last(result, from_back(x.shape()));
    frame in(pass, sizes, frame::cut::rows);
    return {in.buffered(bind(x, in)), in.columns};
}

/// Elements of i32 or bool that are stored, or will be before anything reads them.
template <class X>
concept has_exact_elements = exact_dtype<typename X::value_type> &&
    (stored<X> || computed_as<X, typename X::value_type>);

template <class T, class X>
auto term_of(const X& x, frame& in);

template <class X, std::size_t... I>
auto applied_term_of(const X& x, frame& in, std::index_sequence<I...> /*all*/) {
    using Op = typename X::op_type;
    return applied_term<Op, decltype(term_of<taken_by<Op, I>>(std::get<I>(x.args), in))...>{
        &x.op, {term_of<taken_by<Op, I>>(std::get<I>(x.args), in)...}};
}

template <class To, class From, class Term>
auto converted(const Term& term) {
    if constexpr (std::same_as<To, From>)
        return term;
    else
        return converted_term<To, Term>{term};
}

/// x as a term of a chain that gives T, which is f32, i32 or bool.
template <class T, class X>
auto term_of(const X& x, frame& in) {
    if constexpr (std::same_as<X, scalar> && std::same_as<T, f32>) {
        return constant_term{x.value};
    } else if constexpr (std::same_as<X, scalar>) {
        return exact_constant_term<T>{number_as<T>(x)};
    } else if constexpr (node_of<X, elementwise_op>) {
        return converted<T, given_by<typename X::op_type>>(applied_term_of(x, in, every_argument<X>{}));
    } else if constexpr (has_exact_elements<X>) {
        using Own = typename X::value_type;
        const source& elements = in.make<exact_source<Own>>(stored_elements(in.pass.cpu, x), in);
        return converted<T, Own>(exact_source_term<Own>{in.buffered(elements)});
    } else {
        return converted<T, f32>(source_term{in.buffered(bind(x, in))});
    }
}

/// A source of x's values as T, broadcast to the frame.
template <class T, class X>
const source& bind_chain(const X& x, frame& in) {
    return in.make<chain_source<decltype(term_of<T>(x, in)), T>>(term_of<T>(x, in));
}

template <by_rows X>
const source& bind_rows(const X& x, frame& in) {
    if constexpr (binds_own_rows<X>) {
        return host_kernel<X>::rows(x, in);
    } else {
        const auto inputs =
            std::apply([&](const auto&... args) { return std::array{rows_for(x.shape(), args, in.pass)...}; }, x.args);
        return in.make<row_source<typename X::op_type, std::tuple_size_v<decltype(x.args)>>>(in, x.op, inputs);
    }
}

/// A source of x's values, broadcast to the frame.
template <class X>
const source& bind(const X& x, frame& in) {
    if constexpr (stored<X>) {
        return in.stored(strided(x.elements));
    } else if constexpr (std::same_as<X, scalar> || node_of<X, elementwise_op>) {
        return bind_chain<f32>(x, in);
    } else if constexpr (computed_as<X, element_of<X>> && !computed_as<X, f32>) {
        return in.stored(stored_elements(in.pass.cpu, x));
    } else {
        // What is broadcast is computed once, in scratch, and not once for each copy.
        [[maybe_unused]] const bool own_shape = same_shape(x.shape(), in.sizes);
        if constexpr (by_rows<X>) {
            if (own_shape && in.claim_whole_rows()) return bind_rows(x, in);
        } else if constexpr (node_of<X, product_op>) {
            if (own_shape && in.tiled) return host_kernel<X>::tiles(x, in);
        } else if constexpr (may_pass_through<X>) {
            if (x.op.passes_through()) return bind(std::get<0>(x.args), in);
        } else if constexpr (fuses_itself<X>) {
            if (const source* fused = host_kernel<X>::fuse(x, in)) return *fused;
        }
        return in.stored(materialise(in.pass.cpu, x));
    }
}

template <class X>
inline constexpr frame::cut preferred_cut = by_rows<X>       ? frame::cut::rows
                                            : has_product<X> ? frame::cut::tiles
                                                             : frame::cut::runs;

template <class X>
unbound erase(const X& x) {
    return {&x, [](const void* node, frame& in) -> const source& { return bind(*static_cast<const X*>(node), in); },
            preferred_cut<X>};
}

template <scan_input How, class X, std::size_t Rank>
auto bind_scan_input(const shape<Rank>& result, const X& x, frame& in) {
    if constexpr (How == scan_input::like_result)
        return input_like_result{in.buffered(bind(x, in))};
    else if constexpr (How == scan_input::whole_row)
        return input_of_whole_rows{rows_for(result, x, in.pass)};
    else
        return input_like_state{dense_floats(in.pass.cpu, x), scan_cut::of(x.shape(), Rank == 3)};
}

template <class X, std::size_t... I>
void compute_scan(statement& pass, const X& x, float* out, std::index_sequence<I...> /*all*/) {
    frame in(pass, x.shape(), rank_of<X> == 3 ? frame::cut::rows : frame::cut::strips);
    const std::tuple inputs{
        bind_scan_input<scan_input_of<decltype(x.op.scan), I>()>(x.shape(), std::get<I>(x.args), in)...};
    run_scan(in, x.op, out, std::get<I>(inputs)...);
}

template <class X, class T, std::size_t... I>
void compute_dense(engine& cpu, const X& x, T* out, std::index_sequence<I...> /*all*/) {
    [[maybe_unused]] const std::tuple inputs{dense_elements(cpu, std::get<I>(x.args))...};  // from left to right
    cpu_workers workers(cpu);
    host_kernel<X>::run(x.op, workers, dense_view(out, x.shape()),
                        dense_view(std::get<I>(inputs), std::get<I>(x.args).shape())...);
}

/// Writes a dense or scan node's result, which is not empty and overlaps none of its inputs.
template <class X, class T>
void write_dense(engine& cpu, const X& x, T* out) {
    statement pass(cpu);
    if constexpr (computes_itself<X, T>)
        host_kernel<X>::compute(pass, x, out);
    else if constexpr (node_of<X, scan_op>)
        compute_scan(pass, x, out, every_argument<X>{});
    else
        compute_dense(cpu, x, out, every_argument<X>{});
}

/// to = x, where `to` is not empty and x does not conflict with it.
template <class X>
void store(engine& cpu, const strided& to, const X& x) {
    if constexpr (computed_as<X, f32>) {
        if (to.is_dense_f32() && to.has_shape(x.shape())) return write_dense(cpu, x, reinterpret_cast<float*>(to.data));
    } else if constexpr (places_itself<X>) {
        if (to.block_values == 1 && to.has_shape(x.shape())) return host_kernel<X>::place(cpu, to, x);
    }
    store_all(cpu, std::array{assignment{to, erase(x)}});
}

/// The same for elements of T, which do not pass through floats on their way.
template <exact_dtype T, class X>
void store_exactly(engine& cpu, strided to, const X& x) {
    const auto chain = [](const void* node, frame& in) -> const source& {
        return bind_chain<T>(*static_cast<const X*>(node), in);
    };
    to.write = write_exactly<T>;
    store_all(cpu, std::array{assignment{to, {&x, chain, preferred_cut<X>, true}}});
}

template <class T, std::size_t... Extents, class X>
void assign(engine& cpu, const view<T, Extents...>& destination, const X& x) {
    static_assert(has_kernels<X, host_memory>, "weft: an operation in this expression has no kernel<Op, host_memory>");
    if constexpr (has_kernels<X, host_memory>) {
        refuse_round_trip<T, X>();
        const strided to(destination);
        const arena::scope scope(cpu.scratch);
        if constexpr (std::is_integral_v<T> && computed_as<X, T>) {
            if (destination.is_contiguous() && to.has_shape(x.shape()) && !conflicts(x, footprint(destination), false))
                return write_dense(cpu, x, destination.data());
        }
        if constexpr (stored<X> && std::same_as<typename X::value_type, T>) {
            copy_through_scratch(cpu.scratch, to, strided(x.elements));
        } else if constexpr (exact_dtype<T> && (std::same_as<X, scalar> || stored<X> || node_of<X, elementwise_op> ||
                                                has_exact_elements<X>)) {
            if (!conflicts(x, footprint(destination), true)) return store_exactly<T>(cpu, to, x);
            const strided copy(dense_view(cpu.scratch.take<T>(element_count(x.shape())), x.shape()));
            ++cpu.counters.temporaries;
            store_exactly<T>(cpu, copy, x);
            copy_blocks(to, copy);
        } else if (conflicts(x, footprint(destination), true)) {
            convert(cpu, to, materialise(cpu, x));
        } else {
            store(cpu, to, x);
        }
    }
}

}  // namespace weft::detail::inline WEFT_ISA
