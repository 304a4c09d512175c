// How the ranks that share a model talk to each other.
#pragma once

#include <weft/expr/collective.hpp>
#include <weft/parallel/share.hpp>

namespace weft {

/// One of `size()` ranks. `all_reduce(expression)` gives an expression for the sum over all of them.
template <class C>
concept communicator = requires(const C& ranks, detail::scalar x) {
    { ranks.rank() } -> std::convertible_to<std::size_t>;
    { ranks.size() } -> std::convertible_to<std::size_t>;
    { ranks.all_reduce(x) } -> expression;
};

/// The only rank there is. It costs nothing: its expressions are their arguments.
struct single_rank {
    static constexpr std::size_t rank() { return 0; }
    static constexpr std::size_t size() { return 1; }

    template <expression X>
    static auto all_reduce(X&& x) {
        return detail::hold(std::forward<X>(x));
    }
    template <expression X>
    static auto all_gather(X&& x) {
        return detail::hold(std::forward<X>(x));
    }
};

/// Ranks whose number and transport are known only at run time. By default there is one, and its expressions fuse and
/// round as single_rank's do. It borrows its group, which must outlive it and any model that was given it.
class any_ranks {
public:
    any_ranks() = default;
    any_ranks(single_rank /*only*/) {}
    any_ranks(rank_group& group) : group_(group.size() > 1 ? &group : nullptr) {}

    [[nodiscard]] std::size_t rank() const { return group_ != nullptr ? group_->rank() : 0; }
    [[nodiscard]] std::size_t size() const { return group_ != nullptr ? group_->size() : 1; }

    /// The sum of every rank's x. Throws unsupported_error if the group cannot reach x's memory space.
    template <expression X>
    [[nodiscard]] auto all_reduce(X&& x) const {
        const auto sizes = x.shape();
        return detail::make_node<detail::extents_of<X>>(op_for<X>(false), sizes, detail::hold(std::forward<X>(x)));
    }

    /// Every rank's x, all of one shape, joined along the first axis in the order of the ranks. Throws likewise.
    template <expression X>
    [[nodiscard]] auto all_gather(X&& x) const {
        static_assert(detail::rank_of<X> > 0,
                      "weft::all_gather: x must have an axis to join along" WEFT_DETAIL_DYN_NOTE);
        const auto sizes = detail::with_extent(x.shape(), 0, size() * x.shape()[0]);
        return detail::make_node<detail::with_extent(detail::extents_of<X>, 0, dyn)>(op_for<X>(true), sizes,
                                                                                     detail::hold(std::forward<X>(x)));
    }

private:
    template <class X, class Memory =
                           std::conditional_t<std::is_void_v<detail::memory_of<X>>, host_memory, detail::memory_of<X>>>
    [[nodiscard]] detail::collective_op<Memory> op_for(bool gathers) const {
        auto* transport = dynamic_cast<collectives<Memory>*>(group_);
        if (transport == nullptr && group_ != nullptr)
            detail::fail<unsupported_error>(gathers ? "all_gather" : "all_reduce",
                                            ": these ranks cannot reach the memory space that the values are in");
        return {{}, transport, gathers};
    }

    rank_group* group_ = nullptr;
};

}  // namespace weft
