// NumPy's files, whose dtype and rank are known only at run time.
#include "bindings.hpp"
#include "interop.hpp"

#include <weft/io/npy.hpp>

namespace py::npy {
namespace {

using namespace nb::literals;

array load(nb::handle file) {
    const std::string path = path_of(file);
    const without_gil released;
    const weft::stored_tensor stored = weft::read_npy(path);
    const std::optional<element> type = element_stored_as(stored.dtype);
    if (!type) fail<weft::unsupported_error>(path, ": a Tensor cannot hold ", stored.dtype);
    const array mapped{.data = const_cast<std::byte*>(stored.bytes.data()), .type = *type};
    const dims shape = extents(stored.shape);
    array loaded = array::zeros(nearest_dtype(*type), shape);
    copy_values(loaded, mapped.reshaped(shape));
    return loaded;
}

void save(nb::handle file, const array& tensor) {
    const std::string path = path_of(file);
    const array given = tensor;  // NOLINT(performance-unnecessary-copy-initialization): copy_from may change the tensor
    const without_gil released;
    const array x = given.dense(given.type);
    weft::npy_writer writer(path, stored_name_of(x.type), {x.shape.begin(), x.shape.end()});
    writer.write({x.data, x.size() * size_of(x.type)});
    writer.finish();
}

}  // namespace

void bind(nb::module_& module) {
    module.def("load_npy", load, "path"_a);
    module.def("save_npy", save, "path"_a, "x"_a);
}

}  // namespace py::npy
