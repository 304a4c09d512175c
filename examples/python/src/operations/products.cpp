// Matrix products and convolution.
#include "evaluate.hpp"

namespace py::operations {
namespace {

/// weft has a kernel of its own for a vector on the right, for a matrix and for a batch.
template <std::size_t RightRank>
struct product_with {
    template <class T>
    auto operator()(T /*dtype*/, const arguments& given) const {
        return weft::matmul(operand<T>(given, 0), operand<T, RightRank>(given, 1));
    }
};

}  // namespace

std::span<const kernel> product_kernels() {
    kernel_table table;
    table.add<i32, f32>("matmul vector", product_with<1>());
    table.add<i32, f32>("matmul matrix", product_with<2>());
    table.add<i32, f32>("matmul batch", product_with<max_rank>());
    table.add<i32, f32>("outer", []<class T>(T, const arguments& given) {
        return weft::outer(operand<T, 1>(given, 0), operand<T, 1>(given, 1));
    });
    table.add<f32>("conv1d", [](f32, const arguments& given) {
        const weft::conv1d_options options{.stride = extent(given, 0),
                                           .padding = extent(given, 1),
                                           .dilation = extent(given, 2),
                                           .groups = extent(given, 3)};
        const auto x = operand<f32, 3>(given, 0), weights = operand<f32, 3>(given, 1);
        if (given.operands.size() == 2) return weft::conv1d(x, weights, options);
        return weft::conv1d(x, weights, operand<f32, 1>(given, 2), options);
    });
    return table.finish();
}

}  // namespace py::operations
