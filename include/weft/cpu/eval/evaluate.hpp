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
// The last three carry floats, so a node of i32 has `compute`, and may add:
//
//   fuse_exactly(node, frame)            as `fuse`, but the source gives i32
#pragma once

#include <weft/cpu/eval/chain.hpp>
#include <weft/cpu/eval/operands.hpp>
#include <weft/expr/aliasing.hpp>
#include <weft/expr/values/round_trips.hpp>

namespace weft::detail::inline WEFT_ISA {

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
auto term_as(const Term& term) {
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
        return term_as<T, given_by<typename X::op_type>>(applied_term_of(x, in, every_argument<X>{}));
    } else if constexpr (has_exact_elements<X>) {
        using Own = typename X::value_type;
        const source* elements = nullptr;
        if constexpr (fuses_exactly<X>) elements = host_kernel<X>::fuse_exactly(x, in);
        if (elements == nullptr) elements = &exact_elements<Own>(stored_elements(in.pass.cpu, x), in);
        return term_as<T, Own>(exact_source_term<Own>{in.buffered(*elements)});
    } else {
        return term_as<T, f32>(source_term{in.buffered(bind(x, in))});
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
    } else if constexpr (std::same_as<X, scalar> || node_of<X, elementwise_op> ||
                         (has_exact_elements<X> && fuses_exactly<X>)) {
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
            copy_through_scratch(cpu, to, strided(x.elements));
        } else if constexpr (exact_dtype<T> && (std::same_as<X, scalar> || stored<X> || node_of<X, elementwise_op> ||
                                                has_exact_elements<X>)) {
            if (!conflicts(x, footprint(destination), true)) return store_exactly<T>(cpu, to, x);
            const strided copy(dense_view(cpu.scratch.take<T>(element_count(x.shape())), x.shape()));
            ++cpu.counters.temporaries;
            store_exactly<T>(cpu, copy, x);
            copy_blocks(to, copy, &cpu.pool);
        } else if (conflicts(x, footprint(destination), true)) {
            convert(cpu, to, materialise(cpu, x));
        } else {
            store(cpu, to, x);
        }
    }
}

}  // namespace weft::detail::inline WEFT_ISA
