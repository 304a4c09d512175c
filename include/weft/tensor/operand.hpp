// What may stand in an expression, and the hook by which a memory space evaluates one.
#pragma once

#include <weft/dtype/f32.hpp>
#include <weft/dtype/integer.hpp>
#include <weft/tensor/extents.hpp>

#include <type_traits>

namespace weft {

/// A tensor, a view or a lazy expression. Each has a `value_type`, a `memory` space, static `extents` and a `shape()`.
template <class X>
concept expression = requires(const std::remove_cvref_t<X>& x) {
    typename std::remove_cvref_t<X>::is_expression;
    x.shape();
};

/// An expression or a plain number.
template <class X>
concept operand = expression<X> || std::is_arithmetic_v<std::remove_cvref_t<X>>;

/// Evaluates expressions in one memory space: `y.on(executor) = expression`. It also lends scratch tensors.
template <class E>
concept executor = memory_space<typename E::memory> && requires(E& exec) {
    exec.template scratch<f32, dyn>(1);
};

namespace detail {

/// Specialised for each memory space by its executor's header, with:
///   assign(view, node)   evaluates where no executor is named
///   pack(view)           lays out a matrix as weights
template <class Memory>
struct backend {
    static_assert(!std::is_same_v<Memory, Memory>,
                  "weft: nothing evaluates in this memory space; for the host, include <weft/weft.hpp>");
};

template <class X>
using memory_of = typename std::remove_cvref_t<X>::memory;

/// Where X is evaluated if nothing else says. An expression that reads no elements goes with any memory space.
template <class X>
using home_of = std::conditional_t<std::is_void_v<memory_of<X>>, host_memory, memory_of<X>>;

template <class X>
inline constexpr auto extents_of = std::remove_cvref_t<X>::extents;

template <class X>
inline constexpr std::size_t rank_of = extents_of<X>.size();

/// The memory space that all of `Memories` share. A plain number has none, written void, and goes with any.
template <class... Memories>
struct common_memory {
    using type = void;
};
template <class First, class... Rest>
struct common_memory<First, Rest...> {
    using rest = typename common_memory<Rest...>::type;
    static_assert(std::is_void_v<First> || std::is_void_v<rest> || std::is_same_v<First, rest>,
                  "weft: the operands are in different memory spaces");
    using type = std::conditional_t<std::is_void_v<First>, rest, First>;
};

/// A plain number in an expression. It takes the dtype of the operation that reads it.
struct scalar {
    using is_expression = void;
    using value_type = f32;
    using memory = void;
    static constexpr weft::shape<0> extents{};

    float value = 0;
    double exact;  // for an operation on integers

    constexpr explicit scalar(float number) : scalar(number, number) {}
    constexpr scalar(float number, double exactly) : value(number), exact(exactly) {}
    /// Copied as a whole, it would be loaded from two stores just made, which stalls.
    constexpr scalar(const scalar& other) noexcept : scalar(other.value, other.exact) {}
    scalar& operator=(const scalar&) = default;

    [[nodiscard]] static constexpr weft::shape<0> shape() { return {}; }
};

/// Throws value_error for an integer that no i32 holds.
inline void check_fits_i32(const scalar& x) {
    if (x.exact < std::numeric_limits<i32>::min() || x.exact > std::numeric_limits<i32>::max())
        fail<value_error>("the integer ", x.exact, " does not fit an i32; to compute in f32, write it as a float");
}

/// An operand as an expression holds it: a scalar, a leaf or a copy of a node.
template <operand X>
WEFT_INLINE auto hold(X&& x) {
    if constexpr (!expression<X>)
        return scalar{static_cast<float>(x), static_cast<double>(x)};
    else if constexpr (requires { x.as_leaf(); })
        return std::forward<X>(x).as_leaf();
    else
        return std::remove_cvref_t<X>(std::forward<X>(x));
}

template <class X>
using held = decltype(hold(std::declval<X>()));

/// Stands for the executor of an assignment that names none.
template <class Memory>
struct default_executor {
    using memory = Memory;
    template <class View, class Node>
    void assign(const View& to, const Node& from) const {
        backend<Memory>::assign(to, from);
    }
};

/// What `y.on(executor)` returns. `To` is a view, or a reference to a tensor.
template <class To, class Executor>
class target {
public:
    WEFT_INLINE target(To to, Executor& exec) : to_(to), exec_(exec) {}

    // NOLINTNEXTLINE(misc-unconventional-assign-operator): an assignment here is a statement, with no result
    template <operand X>
    WEFT_INLINE void operator=(X&& x) && {
        if constexpr (std::is_integral_v<std::remove_cvref_t<X>> &&
                      std::is_same_v<typename std::remove_cvref_t<To>::value_type, i32>)
            check_fits_i32(hold(x));
        if constexpr (std::is_same_v<held<X>, std::remove_cvref_t<X>>)
            to_.assign(exec_, x);
        else
            to_.assign(exec_, hold(std::forward<X>(x)));
    }
    template <operand X>
    WEFT_INLINE void operator+=(X&& x) && {
        to_.as_view().assign(exec_, to_ + std::forward<X>(x));
    }
    template <operand X>
    WEFT_INLINE void operator-=(X&& x) && {
        to_.as_view().assign(exec_, to_ - std::forward<X>(x));
    }
    template <operand X>
    WEFT_INLINE void operator*=(X&& x) && {
        to_.as_view().assign(exec_, to_ * std::forward<X>(x));
    }
    template <operand X>
    WEFT_INLINE void operator/=(X&& x) && {
        to_.as_view().assign(exec_, to_ / std::forward<X>(x));
    }
    template <operand X>
    void operator%=(X&& x) && {
        to_.as_view().assign(exec_, to_ % std::forward<X>(x));
    }
    template <operand X>
    void operator&=(X&& x) && {
        to_.as_view().assign(exec_, to_ & std::forward<X>(x));
    }
    template <operand X>
    void operator|=(X&& x) && {
        to_.as_view().assign(exec_, to_ | std::forward<X>(x));
    }
    template <operand X>
    void operator^=(X&& x) && {
        to_.as_view().assign(exec_, to_ ^ std::forward<X>(x));
    }

private:
    To to_;
    Executor& exec_;
};

/// A tensor or view that `+=` and its kin can write to.
template <class X>
concept assignable = expression<X> && requires(X& x) {
    x.as_view();
};

template <class X>
WEFT_INLINE auto on_default(X& x) {
    static constexpr default_executor<memory_of<X>> exec;
    return x.on(exec);
}

}  // namespace detail

/// Compound assignment on the calling thread. It never resizes.
template <detail::assignable To, operand X>
WEFT_INLINE void operator+=(To&& to, X&& x) {
    detail::on_default(to) += std::forward<X>(x);
}
template <detail::assignable To, operand X>
WEFT_INLINE void operator-=(To&& to, X&& x) {
    detail::on_default(to) -= std::forward<X>(x);
}
template <detail::assignable To, operand X>
WEFT_INLINE void operator*=(To&& to, X&& x) {
    detail::on_default(to) *= std::forward<X>(x);
}
template <detail::assignable To, operand X>
WEFT_INLINE void operator/=(To&& to, X&& x) {
    detail::on_default(to) /= std::forward<X>(x);
}
template <detail::assignable To, operand X>
void operator%=(To&& to, X&& x) {
    detail::on_default(to) %= std::forward<X>(x);
}
template <detail::assignable To, operand X>
void operator&=(To&& to, X&& x) {
    detail::on_default(to) &= std::forward<X>(x);
}
template <detail::assignable To, operand X>
void operator|=(To&& to, X&& x) {
    detail::on_default(to) |= std::forward<X>(x);
}
template <detail::assignable To, operand X>
void operator^=(To&& to, X&& x) {
    detail::on_default(to) ^= std::forward<X>(x);
}

}  // namespace weft
