// The buffer protocol, DLPack and nested lists.
#include "interop.hpp"

#include <nanobind/ndarray.h>

#include <cmath>
#include <optional>

namespace py {
namespace {

using namespace nb::literals;
using code = nb::dlpack::dtype_code;

/// DLPack's name for each element type, in order.
constexpr std::array<std::pair<code, int>, 13> dlpack_types{{{code::Float, 32},
                                                             {code::Float, 16},
                                                             {code::Bfloat, 16},
                                                             {code::Int, 8},
                                                             {code::Int, 32},
                                                             {code::Bool, 8},
                                                             {code::Float, 64},
                                                             {code::Int, 16},
                                                             {code::Int, 64},
                                                             {code::UInt, 8},
                                                             {code::UInt, 16},
                                                             {code::UInt, 32},
                                                             {code::UInt, 64}}};

std::optional<element> element_of(code kind, std::ptrdiff_t bits) {
    for (std::size_t i = 0; i < dlpack_types.size(); ++i)
        if (dlpack_types[i].first == kind && dlpack_types[i].second == bits) return static_cast<element>(i);
    return std::nullopt;
}

/// For a format of Python's struct module.
std::optional<element> element_of(std::string_view format, std::ptrdiff_t bytes) {
    constexpr std::string_view own_order = "@=<";
    if (format.size() == 2 && own_order.find(format[0]) != own_order.npos) format.remove_prefix(1);
    if (format.size() != 1) return std::nullopt;
    constexpr std::pair<std::string_view, code> kinds[] = {
        {"fde", code::Float}, {"bhilqn", code::Int}, {"BHILQN", code::UInt}, {"?", code::Bool}};
    for (const auto& [letters, kind] : kinds)
        if (letters.find(format[0]) != letters.npos) return element_of(kind, 8 * bytes);
    return std::nullopt;
}

void check_rank(std::size_t rank, std::string_view what) {
    if (rank > max_rank) fail<weft::shape_error>(what, " has ", rank, " axes, but the most is ", max_rank);
}

struct held_buffer : Py_buffer {
    explicit held_buffer(nb::handle object) : Py_buffer{} {
        if (PyObject_GetBuffer(object.ptr(), this, PyBUF_RECORDS_RO) != 0) throw nb::python_error();
    }
    held_buffer(const held_buffer&) = delete;
    held_buffer& operator=(const held_buffer&) = delete;
    ~held_buffer() { PyBuffer_Release(this); }
};

array from_buffer(nb::handle object, std::string_view what) {
    auto buffer = std::make_shared<held_buffer>(object);
    const std::string_view format = buffer->format != nullptr ? buffer->format : "B";
    const std::optional<element> type = element_of(format, buffer->itemsize);
    if (!type)
        fail<type_error>(what, " has elements of the format \"", format,
                         "\", but they must be real numbers in this machine's byte order");
    check_rank(static_cast<std::size_t>(buffer->ndim), what);
    array x{.data = static_cast<std::byte*>(buffer->buf), .type = *type, .writable = buffer->readonly == 0};
    for (int axis = 0; axis < buffer->ndim; ++axis) x.shape.push_back(static_cast<std::size_t>(buffer->shape[axis]));
    if (buffer->strides != nullptr)
        std::copy_n(buffer->strides, buffer->ndim, x.strides.begin());
    else  // ctypes gives none
        x = x.reshaped(x.shape);
    x.owner = std::move(buffer);
    return x;
}

nb::object dlpack_capsule(nb::handle method) {
    try {
        return method("max_version"_a = nb::make_tuple(1, 0));
    } catch (const nb::python_error& problem) {
        if (!problem.matches(PyExc_TypeError)) throw;
    }
    return method();  // a producer from before DLPack 1.0
}

array from_dlpack(nb::handle object, nb::handle method, std::string_view what) {
    using read_only = nb::ndarray<nb::ro, nb::device::cpu>;
    // PyTorch negates some views lazily, and DLPack has no way to say so.
    if (const nb::object is_neg = nb::getattr(object, "is_neg", nb::none()); !is_neg.is_none() && nb::bool_(is_neg()))
        fail<buffer_error>(what, " has its negative bit set; pass tensor.resolve_neg()");
    const nb::object capsule = dlpack_capsule(method);
    nb::ndarray<nb::device::cpu> changeable;
    auto held = std::make_shared<read_only>();
    const bool is_capsule = PyCapsule_CheckExact(capsule.ptr());
    const bool writable = is_capsule && nb::try_cast(capsule, changeable, false);
    if (writable)
        *held = read_only(changeable);
    else if (!is_capsule || !nb::try_cast(capsule, *held, false))
        fail<buffer_error>(what, " gave no DLPack tensor in the CPU's memory");

    const nb::dlpack::dtype dtype = held->dtype();
    const std::optional<element> type = element_of(static_cast<code>(dtype.code), dtype.bits);
    if (!type || dtype.lanes != 1)
        fail<type_error>(what, " has elements of DLPack's type ", dtype.code, " and ", dtype.bits,
                         " bits, but they must be floats of 16 to 64 bits, integers or booleans");
    check_rank(held->ndim(), what);
    array x{.data = static_cast<std::byte*>(const_cast<void*>(held->data())), .type = *type, .writable = writable};
    for (std::size_t axis = 0; axis < held->ndim(); ++axis) {
        x.shape.push_back(held->shape(axis));
        if (x.shape[axis] > 1) x.strides[axis] = held->stride(axis) * dtype.bits / 8;
    }
    if (held->data_handle() == nullptr && x.shape.count() > 0) fail<buffer_error>(what, " has a shape but no memory");
    x.owner = std::move(held);
    return x;
}

bool is_list(nb::handle object) {
    return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyRange_Check(object.ptr());
}

/// Reads nested lists of numbers, or one number. They are bool if all are, int64 if none is a float, and otherwise
/// float64.
class list_reader {
public:
    explicit list_reader(std::string_view what) : what_(what) {}

    array read(nb::handle object) {
        dims shape;
        for (nb::object first = nb::borrow(object); is_list(first); first = first[nb::int_(0)]) {
            if (shape.size() == max_rank) fail<weft::shape_error>(what_, " has more than ", max_rank, " axes");
            shape.push_back(nb::len(first));
            if (shape.from_back(0) == 0) break;
        }
        const array all = array::zeros(element::f64, shape);
        next_ = all.values<double>().data();
        fill(object, shape);
        if (truths_ && all.size() > 0) return all.copy_as(element::boolean);
        return whole_ ? all.copy_as(element::i64) : all;
    }

private:
    void fill(nb::handle object, extents shape) {
        if (is_list(object) == shape.empty()) refuse_ragged();
        if (shape.empty()) {
            *next_++ = number(object);
            return;
        }
        const nb::tuple entries(object);  // reading a number may run code that changes a list
        if (entries.size() != shape[0]) refuse_ragged();
        for (const nb::handle entry : entries) fill(entry, shape.subspan(1));
    }

    double number(nb::handle object) {
        if (PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr())) {
            const double value = PyFloat_AsDouble(object.ptr());
            if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
            whole_ = whole_ && PyLong_Check(object.ptr()) && std::abs(value) < 0x1p63;
            truths_ = truths_ && PyBool_Check(object.ptr());
            return value;
        }
        const array scalar = required_array(object, what_);  // such as NumPy's
        if (scalar.rank() > 0) fail<type_error>(what_, " is a list of arrays; stack them into one");
        whole_ = whole_ && !is_float(scalar.type);
        truths_ = truths_ && scalar.type == element::boolean;
        return scalar.copy_as(element::f64).values<double>()[0];
    }

    [[noreturn]] void refuse_ragged() const { fail<weft::shape_error>(what_, " has lists of different lengths"); }

    std::string_view what_;
    double* next_ = nullptr;
    bool whole_ = true, truths_ = true;
};

array from_foreign(nb::handle object, std::string_view what) {
    if (is_list(object) || PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()))
        return list_reader(what).read(object);
    // NumPy has both protocols. This one is the faster, and takes any strides.
    if (PyObject_CheckBuffer(object.ptr()) && !PyBytes_Check(object.ptr())) return from_buffer(object, what);
    if (const nb::object method = nb::getattr(object, "__dlpack__", nb::none()); !method.is_none())
        return from_dlpack(object, method, what);
    fail<type_error>(what, " must be a tensor, an array or lists of numbers, but got ", Py_TYPE(object.ptr())->tp_name);
}

}  // namespace

array optional_array(nb::handle object, std::string_view what) {
    static const nb::handle tensor_type = nb::type<array>();
    if (object.is_none()) return {};
    if (PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type.ptr()))) {
        if (!nb::inst_ready(object)) fail<type_error>(what, " is a Tensor that was never initialised");
        return *nb::inst_ptr<array>(object);
    }
    array x = from_foreign(object, what);
    static_cast<void>(x.size());  // refuses a vast broadcast, so that no later product can overflow
    return x;
}

array required_array(nb::handle object, std::string_view what) {
    array x = optional_array(object, what);
    if (x.is_absent()) fail<type_error>(what, " is needed, but got ", object.is_none() ? "None" : "an empty Tensor()");
    return x;
}

array integer_array(nb::handle object, std::string_view what) {
    const array x = required_array(object, what);
    if ((is_float(x.type) || x.type == element::boolean) && x.size() > 0)
        fail<type_error>(what, " must be integers, but got ", name_of(x.type));
    try {
        return x.copy_as(element::i32);  // always a copy, so that no other thread changes an id after its check
    } catch (const weft::value_error& problem) {
        fail<weft::value_error>(what, ": ", problem.what());
    }
}

dims dims_of(nb::handle sizes) {
    dims shape;
    for (const nb::handle entry : sizes) {  // one at a time, so that a vast sequence is refused at its seventh
        const Py_ssize_t size = PyNumber_AsSsize_t(entry.ptr(), PyExc_OverflowError);
        if (size == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
        if (size < 0) fail<weft::shape_error>("an extent cannot be negative, but one is ", size);
        shape.push_back(static_cast<std::size_t>(size));
    }
    return shape;
}

nb::object exported(const array& x) {
    if (x.is_absent()) return exported(array::zeros(x.type, {0}));
    auto kept = std::make_unique<array>(x);
    const nb::capsule owner(kept.get(), [](void* held) noexcept { delete static_cast<array*>(held); });
    static_cast<void>(kept.release());  // NOLINT(bugprone-unused-return-value): the capsule has it

    const auto [kind, bits] = dlpack_types[static_cast<std::size_t>(x.type)];
    const nb::dlpack::dtype dtype{static_cast<std::uint8_t>(kind), static_cast<std::uint8_t>(bits), 1};
    std::array<std::int64_t, max_rank> strides{};
    for (std::size_t axis = 0; axis < x.rank(); ++axis)
        strides[axis] = std::max<std::int64_t>(x.strides[axis] / (bits / 8), 0);
    const auto as = [&]<class... Flags>() {
        using result = nb::ndarray<nb::array_api, nb::device::cpu, Flags...>;
        return nb::cast(result(x.data, x.rank(), x.shape.begin(), owner, strides.data(), dtype));
    };
    return x.writable ? as.operator()<>() : as.operator()<nb::ro>();
}

std::string path_of(nb::handle object) {
    PyObject* encoded = nullptr;
    if (PyUnicode_FSConverter(object.ptr(), &encoded) == 0) throw nb::python_error();
    const auto bytes = nb::steal<nb::bytes>(encoded);
    return {bytes.c_str(), bytes.size()};
}

std::string_view utf8_of(const nb::str& text) {
    Py_ssize_t size = 0;
    const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
    if (bytes == nullptr) throw nb::python_error();
    return {bytes, static_cast<std::size_t>(size)};
}

weft::activation_dtype activations_named(std::string_view name) {
    if (name == "int8") return weft::activation_dtype::int8;
    if (name == "f32") return weft::activation_dtype::float32;
    fail<weft::value_error>("activations is \"", name, "\", but must be int8 or f32");
}

}  // namespace py
