// The everyday operations on tensors, as tables of kernels. The kernels are compiled for each instruction set.
//
// weft's expressions have their ranks and axes in their types, and Python gives them at run time. So the package's
// Python code brings each call to one form, such as [outer, length, inner] for an operation along an axis, and the
// operation is instantiated for that form alone, once for each kind of value.
#pragma once

#include "../array.hpp"

#include <cstdint>
#include <span>
#include <string_view>

namespace py {

class workers;

namespace operations {

/// What a kernel gets. The operands are viewable.
struct arguments {
    workers& on;
    std::span<const array> operands;
    std::span<const std::int64_t> integers;
    std::span<const double> reals;
};

/// Which operands are values, and so are converted to the dtype that the kernel takes.
enum class reading {
    values,
    truths,           ///< all, of which only zero is false
    condition_first,  ///< all but the first, which becomes bool
    indices_first,    ///< all but the first, which must be integers
};

struct kernel {
    std::string_view name;
    element takes;
    array (*run)(const arguments&);
    reading reads = reading::values;
    bool keeps_dtype = false;  ///< whether int8 and bool come back as they were, though they ran in a wider dtype
};

// An operation's kernels stand together, with the narrowest dtype first.
std::span<const kernel> value_kernels();
std::span<const kernel> axis_kernels();
std::span<const kernel> shape_kernels();
std::span<const kernel> product_kernels();
std::span<const kernel> making_kernels();

/// Viewable elements of that dtype: x's own if they are so already. Throws as copy_values does.
array converted(workers& on, const array& x, element type);

/// to = from. Both are viewable and of one dtype, and they may overlap. Throws shape_error unless `from` broadcasts.
void assign(workers& on, const array& to, const array& from);

}  // namespace operations
}  // namespace py
