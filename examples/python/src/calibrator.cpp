// weft.Calibrator.
#include "calibrator.hpp"

#include "bindings.hpp"
#include "interop.hpp"

#include <weft/io/calibration_cache.hpp>

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace py::calibration {
namespace {

using namespace nb::literals;
using input_shapes = std::map<std::string, std::vector<std::optional<std::size_t>>>;
using scale_list = std::vector<std::pair<std::string, float>>;

weft::observer_method method_named(std::string_view name) {
    using enum weft::observer_method;
    constexpr std::pair<std::string_view, weft::observer_method> methods[] = {{"minmax", minmax},
                                                                              {"moving_average", moving_average},
                                                                              {"percentile", percentile},
                                                                              {"mse", mse},
                                                                              {"entropy", entropy}};
    for (const auto& [known, method] : methods)
        if (known == name) return method;
    fail<weft::value_error>("Calibrator: method is \"", name,
                            "\", but it must be minmax, moving_average, percentile, mse or entropy");
}

void construct(calibrator* self, const std::optional<input_shapes>& inputs, const weft::observer_options& options) {
    std::vector<weft::input_spec> specs;
    for (const auto& [name, shape] : inputs.value_or(input_shapes{})) {
        weft::input_spec& spec = specs.emplace_back(weft::input_spec{name, {}});
        for (const std::optional<std::size_t>& extent : shape) spec.shape.push_back(extent.value_or(dyn));
    }
    new (self) calibrator{weft::calibrator(std::move(specs), options), options.method};
}

void use_observer(calibrator& self, const std::string& name, const weft::observer_options& options) {
    const claim mine(self.use);
    self.inner.use_observer(name, options);
}

/// Binds function(self, first, options), with an observer's options as keywords.
template <class Self, class First, class FirstName>
void def_with_options(nb::class_<calibrator>& type, const char* name,
                      void (*function)(Self, First, const weft::observer_options&), const FirstName& first_name,
                      const char* meaning) {
    const auto gather = [function](Self self, First first, std::string_view method, bool symmetric,
                                   std::optional<int> axis, std::pair<int, int> codes, float min_scale, float averaging,
                                   double percentile) {
        function(self, first,
                 {.method = method_named(method),
                  .symmetric = symmetric,
                  .axis = axis,
                  .codes = {codes.first, codes.second},
                  .min_scale = min_scale,
                  .averaging = averaging,
                  .percentile = percentile});
    };
    type.def(name, gather, first_name, nb::kw_only(), "method"_a = "minmax", "symmetric"_a = false,
             "axis"_a = nb::none(), "codes"_a = std::pair(-128, 127), "min_scale"_a = 0x1p-23, "averaging"_a = 0.01,
             "percentile"_a = 99.99, meaning);
}

/// work(the library's calibrator), without the GIL.
template <class Work>
auto use(calibrator& self, const Work& work) {
    const claim mine(self.use);
    const without_gil released;
    return work(self.inner);
}

void observe(calibrator& self, std::string_view name, nb::handle values) {
    const array given = required_array(values, "observe: the values");
    use(self, [&](weft::calibrator& inner) {
        const array x = given.copy_as(element::f32);  // so that no other thread makes a value NaN after its check
        inner.observe(name, x.values<const float>(), extents(x.shape));
    });
}

void add(calibrator& self, const nb::dict& batch, const std::optional<nb::callable>& forward) {
    std::vector<array> copies;
    std::vector<weft::named_input> inputs;
    for (const nb::handle item : batch.items()) {
        if (!nb::isinstance<nb::str>(item[0])) fail<type_error>("add: the names in a batch must be strings");
        const std::string name(utf8_of(nb::borrow<nb::str>(item[0])));
        const array given = required_array(item[1], message("add: input ", name));
        const array& x = copies.emplace_back(given.copy_as(is_float(given.type) ? element::f32 : element::i32));
        const auto named = [&](const auto& view) { return weft::named_input(name, view); };
        inputs.push_back(is_float(x.type) ? with_view<const weft::f32>(x, named)
                                          : with_view<const weft::i32>(x, named));
    }
    const claim mine(self.use);
    without_gil released;
    self.inner.add(weft::calibration_batch(std::move(inputs)), [&](const weft::calibration_batch& /*checked*/) {
        if (forward) released.with_gil([&] { call(*forward, batch); });
    });
}

nb::dict scales(calibrator& self) {
    nb::dict all;
    for (const auto& [name, scale] : use(self, [](weft::calibrator& inner) { return inner.scales(); }))
        all[nb::str(name.data(), name.size())] = scale;
    return all;
}

void use_scales(calibrator& self, const std::map<std::string, float>& given) {
    use(self, [&](weft::calibrator& inner) { inner.use_scales(scale_list(given.begin(), given.end())); });
}

void save_cache(calibrator& self, nb::handle path_in, const std::string& version) {
    const std::string path = path_of(path_in);
    weft::calibration_cache cache{.version = version};
    if (self.method == weft::observer_method::minmax) cache.algorithm = "MinMaxCalibration";
    use(self, [&](weft::calibrator& inner) {
        cache.scales = inner.scales();
        weft::write_calibration_cache(path, cache);
    });
}

void load_cache(calibrator& self, nb::handle path_in) {
    const std::string path = path_of(path_in);
    use(self, [&](weft::calibrator& inner) { inner.use_scales(weft::read_calibration_cache(path).scales); });
}

std::pair<float, int> parameters(calibrator& self, std::string_view name, std::size_t channel) {
    const weft::quantization q = use(self, [&](weft::calibrator& inner) { return inner.parameters(name, channel); });
    return {q.scale, q.zero_point};
}

std::pair<float, float> range(calibrator& self, std::string_view name, std::size_t channel) {
    const auto covered = use(self, [&](weft::calibrator& inner) { return inner.at(name).range(channel); });
    return {covered.min, covered.max};
}

std::size_t channels(calibrator& self, std::string_view name) {
    const claim mine(self.use);
    return self.inner.at(name).channels();
}

std::vector<std::string> names(calibrator& self) {
    const claim mine(self.use);
    return self.inner.names();
}

std::size_t batches(calibrator& self) {
    const claim mine(self.use);
    return self.inner.batches();
}

}  // namespace

void bind(nb::module_& module) {
    nb::class_<calibrator> type(module, "Calibrator",
                                "Watches tensors, and chooses a scale and a zero point for each.");
    def_with_options(type, "__init__", construct, "inputs"_a = nb::none(),
                     "inputs has the shape of each input of a batch, with None for any extent.");
    def_with_options(type, "use_observer", use_observer, "name"_a, "Gives one tensor other options than the rest.");
    type.def("add", add, "batch"_a, "forward"_a = nb::none(),
             "Checks a batch, observes its float inputs and calls forward(batch). If any of that raises, nothing is "
             "kept.")
        .def("observe", observe, "name"_a, "values"_a, "Shows the calibrator one batch of a tensor.")
        .def("parameters", parameters, "name"_a, "channel"_a = 0, "The scale and the zero point.")
        .def("range", range, "name"_a, "channel"_a = 0, "Where the method clips.")
        .def("channels", channels, "name"_a)
        .def("scales", scales, "Each tensor's symmetric scale, as a calibration cache holds it.")
        .def("use_scales", use_scales, "scales"_a, "Takes scales in place of data. They win over what is observed.")
        .def("save_cache", save_cache, "path"_a, "version"_a = "8600", "Writes a TensorRT calibration cache.")
        .def("load_cache", load_cache, "path"_a, "Uses the scales of a TensorRT calibration cache.")
        .def_prop_ro("names", names, "The tensors, in the order of their first appearance.")
        .def_prop_ro("batches", batches);
}

}  // namespace py::calibration
