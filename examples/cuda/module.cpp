// weft-cuda.so: every CUDA kernel of the weft program. WEFT_CLI_NCCL says whether the build has NCCL.
#include "../cli/cuda_module.hpp"

#include <weft/llm/cuda_accelerator.hpp>

#ifdef WEFT_CLI_NCCL
#include <weft/parallel/nccl.hpp>
#endif

weft::accelerator* weft_open_cuda(std::size_t device, weft::rank_group* ranks) {
    using namespace weft;
    const std::size_t count = cuda_device_count();
    if (device >= count)
        detail::fail<cuda_error>("CUDA: each rank needs a device of its own, but this machine has only ", count);
    use_cuda_device(device);
    if (ranks == nullptr) return cuda_accelerator().release();
#ifdef WEFT_CLI_NCCL
    return cuda_accelerator(std::make_shared<nccl_ranks>(*ranks)).release();
#else
    detail::fail<unsupported_error>("--device cuda on several ranks needs NCCL, which this build of weft lacks");
#endif
}
