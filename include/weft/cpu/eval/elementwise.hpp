// A chain of elementwise operations as one vector loop.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/cpu/simd/math.hpp>
#include <weft/expr/elementwise.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

template <function F>
WEFT_INLINE simd::floats apply(builtin_op<F> /*op*/, simd::floats x) {
    if constexpr (F == function::negate)
        return -x;
    else if constexpr (F == function::abs)
        return xsimd::abs(x);
    else if constexpr (F == function::square)
        return simd::product(x, x);
    else if constexpr (F == function::sqrt)
        return simd::square_root(x);
    else if constexpr (F == function::exp)
        return simd::exp(x);
    else if constexpr (F == function::log)
        return simd::log(x);
    else if constexpr (F == function::sigmoid)
        return simd::sigmoid(x);
    else if constexpr (F == function::tanh)
        return simd::tanh(x);
    else if constexpr (F == function::relu)
        return xsimd::select(x < simd::floats(0), simd::floats(0), x);
    else if constexpr (F == function::silu)
        return simd::silu(x);
    else if constexpr (F == function::gelu)
        return simd::gelu(x);
    else
        return simd::gelu_tanh(x);
}

template <function F>
WEFT_INLINE simd::floats apply(builtin_op<F> /*op*/, simd::floats a, simd::floats b) {
    if constexpr (F == function::add)
        return a + b;
    else if constexpr (F == function::subtract)
        return a - b;
    else if constexpr (F == function::multiply)
        return simd::product(a, b);
    else if constexpr (F == function::divide)
        return simd::divide(a, b);
    else if constexpr (F == function::maximum)
        return simd::maximum(a, b);
    else
        return simd::minimum(a, b);
}

WEFT_INLINE simd::floats apply(builtin_op<function::lerp> /*op*/, simd::floats from, simd::floats to,
                               simd::floats weight) {
    return simd::fma(weight, to - from, from);
}

template <class T>
WEFT_INLINE simd::floats apply(cast_op<T> /*op*/, simd::floats x) {
    std::array<T, simd::lanes> rounded;
    write_values<T>(reinterpret_cast<std::byte*>(rounded.data()), 1, 0, simd::lanes, simd::to_array(x).data());
    return load_as_floats(rounded.data());
}

template <class F, class... Vectors>
WEFT_INLINE simd::floats apply(const map_op<F>& op, Vectors... vectors) {
    if constexpr (std::is_invocable_v<const F&, Vectors...>) {
        return simd::opaque(simd::floats(op.callable(vectors...)));
    } else {
        return [&](const auto&... arrays) WEFT_INLINE_LAMBDA {
            std::array<float, simd::lanes> results{};
            for (std::size_t i = 0; i < simd::lanes; ++i) results[i] = static_cast<float>(op.callable(arrays[i]...));
            return simd::opaque(simd::load(results.data()));
        }(simd::to_array(vectors)...);
    }
}

// A chain is a tree of these terms. start(run, workspace) reads what lies below the chain, and gives a function from a
// chunk of the run to the term's values there.

struct constant_term {
    float value;

    [[nodiscard]] WEFT_INLINE auto start(const run_of_row& /*run*/, const workspace& /*work*/) const {
        return [v = value](auto /*chunk*/) WEFT_INLINE_LAMBDA { return simd::floats(v); };
    }
};

struct source_term {
    reader from;
    bool repeats = from.from->repeats();  // then one vector is read, and every chunk loads that

    [[nodiscard]] WEFT_INLINE auto start(const run_of_row& run, const workspace& work) const {
        const float* values = from.read(repeats ? run_of_row{run.row, 0, simd::lanes} : run, work);
        return [values, pace = static_cast<std::size_t>(!repeats)](auto chunk) WEFT_INLINE_LAMBDA {
            chunk.at *= pace;
            return chunk.load(values);
        };
    }
};

template <class Op, class... Terms>
struct applied_term {
    const Op* op;
    std::tuple<Terms...> terms;

    [[nodiscard]] WEFT_INLINE auto start(const run_of_row& run, const workspace& work) const {
        return start(run, work, std::index_sequence_for<Terms...>{});
    }

private:
    template <std::size_t... I>
    [[nodiscard]] WEFT_INLINE auto start(const run_of_row& run, const workspace& work,
                                         std::index_sequence<I...> /*all*/) const {
        return [function = op, ... values = std::get<I>(terms).start(run, work)](auto chunk)
                   WEFT_INLINE_LAMBDA { return apply(*function, values(chunk)...); };
    }
};

template <class Term>
class chain_source final : public source {
public:
    explicit chain_source(const Term& term) : term_(term) {}

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        const auto values = term_.start(run, work);
        simd::for_each_chunk(run.count, [&](auto chunk) WEFT_INLINE_LAMBDA { chunk.store(out, values(chunk)); });
        return out;
    }

private:
    Term term_;
};

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
