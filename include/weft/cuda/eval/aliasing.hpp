// Whether kernels can write an expression straight over elements that it reads.
#pragma once

#include <weft/cuda/eval/terms.hpp>
#include <weft/expr/normalise.hpp>

namespace weft::detail::cuda {

/// The bytes that a view spans.
struct footprint {
    std::uintptr_t begin, end;
    shape<max_rank> sizes, byte_strides;

    template <class View>
    explicit footprint(const View& view)
        : begin(reinterpret_cast<std::uintptr_t>(view.data())),
          end(begin),
          sizes(padded<max_rank>(view.shape())),
          byte_strides(stored_term<std::remove_pointer_t<typename View::pointer>, max_rank>(view).strides) {
        using T = typename View::value_type;
        if (view.empty()) return;
        end += sizeof(block_t<T>);
        for (std::size_t axis = 0; axis < max_rank; ++axis) {
            byte_strides[axis] *= sizeof(block_t<T>);
            end += (sizes[axis] / (axis + 1 == max_rank ? block_size<T> : 1) - 1) * byte_strides[axis];
        }
    }

    bool operator==(const footprint&) const = default;

    /// Whether x might read one of these bytes after it has been written. `in_step` means that each element of x is
    /// read only by the thread that writes the same index.
    template <class X>
    [[nodiscard]] bool conflicts(const X& x, bool in_step = true) const {
        if constexpr (requires { x.elements; }) {
            const footprint read(x.elements);
            return std::max(begin, read.begin) < std::min(end, read.end) && !(in_step && read == *this);
        } else if constexpr (requires { x.args; }) {
            using op = typename X::op_type;
            in_step = in_step && (std::derived_from<op, elementwise_op> || std::derived_from<op, row_op>);
            return std::apply([&](const auto&... args) { return (conflicts(args, in_step) || ...); }, x.args);
        } else {
            return false;
        }
    }
};

}  // namespace weft::detail::cuda
