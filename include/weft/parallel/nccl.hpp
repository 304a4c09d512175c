// Ranks that each have a GPU, and talk through NCCL. A program that includes this links weft::nccl.
#pragma once

#include <weft/cuda/memory.hpp>
#include <weft/expr/collective.hpp>

#include <nccl.h>

namespace weft {

/// Adds sums and gathers in device memory to another group, such as mpi_ranks, which must outlive it. Destroying it
/// abandons any exchange that is still running.
class nccl_ranks final : public collectives<device_memory> {
public:
    /// Every rank makes one at the same point, on a device of its own: see use_cuda_device. Throws cuda_error.
    explicit nccl_ranks(rank_group& host) : host_(host) {
        ncclUniqueId id{};
        if (rank() == 0) check(ncclGetUniqueId(&id), "ncclGetUniqueId");
        host.broadcast(std::as_writable_bytes(std::span(&id, 1)));
        ncclComm_t link = nullptr;
        check(ncclCommInitRank(&link, static_cast<int>(size()), id, static_cast<int>(rank())), "ncclCommInitRank");
        link_.reset(link);
    }

    [[nodiscard]] std::size_t rank() const override { return host_.rank(); }
    [[nodiscard]] std::size_t size() const override { return host_.size(); }
    void broadcast(std::span<std::byte> bytes) override { host_.broadcast(bytes); }
    void barrier() override {
        ncclResult_t earlier = ncclSuccess;
        check(ncclCommGetAsyncError(link_.get(), &earlier), "ncclCommGetAsyncError");
        check(earlier, "an earlier exchange");
        host_.barrier();
    }

    /// Both only queue their work.
    void all_reduce(float* values, std::size_t count, void* stream) override {
        check(ncclAllReduce(values, values, count, ncclFloat, ncclSum, link_.get(), static_cast<cudaStream_t>(stream)),
              "ncclAllReduce");
    }
    void all_gather(float* values, std::size_t count, void* stream) override {
        check(ncclAllGather(values + rank() * count, values, count, ncclFloat, link_.get(),
                            static_cast<cudaStream_t>(stream)),
              "ncclAllGather");
    }

private:
    void check(ncclResult_t status, std::string_view call) const {
        if (status != ncclSuccess)
            detail::fail<cuda_error>("NCCL: ", call, " failed: ", ncclGetErrorString(status), ". ",
                                     ncclGetLastError(link_.get()));
    }

    rank_group& host_;
    detail::cuda::owned<ncclComm_t, ncclCommAbort> link_;  // ncclCommDestroy could wait for a rank that has failed
};

}  // namespace weft
