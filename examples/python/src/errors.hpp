// The errors that the bindings add to weft's own.
#pragma once

#include <weft/core/error.hpp>

#include <stdexcept>

namespace py {

using weft::detail::fail;
using weft::detail::message;

/// Python's TypeError and BufferError.
struct type_error : std::runtime_error {
    using std::runtime_error::runtime_error;
};
struct buffer_error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

}  // namespace py
