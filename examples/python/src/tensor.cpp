// weft.Tensor and weft.Dtype.
#include "bindings.hpp"
#include "interop.hpp"
#include "kernels.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <vector>

namespace py::tensors {
namespace {

using namespace nb::literals;
using int_pair = std::pair<int, int>;

/// Takes its own share of x, since copy_from on another thread may give the tensor other elements.
array copy_of(array x, element type) {  // NOLINT(performance-unnecessary-value-param)
    std::optional<without_gil> released;
    if (x.size() > 16384) released.emplace();
    return x.copy_as(type);
}

array filled(element type, const dims& shape, nb::handle values) {
    const array given = required_array(values, "Tensor: the values");
    if (given.size() != shape.count())
        fail<weft::shape_error>("Tensor: the shape ", shape, " takes ", shape.count(), " values, but got ",
                                given.size());
    return copy_of(given, type).reshaped(shape);
}

array shared(nb::handle object) {
    array x = required_array(object, "from_dlpack: the array");
    if (nb::isinstance<array>(object)) return x;
    if (!nb::hasattr(object, "__dlpack__") && PyObject_CheckBuffer(object.ptr()) == 0)
        fail<type_error>("from_dlpack: a list or a number has no memory to share; weft.Tensor(x) makes a copy");
    if (!is_dtype(x.type))
        fail<type_error>("from_dlpack: a Tensor cannot hold ", name_of(x.type), "; weft.Tensor(x) converts it");
    if (x.size() == 0) return array::zeros(x.type, x.shape);
    if (!x.is_viewable())
        fail<buffer_error>(
            "from_dlpack: the array is misaligned or has a negative stride; weft.Tensor(x) makes a copy");
    return x;
}

nb::object as_tensor(nb::handle object) {
    const array x = required_array(object, "the operand");
    if (nb::isinstance<array>(object)) return nb::borrow(object);
    const bool shareable = is_dtype(x.type) && x.size() > 0 && x.is_viewable();
    return nb::cast(shareable ? x : copy_of(x, nearest_dtype(x.type)));
}

void copy_from(array& self, nb::handle other) {
    const array given = optional_array(other, "copy_from: the source");
    array copy = copy_of(given, nearest_dtype(given.type));  // the two may overlap
    if (self.is_absent() || copy.is_absent() || self.shape != copy.shape || self.type != copy.type) {
        std::swap(self, copy);  // letting go of the old elements may run Python code, so that comes last
        return;
    }
    if (!self.writable) fail<weft::value_error>("copy_from: the tensor is read-only");
    copy_values(self, copy);
}

std::size_t count_from(const array& self, std::int64_t axis) {
    if (axis < 0) fail<weft::shape_error>("count: the axis is ", axis, ", but it must be 0 or more");
    if (self.is_absent()) return 0;
    return dims(extents(self.shape).subspan(std::min(static_cast<std::size_t>(axis), self.rank()))).count();
}

nb::list to_list(const array& self) {
    const array values = copy_of(self, element::f64);
    nb::list all;
    for (const double value : values.values<double>()) {
        if (is_float(self.type))
            all.append(value);
        else if (self.type == element::boolean)
            all.append(value != 0);
        else
            all.append(static_cast<std::int64_t>(value));
    }
    return all;
}

std::string to_string(const array& self) {
    if (self.is_absent()) return "[]";
    if (self.type == element::boolean) return kernels::to_string(self.dense(self.type));
    return kernels::to_string(self.dense(is_float(self.type) ? element::f32 : element::i32));
}

std::string representation(const array& self) {
    if (self.is_absent()) return self.type == element::f32 ? "Tensor()" : message("Tensor(", name_of(self.type), ")");
    std::string values;
    for (const char c : to_string(self)) {
        if (c != '\n' && values.ends_with('\n')) values += "       ";
        values += c;
    }
    return message("Tensor(", values, ", shape=", self.shape, ", dtype=", name_of(self.type), ")");
}

nb::object to_dlpack(const array& self, nb::handle stream, std::optional<int_pair> max_version,
                     std::optional<int_pair> device, std::optional<bool> copy) {
    if (!stream.is_none()) fail<buffer_error>("__dlpack__: a tensor in the CPU's memory takes no stream");
    const array x = copy.value_or(false) ? copy_of(self, self.type) : self;
    if (!x.writable && (!max_version || max_version->first < 1))
        fail<buffer_error>("__dlpack__: the tensor is read-only, which DLPack cannot say before version 1.0");
    return exported(x).attr("__dlpack__")("max_version"_a = max_version, "dl_device"_a = device);
}

nb::object to_numpy(nb::handle self, nb::handle dtype, nb::handle copy) {
    const nb::object view = nb::steal(PyMemoryView_FromObject(self.ptr()));
    if (!view.is_valid()) throw nb::python_error();
    return nb::module_::import_("numpy").attr(nb::bool_(copy) ? "array" : "asarray")(view, dtype);
}

int refuse_buffer(const char* why) {
    PyErr_SetString(PyExc_BufferError, why);
    return -1;
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    view->obj = nullptr;
    if (!nb::inst_ready(self)) return refuse_buffer("the Tensor was never initialised");
    const array& x = *nb::inst_ptr<array>(self);
    if (x.type == element::bf16)
        return refuse_buffer("buffers and NumPy have no bfloat16; use to(weft.float32), or torch.from_dlpack");
    try {
        if (PyObject_GetBuffer(exported(x).ptr(), view, flags) != 0) return -1;
    } catch (const std::exception& problem) {
        return refuse_buffer(problem.what());
    }
    for (const auto& [request, order] :
         {std::pair{PyBUF_C_CONTIGUOUS, 'C'}, {PyBUF_F_CONTIGUOUS, 'F'}, {PyBUF_ANY_CONTIGUOUS, 'A'}}) {
        if ((flags & request) != request || PyBuffer_IsContiguous(view, order) != 0) continue;
        PyBuffer_Release(view);
        return refuse_buffer("the tensor is not contiguous in the order that was asked for");
    }
    return 0;
}

std::vector<std::size_t> shape_list(const array& self) { return {self.shape.begin(), self.shape.end()}; }

nb::tuple reduce(const array& self) {
    if (self.is_absent()) return nb::make_tuple(nb::type<array>(), nb::make_tuple(self.type));
    return nb::make_tuple(nb::type<array>(), nb::make_tuple(self.type, shape_list(self), to_list(self)));
}

}  // namespace

void bind(nb::module_& module) {
    nb::enum_<element> dtypes(module, "Dtype", "The type of a Tensor's elements.");
    for (const element type : {element::f32, element::f16, element::bf16, element::i8, element::i32, element::boolean})
        dtypes.value(name_of(type).data(), type);

    using sizes = nb::handle;
    static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}};
    nb::class_<array>(module, "Tensor", "Elements of one dtype, with up to six axes.", nb::type_slots(slots))
        .def(nb::init<>(), "No tensor at all, which stands for no mask or no bias.")
        .def(
            "__init__", [](array* self, element dtype) { new (self) array{.type = dtype}; }, "dtype"_a.noconvert())
        .def(
            "__init__",
            [](array* self, element dtype, sizes shape) { new (self) array(array::zeros(dtype, dims_of(shape))); },
            "dtype"_a.noconvert(), "dims"_a, "Zeros.")
        .def(
            "__init__",
            [](array* self, element dtype, sizes shape, nb::handle values) {
                new (self) array(filled(dtype, dims_of(shape), values));
            },
            "dtype"_a.noconvert(), "dims"_a, "values"_a, "A copy of the values, which are read in row-major order.")
        .def(
            "__init__",
            [](array* self, nb::handle other) {
                const array given = optional_array(other, "Tensor: the source");
                new (self) array(copy_of(given, nearest_dtype(given.type)));
            },
            "other"_a, "A copy. Other floats become float32, and other integers int32.")
        .def_prop_ro("dtype", [](const array& self) { return self.type; })
        .def_prop_ro("shape", shape_list)
        .def_prop_ro("dims", shape_list, "The same as shape.")
        .def_prop_ro("ndim", &array::rank, "The number of axes.")
        .def_prop_ro("size", &array::size, "The number of elements.")
        .def("count", count_from, "axis"_a = 0, "The product of the extents from this axis on.")
        .def("to_list", to_list, "The values as one flat list, in row-major order.")
        .def(
            "to", [](const array& self, element dtype) { return copy_of(self, dtype); }, "dtype"_a.noconvert(),
            "A copy in that dtype.")
        .def("copy_from", copy_from, "other"_a,
             "Becomes a copy of other: in the same memory if it has that shape and dtype, and otherwise in new memory.")
        .def(
            "numpy", [](nb::pointer_and_handle<array> self) { return to_numpy(self.h, nb::none(), nb::none()); },
            "A NumPy array of the same memory.")
        .def("print", [](const array& self) { nb::print(to_string(self).c_str()); })
        .def("__str__", to_string)
        .def("__repr__", representation)
        .def("__reduce__", reduce)
        .def(
            "__array__",
            [](nb::pointer_and_handle<array> self, nb::handle dtype, nb::handle copy) {
                return to_numpy(self.h, dtype, copy);
            },
            "dtype"_a = nb::none(), "copy"_a = nb::none())
        .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
             "dl_device"_a = nb::none(), "copy"_a = nb::none())
        .def("__dlpack_device__", [](const array& /*self*/) { return int_pair(1, 0); });

    module.def("asarray", as_tensor, "array"_a,
               "A Tensor that shares the array's memory if it can, and otherwise a copy.");
    module.def("from_dlpack", shared, "array"_a, "A Tensor that shares the array's memory. It never copies.");
}

}  // namespace py::tensors
