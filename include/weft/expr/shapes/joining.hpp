// concat and stack, of parts that are written out or of a list of them.
#pragma once

#include <weft/expr/aliasing.hpp>
#include <weft/expr/shapes/restride.hpp>

#include <vector>

namespace weft {
namespace detail {

/// Arguments: the parts.
struct concat_op : dense_op {};

/// The parts lie along `Axis` of the result. If they are stacked, they lack that axis.
template <class T, std::size_t Axis, bool Stacks>
struct join_op : concat_op {
    using value_type = T;
    static constexpr std::size_t axis = Axis;
    static constexpr bool stacks = Stacks;
};

/// The same for parts of one type, whose number is known at run time. The node has no arguments.
template <class Part, std::size_t Axis, bool Stacks>
struct join_list_op : dense_op {
    using value_type = moved_type<Part>;
    using memory = typename Part::memory;
    static constexpr std::size_t axis = Axis;
    static constexpr bool stacks = Stacks;

    std::shared_ptr<const std::vector<Part>> parts;
};

/// Whether x reads any of `to`, even where a product would copy it first.
template <class X>
bool reads_from(const X& x, const footprint& to) {
    if constexpr (requires { x.args; }) {
        if (std::apply([&](const auto&... args) { return (reads_from(args, to) || ...); }, x.args)) return true;
    }
    return conflicts(x, to, false);
}

/// Floats that are joined along the last axis make one statement, whose products all copy their inputs before anything
/// is written. Other parts are written in turn, so a later one could read what an earlier one wrote.
template <class X>
concept joined_at_once =
    node_of<X, concat_op> && !of_integers<X> && !X::op_type::stacks && X::op_type::axis + 1 == rank_of<X>;

template <class T, std::size_t Axis, bool Stacks, auto Extents, class... Parts>
bool conflicts(const node<join_op<T, Axis, Stacks>, Extents, Parts...>& x, const footprint& to, bool /*in_step*/) {
    if constexpr (joined_at_once<node<join_op<T, Axis, Stacks>, Extents, Parts...>>)
        return std::apply([&](const auto&... parts) { return (conflicts(parts, to, false) || ...); }, x.args);
    else
        return std::apply([&](const auto&... parts) { return (reads_from(parts, to) || ...); }, x.args);
}

template <class Part, std::size_t Axis, bool Stacks, auto Extents>
bool conflicts(const node<join_list_op<Part, Axis, Stacks>, Extents>& x, const footprint& to, bool /*in_step*/) {
    bool overlaps = false;
    for (const Part& part : *x.op.parts) overlaps = overlaps || reads_from(part, to);
    return overlaps;
}

/// Calls visit(part, first, count) for each part of a join in turn, with the indices that it fills.
template <class X, class Visit>
void for_each_part(const X& x, const Visit& visit) {
    using Op = typename X::op_type;
    std::size_t end = 0;
    const auto next = [&](const auto& part) {
        std::size_t count = 1;
        if constexpr (!Op::stacks) count = part.shape()[Op::axis];
        visit(part, std::exchange(end, end + count), count);
    };
    if constexpr (node_of<X, concat_op>)
        std::apply([&](const auto&... parts) { (next(parts), ...); }, x.args);
    else
        for (const auto& part : *x.op.parts) next(part);
}

/// The parts' dtype if they have one, and otherwise what arithmetic on them gives.
template <class First, class... Rest>
struct joined_dtype {
    static constexpr bool alike = (std::same_as<moved_type<First>, moved_type<Rest>> && ...);
    static constexpr bool whole = (of_integers<First> && ... && of_integers<Rest>);
    using type = std::conditional_t<alike, moved_type<First>, std::conditional_t<whole, i32, f32>>;
};

template <std::size_t Rank>
struct joined_shape {
    shape<Rank> extents;
    bool agrees = true;

    /// Takes in another part's extents, which may be dyn. Along `axis` they add up, unless the parts are stacked.
    constexpr void add(std::span<const std::size_t> part, std::size_t axis, bool stacks) {
        agrees = agrees && part.size() == Rank;
        for (std::size_t i = 0; agrees && i < Rank; ++i) {
            if (i == axis && !stacks) {
                extents[i] = extents[i] == dyn || part[i] == dyn ? dyn : extents[i] + part[i];
            } else {
                agrees = may_equal(extents[i], part[i]);
                if (extents[i] == dyn) extents[i] = part[i];
            }
        }
    }

    /// The same for sizes. Throws shape_error if they disagree with those of the first part.
    void check_and_add(const shape<Rank>& first, std::span<const std::size_t> part, std::size_t axis, bool stacks) {
        add(part, axis, stacks);
        if (agrees) return;
        if (stacks) fail<shape_error>("stack: the parts are ", first, " and ", part, ", but must have one shape");
        fail<shape_error>("concat: the parts are ", first, " and ", part, ", but may differ only along axis ", axis);
    }

    template <bool Stacks>
    [[nodiscard]] constexpr auto result(std::size_t axis, std::size_t parts) const {
        if constexpr (Stacks)
            return with_inserted(extents, axis, parts);
        else
            return extents;
    }
};

template <std::size_t Axis, bool Stacks, class First, class... Rest>
constexpr auto joined_extents() {
    joined_shape<rank_of<First>> all{extents_of<First>};
    (all.add(extents_of<Rest>, Axis, Stacks), ...);
    return all;
}

template <int Axis, bool Stacks, class First, class... Rest>
auto join_node(First first, Rest... rest) {
    constexpr std::size_t axis = axis_index<Axis, rank_of<First> + (Stacks ? 1 : 0)>();
    constexpr auto known = joined_extents<axis, Stacks, First, Rest...>();
    static_assert(Stacks || known.agrees,
                  "weft::concat: the parts must agree in every extent but the joined one" WEFT_DETAIL_DYN_NOTE);
    static_assert(!Stacks || known.agrees, "weft::stack: the parts must have one shape" WEFT_DETAIL_DYN_NOTE);
    constexpr std::size_t count = 1 + sizeof...(Rest);
    constexpr auto extents = known.template result<Stacks>(axis, count);
    joined_shape<rank_of<First>> all{first.shape()};
    (all.check_and_add(first.shape(), rest.shape(), axis, Stacks), ...);
    return make_node<extents>(join_op<typename joined_dtype<First, Rest...>::type, axis, Stacks>{},
                              all.template result<Stacks>(axis, count), std::move(first), std::move(rest)...);
}

/// A vector, an array, a span or the like, of tensors, views or expressions.
template <class List>
concept expression_list = !expression<List> && requires(List & list) {
    { *list.begin() } -> expression;
    list.end();
};

/// Whether a list's entries end with it. A span is told by its entries not being const when it is.
template <class List>
concept owns_entries =
    !std::same_as<decltype(*std::declval<List&>().begin()), decltype(*std::declval<const List&>().begin())>;

template <int Axis, bool Stacks, class List>
auto join_list_node(List&& list) {
    using part = held<decltype(*list.begin())>;
    constexpr std::size_t axis = axis_index<Axis, rank_of<part> + (Stacks ? 1 : 0)>();
    const auto parts = std::make_shared<std::vector<part>>();
    for (auto&& entry : list) {
        if constexpr (!std::is_reference_v<List> && owns_entries<std::remove_cvref_t<List>>)
            parts->push_back(hold(std::move(entry)));  // NOLINT(bugprone-move-forwarding-reference)
        else
            parts->push_back(hold(std::forward<decltype(entry)>(entry)));
    }
    if (parts->empty()) fail<shape_error>(Stacks ? "stack" : "concat", ": the list is empty, but needs a part");
    joined_shape<rank_of<part>> all{parts->front().shape()};
    for (std::size_t i = 1; i < parts->size(); ++i)
        all.check_and_add(parts->front().shape(), (*parts)[i].shape(), axis, Stacks);
    constexpr auto extents =
        with_extent(joined_shape<rank_of<part>>{part::extents}.template result<Stacks>(axis, dyn), axis, dyn);
    return make_node<extents>(join_list_op<part, axis, Stacks>{{}, parts},
                              all.template result<Stacks>(axis, parts->size()));
}

}  // namespace detail

/// Joins expressions along an axis, by default the last; the other extents must be equal. Along the last, products
/// among the parts run as one, and share any input that they have in common. Throws shape_error.
template <int Axis = -1, expression First, expression... Rest>
auto concat(First&& first, Rest&&... rest) {
    return detail::join_node<Axis, false>(detail::hold(std::forward<First>(first)),
                                          detail::hold(std::forward<Rest>(rest))...);
}

/// Joins expressions of one shape along a new axis, which is axis `Axis` of the result. Throws shape_error.
template <int Axis = 0, expression First, expression... Rest>
auto stack(First&& first, Rest&&... rest) {
    return detail::join_node<Axis, true>(detail::hold(std::forward<First>(first)),
                                         detail::hold(std::forward<Rest>(rest))...);
}

/// The same two for a vector, an array or a span of parts. They throw shape_error if it is empty.
template <int Axis = -1, detail::expression_list List>
auto concat(List&& parts) {
    return detail::join_list_node<Axis, false>(std::forward<List>(parts));
}
template <int Axis = 0, detail::expression_list List>
auto stack(List&& parts) {
    return detail::join_list_node<Axis, true>(std::forward<List>(parts));
}

}  // namespace weft
