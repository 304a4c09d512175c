// A tensor as a range of the views along one of its axes.
#pragma once

#include <weft/tensor/tensor.hpp>

namespace weft {
namespace detail {

template <class T, class Memory, auto Extents, std::size_t Axis>
class axis_range {
    using whole = view_for<T, Memory, Extents>;

public:
    using value_type = view_for<T, Memory, without_axis(Extents, Axis)>;

    /// It gives views by value, and needs its range to be alive.
    class iterator {
    public:
        using iterator_category = std::input_iterator_tag;
        using iterator_concept = std::forward_iterator_tag;
        using value_type = axis_range::value_type;
        using difference_type = std::ptrdiff_t;
        using pointer = void;
        using reference = value_type;

        iterator() = default;
        iterator(const axis_range* range, std::size_t index) : range_(range), index_(index) {}

        value_type operator*() const { return (*range_)[index_]; }
        iterator& operator++() {
            ++index_;
            return *this;
        }
        iterator operator++(int) { return {range_, index_++}; }
        bool operator==(const iterator&) const = default;

    private:
        const axis_range* range_ = nullptr;
        std::size_t index_ = 0;
    };

    explicit axis_range(const whole& all) : all_(all) {}
    axis_range(const axis_range&) = default;
    axis_range& operator=(const axis_range&) = delete;  // it would write through the view
    ~axis_range() = default;

    [[nodiscard]] iterator begin() const { return {this, 0}; }
    [[nodiscard]] iterator end() const { return {this, size()}; }
    [[nodiscard]] std::size_t size() const { return all_.shape()[Axis]; }
    [[nodiscard]] bool empty() const { return size() == 0; }

    /// Throws shape_error if out of range.
    [[nodiscard]] value_type operator[](std::size_t index) const {
        if (index >= size()) fail<shape_error>("the index ", index, " is outside axis ", Axis, " of ", all_.shape());
        return {all_.data() + (all_.empty() ? 0 : index * all_.strides()[Axis]), without_axis(all_.shape(), Axis),
                without_axis(all_.strides(), Axis), all_.owner()};
    }

private:
    whole all_;
};

}  // namespace detail

/// The views at each index of one axis, by default the first: `for (auto row : unstack(x)) row /= sum(row);`.
/// The range has `size()` and `[index]` too.
template <int Axis = 0, expression X>
auto unstack(X&& x) {
    constexpr bool is_stored = requires { x.as_view(); };
    static_assert(is_stored, "weft::unstack: it takes a tensor or a view; eval() the expression, and name the result");
    constexpr std::size_t axis = detail::axis_index<Axis, detail::rank_of<X>>();
    if constexpr (is_stored && detail::rank_of<X> != 0) {
        const auto all = std::forward<X>(x).as_view();
        using value = typename decltype(all)::value_type;
        static_assert(scalar_dtype<value> || axis + 1 < detail::rank_of<X>,
                      "weft::unstack: a packed tensor's last axis cannot be taken apart; convert it to f32 "
                      "first" WEFT_DETAIL_DYN_NOTE);
        using element =
            std::conditional_t<std::is_const_v<std::remove_pointer_t<decltype(all.data())>>, const value, value>;
        return detail::axis_range<element, detail::memory_of<X>, detail::extents_of<X>, axis>(all);
    }
}

}  // namespace weft
