// The module weft._cpu, which runs on any CPU and says which build of weft._core this one can load.
#include <weft/cpu/cpu_features.hpp>

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

NB_MODULE(_cpu, module) {  // NOLINT(performance-unnecessary-value-param)
    module.def("can_run", &weft::cpu_can_run, nanobind::arg("instruction_set"));
}
