// Where the factors of a product lie, for kernels that read both sides in place.
#pragma once

#include <weft/tensor/extents.hpp>

namespace weft::detail {

/// The extents and strides of stored elements.
struct element_layout {
    std::span<const std::size_t> sizes, strides;

    /// The stride `back` axes before the last, which is 0 if that axis broadcasts.
    [[nodiscard]] std::size_t stride(std::size_t back) const {
        return from_back(sizes, back) == 1 ? 0 : from_back(strides, back);
    }
};

/// out[batch][i][j] = the sum over k < depth of left[batch][i][k] * right[batch][k][j], where out is row-major.
struct contraction {
    static constexpr std::size_t batch_axes = max_rank - 2;

    /// One side's strides. `line` is the left's from one i to the next, or the right's from one j to the next.
    struct side {
        shape<batch_axes> batch{};  // innermost first, as batch_sizes is
        std::size_t line = 0, step = 0;
    };

    shape<batch_axes> batch_sizes{};
    std::size_t batches = 1, rows = 1, columns = 1, depth = 0;
    side left, right;

    /// The sides are as matmul's. If `transposed`, the right one is [n, k].
    [[gnu::noinline]] contraction(element_layout a, element_layout b, bool transposed)
        : rows(from_back(a.sizes, 1)), depth(from_back(a.sizes)) {
        const std::size_t summed = transposed || b.sizes.size() == 1 ? 0 : 1;
        columns = from_back(b.sizes, 1 - summed);
        left = {{}, a.stride(1), a.stride(0)};
        right = {{}, b.stride(1 - summed), b.stride(summed)};
        for (std::size_t axis = 0; axis < batch_axes; ++axis) {
            batch_sizes[axis] = std::max(from_back(a.sizes, axis + 2), from_back(b.sizes, axis + 2));
            left.batch[axis] = a.stride(axis + 2);
            right.batch[axis] = b.stride(axis + 2);
            // Evenly spaced matrices that meet the same right side are one taller matrix.
            if (batches == 1 && right.batch[axis] == 0 && (rows == 1 || left.batch[axis] == rows * left.line)) {
                if (rows == 1) left.line = left.batch[axis];
                rows *= std::exchange(batch_sizes[axis], 1);
            }
            batches *= batch_sizes[axis];
        }
    }

    /// Where one of the batch's matrices starts.
    [[nodiscard]] constexpr std::size_t start(const side& of, std::size_t batch) const {
        std::size_t offset = 0;
        for (std::size_t axis = 0; axis < batch_axes; ++axis) {
            if (batch < batch_sizes[axis]) return offset + batch * of.batch[axis];
            offset += batch % batch_sizes[axis] * of.batch[axis];
            batch /= batch_sizes[axis];
        }
        return offset;
    }

    /// Exchanges the sides. With one row or one column, the result is the same.
    void swap_sides() {
        std::swap(left, right);
        std::swap(rows, columns);
    }
};

}  // namespace weft::detail
