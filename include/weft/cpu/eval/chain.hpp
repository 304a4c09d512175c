// A chain of elementwise operations as one vector loop.
#pragma once

#include <weft/cpu/eval/exact.hpp>
#include <weft/expr/kernel.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

// A chain is a tree of these terms. start(run, workspace) reads what lies below the chain, and gives a function from a
// chunk of the run to the term's values there: a vector of f32, i32 or bool.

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

template <exact_dtype T>
struct exact_constant_term {
    T value;

    [[nodiscard]] WEFT_INLINE auto start(const run_of_row& /*run*/, const workspace& /*work*/) const {
        return [v = static_cast<i32>(value)]<class Chunk>(Chunk /*chunk*/) WEFT_INLINE_LAMBDA {
            if constexpr (std::same_as<Chunk, truth_chunk>)
                return packed_truths{simd::ints(v * 0x01010101)};
            else if constexpr (std::same_as<T, bool>)
                return simd::convert_to<bool>(simd::ints(v));
            else
                return simd::ints(v);
        };
    }
};

template <exact_dtype T>
struct exact_source_term {
    reader from;
    bool repeats = from.from->repeats();

    [[nodiscard]] WEFT_INLINE auto start(const run_of_row& run, const workspace& work) const {
        const float* values = from.read(repeats ? run_of_row{run.row, 0, sizeof(simd::ints) / sizeof(T)} : run, work);
        return [values, pace = static_cast<std::size_t>(!repeats)](auto chunk) WEFT_INLINE_LAMBDA {
            chunk.at *= pace;
            return load_chunk(chunk, reinterpret_cast<const T*>(values));
        };
    }
};

template <class T, class Term>
struct converted_term {
    Term term;

    [[nodiscard]] WEFT_INLINE auto start(const run_of_row& run, const workspace& work) const {
        return [values = term.start(run, work)](auto chunk)
                   WEFT_INLINE_LAMBDA { return simd::convert_to<T>(values(chunk)); };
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
                   WEFT_INLINE_LAMBDA { return kernel<Op, host_memory>::run(*function, values(chunk)...); };
    }
};

/// Whether a term has booleans throughout, so that it can work on them as they are stored.
template <class Term>
inline constexpr bool is_pure_logic =
    std::same_as<Term, exact_source_term<bool>> || std::same_as<Term, exact_constant_term<bool>>;
template <class Op, class... Terms>
requires kernel<Op, host_memory>::pure_logic inline constexpr bool is_pure_logic<applied_term<Op, Terms...>> =
    (is_pure_logic<Terms> && ...);

/// A source of T, which is what the term gives.
template <class Term, class T = f32>
class chain_source final : public source {
public:
    explicit chain_source(const Term& term) : term_(term) {}

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        const auto values = term_.start(run, work);
        if constexpr (std::same_as<T, f32>) {
            simd::for_each_chunk(run.count, [&](auto chunk) WEFT_INLINE_LAMBDA { chunk.store(out, values(chunk)); });
        } else {
            const auto step = [values, to = reinterpret_cast<T*>(out)](auto chunk)
                                  WEFT_INLINE_LAMBDA { store_chunk(chunk, to, values(chunk)); };
            if constexpr (is_pure_logic<Term>)
                for_each_truth_chunk(run.count, step);
            else
                simd::for_each_chunk(run.count, step);
        }
        return out;
    }

private:
    Term term_;
};

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
