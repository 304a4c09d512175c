// Assigns exact integer arithmetic, an element at a time.
#pragma once

#include <weft/cpu/eval/strided.hpp>
#include <weft/expr/values/integers.hpp>

namespace weft::detail::inline WEFT_ISA {

/// to = x, whatever they share. `to` is not empty, and `store` is as exact_term's.
template <class T, class X, class Store>
void store_exactly(arena& scratch, const strided& to, const X& x, const Store& store) {
    constexpr std::size_t rank = std::max<std::size_t>(rank_of<X>, 1);
    const auto term = exact_term<rank>(x, store);
    shape<rank> sizes{};
    for (std::size_t back = 0; back < rank; ++back) sizes[rank - 1 - back] = from_back(x.shape(), back);
    const std::size_t count = element_count(sizes);
    T* values = scratch.take<T>(count);
    shape<rank> at{};
    for (std::size_t i = 0; i < count; ++i) {
        values[i] = nearest_integer<T>(term(at));
        for (std::size_t axis = rank; axis-- > 0 && ++at[axis] == sizes[axis];) at[axis] = 0;
    }
    copy_blocks(to, strided(view_for<const T, host_memory, all_dyn<rank>()>(values, sizes)));
}

}  // namespace weft::detail::inline WEFT_ISA
