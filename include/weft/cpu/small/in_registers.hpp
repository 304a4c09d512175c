// Evaluates an expression of small static extents as inline vector code.
//
// The whole value is in registers before any of it is stored, so the sides of an assignment may overlap in any way.
// Strides are not part of a view's type. Where the compiler knows them, as it does for a tensor and its transpose, only
// one branch of each test of them is left.
#pragma once

#include <weft/cpu/small/copying.hpp>
#include <weft/cpu/small/eligible.hpp>
#include <weft/cpu/small/register_sums.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

template <class X>
using registers_of = float_registers<static_count(X::extents)>;

template <class X>
WEFT_INLINE registers_of<X> in_registers(const X& x);

/// The strides with which a row-major source is read as Rank axes that it broadcasts to. Each is assigned, zeros too:
/// as a template argument, GCC 12 mistakes an array in which some elements were skipped for another.
template <std::size_t Rank, std::size_t From>
constexpr shape<Rank> broadcast_strides(const shape<From>& source) {
    const shape<From> dense = row_major(source);
    shape<Rank> strides{};
    for (std::size_t back = 0; back != Rank; ++back)
        strides[Rank - 1 - back] = from_back(source, back) != 1 ? from_back(dense, back) : 0;
    return strides;
}

template <auto Extents, class X>
WEFT_INLINE float_registers<static_count(Extents)> broadcast_in_registers(const X& x) {
    constexpr std::size_t count = static_count(Extents);
    if constexpr (std::same_as<X, scalar>)
        return filled_registers<count>(x.value);
    else if constexpr (static_count(X::extents) == count)
        return in_registers(x);
    else
        return shuffled<strided_places<count>(Extents, broadcast_strides<Extents.size()>(X::extents))>(in_registers(x));
}

template <auto Extents>
WEFT_INLINE float_registers<static_count(Extents)> load_strided(const float* from,
                                                                const shape<Extents.size()>& strides) {
    constexpr std::size_t count = static_count(Extents);
    constexpr std::size_t rank = Extents.size();
    static constexpr shape<rank> sizes = Extents;
    if (is_row_major(sizes, strides)) return load_registers<count>(from);
    if constexpr (rank >= 2) {
        constexpr auto swapped = with_swapped(row_major(with_swapped(sizes, rank - 2, rank - 1)), rank - 2, rank - 1);
        if (same_sizes(strides, swapped))
            return shuffled<strided_places<count>(sizes, swapped)>(load_registers<count>(from));
    }
    std::array<float, count> dense;
    gather_floats(dense.data(), from, sizes, by_number(strides, std::make_index_sequence<rank>{}));
    return load_registers<count>(dense.data());
}

/// Collects the inputs of a chain, each broadcast to Extents: [vector][input].
template <auto Extents, std::size_t Inputs>
struct register_inputs {
    std::array<std::array<simd::floats, Inputs>, divide_up(static_count(Extents), simd::lanes)> vectors;

    template <class X>
    WEFT_INLINE bool operator()(const X& x, std::size_t number) {
        const auto values = broadcast_in_registers<Extents>(x);
        WEFT_UNROLL
        for (std::size_t v = 0; v < values.size(); ++v) vectors[v][number] = values[v];
        return true;
    }
};

template <class X>
WEFT_INLINE registers_of<X> plain_product_in_registers(const X& x) {
    constexpr std::size_t count = static_count(X::extents);
    constexpr std::size_t rank = rank_of<X>;
    constexpr std::size_t outputs = from_back(X::extents);
    constexpr std::size_t inputs = from_back(argument<0, X>::extents);
    constexpr bool inputs_first = node_of<X, plain_linear_op<true>>;
    constexpr auto left = with_last(broadcast_strides<rank>(argument<0, X>::extents), 0);
    constexpr auto right = with_last(broadcast_strides<rank>(shape<0>{}), inputs_first ? 1 : inputs);
    const auto& offsets = std::get<1>(x.args);
    const bool has_bias = !inputs_first && offsets.shape()[0] != 0;
    registers_of<X> bias = filled_registers<count>(0);
    if constexpr (!inputs_first && !stored<argument<1, X>>) {
        bias = broadcast_in_registers<X::extents>(offsets);
    } else if constexpr (!inputs_first) {
        if (has_bias)
            bias = shuffled<column_places<count / outputs, outputs>(0, 0, outputs)>(
                load_strided<shape<1>{outputs}>(offsets.elements.data(), offsets.elements.strides()));
    }
    return product_in_registers<X::extents, left, right, (inputs_first ? outputs : 1)>(
        in_registers(std::get<0>(x.args)), in_registers(std::get<2>(x.args)), bias, has_bias,
        std::make_index_sequence<inputs>{});
}

template <class X>
WEFT_INLINE registers_of<X> batched_product_in_registers(const X& x) {
    constexpr std::size_t rank = rank_of<X>;
    constexpr auto left = with_last(broadcast_strides<rank>(argument<0, X>::extents), 0);
    constexpr auto right = with_extent(broadcast_strides<rank>(argument<1, X>::extents), rank - 2, 0);
    return product_in_registers<X::extents, left, right, from_back(X::extents)>(
        in_registers(std::get<0>(x.args)), in_registers(std::get<1>(x.args)),
        filled_registers<static_count(X::extents)>(0), false,
        std::make_index_sequence<from_back(argument<0, X>::extents)>{});
}

/// A sum or a mean of a vector or a matrix. The extents tell its axes, unless the matrix is square.
template <class X>
WEFT_INLINE registers_of<X> sum_in_registers(const X& x) {
    constexpr std::size_t results = static_count(X::extents);
    constexpr std::size_t length = static_count(argument<0, X>::extents) / results;
    constexpr bool along = results == 1 || results == from_back(argument<0, X>::extents, 1);
    constexpr bool across = results > 1 && results == from_back(argument<0, X>::extents);
    const auto values = in_registers(std::get<0>(x.args));
    const bool by_rows = along && (!across || x.op.axes != 1);
    registers_of<X> sums;
    if constexpr (along)
        if (by_rows)
            sums = row_sums<results, length>(values, std::make_index_sequence<divide_up(length, simd::lanes)>{});
    if constexpr (across)
        if (!by_rows) sums = column_sums<results>(values, std::make_index_sequence<length>{});
    if constexpr (node_of<X, reduce_op<reduction::mean, f32>>) {
        WEFT_UNROLL
        for (std::size_t v = 0; v < sums.size(); ++v) sums[v] = simd::divide(sums[v], static_cast<float>(length));
    }
    return sums;
}

template <class X>
WEFT_INLINE registers_of<X> generator_in_registers(const X& x) {
    constexpr std::size_t count = static_count(X::extents);
    if constexpr (node_of<X, generator_op<constant_rule<f32>>>) {
        return filled_registers<count>(x.op.rule.value);
    } else {
        std::array<float, count> values;
        WEFT_UNROLL
        for (std::size_t i = 0; i < count; ++i) values[i] = x.op.rule(i);
        return load_registers<count>(values.data());
    }
}

template <class X>
WEFT_INLINE registers_of<X> in_registers(const X& x) {
    if constexpr (std::same_as<X, scalar>) {
        return filled_registers<1>(x.value);
    } else if constexpr (stored<X>) {
        return load_strided<X::extents>(x.elements.data(), x.elements.strides());
    } else if constexpr (is_link<X>) {
        register_inputs<X::extents, input_count<X>> inputs;
        all_inputs(x, inputs, 0);
        registers_of<X> values;
        WEFT_UNROLL
        for (std::size_t v = 0; v < values.size(); ++v) values[v] = chain_value<f32>(&x, inputs.vectors[v].data());
        return values;
    } else if constexpr (plain_product<X>) {
        return plain_product_in_registers(x);
    } else if constexpr (node_of<X, batched_matmul_op>) {
        return batched_product_in_registers(x);
    } else if constexpr (node_of<X, matrix_vector_op>) {
        constexpr std::size_t columns = argument<1, X>::extents[0];
        return row_dots<static_count(X::extents), columns>(in_registers(std::get<0>(x.args)),
                                                           in_registers(std::get<1>(x.args)),
                                                           std::make_index_sequence<divide_up(columns, simd::lanes)>{});
    } else if constexpr (float_sum<X>) {
        return sum_in_registers(x);
    } else if constexpr (plain_generator<X>) {
        return generator_in_registers(x);
    } else {
        static_assert(restrided<X>);
        constexpr std::size_t count = static_count(argument<0, X>::extents);
        std::array<float, std::max(count, static_count(X::extents))> dense{};
        store_registers<count>(dense.data(), in_registers(std::get<0>(x.args)));
        return load_strided<X::extents>(dense.data() + x.op.offset, x.op.strides);
    }
}

template <std::size_t... Extents, class X>
WEFT_INLINE void assign_in_registers(const view<f32, Extents...>& to, const X& x) {
    static constexpr shape<sizeof...(Extents)> sizes{Extents...};
    constexpr std::size_t count = static_count(sizes);
    const float_registers<count> values = broadcast_in_registers<sizes>(x);
    if (is_row_major(sizes, to.strides())) return store_registers<count>(to.data(), values);
    std::array<float, count> dense;
    store_registers<count>(dense.data(), values);
    scatter_floats(to.data(), dense.data(), sizes, by_number(to.strides(), std::make_index_sequence<sizes.size()>{}));
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
