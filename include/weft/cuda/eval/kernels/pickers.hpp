// What the kernels that only move values share.
//
// A picker is a term whose value has the result's element type. So one of floats fuses into whatever reads it, and one
// of integers writes a dense result exactly.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/shapes/restride.hpp>

namespace weft::detail::cuda {

template <class T, std::size_t Rank>
struct stored_picker {
    stored_term<const T, Rank> elements;
    WEFT_DEVICE T operator()(const shape<Rank>& at) const { return elements[at]; }
};

/// A picker of x's own elements. x has at least one axis.
template <class X>
auto picker_of(statement& pass, const X& x) {
    using T = element_of<X>;
    constexpr std::size_t rank = rank_of<X>;
    if constexpr (!of_integers<X>)
        return pass.term_of<rank>(x);
    else if constexpr (stored<X>)
        return stored_picker<T, rank>{stored_term<const T, rank>(x.elements)};
    else
        return stored_picker<T, rank>{
            stored_term<const T, rank>(dynamic_view<const T, rank>(pass.dense_elements(x), x.shape()))};
}

/// A picker of `Own` axes, broadcast to more.
template <class Picker, std::size_t Own>
struct stretched_picker {
    Picker picker;
    shape<Own> sizes;

    template <std::size_t Rank>
    WEFT_DEVICE float operator()(const shape<Rank>& at) const {
        shape<Own> own{};
        WEFT_DEVICE_UNROLL
        for (std::size_t axis = 0; axis < Own; ++axis) own[axis] = sizes[axis] == 1 ? 0 : at[Rank - Own + axis];
        return picker(own);
    }
};

template <class T, std::size_t Rank, class Picker>
struct pick_kernel : kernel_base {
    T* out;
    Picker picker;
    shape<Rank> sizes;
    std::size_t count;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() < count) out[thread_in_grid()] = picker(index_of(thread_in_grid(), sizes));
    }
};

/// The kernel of an operation on the dtype T, whose Maker::picker(statement, node) gives a picker.
template <class Maker, class T>
struct picker_launch {
    static constexpr bool is_term = true;

    template <std::size_t Rank, class X>
    static auto term(statement& pass, const X& x) {
        auto picker = Maker::picker(pass, x);
        return stretched_picker<decltype(picker), rank_of<X>>{picker, x.shape()};
    }
};
template <class Maker, std::integral T>
struct picker_launch<Maker, T> {
    template <class X>
    static void compute(statement& pass, const X& x, T* out) {
        auto picker = Maker::picker(pass, x);
        const std::size_t count = element_count(x.shape());
        pass.gpu.work.launch_threads(pick_kernel<T, rank_of<X>, decltype(picker)>{{}, out, picker, x.shape(), count},
                                     count);
    }
};

}  // namespace weft::detail::cuda
