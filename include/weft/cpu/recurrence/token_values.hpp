// An input of a scan whose kernel reads many tokens at once.
#pragma once

#include <weft/cpu/eval/evaluate.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Each token's values, which are row-major. Tokens may have gaps between them, as in a slice of a wider product.
struct token_values {
    const float* first;
    std::size_t stride;

    [[nodiscard]] const float* operator[](std::size_t token) const { return first + token * stride; }
};

/// x, [tokens, ...], where it is if it has that form, and otherwise in scratch.
template <class X>
token_values token_values_of(engine& cpu, const X& x) {
    const std::size_t each = element_count(std::span(x.shape()).subspan(1));
    if constexpr (stored<X> && std::same_as<typename X::value_type, f32>) {
        if (x.elements[0].is_contiguous()) return {x.elements.data(), x.elements.strides()[0]};
    }
    return {dense_floats(cpu, x), each};
}

}  // namespace weft::detail::inline WEFT_ISA
