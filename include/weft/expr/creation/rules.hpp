// Tensors that read nothing: each element follows by a rule from its index in row-major order.
#pragma once

#include <weft/expr/values/elementwise.hpp>

namespace weft::detail {

// A rule has a value_type, f32 or i32. Where every back end can share it, a call operator gives an index's element.

template <class T>
struct constant_rule {
    using value_type = T;
    T value;

    constexpr T operator()(std::size_t /*index*/) const { return value; }
    bool operator==(const constant_rule&) const = default;
};

/// Ones at first, first + step, ... below `end`, and zeros elsewhere.
struct diagonal_rule {
    using value_type = f32;
    std::size_t first, step, end;

    constexpr float operator()(std::size_t index) const {
        return index >= first && index < end && (index - first) % step == 0 ? 1.0F : 0.0F;
    }
    bool operator==(const diagonal_rule&) const = default;
};

/// start + index * step, modulo 2^32.
struct counting_rule {
    using value_type = i32;
    std::uint32_t start, step;

    constexpr i32 operator()(std::size_t index) const {
        return static_cast<i32>(start + static_cast<std::uint32_t>(index) * step);
    }
    bool operator==(const counting_rule&) const = default;
};

/// start + index * step in f64, with the product rounded before the sum as in NumPy; but `stop` at `stop_index`.
struct ramp_rule {
    using value_type = f32;
    double start, step, stop = 0;
    std::size_t stop_index = dyn;

    bool operator==(const ramp_rule&) const = default;
};

/// It has no arguments, and so no memory space.
template <class Rule>
struct generator_op : dense_op {
    using value_type = typename Rule::value_type;
    Rule rule;

    bool operator==(const generator_op& other) const { return rule == other.rule; }
};

template <class Sizes>
inline constexpr bool is_shape = false;
template <std::size_t Rank>
inline constexpr bool is_shape<shape<Rank>> = true;

/// Integers, or one shape.
template <class... Sizes>
concept size_list = (std::integral<Sizes> && ...) || (sizeof...(Sizes) == 1 && (is_shape<Sizes> && ...));

/// Static extents with the run-time shape that goes with them.
template <auto Extents>
struct sized {
    shape<Extents.size()> sizes;
};

/// Extents as a tensor's constructor takes them. With no static ones, there is a dyn axis for each size.
template <std::size_t... Extents, std::size_t Rank>
WEFT_INLINE auto sized_by(const shape<Rank>& sizes) {
    if constexpr (sizeof...(Extents) == 0) {
        return sized<all_dyn<Rank>()>{sizes};
    } else {
        static_assert(sizeof...(Extents) == Rank,
                      "weft: the shape must have a size for every axis" WEFT_DETAIL_DYN_NOTE);
        constexpr shape<sizeof...(Extents)> extents{Extents...};
        check_static<Extents...>(sizes);
        return sized<extents>{sizes};
    }
}
template <std::size_t... Extents, std::integral... Sizes>
WEFT_INLINE auto sized_by(Sizes... sizes) {
    if constexpr (sizeof...(Extents) == 0)
        return sized_by(shape<sizeof...(Sizes)>{to_extent(sizes)...});
    else
        return sized_by<Extents...>(make_shape<Extents...>(sizes...));
}

/// A rule's elements as the dtype T.
template <class T, auto Extents, class Rule>
WEFT_INLINE auto generated(const sized<Extents>& extents, const Rule& rule) {
    static_assert(scalar_dtype<T>, "weft: the dtype must be a scalar one: f32, f16, bf16, i8, i32 or bool");
    if constexpr (static_count(Extents) == dyn) element_count(extents.sizes);  // throws if it is too large
    auto elements = make_node<Extents>(generator_op<Rule>{{}, rule}, extents.sizes);
    if constexpr (std::same_as<T, typename Rule::value_type> || !scalar_dtype<T>)
        return elements;
    else
        return weft::cast<T>(std::move(elements));
}

}  // namespace weft::detail
