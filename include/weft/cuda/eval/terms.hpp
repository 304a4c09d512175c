// Terms: expressions as kernels hold them. A term is a function from an index of the result to its value there,
// which is a float unless the term was asked for as i32 or bool.
#pragma once

#include <weft/cuda/queue.hpp>
#include <weft/expr/kernel.hpp>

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

template <std::size_t Rank>
using floats_term = stored_term<const float, Rank>;

struct constant_term {
    float value, unused = 0;
    WEFT_DEVICE float operator()(const auto& /*at*/) const { return value; }
};

template <exact_dtype T, std::size_t Rank>
struct exact_stored_term {
    stored_term<const T, Rank> elements;
    WEFT_DEVICE T operator()(const shape<Rank>& at) const { return elements[at]; }
};

template <exact_dtype T>
struct exact_constant_term {
    i32 value, unused = 0;
    WEFT_DEVICE T operator()(const auto& /*at*/) const { return static_cast<T>(value); }
};

template <class T, class Term>
struct converted_term {
    Term term;
    WEFT_DEVICE T operator()(const auto& at) const { return convert_to<T>(term(at)); }
};

template <class To, class From, class Term>
auto converted(const Term& term) {
    if constexpr (std::same_as<To, From>)
        return term;
    else
        return converted_term<To, Term>{term};
}

/// Terms side by side. Unlike a std::tuple, it is trivially copyable.
template <class First, class... Rest>
struct term_list {
    First first;
    term_list<Rest...> rest;

    term_list(const First& head, const Rest&... tail) : first(head), rest(tail...) {}
    template <class Op>
    WEFT_DEVICE given_by<Op> evaluate(const Op& op, const auto& at, auto... before) const {
        return rest.evaluate(op, at, before..., first(at));
    }
    /// Calls f(terms...).
    WEFT_DEVICE void pass_to(const auto& f, const auto&... before) const { rest.pass_to(f, before..., first); }
};
template <class Last>
struct term_list<Last> {
    Last last;

    explicit term_list(const Last& only) : last(only) {}
    template <class Op>
    WEFT_DEVICE given_by<Op> evaluate(const Op& op, const auto& at, auto... before) const {
        return kernel<Op, device_memory>::run(op, before..., last(at));
    }
    WEFT_DEVICE void pass_to(const auto& f, const auto&... before) const { f(before..., last); }
};

/// An Op's settings in whole words, with nothing left unset.
template <class Op>
class packed_op {
public:
    explicit packed_op(const Op& op) {
        static_assert(std::is_trivially_copyable_v<Op>,
                      "weft: on a GPU, an operation or a function must be trivially copyable");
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

    WEFT_DEVICE given_by<Op> operator()(const auto& at) const { return terms.evaluate(op.get(), at); }
};

template <class Op, class Terms>
applied_term<Op, Terms> applied_to(const Op& op, const Terms& terms) {
    return {packed_op<Op>(op), terms};
}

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
        else
            to[at] = convert_to<T>(x(at));
    }
};

template <class T, std::size_t Rank, class Term>
void launch_elementwise(queue& work, const stored_term<T, Rank>& to, const shape<Rank>& sizes, const Term& x) {
    const std::size_t count = element_count(sizes);
    work.launch_threads(elementwise_kernel<T, Rank, Term>{{}, to, x, sizes, count}, count);
}

}  // namespace weft::detail::cuda
