// Finds an operation's kernel for its operands' dtypes, converts them, and runs it.
#include "../bindings.hpp"
#include "../interop.hpp"
#include "../run.hpp"
#include "operations.hpp"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <vector>

namespace py::operations {
namespace {

using namespace nb::literals;
using weft::shape_error;

std::span<const kernel> kernels_named(std::string_view name) {
    static const auto& all = *[] {
        auto* found = new std::map<std::string_view, std::span<const kernel>>;
        for (const auto table :
             {value_kernels(), axis_kernels(), shape_kernels(), product_kernels(), making_kernels()}) {
            for (const kernel& one : table) {
                std::span<const kernel>& run = (*found)[one.name];
                run = {run.empty() ? &one : run.data(), run.size() + 1};
            }
        }
        return found;
    }();
    const auto named = all.find(name);
    if (named == all.end()) fail<weft::value_error>("there is no operation named ", name);
    return named->second;
}

/// The dtype that values share: bool < int8 < int32 < either 16-bit float < float32. A Python float has no width of its
/// own, and two different floats meet in float32.
class promotion {
public:
    void add(nb::handle object, element type) {
        if (PyFloat_Check(object.ptr()))
            has_number_ = true;
        else if (const element next = nearest_dtype(type); is_float(next))
            so_far_ = is_float(so_far_) && so_far_ != next ? element::f32 : next;
        else if (so_far_ == element::boolean || (so_far_ == element::i8 && next == element::i32))
            so_far_ = next;
    }
    [[nodiscard]] element result() const { return has_number_ && !is_float(so_far_) ? element::f32 : so_far_; }

private:
    element so_far_ = element::boolean;
    bool has_number_ = false;
};

bool can_hold(element wide, element type) {
    return wide == type || wide == element::f32 || (wide == element::i32 && !is_float(type));
}

/// An operation with its operands, which it keeps alive while the GIL is released.
class invocation {
public:
    invocation(std::string_view name, const nb::tuple& objects) : name_(name) {
        const std::span<const kernel> choices = kernels_named(name);
        const reading reads = choices.front().reads;
        promotion common;
        operands_.reserve(objects.size());
        for (const nb::handle object : objects) {
            const bool is_value = !operands_.empty() || reads == reading::values || reads == reading::truths;
            const bool is_index = !is_value && reads == reading::indices_first;
            operands_.push_back(read(object, is_index));
            if (is_value && reads != reading::truths) common.add(object, operands_.back().type);
        }
        common_ = common.result();
        const auto fit = std::ranges::find_if(choices, [&](const kernel& one) { return can_hold(one.takes, common_); });
        if (fit == choices.end()) fail<type_error>(name, " takes integers and booleans, but got ", name_of(common_));
        kernel_ = &*fit;
    }

    [[nodiscard]] double size() const {
        double total = 0;
        for (const array& x : operands_) total += static_cast<double>(x.size());
        return total;
    }

    [[nodiscard]] dims common_shape() const {
        dims shape;
        for (const array& x : operands_) {
            const std::optional<dims> both = broadcast(shape, x.shape);
            if (!both) fail<shape_error>(name_, ": the shapes ", shape, " and ", x.shape, " do not broadcast");
            shape = *both;
        }
        return shape;
    }

    /// The operands in the dtypes that the kernel takes.
    [[nodiscard]] std::vector<array> inputs(workers& on) const {
        std::vector<array> all;
        all.reserve(operands_.size());
        for (const array& x : operands_) {
            element type = kernel_->takes;
            if (all.empty() && kernel_->reads == reading::condition_first) type = element::boolean;
            if (all.empty() && kernel_->reads == reading::indices_first) type = element::i32;
            all.push_back(converted(on, x, type));
        }
        return all;
    }

    [[nodiscard]] array result(const arguments& given) const {
        const array out = kernel_->run(given);
        const bool narrows = kernel_->keeps_dtype || (out.type == element::f32 && is_half(common_));
        return narrows ? converted(given.on, out, common_) : out;
    }

private:
    [[nodiscard]] array read(nb::handle object, bool is_index) const {
        if (is_index) return integer_array(object, message(name_, ": the indices"));
        try {
            return required_array(object, "an operand");
        } catch (const type_error& problem) {
            fail<type_error>(name_, ": ", problem.what());
        }
    }

    std::string_view name_;
    const kernel* kernel_ = nullptr;
    std::vector<array> operands_;
    element common_ = element::boolean;
};

/// Joins each two neighbouring axes that every array walks as one, since long rows are the fastest. All have one shape.
void join_axes(std::span<array> all) {
    if (all.empty()) return;
    for (std::size_t inner = all[0].rank(); inner-- > 1;) {
        const std::size_t outer = inner - 1;
        const auto joins = [&](const array& x) {
            return x.shape[outer] == 1 || x.shape[inner] == 1 ||
                   x.strides[outer] == x.strides[inner] * static_cast<std::ptrdiff_t>(x.shape[inner]);
        };
        if (!std::ranges::all_of(all, joins)) continue;
        for (array& x : all) {
            if (x.shape[inner] != 1) x.strides[outer] = x.strides[inner];
            x.shape[outer] *= x.shape[inner];
            for (std::size_t axis = inner; axis + 1 < x.rank(); ++axis) x = x.swapped(axis, axis + 1);
            x.shape = x.shape.without_last();
        }
    }
}

array elementwise(std::string_view name, const nb::tuple& operands, const std::vector<double>& reals) {
    const invocation call(name, operands);
    const dims shape = call.common_shape();
    return run_work(static_cast<double>(shape.count()), [&](workers& on) {
        std::vector<array> inputs = call.inputs(on);
        for (array& x : inputs) x = x.stretched(shape);
        join_axes(inputs);
        const array out = call.result({on, inputs, {}, reals});
        if (out.size() != shape.count()) fail<weft::value_error>(name, " is not elementwise");
        return out.reshaped(shape);
    });
}

array compute(std::string_view name, const nb::tuple& operands, const std::vector<std::int64_t>& integers,
              const std::vector<double>& reals, double cost) {
    const invocation call(name, operands);
    return run_work(cost + call.size(), [&](workers& on) {
        return call.result({on, call.inputs(on), integers, reals});
    });
}

void assign_to(const array& tensor, nb::handle values) {
    const array to = tensor;  // NOLINT(performance-unnecessary-copy-initialization): copy_from may change the tensor
    const array from = required_array(values, "the value to assign");
    if (!to.writable) fail<weft::value_error>("the tensor is read-only");
    if (broadcast(from.shape, to.shape) != to.shape)
        fail<shape_error>("cannot assign a value of shape ", from.shape, " to one of shape ", to.shape);
    if (to.size() == 0) return;
    run_work(static_cast<double>(to.size()), [&](workers& on) {
        std::array both{to, converted(on, from, to.type).stretched(to.shape)};
        join_axes(both);
        assign(on, both[0], both[1]);
    });
}

element result_type(const nb::tuple& operands) {
    promotion common;
    for (const nb::handle object : operands) common.add(object, required_array(object, "an operand").type);
    return common.result();
}

}  // namespace

void bind(nb::module_& module) {
    module.def("elementwise", elementwise, "name"_a, "operands"_a, "reals"_a = nb::tuple(),
               "Runs an operation on operands that broadcast.");
    module.def("compute", compute, "name"_a, "operands"_a, "integers"_a = nb::tuple(), "reals"_a = nb::tuple(),
               "cost"_a = 0, "Runs an operation in its one form. `cost` is its work beyond reading the operands.");
    module.def("assign", assign_to, "tensor"_a, "values"_a);
    module.def("result_type", result_type, "operands"_a);
}

}  // namespace py::operations
