// The threads, scratch and settings that every CPU kernel works with.
#pragma once

#include <weft/core/arena.hpp>
#include <weft/cpu/observation.hpp>
#include <weft/cpu/startup_check.hpp>
#include <weft/cpu/thread_pool.hpp>
#include <weft/expr/linear.hpp>

namespace weft {

/// Running totals of an executor's work, which show whether an expression was fused.
struct cpu_counters {
    std::size_t allocations = 0;     ///< times that scratch memory had to grow
    std::size_t scratch_bytes = 0;   ///< the most scratch in use at once
    std::size_t temporaries = 0;     ///< parts of expressions that were evaluated into scratch
    std::size_t product_inputs = 0;  ///< rows that were evaluated to feed a `linear` or `matmul`
};

namespace detail::inline WEFT_ISA {

struct engine {
    [[gnu::noinline]] explicit engine(std::size_t threads = 1, activation_dtype activation = activation_dtype::int8)
        : pool(threads), activations(activation) {}

    [[gnu::noinline]] ~engine() = default;

    thread_pool pool;
    arena scratch;
    activation_dtype activations;
    cpu_counters counters;
    std::vector<const attached_observer*> observers;
    stand_in_hook stand_in;
};

/// Below about this many elements, a pass is over before another core could join in.
inline constexpr std::size_t task_elements = 16384;

}  // namespace detail::inline WEFT_ISA
}  // namespace weft
