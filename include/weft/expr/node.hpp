// The one node type that all lazy expressions are made of.
#pragma once

#include <weft/expr/values/promotion.hpp>
#include <weft/tensor/tensor.hpp>

#include <bit>
#include <tuple>

namespace weft {

/// The base of every unevaluated expression, through which argument-dependent lookup finds weft's operators.
struct lazy_expression {};

struct elementwise_op;

}  // namespace weft

namespace weft::detail {

template <class X>
bool truth_of(const X& x) {
    static_assert(
        X::extents.empty(),
        "weft: a tensor has a truth value for each element; write all(a == b) or any(a == b)" WEFT_DETAIL_DYN_NOTE);
    if constexpr (X::extents.empty())
        return static_cast<bool>(item(x));
    else
        return false;
}

/// `Op` says what to compute and holds its settings; `Args` are scalars, leaves and other nodes, all held by value.
/// Executors go by Op's kind, and call its kernel.
template <class Op, auto Extents, class... Args>
struct node : lazy_expression {
    using is_expression = void;
    using op_type = Op;
    using value_type = typename Op::value_type;
    using memory = typename common_memory<typename Op::memory, typename Args::memory...>::type;
    static constexpr auto extents = Extents;

    Op op;
    weft::shape<Extents.size()> sizes;
    std::tuple<Args...> args;

    [[nodiscard]] WEFT_INLINE const auto& shape() const {
        if constexpr (static_count(Extents) != dyn)
            return extents;
        else
            return sizes;
    }

    /// Evaluates an expression that has no axes, as in `if (any(x < 0))`.
    explicit(!Extents.empty() || !std::is_same_v<value_type, bool>) operator bool() const { return truth_of(*this); }
};

template <class X, class Op>
concept node_of = std::derived_from<typename X::op_type, Op>;

/// A leaf.
template <class X>
concept stored = requires(const X& x) {
    x.elements;
};

/// Whether X is a chain of elementwise operations that hold nothing, over leaves and numbers.
template <class X>
inline constexpr bool is_plain_chain = stored<X> || std::same_as<X, scalar>;
template <class Op, class... Args>
concept plain_link = std::derived_from<Op, elementwise_op> && std::is_empty_v<Op> &&
    std::is_default_constructible_v<Op> &&(is_plain_chain<Args>&&...);
template <class Op, auto Extents, class... Args>
inline constexpr bool is_plain_chain<node<Op, Extents, Args...>> = plain_link<Op, Args...>;

template <class X>
WEFT_INLINE void end_life(X& x) {
    if constexpr (stored<X>)
        detail::end_life(x.elements);
    else
        x.~X();
}

/// The same node for a plain chain with dyn extents, but its destructor is inlined even where an exception passes, as
/// a tuple's is not. For that call alone, GCC would build every part of the expression in memory, which takes longer
/// than a chain on a hundred floats. Other nodes do without, since this is slower to compile.
template <class Op, auto Extents, class... Args>
requires(plain_link<Op, Args...>&& static_count(Extents) == dyn) struct node<Op, Extents, Args...> : lazy_expression {
    using is_expression = void;
    using op_type = Op;
    using value_type = typename Op::value_type;
    using memory = typename common_memory<typename Op::memory, typename Args::memory...>::type;
    static constexpr auto extents = Extents;

    Op op{};
    weft::shape<Extents.size()> sizes;
    union {
        std::tuple<Args...> args;
    };

    WEFT_INLINE node(const weft::shape<Extents.size()>& result, Args&&... inputs) noexcept
        : sizes(result), args(std::move(inputs)...) {}
    WEFT_INLINE node(const node& other) noexcept : sizes(other.sizes), args(other.args) {}
    WEFT_INLINE node(node&& other) noexcept : sizes(other.sizes), args(std::move(other.args)) {}
    WEFT_INLINE ~node() { end_arguments(std::index_sequence_for<Args...>{}); }

    [[nodiscard]] WEFT_INLINE const auto& shape() const { return sizes; }
    explicit operator bool() const { return truth_of(*this); }

private:
    template <std::size_t... I>
    WEFT_INLINE void end_arguments(std::index_sequence<I...> /*all*/) {
        (detail::end_life(std::get<I>(args)), ...);
    }
};

/// The defaults for an Op: its result is f32, and it holds nothing in any memory space.
struct basic_op {
    using value_type = f32;
    using memory = void;
    static constexpr std::string_view name = "an operation";  // for messages
};

/// Ops that hold nothing are all alike. Unlike a member of basic_op, this does not reach an Op that adds settings.
template <std::derived_from<basic_op> Op>
requires std::is_empty_v<Op>
constexpr bool operator==(const Op& /*a*/, const Op& /*b*/) { return true; }

/// An Op whose `==` sees all that it holds, which one inherited from its base may not.
template <class Op>
concept comparable_op = requires {
    { &Op::operator== } -> std::convertible_to<bool (Op::*)(const Op&) const>;
};

template <class Op>
bool same_settings(const Op& a, const Op& b) {
    if constexpr (std::is_empty_v<Op>)
        return true;
    else if constexpr (comparable_op<Op>)
        return a == b;
    else
        return false;
}

template <auto Extents, class Op, class... Args>
WEFT_INLINE node<Op, Extents, Args...> make_node(Op op, const shape<Extents.size()>& sizes, Args... args) {
    static_assert(Extents.size() <= max_rank, "weft: a tensor has at most 6 axes" WEFT_DETAIL_DYN_NOTE);
    static_cast<void>(sizeof(node<Op, Extents, Args...>));  // checks the memory spaces here, at the user's call
    if constexpr (std::is_aggregate_v<node<Op, Extents, Args...>>)
        return {{}, std::move(op), sizes, {std::move(args)...}};
    else
        return {sizes, std::move(args)...};
}

/// Whether two expressions of one type are sure to have the same values.
inline bool same_values(const scalar& a, const scalar& b) {
    return std::bit_cast<std::int64_t>(a.exact) == std::bit_cast<std::int64_t>(b.exact);
}

template <class T, class Memory, std::size_t... Extents>
bool same_values(const leaf<T, Memory, Extents...>& a, const leaf<T, Memory, Extents...>& b) {
    return a.elements.data() == b.elements.data() && a.shape() == b.shape() &&
           a.elements.strides() == b.elements.strides();
}

template <class Op, auto Extents, class... Args>
bool same_values(const node<Op, Extents, Args...>& a, const node<Op, Extents, Args...>& b) {
    const auto same_args = [&]<std::size_t... I>(std::index_sequence<I...>) {
        return (same_values(std::get<I>(a.args), std::get<I>(b.args)) && ...);
    };
    return same_settings(a.op, b.op) && a.sizes == b.sizes && same_args(std::index_sequence_for<Args...>{});
}

}  // namespace weft::detail
