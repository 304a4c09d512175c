// Succeeds if weft::weft alone computes, and the headers are of the version in the first argument.
#include <weft/weft.hpp>

int main(int argc, char** argv) {
    const weft::tensor<weft::f32, 2> a{1, 2};
    const weft::tensor<weft::f32, 2> b = a * a + a;
    return argc == 2 && weft::version == argv[1] && b(1) == 6 ? 0 : 1;
}
