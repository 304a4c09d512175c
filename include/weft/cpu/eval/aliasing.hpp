// Whether an expression can be written straight over elements that it reads.
#pragma once

#include <weft/cpu/eval/strided.hpp>
#include <weft/expr/elementwise.hpp>
#include <weft/expr/gather.hpp>
#include <weft/expr/normalise.hpp>
#include <weft/expr/rope.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Whether `x` might read an element of `to` after it has been written. `in_step` means that x is read at the index
/// being written, or a whole row before any of that row is written.
inline bool conflicts(scalar /*x*/, const strided& /*to*/, bool /*in_step*/) { return false; }

template <class T, std::size_t... Extents>
bool conflicts(const leaf<T, host_memory, Extents...>& x, const strided& to, bool in_step) {
    const strided from(x.elements);
    return from.overlaps(to) && !(in_step && from.same_elements(to));
}

template <class Op, auto Extents, class... Args>
bool conflicts(const node<Op, Extents, Args...>& x, const strided& to, bool in_step) {
    if constexpr (std::derived_from<Op, product_op>) {
        return conflicts(std::get<1>(x.args), to, false);  // only the bias: the two sides are packed first
    } else {
        constexpr bool keeps_step =
            std::derived_from<Op, elementwise_op> || std::derived_from<Op, row_op> || std::same_as<Op, rope_op>;
        return std::apply([&](const auto&... args) { return (conflicts(args, to, in_step && keeps_step) || ...); },
                          x.args);
    }
}

}  // namespace weft::detail::inline WEFT_ISA
