// The second moments of a layer's inputs, which say what an error in its weights costs.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/expr/linear.hpp>
#include <weft/expr/values/elementwise.hpp>

namespace weft {
namespace detail::inline WEFT_ISA {

using float_matrix = tensor<f32, dyn, dyn>;
using matrix_view = view<f32, dyn, dyn>;
using const_matrix_view = view<const f32, dyn, dyn>;

/// Rows [top, bottom) and columns [left, right).
template <class Matrix>
auto part_of(Matrix& matrix, std::size_t top, std::size_t bottom, std::size_t left, std::size_t right) {
    return slice<1>(slice(matrix, top, bottom), left, right);
}

/// out += factor * a b. All of calibration's products go through this one expression.
[[gnu::noinline]] inline void add_product(cpu_executor& cpu, const matrix_view& out, float factor,
                                          const const_matrix_view& a, const const_matrix_view& b) {
    if (!out.empty() && !a.empty()) out.on(cpu) += factor * matmul(a, b);
}

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Sums H = x^T x over batches of a layer's input, in memory that does not grow with them.
class input_moments {
public:
    explicit input_moments(std::size_t inputs) : products_(inputs, inputs) {}

    /// Takes [rows, inputs]. Throws shape_error for another width and value_error for a value that is not finite, and
    /// is then as it was.
    void add(cpu_executor& cpu, const view<const f32, dyn, dyn>& x) {
        check(x, x.extent(0));
        for_each_batch(x, [&](std::size_t /*first*/, const auto& batch, const auto& columns) {
            add_squares(cpu, batch, columns);
        });
    }

    /// The same where earlier layers are quantised already: x is what the layer gets now, and `exact` what it got for
    /// the same tokens before. `gptq` then aims at the exact outputs, and so takes back some of the earlier error.
    void add(cpu_executor& cpu, const view<const f32, dyn, dyn>& x, const view<const f32, dyn, dyn>& exact) {
        check(x, x.extent(0));
        check(exact, x.extent(0));
        if (drift_.size() == 0) drift_ = detail::float_matrix(inputs(), inputs());
        detail::float_matrix difference;
        for_each_batch(x, [&](std::size_t first, const auto& batch, const auto& columns) {
            add_squares(cpu, batch, columns);
            difference.on(cpu) = slice(exact, first, first + batch.extent(0)) - batch;
            detail::add_product(cpu, drift_, 1, columns, difference);
        });
    }

    [[nodiscard]] std::size_t inputs() const { return products_.extent(0); }
    /// The sum over rows of x[i] * x[j].
    [[nodiscard]] float operator()(std::size_t i, std::size_t j) const {
        return products_(std::min(i, j), std::max(i, j));
    }
    /// x^T (exact - x), or empty if no exact inputs were given.
    [[nodiscard]] view<const f32, dyn, dyn> drift() const { return drift_; }

private:
    static constexpr std::size_t batch_rows = 512, band = 192;

    void check(const detail::const_matrix_view& x, std::size_t rows) const {
        if (x.shape() != shape<2>{rows, inputs()})
            detail::fail<shape_error>("input_moments: a batch is ", x.shape(), ", but it must be ",
                                      shape<2>{rows, inputs()});
        constexpr float largest = 1e14F;  // so that no sum of squares overflows
        for (std::size_t row = 0; row < rows; ++row) {
            const float* values = x.data() + row * x.strides()[0];
            unsigned faults = 0;  // counted without a branch, so that the loop is vectorised
            for (std::size_t i = 0; i < inputs(); ++i) faults |= !(std::abs(values[i * x.strides()[1]]) < largest);
            if (faults != 0)
                detail::fail<value_error>("input_moments: row ", row, " holds a NaN, or a value beyond ", largest);
        }
    }

    /// Calls body(first row, some rows, their transpose).
    template <class Body>
    static void for_each_batch(const detail::const_matrix_view& x, const Body& body) {
        constexpr std::size_t tile = 16;  // rows that are transposed together, so that each write fills a cache line
        detail::float_matrix columns(x.extent(1), batch_rows + tile);
        for (std::size_t first = 0; first < x.extent(0); first += batch_rows) {
            const auto batch = slice(x, first, std::min(x.extent(0), first + batch_rows));
            const auto [rows, width] = batch.shape();
            const auto [down, across] = batch.strides();
            for (std::size_t top = 0; top < rows; top += tile)
                for (std::size_t i = 0; i < width; ++i)
                    for (std::size_t row = top; row < std::min(rows, top + tile); ++row)
                        columns.data()[i * (batch_rows + tile) + row] = batch.data()[row * down + i * across];
            body(first, batch, slice<1>(columns, 0, rows));
        }
    }

    /// H is symmetric, so each band of rows starts at the diagonal.
    void add_squares(cpu_executor& cpu, const detail::const_matrix_view& batch,
                     const detail::const_matrix_view& columns) {
        for (std::size_t top = 0; top < inputs(); top += band) {
            const std::size_t bottom = std::min(inputs(), top + band);
            detail::add_product(cpu, detail::part_of(products_, top, bottom, top, inputs()), 1,
                                slice(columns, top, bottom), slice<1>(batch, top, inputs()));
        }
    }

    detail::float_matrix products_, drift_;
};

}  // namespace WEFT_ISA
}  // namespace weft
