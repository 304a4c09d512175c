// The parts of the module weft._core.
#pragma once

#include <nanobind/nanobind.h>

namespace py {

void bind_tensor(nanobind::module_& module);
void bind_ops(nanobind::module_& module);
void bind_calibrator(nanobind::module_& module);
void bind_meters(nanobind::module_& module);
void bind_model(nanobind::module_& module);

}  // namespace py
