// Assignments, and the conversions that bring operands to a kernel's dtype and results back.
#include "evaluate.hpp"

namespace py::operations {
namespace {

struct conversion {
    element to, from;
    void (*run)(workers&, const array& to, const array& from);
};

template <class To, class From>
constexpr conversion conversion_of{
    element_for<To>(), element_for<From>(),
    [](workers& on, const array& to, const array& from) { view_of<To>(to).on(on.cpu()) = view_of<const From>(from); }};

/// None of these can meet a value that does not fit, which weft would saturate and the package refuses.
constexpr std::array conversions{conversion_of<f32, f32>,  conversion_of<f16, f16>,  conversion_of<bf16, bf16>,
                                 conversion_of<i8, i8>,    conversion_of<i32, i32>,  conversion_of<bool, bool>,
                                 conversion_of<f32, f16>,  conversion_of<f32, bf16>, conversion_of<f32, i8>,
                                 conversion_of<f32, i32>,  conversion_of<f32, bool>, conversion_of<i32, i8>,
                                 conversion_of<i32, bool>, conversion_of<f16, f32>,  conversion_of<bf16, f32>,
                                 conversion_of<bool, f32>, conversion_of<bool, i32>};

const conversion* find_conversion(element to, element from) {
    for (const conversion& one : conversions)
        if (one.to == to && one.from == from) return &one;
    return nullptr;
}

}  // namespace

array converted(workers& on, const array& x, element type) {
    if (x.type == type && x.is_viewable()) return x;
    const conversion* vectorised = find_conversion(type, x.type);
    if (vectorised == nullptr || !x.is_viewable() || x.size() < 64) return x.copy_as(type);
    array out = array::unfilled(type, x.shape);
    if (x.is_dense())
        vectorised->run(on, out.reshaped({x.size()}), x.reshaped({x.size()}));
    else
        vectorised->run(on, out, x);
    return out;
}

void assign(workers& on, const array& to, const array& from) { find_conversion(to.type, from.type)->run(on, to, from); }

}  // namespace py::operations
