// The threads, scratch and settings that every CPU kernel works with.
#pragma once

#include <weft/core/arena.hpp>
#include <weft/cpu/observation.hpp>
#include <weft/cpu/startup_check.hpp>
#include <weft/cpu/thread_pool.hpp>
#include <weft/expr/linear.hpp>

namespace weft {

namespace detail {
class adapted_rows;
}  // namespace detail

/// Running totals of an executor's work, which show whether an expression was fused.
struct cpu_counters {
    std::size_t allocations = 0;     ///< times that scratch memory had to grow
    std::size_t scratch_bytes = 0;   ///< the most scratch in use at once
    std::size_t temporaries = 0;     ///< parts of expressions that were evaluated into scratch
    std::size_t product_inputs = 0;  ///< rows that were evaluated to feed a `linear` or `matmul`
};

namespace detail::inline WEFT_ISA {

class statement;
class output;

/// A matmul driver. It is reached through a pointer, so that only a program that needs one compiles it.
using product_driver = void (*)(statement& pass, std::span<const output* const> outputs);

struct engine {
    /// For the calling thread alone.
    engine() = default;
    [[gnu::noinline]] engine(std::span<std::byte> first_scratch, activation_dtype activation)
        : scratch(first_scratch), activations(activation) {}
    [[gnu::noinline]] engine(std::size_t threads, activation_dtype activation)
        : pool(threads), activations(activation) {}

    [[gnu::noinline]] ~engine() = default;

    thread_pool pool;
    arena scratch;
    activation_dtype activations = activation_dtype::int8;
    cpu_counters counters;
    std::vector<const attached_observer*> observers;
    product_driver store_observed_products = nullptr;  // set with the first observer
    stand_in_hook stand_in;                            // asked only while there are observers
    const adapted_rows* adapted = nullptr;             // only during a step in which some row has an adapter
};

/// Below about this many elements, a pass is over before another core could join in.
inline constexpr std::size_t task_elements = 16384;

}  // namespace detail::inline WEFT_ISA
}  // namespace weft
