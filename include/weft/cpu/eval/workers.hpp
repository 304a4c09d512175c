// What a dense kernel works with on a CPU.
#pragma once

#include <weft/cpu/eval/source.hpp>

namespace weft::detail::inline WEFT_ISA {

/// to = x, whatever they share. `to` is not empty.
template <class T, std::size_t... Extents, class X>
void assign(engine& cpu, const view<T, Extents...>& destination, const X& x);

}  // namespace weft::detail::inline WEFT_ISA

namespace weft::inline WEFT_ISA {

/// The threads and scratch of the executor that is running a dense kernel. It is an executor itself, so the kernel may
/// also say `y.on(workers) = expression`. Only the thread that called the kernel may use it.
class cpu_workers {
public:
    using memory = host_memory;

    /// Internal.
    explicit cpu_workers(detail::engine& cpu) : cpu_(cpu) {}

    /// A view of uninitialised elements, which last until the kernel returns.
    template <class T, std::size_t... Extents, std::integral... Sizes>
    [[nodiscard]] view<T, Extents...> scratch(Sizes... sizes) {
        const auto all = detail::make_shape<Extents...>(sizes...);
        return {cpu_.scratch.take<block_t<T>>(detail::element_count(all) / block_size<T>), all};
    }

    /// Calls body(index) for each index below `count`, on any thread and in any order. `cost` is about how many values
    /// one call touches: cheap calls share a task. What a call throws reaches the caller.
    template <class Body>
    void for_each(std::size_t count, std::size_t cost, const Body& body) {
        detail::statement(cpu_).for_each(count, cost,
                                         [&](std::size_t index, const detail::workspace& /*work*/) { body(index); });
    }

    /// The same for body(index, scratch), where scratch is a span of `floats` uninitialised floats of its thread's own.
    template <class Body>
    void for_each(std::size_t count, std::size_t cost, std::size_t floats, const Body& body) {
        detail::statement pass(cpu_);
        const std::size_t offset = pass.reserve(floats);
        pass.for_each(count, cost, [&](std::size_t index, const detail::workspace& work) {
            body(index, std::span(work.floats + offset, floats));
        });
    }

    /// Internal: what `y.on(workers) = x` calls.
    template <class View, class Node>
    void assign(const View& to, const Node& from) {
        detail::assign(cpu_, to, from);
    }

private:
    detail::engine& cpu_;
};

}  // namespace weft::inline WEFT_ISA
