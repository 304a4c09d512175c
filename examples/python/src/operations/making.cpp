// Values made from numbers alone. The one operand is empty, and says which dtype is wanted.
#include "evaluate.hpp"

namespace py::operations {
namespace {

/// A random operation's integers are the seed, the count, and any bounds.
weft::random_seed seed_of(const arguments& given) { return {static_cast<std::uint64_t>(integer(given, 0))}; }

}  // namespace

std::span<const kernel> making_kernels() {
    kernel_table table;
    table.add<i32, f32>("arange integers", []<class T>(T, const arguments& given) {
        return weft::arange<T>(integer(given, 0), integer(given, 1), integer(given, 2));
    });
    table.add<f32>("arange", [](f32, const arguments& given) {
        return weft::arange(real(given, 0), real(given, 1), real(given, 2));
    });
    table.add<f32>("linspace", [](f32, const arguments& given) {
        return weft::linspace(real(given, 0), real(given, 1), integer(given, 0), {.endpoint = integer(given, 1) != 0});
    });
    table.add<f32>("eye", [](f32, const arguments& given) {
        return weft::eye(integer(given, 0), integer(given, 1), integer(given, 2));
    });
    table.add<f16, bf16, f32>(
        "rand", []<class T>(T, const arguments& given) { return weft::rand<T>(seed_of(given), integer(given, 1)); });
    table.add<f32>("randn", [](f32, const arguments& given) { return weft::randn(seed_of(given), integer(given, 1)); });
    table.add<i32>("randint", [](i32, const arguments& given) {
        return weft::randint(seed_of(given), integer(given, 2), integer(given, 3), integer(given, 1));
    });
    return table.finish();
}

}  // namespace py::operations
