// The module weft._core, and the Python exception for each of weft's.
#include "bindings.hpp"
#include "errors.hpp"
#include "kernels.hpp"

#include <nanobind/stl/string_view.h>

#include <cstring>

namespace {

namespace nb = nanobind;

/// Makes a C++ Error a Python one. Of two that fit, the later is used.
template <class Error>
void translate(PyObject* python_type) {
    const auto translator = [](const std::exception_ptr& thrown, void* type) {
        try {
            std::rethrow_exception(thrown);
        } catch (const Error& problem) {
            // A message may quote a path, or bytes from a file, that are no UTF-8.
            const auto size = static_cast<Py_ssize_t>(std::strlen(problem.what()));
            const nb::object text = nb::steal(PyUnicode_DecodeUTF8(problem.what(), size, "backslashreplace"));
            if (text.is_valid()) PyErr_SetObject(static_cast<PyObject*>(type), text.ptr());
        }
    };
    nb::register_exception_translator(translator, python_type);
}

template <class Error>
void add_exception(nb::module_& module, const char* name, PyObject* base, const char* meaning) {
    PyObject* type = PyErr_NewExceptionWithDoc(py::message("weft.", name).c_str(), meaning, base, nullptr);
    if (type == nullptr) throw nb::python_error();
    module.attr(name) = nb::handle(type);
    translate<Error>(type);
}

}  // namespace

NB_MODULE(_core, module) {         // NOLINT(performance-unnecessary-value-param)
    nb::set_leak_warnings(false);  // a daemon thread's objects are no leak

    translate<weft::error>(PyExc_RuntimeError);
    translate<weft::value_error>(PyExc_ValueError);
    translate<weft::memory_error>(PyExc_MemoryError);
    translate<py::type_error>(PyExc_TypeError);
    translate<py::buffer_error>(PyExc_BufferError);
    add_exception<weft::shape_error>(module, "ShapeError", PyExc_ValueError, "Shapes that do not fit together.");
    add_exception<weft::context_error>(module, "ContextError", PyExc_ValueError, "More tokens than a context holds.");
    add_exception<weft::file_error>(module, "FileError", PyExc_OSError, "A missing, unreadable or damaged file.");
    add_exception<weft::unsupported_error>(module, "UnsupportedError", PyExc_NotImplementedError,
                                           "Sound input that needs something that weft lacks.");

    module.attr("__version__") = weft::version;
    module.attr("instruction_set") = py::kernels::instruction_set();
    py::tensors::bind(module);
    py::views::bind(module);
    py::operations::bind(module);
    py::npy::bind(module);
    py::ops::bind(module);
    py::meters::bind(module);
    py::calibration::bind(module);
    py::hub::bind(module);
    py::models::bind(module);
    py::generating::bind(module);
}
