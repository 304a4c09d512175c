// Runs a row operation: a block for each row, over the terms of its inputs.
#pragma once

#include <weft/cuda/eval/workers.hpp>

namespace weft::detail::cuda {

template <class Term>
struct sized_term {
    Term term;
    std::size_t columns;
};

/// One row of an input, whose elements are computed as they are read.
template <class Term, std::size_t Rank>
struct input_row {
    const sized_term<Term>& of;
    shape<Rank> start;

    [[nodiscard]] WEFT_DEVICE std::size_t size() const { return of.columns; }
    WEFT_DEVICE float operator[](std::size_t i) const {
        shape<Rank> at = start;
        at.back() = i;
        return of.term(at);
    }
};

template <class Term, std::size_t Rank>
WEFT_DEVICE input_row<Term, Rank> row_at(const sized_term<Term>& input, const shape<Rank>& start) {
    return {input, start};
}

/// One row of a destination.
template <class T, std::size_t Rank>
struct output_row {
    const stored_term<T, Rank>& to;
    shape<Rank> start;
    std::size_t columns;

    [[nodiscard]] WEFT_DEVICE std::size_t size() const { return columns; }
    WEFT_DEVICE void store(std::size_t i, float value) const {
        shape<Rank> at = start;
        at.back() = i;
        to[at] = from_float<T>(value);
    }
};

template <class T, std::size_t Rank, class Op, class Terms>
struct row_kernel : kernel_base {
    static constexpr unsigned threads = 1024;

    stored_term<T, Rank> to;
    packed_op<Op> op;
    Terms terms;
    shape<Rank> sizes;

    WEFT_DEVICE void operator()() const {
        const output_row<T, Rank> out{to, index_of(blockIdx.x * sizes.back(), sizes), sizes.back()};
        terms.pass_to([&](const auto&... inputs) {
            kernel<Op, device_memory>::run(op.get(), cuda_block{}, out, cuda::row_at(inputs, out.start)...);
        });
    }
};

/// `widest` is the longest row of the result and the inputs.
template <class T, std::size_t Rank, class Op, class Terms>
void launch_rows(queue& work, const stored_term<T, Rank>& to, const shape<Rank>& sizes, const Op& op,
                 const Terms& terms, std::size_t widest) {
    work.launch(row_kernel<T, Rank, Op, Terms>{{}, to, packed_op<Op>(op), terms, sizes},
                {element_count(sizes) / sizes.back(), threads_for_row(widest), over_block_bytes});
}

}  // namespace weft::detail::cuda
