// Which threads an operator runs on.
#pragma once

#include "kernels.hpp"
#include "threads.hpp"

namespace py {

/// work(workers), with the GIL released if `cost`, in elements and multiply-adds, is enough to repay that: taking the
/// GIL back from a busy thread costs milliseconds.
template <class Work>
auto run_work(double cost, const Work& work, weft::activation_dtype activations = weft::activation_dtype::int8) {
    if (cost < 16384) return work(kernels::calling_thread(activations));
    const std::shared_ptr<workers> pool = kernels::thread_pool(activations);
    const without_gil released;
    return work(*pool);
}

}  // namespace py
