// What a node's kernel can do, and a node's inputs in the forms that kernels take. Include it through evaluate.hpp.
#pragma once

#include <weft/cpu/eval/assignment.hpp>
#include <weft/cpu/eval/scan.hpp>
#include <weft/cpu/eval/workers.hpp>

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
concept fuses_exactly = requires(const X& x, frame& in) {
    host_kernel<X>::fuse_exactly(x, in);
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

}  // namespace weft::detail::inline WEFT_ISA
