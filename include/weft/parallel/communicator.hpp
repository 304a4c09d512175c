// How the ranks that share a model talk to each other.
#pragma once

#include <weft/tensor/operand.hpp>

namespace weft {

/// One of `size()` ranks. `all_reduce(expression)` gives an expression for the sum over all of them.
template <class C>
concept communicator = requires(const C& ranks, detail::scalar x) {
    { ranks.rank() } -> std::convertible_to<std::size_t>;
    { ranks.size() } -> std::convertible_to<std::size_t>;
    { ranks.all_reduce(x) } -> expression;
};

/// The only rank there is. It costs nothing.
struct single_rank {
    static constexpr std::size_t rank() { return 0; }
    static constexpr std::size_t size() { return 1; }

    template <expression X>
    static auto all_reduce(X&& x) {
        return detail::hold(std::forward<X>(x));
    }
};

}  // namespace weft
