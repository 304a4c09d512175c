// A chain of elementwise operations as one vector loop.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/expr/kernel.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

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
                   WEFT_INLINE_LAMBDA { return kernel<Op, host_memory>::run(*function, values(chunk)...); };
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
