// Norms and softmax: a block for each row, which sums through its warps. The destination may be any of the inputs.
#pragma once

#include <weft/cuda/eval/terms.hpp>
#include <weft/expr/wkv.hpp>

namespace weft::detail::cuda {

/// The block's row, of which each thread has every blockDim.x-th element.
template <class T, std::size_t Rank>
struct block_row {
    const stored_term<T, Rank>& to;
    shape<Rank> start;
    std::size_t size;

    WEFT_DEVICE void for_each(const auto& body) const {
        shape<Rank> at = start;
        for (at.back() = threadIdx.x; at.back() < size; at.back() += blockDim.x) body(at);
    }
    template <class Combine>
    [[nodiscard]] WEFT_DEVICE float fold(Combine combine, const auto& value) const {
        float own = Combine::identity;
        for_each([&](const shape<Rank>& at) { own = combine(own, value(at)); });
        return over_block(own, combine);
    }
    [[nodiscard]] WEFT_DEVICE float sum_of_squares(const auto& x, float centre = 0) const {
        return fold(plus{}, [&](const auto& at) { return apply(builtin_op<function::square>{}, x(at) - centre); });
    }
    WEFT_DEVICE void store(const auto& value) const {
        for_each([&](const shape<Rank>& at) { to[at] = from_float<T>(value(at)); });
    }
};

/// x * gain / sqrt(mean(x^2) + eps)
WEFT_DEVICE void apply_to_row(const rms_norm_op& op, const auto& row, const auto& terms) {
    const auto& x = terms.first;
    const float scale = 1 / sqrtf(row.sum_of_squares(x) / static_cast<float>(row.size) + op.eps);
    row.store([&](const auto& at) { return x(at) * scale * terms.rest.last(at); });
}

/// (x - mean) / sqrt(variance + eps) * gain + bias. The variance takes a second pass, so a large mean is harmless.
WEFT_DEVICE void apply_to_row(const layer_norm_op& op, const auto& row, const auto& terms) {
    const auto& x = terms.first;
    const float mean = row.fold(plus{}, x) / static_cast<float>(row.size);
    const float scale = 1 / sqrtf(row.sum_of_squares(x, mean) / static_cast<float>(row.size) + op.eps);
    row.store([&](const auto& at) { return (x(at) - mean) * scale * terms.rest.first(at) + terms.rest.rest.last(at); });
}

/// x / max(sqrt(sum(x^2)), eps)
WEFT_DEVICE void apply_to_row(const l2_norm_op& op, const auto& row, const auto& terms) {
    const float scale = 1 / greater{}(sqrtf(row.sum_of_squares(terms.last)), op.eps);
    row.store([&](const auto& at) { return terms.last(at) * scale; });
}

/// exp(x - max) / sum(exp(x - max))
WEFT_DEVICE void apply_to_row(const softmax_op& /*op*/, const auto& row, const auto& terms) {
    const float peak = row.fold(greater{}, terms.last);
    const auto weight = [&, top = peak == -infinity ? 0 : peak](const auto& at) { return expf(terms.last(at) - top); };
    const float total = row.fold(plus{}, weight);
    const float scale = total == 0 ? 0 : 1 / total;
    row.store([&](const auto& at) { return weight(at) * scale; });
}

template <class T, std::size_t Rank, class Op, class Terms>
struct row_kernel : kernel_base {
    static constexpr unsigned threads = 1024;

    stored_term<T, Rank> to;
    packed_op<Op> op;
    Terms terms;
    shape<Rank> sizes;

    WEFT_DEVICE void operator()() const {
        const block_row<T, Rank> row{to, index_of(blockIdx.x * sizes.back(), sizes), sizes.back()};
        apply_to_row(op.get(), row, terms);
    }
};

/// Whole warps for a row of `size`, with about four elements for each thread.
inline std::size_t threads_for_row(std::size_t size) {
    return std::clamp<std::size_t>(round_up(size / 4, warp_size), warp_size, 1024);
}

template <class T, std::size_t Rank, class Op, class Terms>
void launch_rows(queue& work, const stored_term<T, Rank>& to, const shape<Rank>& sizes, const Op& op,
                 const Terms& terms) {
    work.launch(row_kernel<T, Rank, Op, Terms>{{}, to, packed_op<Op>(op), terms, sizes},
                {element_count(sizes) / sizes.back(), threads_for_row(sizes.back()), over_block_bytes});
}

}  // namespace weft::detail::cuda
