// Lets the Python tests pass arrays through load_npy and save_npy.
//   npy_driver DTYPE RANK IN OUT    loads IN as a tensor of that dtype and of rank 0 or 3, and saves it as OUT
#include <weft/io/npy.hpp>

#include <cstdio>
#include <string>
#include <vector>

namespace {

using weft::dyn;

template <class T>
void pass_on(const std::vector<std::string>& arguments) {
    if (arguments.at(0) != weft::dtype_name<T>) return;
    if (arguments.at(1) == "0")
        weft::save_npy(arguments.at(3), weft::load_npy<T>(arguments.at(2)));
    else
        weft::save_npy(arguments.at(3), weft::load_npy<T, dyn, dyn, dyn>(arguments.at(2)));
}

}  // namespace

int main(int argc, char** argv) try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    pass_on<weft::f32>(arguments);
    pass_on<weft::f16>(arguments);
    pass_on<weft::i32>(arguments);
    pass_on<weft::i8>(arguments);
    pass_on<bool>(arguments);
    return 0;
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 2;
}
