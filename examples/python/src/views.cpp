// Tensors that share another's elements, in any order of axes. weft's own views have their rank in their type.
#include "bindings.hpp"
#include "interop.hpp"

#include <weft/tensor/rearranging.hpp>

#include <nanobind/stl/optional.h>

namespace py::views {
namespace {

using namespace nb::literals;
using weft::shape_error;

array permute(const array& x, nb::handle axes) {
    const dims order = dims_of(axes);
    constexpr std::array<std::size_t, max_rank> all{0, 1, 2, 3, 4, 5};
    if (!std::is_permutation(order.begin(), order.end(), all.begin(), all.begin() + x.rank()))
        fail<shape_error>("permute: the axes are ", order, ", but they must name each axis of ", x.shape, " once");
    array permuted = x;
    for (std::size_t axis = 0; axis < x.rank(); ++axis) {
        permuted.shape[axis] = x.shape[order[axis]];
        permuted.strides[axis] = x.strides[order[axis]];
    }
    return permuted;
}

std::optional<array> reshape(const array& x, nb::handle sizes) {
    const dims shape = dims_of(sizes);
    if (shape.count() != x.size())
        fail<shape_error>("reshape: ", x.shape, " and ", shape, " differ in their number of elements");
    array same = x.reshaped(shape);
    if (x.size() == 0 || x.is_dense()) return same;
    weft::shape<max_rank> old_strides{}, strides{};
    std::ranges::copy(x.strides, old_strides.begin());
    if (!weft::detail::restride(x.shape, old_strides, shape, strides)) return std::nullopt;
    std::ranges::copy(strides, same.strides.begin());
    return same;
}

array slice(const array& x, std::size_t axis, std::size_t begin, std::size_t count, std::size_t step) {
    if (axis >= x.rank()) fail<shape_error>("slice: there is no axis ", axis, " in ", x.shape);
    const std::size_t extent = x.shape[axis];
    if (step == 0 || (count > 0 && (begin >= extent || count - 1 > (extent - 1 - begin) / step)))
        fail<shape_error>("slice: ", count, " from ", begin, " in steps of ", step, " leave axis ", axis, " of ",
                          x.shape);
    array part = x;
    part.shape[axis] = count;
    if (part.size() > 0) part.data += static_cast<std::ptrdiff_t>(begin) * x.strides[axis];
    if (count > 1) part.strides[axis] *= static_cast<std::ptrdiff_t>(step);
    return part;
}

array broadcast_to(const array& x, nb::handle sizes) {
    const dims shape = dims_of(sizes);
    if (broadcast(x.shape, shape) != shape)
        fail<shape_error>("broadcast_to: ", x.shape, " does not broadcast to ", shape);
    array repeated = x.stretched(shape);
    static_cast<void>(repeated.size());  // refuses a vast one
    repeated.writable = false;
    return repeated;
}

}  // namespace

void bind(nb::module_& module) {
    module.def("permute", permute, "x"_a, "axes"_a);
    module.def("reshape", reshape, "x"_a, "shape"_a, "None if gaps between the elements forbid a view.");
    module.def("slice", slice, "x"_a, "axis"_a, "begin"_a, "count"_a, "step"_a);
    module.def("broadcast_to", broadcast_to, "x"_a, "shape"_a);
}

}  // namespace py::views
