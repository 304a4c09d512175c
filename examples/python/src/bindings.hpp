// The parts of the module weft._core. Each has its own namespace, so that they can also be compiled as one file.
#pragma once

#include <nanobind/nanobind.h>

namespace py::tensors {
void bind(nanobind::module_& module);
}

namespace py::views {
void bind(nanobind::module_& module);
}

namespace py::operations {
void bind(nanobind::module_& module);
}

namespace py::npy {
void bind(nanobind::module_& module);
}

namespace py::ops {
void bind(nanobind::module_& module);
}

namespace py::calibration {
void bind(nanobind::module_& module);
}

namespace py::meters {
void bind(nanobind::module_& module);
}

namespace py::hub {
void bind(nanobind::module_& module);
}

namespace py::models {
void bind(nanobind::module_& module);
}

namespace py::generating {
void bind(nanobind::module_& module);
}
