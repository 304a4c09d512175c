// Terms: expressions as kernels hold them. A term is a function from an index of the result to its value there.
#pragma once

#include <weft/cuda/queue.hpp>
#include <weft/expr/integers.hpp>
#include <weft/expr/quantize.hpp>
#include <weft/expr/rope.hpp>

namespace weft::detail::cuda {

/// The index of element `flat` of a row-major shape.
template <std::size_t Rank>
WEFT_DEVICE shape<Rank> index_of(std::size_t flat, const shape<Rank>& sizes) {
    shape<Rank> at{};
    WEFT_DEVICE_UNROLL
    for (std::size_t axis = Rank - 1; axis > 0; --axis) {
        at[axis] = flat % sizes[axis];
        flat /= sizes[axis];
    }
    at[0] = flat;
    return at;
}

/// A shape with leading axes of 1 added.
template <std::size_t Rank>
shape<Rank> padded(std::span<const std::size_t> sizes) {
    shape<Rank> all{};
    for (std::size_t back = 0; back < Rank; ++back) all[Rank - 1 - back] = from_back(sizes, back);
    return all;
}

/// Stored elements, with a stride of 0 along each axis that is broadcast.
template <class T, std::size_t Rank>
struct stored_term {
    T* data;
    shape<Rank> strides;

    stored_term() = default;
    template <class View>
    explicit stored_term(const View& from) : data(from.data()), strides{} {
        for (std::size_t back = 0; back < View::rank; ++back)
            if (from_back(from.shape(), back) != 1) strides[Rank - 1 - back] = from_back(from.strides(), back);
    }

    [[nodiscard]] WEFT_DEVICE T& operator[](const shape<Rank>& at) const {
        std::size_t offset = 0;
        WEFT_DEVICE_UNROLL
        for (std::size_t axis = 0; axis < Rank; ++axis) offset += at[axis] * strides[axis];
        return data[offset];
    }
    WEFT_DEVICE float operator()(const shape<Rank>& at) const { return to_float((*this)[at]); }
};

struct constant_term {
    float value, unused = 0;
    WEFT_DEVICE float operator()(const auto& /*at*/) const { return value; }
};

template <function F>
WEFT_DEVICE float apply(builtin_op<F> /*op*/, float x) {
    if constexpr (F == function::negate) return -x;
    if constexpr (F == function::abs) return fabsf(x);
    if constexpr (F == function::square) return x * x;
    if constexpr (F == function::sqrt) return sqrtf(x);
    if constexpr (F == function::exp) return expf(x);
    if constexpr (F == function::log) return logf(x);
    if constexpr (F == function::sigmoid) return logistic(x);
    if constexpr (F == function::tanh) return tanhf(x);
    if constexpr (F == function::relu) return x < 0 ? 0 : x;
    if constexpr (F == function::silu) return x * logistic(x);
    if constexpr (F == function::gelu) return x * erfcf(x * -0.70710678F) / 2;
    if constexpr (F == function::gelu_tanh) return x * logistic(x * (1.5957691F + 0.071354816F * x * x));
}

template <function F>
WEFT_DEVICE float apply(builtin_op<F> /*op*/, float a, float b) {
    if constexpr (F == function::add) return a + b;
    if constexpr (F == function::subtract) return a - b;
    if constexpr (F == function::multiply) return a * b;
    if constexpr (F == function::divide) return a / b;
    if constexpr (F == function::maximum) return greater{}(a, b);
    if constexpr (F == function::minimum) return lesser{}(a, b);
}

WEFT_DEVICE float apply(builtin_op<function::lerp> /*op*/, float from, float to, float weight) {
    return fmaf(weight, to - from, from);
}

template <class T>
WEFT_DEVICE float apply(cast_op<T> /*op*/, float x) {
    return to_float(from_float<T>(x));
}

template <class T>
WEFT_DEVICE float apply(const quantize_op<T>& op, float x) {
    return rintf(fminf(fmaxf(x * op.reciprocal, op.low), op.high)) + op.zero_point;
}

template <class F, class... Floats>
WEFT_DEVICE float apply(const map_op<F>& op, Floats... xs) {
    return static_cast<float>(op.callable(xs...));
}

/// Terms side by side. Unlike a std::tuple, it is trivially copyable.
template <class First, class... Rest>
struct term_list {
    First first;
    term_list<Rest...> rest;

    term_list(const First& head, const Rest&... tail) : first(head), rest(tail...) {}
    WEFT_DEVICE float evaluate(const auto& op, const auto& at, auto... before) const {
        return rest.evaluate(op, at, before..., first(at));
    }
};
template <class Last>
struct term_list<Last> {
    Last last;

    explicit term_list(const Last& only) : last(only) {}
    WEFT_DEVICE float evaluate(const auto& op, const auto& at, auto... before) const {
        return cuda::apply(op, before..., last(at));
    }
};

/// An Op's settings in whole words, with nothing left unset.
template <class Op>
class packed_op {
public:
    explicit packed_op(const Op& op) {
        static_assert(std::is_trivially_copyable_v<Op>, "weft::map: on a GPU, the function must be trivially copyable");
        if constexpr (requires { op.callable; }) {
            if constexpr (std::is_empty_v<decltype(op.callable)>) return;
        }
        if constexpr (!std::is_empty_v<Op>) std::memcpy(bytes_.data(), &op, sizeof op);
    }
    [[nodiscard]] WEFT_DEVICE const Op& get() const { return *reinterpret_cast<const Op*>(bytes_.data()); }

private:
    alignas(8) alignas(Op) std::array<std::byte, round_up(sizeof(Op), 8)> bytes_{};
};

template <class Op, class Terms>
struct applied_term {
    packed_op<Op> op;
    Terms terms;

    WEFT_DEVICE float operator()(const auto& at) const { return terms.evaluate(op.get(), at); }
};

template <class Op, class Terms>
applied_term<Op, Terms> applied_to(const Op& op, const Terms& terms) {
    return {packed_op<Op>(op), terms};
}

/// The settings of a `rope`, or with no frequencies of none.
struct rotation {
    const i32* positions = nullptr;
    const float* frequencies = nullptr;
    std::size_t position_stride = 0;
    float scale = 1;
    unsigned interleaved = 0;

    /// Element i of a token's turned head, whose elements before turning are get(0) ... get(size - 1).
    WEFT_DEVICE float element(std::size_t token, unsigned i, unsigned size, const auto& get) const {
        const bool second = interleaved != 0 ? i % 2 != 0 : i >= size / 2;
        const unsigned apart = interleaved != 0 ? 1 : size / 2;
        const unsigned first = second ? i - apart : i;
        const float2 pair = turned(get(first), get(first + apart), positions[token * position_stride],
                                   frequencies[interleaved != 0 ? first / 2 : first]);
        return (second ? pair.y : pair.x) * scale;
    }
};

template <class Term>
struct rope_term {
    Term x;
    rotation turn;
    std::size_t size;

    WEFT_DEVICE float operator()(auto at) const {
        return turn.element(at[0], static_cast<unsigned>(at.back()), static_cast<unsigned>(size), [&](unsigned i) {
            at.back() = i;
            return x(at);
        });
    }
};

/// A row of a plain table. An id that is not a row gives NaN.
template <class Table, std::size_t Rank>
struct lookup_term {
    stored_term<const i32, Rank> ids;
    Table table;
    std::size_t rows;

    WEFT_DEVICE float operator()(const shape<Rank>& at) const {
        const auto id = static_cast<std::size_t>(ids[at]);
        return id < rows ? table(shape<2>{id, at.back()}) : not_a_number;
    }
};

/// to = x, a thread for each element. Stored elements of the destination's own type keep their bits.
template <class T, std::size_t Rank, class Term>
struct elementwise_kernel : kernel_base {
    stored_term<T, Rank> to;
    Term x;
    shape<Rank> sizes;
    std::size_t count;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() >= count) return;
        const shape<Rank> at = index_of(thread_in_grid(), sizes);
        if constexpr (std::same_as<Term, stored_term<const T, Rank>>)
            to[at] = x[at];
        else if constexpr (std::same_as<decltype(x(at)), double>)  // an exact term
            to[at] = nearest_integer<T>(x(at));
        else
            to[at] = from_float<T>(x(at));
    }
};

template <class T, std::size_t Rank, class Term>
void launch_elementwise(queue& work, const stored_term<T, Rank>& to, const shape<Rank>& sizes, const Term& x) {
    const std::size_t count = element_count(sizes);
    work.launch_threads(elementwise_kernel<T, Rank, Term>{{}, to, x, sizes, count}, count);
}

}  // namespace weft::detail::cuda
