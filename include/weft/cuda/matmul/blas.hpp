// Products of dense matrices, through cuBLAS.
#pragma once

#include <weft/cuda/queue.hpp>

#include <cublas_v2.h>

namespace weft::detail::cuda {

/// Row-major matrices, each following the last: out [rows, outputs] = x [rows, inputs] times w. Sums and `out` are f32.
struct dense_product {
    const void *x, *w;
    float* out;
    std::size_t rows, inputs, outputs;
    std::size_t out_stride = outputs, batches = 1;
    bool halves = false;        ///< x and w are f16, and not f32
    bool inputs_first = false;  ///< w is [inputs, outputs], and not [outputs, inputs]
};

class blas {
public:
    /// No extent may be 0. Throws shape_error for one past 2^31.
    [[gnu::noinline]] void multiply(queue& work, const dense_product& p) {
        work.release();  // cuBLAS may allocate, which a capture forbids
        if (!handle_) {
            cublasHandle_t made = nullptr;
            check_status(cublasCreate(&made), "cublasCreate");
            owned<cublasHandle_t, cublasDestroy> handle(made);
            check_status(cublasSetStream(made, work.stream), "cublasSetStream");
            handle_ = std::move(handle);
        }
        // cuBLAS is column-major, so it sees each matrix transposed, and computes out^T = w^T x^T.
        const cudaDataType type = p.halves ? CUDA_R_16F : CUDA_R_32F;
        const float one = 1;
        const float zero = 0;
        const auto step = [](std::size_t a, std::size_t b) { return static_cast<long long>(a) * narrow(b); };
        check_status(cublasGemmStridedBatchedEx(
                         handle_.get(), p.inputs_first ? CUBLAS_OP_N : CUBLAS_OP_T, CUBLAS_OP_N, narrow(p.outputs),
                         narrow(p.rows), narrow(p.inputs), &one, p.w, type,
                         narrow(p.inputs_first ? p.outputs : p.inputs), step(p.inputs, p.outputs), p.x, type,
                         narrow(p.inputs), step(p.rows, p.inputs), &zero, p.out, CUDA_R_32F, narrow(p.out_stride),
                         step(p.rows, p.out_stride), narrow(p.batches), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                     "cublasGemmStridedBatchedEx");
        ++work.launches;
    }

private:
    static int narrow(std::size_t extent) {
        if (extent > std::size_t{std::numeric_limits<int>::max()})
            fail<shape_error>("cuBLAS: an extent of ", extent, " is more than it takes");
        return static_cast<int>(extent);
    }

    static void check_status(cublasStatus_t status, std::string_view call) {
        if (status == CUBLAS_STATUS_ALLOC_FAILED) fail<cuda_error>("CUDA: the device has too little memory for cuBLAS");
        if (status != CUBLAS_STATUS_SUCCESS)
            fail<cuda_error>("cuBLAS: ", call, " failed: ", cublasGetStatusString(status));
    }

    owned<cublasHandle_t, cublasDestroy> handle_;
};

}  // namespace weft::detail::cuda
