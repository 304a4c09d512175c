// Matrices of one shape, of which each row of a routed product meets a few.
#pragma once

#include <weft/tensor/weights.hpp>

namespace weft {
namespace detail {

/// Borrows a stack's matrices, with their type forgotten.
struct matrix_stack {
    const void* list;
    const weight_storage& (*get)(const void* list, std::size_t index);
    std::size_t count, rows, columns;

    /// Throws unless the matrix has values, and still has the stack's shape.
    const weight_storage& operator[](std::size_t index) const {
        const weight_storage& matrix = get(list, index);
        if (matrix.format == nullptr || matrix.rows != rows || matrix.columns != columns) refuse(matrix, index);
        return matrix;
    }

    bool operator==(const matrix_stack&) const = default;

private:
    [[noreturn, gnu::cold]] void refuse(const weight_storage& matrix, std::size_t index) const {
        if (matrix.format == nullptr)
            fail<value_error>("routed_linear: matrix ", index, " of the stack has no values yet");
        fail<shape_error>("routed_linear: matrix ", index, " is ", shape<2>{matrix.rows, matrix.columns},
                          ", but its stack is ", shape<3>{count, rows, columns});
    }
};

}  // namespace detail

/// [experts, outputs, inputs] for `routed_linear`, as `weights` for each expert. Each can be replaced by others of the
/// same shape, and with any_dtype each may have its own dtype. Copies share the values.
template <class T, class Memory, std::size_t Rows, std::size_t Columns>
class basic_stacked_weights {
public:
    using value_type = T;
    using memory = Memory;
    using matrix = basic_weights<T, Memory, Rows, Columns>;
    static constexpr weft::shape<3> extents{dyn, Rows, Columns};

    /// No matrices.
    basic_stacked_weights() = default;

    /// Shapes with no values yet, for a loader to replace. Throws shape_error if they disagree with a static extent.
    basic_stacked_weights(std::size_t count, std::size_t rows, std::size_t columns)
        : matrices_(count, matrix(rows, columns)), rows_(rows), columns_(columns) {}

    /// Repacks a tensor or view of [experts, outputs, inputs], converting it to T. With any_dtype it keeps its dtype.
    template <expression X>
    explicit basic_stacked_weights(const X& values)
        : basic_stacked_weights(values.shape()[0], values.shape()[1], values.shape()[2]) {
        static_assert(detail::may_equal(X::extents, extents),
                      "weft::stacked_weights: the values must be [experts, outputs, inputs], in the weights' "
                      "shape" WEFT_DETAIL_DYN_NOTE);
        for (std::size_t index = 0; index < size(); ++index) matrices_[index] = matrix(values[index]);
    }

    /// The number of matrices.
    [[nodiscard]] std::size_t size() const { return matrices_.size(); }
    [[nodiscard]] std::size_t rows() const { return rows_; }
    [[nodiscard]] std::size_t columns() const { return columns_; }
    [[nodiscard]] weft::shape<3> shape() const { return {size(), rows_, columns_}; }

    /// Throws shape_error if there is no such matrix.
    [[nodiscard]] matrix& operator[](std::size_t index) { return matrices_[checked(index)]; }
    [[nodiscard]] const matrix& operator[](std::size_t index) const { return matrices_[checked(index)]; }

    /// Internal.
    [[nodiscard]] detail::matrix_stack borrowed() const {
        const auto get = [](const void* list, std::size_t index) -> const detail::weight_storage& {
            return static_cast<const matrix*>(list)[index].storage();
        };
        return {matrices_.data(), get, size(), rows_, columns_};
    }

private:
    [[nodiscard]] std::size_t checked(std::size_t index) const {
        if (index >= size()) detail::fail<shape_error>("stacked_weights: there is no matrix ", index, " in ", shape());
        return index;
    }

    std::vector<matrix> matrices_;
    std::size_t rows_ = Rows == dyn ? 0 : Rows, columns_ = Columns == dyn ? 0 : Columns;
};

/// Stacked weights in host memory.
template <class T, std::size_t Rows, std::size_t Columns>
using stacked_weights = basic_stacked_weights<T, host_memory, Rows, Columns>;

namespace detail {

template <class W>
inline constexpr bool is_stacked_weights = false;
template <class T, class Memory, std::size_t Rows, std::size_t Columns>
inline constexpr bool is_stacked_weights<basic_stacked_weights<T, Memory, Rows, Columns>> = true;

}  // namespace detail
}  // namespace weft
