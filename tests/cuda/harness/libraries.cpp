// A column-major product with BLAS's checks, and collectives between threads.
#include "libraries.hpp"

#include <barrier>
#include <map>
#include <memory>
#include <mutex>

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
    if (harness::capturing()) return CUBLAS_STATUS_ALLOC_FAILED;
    *handle = new cudaStream_t(cudaStreamLegacy);
    return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    *handle = stream;
    return CUBLAS_STATUS_SUCCESS;
}
const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "an invalid value"; }

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t /*handle*/, cublasOperation_t a_op, cublasOperation_t b_op,
                                          int m, int n, int k, const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long a_step, const void* b, cudaDataType b_type, int ldb,
                                          long long b_step, const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_step, int batches, cublasComputeType_t /*compute*/,
                                          cublasGemmAlgo_t /*algorithm*/) {
    if (lda < max(1, a_op == CUBLAS_OP_N ? m : k) || ldb < max(1, b_op == CUBLAS_OP_N ? k : n) || ldc < max(1, m) ||
        a_type != b_type || c_type != CUDA_R_32F || harness::capturing())
        return CUBLAS_STATUS_INVALID_VALUE;
    const auto element = [&](const void* matrix, cublasOperation_t op, long long start, long long leading, int row,
                             int column) {
        const long long at = start + (op == CUBLAS_OP_N ? row + column * leading : column + row * leading);
        return a_type == CUDA_R_16F ? float{static_cast<const weft::f16*>(matrix)[at]}
                                    : static_cast<const float*>(matrix)[at];
    };
    const float kept = *static_cast<const float*>(beta);
    for (int batch = 0; batch < batches; ++batch) {
        for (int column = 0; column < n; ++column) {
            for (int row = 0; row < m; ++row) {
                double sum = 0;
                for (int i = 0; i < k; ++i)
                    sum += element(a, a_op, batch * a_step, lda, row, i) *
                           element(b, b_op, batch * b_step, ldb, i, column);
                float& out = static_cast<float*>(c)[batch * c_step + static_cast<long long>(column) * ldc + row];
                out = *static_cast<const float*>(alpha) * static_cast<float>(sum) + (kept == 0 ? 0 : kept * out);
            }
        }
    }
    return CUBLAS_STATUS_SUCCESS;
}

namespace {

struct clique {
    explicit clique(int ranks) : meet(ranks), offered(static_cast<std::size_t>(ranks)) {}
    std::barrier<> meet;
    std::vector<std::vector<float>> offered;
};

}  // namespace

struct ncclComm {
    std::shared_ptr<clique> all;
    std::size_t rank;

    /// Calls combine(rank, its values) for every rank, once all have offered theirs.
    ncclResult_t share(const void* from, std::size_t count, cudaStream_t stream, const auto& combine) {
        // NCCL allows a capture only if every rank makes it, which the library cannot promise.
        if (!harness::on_device(from, count * sizeof(float)) || harness::capturing()) return ncclInvalidArgument;
        harness::enqueue(stream, [=, this, values = static_cast<const float*>(from)] {
            all->offered[rank].assign(values, values + count);
            all->meet.arrive_and_wait();
            for (std::size_t other = 0; other < all->offered.size(); ++other) combine(other, all->offered[other]);
            all->meet.arrive_and_wait();
        });
        return ncclSuccess;
    }
};

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
    static char next = 0;
    id->internal = {++next};
    return ncclSuccess;
}
ncclResult_t ncclCommInitRank(ncclComm_t* link, int ranks, ncclUniqueId id, int rank) {
    static std::mutex books;
    static std::map<char, std::shared_ptr<clique>> cliques;
    if (id.internal[0] == 0 || rank >= ranks) return ncclInvalidArgument;
    const std::lock_guard turn(books);
    auto& all = cliques[id.internal[0]];
    if (!all) all = std::make_shared<clique>(ranks);
    *link = new ncclComm{all, static_cast<std::size_t>(rank)};
    return ncclSuccess;
}
ncclResult_t ncclCommAbort(ncclComm_t link) {
    delete link;
    return ncclSuccess;
}
ncclResult_t ncclCommGetAsyncError(ncclComm_t /*link*/, ncclResult_t* status) { return *status = ncclSuccess; }
const char* ncclGetErrorString(ncclResult_t /*status*/) { return "an invalid argument"; }
const char* ncclGetLastError(ncclComm_t /*link*/) { return ""; }

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t /*type*/, ncclRedOp_t /*op*/,
                           ncclComm_t link, cudaStream_t stream) {
    return link->share(from, count, stream, [sums = static_cast<float*>(to)](std::size_t rank, const auto& values) {
        for (std::size_t i = 0; i < values.size(); ++i) sums[i] = (rank == 0 ? 0 : sums[i]) + values[i];
    });
}
ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t /*type*/, ncclComm_t link,
                           cudaStream_t stream) {
    return link->share(from, count, stream, [rows = static_cast<float*>(to)](std::size_t rank, const auto& values) {
        std::copy(values.begin(), values.end(), rows + rank * values.size());
    });
}
