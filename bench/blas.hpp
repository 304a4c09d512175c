// The f32 matrix products of OpenBLAS and oneDNN, from whichever of their shared libraries are installed.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

namespace weft::bench {

struct blas {
    const char* name;
    /// y = a b, for row-major a of [m, k] and b of [k, n].
    std::function<void(int m, int n, int k, const float* a, const float* b, float* y)> multiply;
};

/// Null, with a note, if the library is not installed.
template <class Signature>
Signature* find_function(const char* library, const char* name) {
    void* handle = dlopen(library, RTLD_NOW);
    if (handle == nullptr) std::printf("skipped: %s is not installed\n", library);
    return handle == nullptr ? nullptr : reinterpret_cast<Signature*>(dlsym(handle, name));
}

inline std::vector<blas> find_blas(std::size_t threads) {
    setenv("OMP_NUM_THREADS", std::to_string(threads).c_str(), 1);  // both read it when they are loaded
    std::vector<blas> found;
    using cblas_sgemm =
        void(int, int, int, int, int, int, float, const float*, int, const float*, int, float, float*, int);
    if (auto* gemm = find_function<cblas_sgemm>("libopenblas.so.0", "cblas_sgemm"))
        found.push_back({"OpenBLAS", [gemm](int m, int n, int k, const float* a, const float* b, float* y) {
                             constexpr int row_major = 101, as_it_is = 111;
                             gemm(row_major, as_it_is, as_it_is, m, n, k, 1, a, k, b, n, 0, y, n);
                         }});
    using size = std::int64_t;
    using dnnl_sgemm =
        int(char, char, size, size, size, float, const float*, size, const float*, size, float, float*, size);
    if (auto* gemm = find_function<dnnl_sgemm>("libdnnl.so.2", "dnnl_sgemm"))
        found.push_back({"oneDNN", [gemm](int m, int n, int k, const float* a, const float* b, float* y) {
                             gemm('N', 'N', m, n, k, 1, a, k, b, n, 0, y, n);
                         }});
    return found;
}

}  // namespace weft::bench
