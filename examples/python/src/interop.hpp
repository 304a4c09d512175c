// Python's objects as arrays, paths and text.
#pragma once

#include "array.hpp"
#include "threads.hpp"

#include <weft/expr/linear.hpp>

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

namespace py {

/// Borrows a Tensor, a buffer or a DLPack array, or reads a number or nested lists. `what` starts any error's message,
/// as in "linear: the bias". None and `Tensor()` give an absent array.
array optional_array(nb::handle object, std::string_view what);

/// The same, but there must be one.
array required_array(nb::handle object, std::string_view what);

/// The same, but of integers, which become dense i32.
array integer_array(nb::handle object, std::string_view what);

/// A sequence of extents.
dims dims_of(nb::handle sizes);

/// A tensor as nanobind's array, which has `__dlpack__` and the buffer protocol.
nb::object exported(const array& x);

/// Takes a str, bytes or a path, as `open` does.
std::string path_of(nb::handle object);

/// It lasts as long as the object. Raises UnicodeEncodeError for a lone surrogate.
std::string_view utf8_of(const nb::str& text);

/// "int8" or "f32".
weft::activation_dtype activations_named(std::string_view name);

}  // namespace py
