// Hugging Face names, by the weft program's rules. weft/_hub.py supplies the client.
#include "bindings.hpp"
#include "errors.hpp"
#include "interop.hpp"

#include <weft/io/hub/hub_model.hpp>

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace py::hub {
namespace {

using namespace nb::literals;

bool is_name(nb::handle model) { return weft::detail::parse_hub_name(path_of(model)).has_value(); }

/// download(repository, patterns) returns why it failed, or None. notify takes bytes, as a note may quote any.
nb::bytes find_model(nb::handle model, nb::handle cache, bool offline, nb::handle download, nb::handle notify) {
    std::string path = path_of(model);
    const weft::detail::hub_client client{
        .cache = path_of(cache),
        .offline = offline,
        .download =
            [&](const std::string& repository, const weft::detail::file_patterns& patterns) {
                if (const nb::object problem = download(repository, patterns); !problem.is_none())
                    fail<weft::file_error>(repository,
                                           ": is not a file, and could not be downloaded: ", path_of(problem));
            },
        .notify = [&](std::string_view note) { notify(nb::bytes(note.data(), note.size())); }};
    if (const auto name = weft::detail::parse_hub_name(path))
        path = weft::detail::find_hub_model(*name, weft::detail::hub_needs::whole_model, client).string();
    return nb::bytes(path.data(), path.size());
}

}  // namespace

void bind(nb::module_& module) {
    module.def("is_hub_name", is_name, "model"_a);
    module.def("find_hub_model", find_model, "model"_a, "cache"_a, "offline"_a, "download"_a, "notify"_a);
}

}  // namespace py::hub
