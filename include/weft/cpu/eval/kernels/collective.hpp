// Sums and joins over ranks.
#pragma once

#include <weft/cpu/eval/evaluate.hpp>
#include <weft/expr/collective.hpp>

namespace weft::detail::inline WEFT_ISA {

struct collective_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const auto& own = std::get<0>(x.args);
        const std::size_t count = element_count(own.shape());
        store(pass.cpu, strided(out + x.op.own_offset(count), own.shape()), own);
        x.op.run(out, count, nullptr);
    }
};

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <>
struct kernel<detail::collective_op<host_memory>, host_memory> : detail::collective_kernel {};

}  // namespace weft
