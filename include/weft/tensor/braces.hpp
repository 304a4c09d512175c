// Reads values that are written in nested braces.
#pragma once

#include <weft/core/error.hpp>

#include <initializer_list>
#include <span>
#include <type_traits>

namespace weft::detail {

/// Braces nested Depth deep.
template <class T, std::size_t Depth>
struct nested {
    using type = std::initializer_list<typename nested<T, Depth - 1>::type>;
};
template <class T>
struct nested<T, 0> {
    using type = T;
};

/// Fills `sizes` from the first list at each depth.
template <class List>
void measure_braces(const List& list, std::span<std::size_t> sizes) {
    if constexpr (!std::is_arithmetic_v<List>) {
        sizes[0] = list.size();
        if (list.size() > 0) measure_braces(*list.begin(), sizes.subspan(1));
    }
}

template <class List, class Value>
void flatten_braces(const List& list, std::span<const std::size_t> sizes, Value*& next) {
    if constexpr (std::is_arithmetic_v<List>) {
        *next++ = list;
    } else {
        if (list.size() != sizes[0])
            fail<shape_error>("ragged braces: one list has ", sizes[0], " entries and another has ", list.size());
        for (const auto& entry : list) flatten_braces(entry, sizes.subspan(1), next);
    }
}

}  // namespace weft::detail
