// Evaluates a small expression of any extents with no executor.
//
// A chain whose inputs all lie as its destination does is one loop over pointers. Any other input is first made dense
// on the stack. The destination is written only by the last step, so any step before may give up.
#pragma once

#include <weft/cpu/engine.hpp>
#include <weft/cpu/small/eligible.hpp>
#include <weft/cpu/small/stage.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// Where each input's values are. A plain number has just one.
template <class X>
using input_addresses = std::array<const float*, input_count<X>>;

template <class X>
[[gnu::noinline]] void run_chain(const X* x, const input_addresses<X>& inputs, float* out, std::size_t count) {
    constexpr std::uint32_t numbers = number_inputs<X>;
    const input_addresses<X> addresses = inputs;  // which no store can change
    std::array<simd::floats, input_count<X>> vectors;
    WEFT_UNROLL
    for (std::size_t i = 0; i < vectors.size(); ++i) vectors[i] = simd::floats(*addresses[i]);
    simd::for_each_chunk(count, [&](auto chunk) WEFT_INLINE_LAMBDA {
        WEFT_UNROLL
        for (std::size_t i = 0; i < vectors.size(); ++i)
            if ((numbers >> i & 1) == 0) vectors[i] = chunk.load(addresses[i]);
        chunk.store(out, chain_value<f32>(x, vectors.data()));
    });
}

template <class X>
bool write_staged(stack_stage<>& room, float* out, axis_list sizes, const X& x);

template <class X>
strided_floats staged_values(stack_stage<>& room, const X& x) {
    if constexpr (stored<X>) {
        return {x.elements.data(), x.shape(), x.elements.strides()};
    } else if constexpr (restrided<X>) {
        const auto& whole = std::get<0>(x.args);
        const strided_floats part = staged_values(room, whole);
        const float* dense = room.dense(part, part.sizes);
        return {dense != nullptr ? dense + x.op.offset : nullptr, x.shape(), x.op.strides};
    } else {
        float* out = room.take(element_count(x.shape()));
        return {out != nullptr && write_staged(room, out, x.shape(), x) ? out : nullptr, x.shape(), {}};
    }
}

template <std::size_t Inputs>
struct staged_inputs {
    stack_stage<>& room;
    const float* out;
    axis_list sizes;
    std::array<const float*, Inputs> addresses{};

    template <class X>
    bool operator()(const X& x, std::size_t number) {
        if constexpr (std::same_as<X, scalar>)
            addresses[number] = &x.value;
        else
            addresses[number] = room.dense(staged_values(room, x), sizes, out);
        return addresses[number] != nullptr;
    }
};

/// Writes x, broadcast to `sizes`, which are not empty.
template <class X>
bool write_staged(stack_stage<>& room, float* out, axis_list sizes, const X& x) {
    if constexpr (plain_product<X>) {
        const auto& [left, bias, right] = x.args;
        return same_shape(sizes, x.shape()) &&
               room.multiply(out, staged_values(room, left), staged_values(room, right),
                             node_of<X, plain_linear_op<false>>, staged_values(room, bias));
    } else if constexpr (node_of<X, batched_matmul_op>) {
        const auto& [left, right] = x.args;
        return same_shape(sizes, x.shape()) &&
               room.multiply_batches(out, sizes, staged_values(room, left), staged_values(room, right));
    } else if constexpr (node_of<X, matrix_vector_op>) {
        const auto& [matrix, vector] = x.args;
        return same_shape(sizes, x.shape()) &&
               room.multiply_vector(out, staged_values(room, matrix), staged_values(room, vector));
    } else {
        staged_inputs<input_count<X>> inputs{room, out, sizes};
        if (!all_inputs(x, inputs, 0)) return false;
        run_chain(&x, inputs.addresses, out, element_count(sizes));
        return true;
    }
}

/// The number of a destination's elements, if the short path takes it, and otherwise 0.
template <std::size_t... Extents>
WEFT_INLINE std::size_t short_count(const view<f32, Extents...>& to) {
    std::size_t count = 1;
    WEFT_UNROLL
    for (std::size_t axis = 0; axis != sizeof...(Extents); ++axis) count *= to.shape()[axis];
    return count <= task_elements && is_row_major(to.shape(), to.strides()) ? count : 0;
}

/// to = x, or false with nothing written: for shapes that disagree, or that are too large.
/// It is out of line, so that its large frame is gone before the general path begins.
template <std::size_t... Extents, class X>
[[gnu::noinline]] bool assign_staged(const view<f32, Extents...>& to, const X& x) {
    const std::size_t count = short_count(to);
    if (count == 0 || !stretches_to(x.shape(), to.shape())) return false;
    stack_stage<> room(to.data(), count);
    return write_staged(room, to.data(), to.shape(), x);
}

/// Finds the inputs of a chain, if they all lie as its destination does.
template <std::size_t Inputs, std::size_t Rank>
struct matching_inputs {
    shape<Rank> sizes, strides;
    std::uintptr_t out, bytes;
    std::array<const float*, Inputs>& addresses;
    std::array<float, Inputs>& numbers;  // copies, so that nothing points into the expression

    template <class X>
    WEFT_INLINE bool operator()(const X& x, std::size_t number) {
        if constexpr (std::same_as<X, scalar>) {
            numbers[number] = x.value;
            addresses[number] = &numbers[number];
            return true;
        } else if constexpr (stored<X> && rank_of<X> == Rank) {
            addresses[number] = x.elements.data();
            // The loop goes forward, so it would overwrite only an input that begins a little before the destination.
            const bool safe = out - reinterpret_cast<std::uintptr_t>(x.elements.data()) - 1 >= bytes - 1;
            return same_sizes(x.shape(), sizes) && same_sizes(x.elements.strides(), strides) && safe;
        } else {
            return false;
        }
    }
};

/// to = x, if x is a chain whose inputs all lie as `to` does.
template <std::size_t... Extents, class X>
WEFT_INLINE bool assign_matching(const view<f32, Extents...>& to, const X& x) {
    const std::size_t count = short_count(to);
    input_addresses<X> addresses;
    std::array<float, input_count<X>> numbers;
    matching_inputs<input_count<X>, sizeof...(Extents)> inputs{to.shape(),
                                                               row_major(to.shape()),
                                                               reinterpret_cast<std::uintptr_t>(to.data()),
                                                               count * sizeof(float),
                                                               addresses,
                                                               numbers};
    if (count == 0 || !all_inputs(x, inputs, 0)) [[unlikely]]
        return false;
    run_chain(is_plain_chain<X> ? nullptr : &x, addresses, to.data(), count);
    return true;
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
