// A typed window on elements that something else owns.
#pragma once

#include <weft/tensor/iterator.hpp>
#include <weft/tensor/keeper.hpp>
#include <weft/tensor/operand.hpp>
#include <weft/tensor/storage.hpp>

#include <memory>

namespace weft {

template <class T, class Memory, std::size_t... Extents>
class basic_view;
template <class T, class Memory, std::size_t... Extents>
class basic_tensor;

namespace detail {

template <class T, class Memory, std::size_t... Extents>
class scratch_view;

/// Stops the compiler where a view would be made of a temporary that it cannot keep alive.
template <class Owner>
void refuse_temporary() {
    static_assert(std::is_void_v<Owner>,
                  "weft: a view of a temporary tensor would dangle; give the tensor a name first");
}

template <class T, class Memory, auto Extents>
using view_for = typename spread<basic_view, T, Memory, Extents>::type;

/// Stored elements in an expression.
template <class T, class Memory, std::size_t... Extents>
struct leaf {
    using is_expression = void;
    using value_type = T;
    using memory = Memory;
    static constexpr weft::shape<sizeof...(Extents)> extents{Extents...};

    basic_view<const T, Memory, Extents...> elements;

    [[nodiscard]] WEFT_INLINE const auto& shape() const { return elements.shape(); }
};

/// Faster ways than an executor's own to make small assignments. A specialisation may have any of these, for the
/// expressions that it can take. Those that try give false, with nothing written, to leave it to the next.
///   assign_inline(to, from)       does it all, for static extents
///   try_inline(exec, to, from)    runs where the statement stands, with what the compiler knows there
///   try_staged(exec, to, from)    runs out of line
///   copy(from)                    copies a node that can stay in registers for try_inline
template <class Executor>
struct shortcut {};

/// What to give a function that is out of line. With a copy, only the branch that calls it builds the node in memory.
template <class Executor, class Node>
WEFT_INLINE decltype(auto) passed_on(const Node& from) {
    using quick = shortcut<std::remove_const_t<Executor>>;
    if constexpr (requires { quick::copy(from); })
        return quick::copy(from);
    else
        return from;
}

/// Marks a shape and strides that are known to suit a view's type.
struct trusted {};

/// A copy made one number at a time, through which GCC follows constants as it does not through a whole array.
template <std::size_t Rank, std::size_t... Axis>
constexpr shape<Rank> by_number(const shape<Rank>& list, std::index_sequence<Axis...> /*all*/) {
    return {list[Axis]...};
}

/// Its name is for the notes that a compiler prints when one view does not convert to another.
template <class To, class From>
concept extents_agree_where_18446744073709551615_is_dyn = may_equal(To::extents, From::extents);

}  // namespace detail

/// Borrows elements of dtype T (const for reading only) in a memory space. Copying a view copies no elements;
/// assigning to one writes through it, broadcasting the right side to its shape. A view of const elements that is
/// made from a temporary tensor keeps that alive, as do the views that are made from it.
template <class T, class Memory, std::size_t... Extents>
class basic_view {
    using keeper = std::conditional_t<std::is_const_v<T>, detail::keeper, detail::loan_mark>;

public:
    using is_expression = void;
    using value_type = std::remove_const_t<T>;
    using memory = Memory;
    using pointer = std::conditional_t<std::is_const_v<T>, const block_t<T>*, block_t<T>*>;
    static constexpr std::size_t rank = sizeof...(Extents);
    static constexpr weft::shape<rank> extents{Extents...};

    static_assert(dtype<value_type>,
                  "weft: the element type is not a dtype; use f32, f16, bf16, i8, i32, bool or a packed one");
    static_assert(rank <= max_rank, "weft: a tensor has at most 6 axes" WEFT_DETAIL_DYN_NOTE);
    static_assert(
        detail::from_back(extents) == dyn || detail::from_back(extents) % block_size<T> == 0,
        "weft: a packed tensor's last extent must be a multiple of its dtype's block size" WEFT_DETAIL_DYN_NOTE);

    /// Row-major elements, with a size for every axis or for each dyn axis.
    template <std::integral... Sizes>
    explicit basic_view(pointer data, Sizes... sizes) : basic_view(data, detail::make_shape<Extents...>(sizes...)) {}
    basic_view(pointer data, const weft::shape<rank>& sizes)
        : basic_view(data, sizes, detail::dense_strides<T>(sizes)) {}

    /// Strides count elements, or blocks for a packed dtype, whose last stride is 1. `owner` is internal.
    WEFT_INLINE basic_view(pointer data, const weft::shape<rank>& sizes, const weft::shape<rank>& strides,
                           keeper owner = {})
        : basic_view(detail::trusted{}, data, sizes, strides, std::move(owner)) {
        if constexpr (((Extents != dyn) || ...)) detail::check_static<Extents...>(sizes);
        if constexpr (packed_dtype<value_type>)
            if (detail::from_back(strides) != 1)
                detail::fail<shape_error>("a packed view's last stride must be 1, but its strides are ", strides);
    }

    /// Internal: the same with no check, and so with no way to throw.
    WEFT_INLINE basic_view(detail::trusted /*tag*/, pointer data, const weft::shape<rank>& sizes,
                           const weft::shape<rank>& strides, keeper owner = {}) noexcept
        : data_(data),
          shape_(detail::by_number(sizes, std::make_index_sequence<rank>{})),
          strides_(detail::by_number(strides, std::make_index_sequence<rank>{})),
          owner_(std::move(owner)) {}

    /// Adds const, or changes which extents are static. Throws shape_error if the sizes then disagree.
    template <class U, std::size_t... Others>
    requires(std::same_as<T, U> || std::same_as<T, const U>) &&
        detail::extents_agree_where_18446744073709551615_is_dyn<basic_view,
                                                                basic_view<U, Memory, Others...>> WEFT_INLINE
        basic_view(const basic_view<U, Memory, Others...>& other)
        : basic_view(other.data(), other.shape(), other.strides(), other.owner()) {}

    template <class U, std::size_t... Others>
    basic_view(const detail::scratch_view<U, Memory, Others...>&& lent) : basic_view(lent) {
        detail::refuse_temporary<decltype(lent)>();
    }

    WEFT_INLINE basic_view(const basic_view& other) noexcept
        : basic_view(detail::trusted{}, other.data_, other.shape(), other.strides_, other.owner_) {}
    WEFT_INLINE basic_view(basic_view&& other) noexcept
        : basic_view(detail::trusted{}, other.data_, other.shape(), other.strides_, std::move(other.owner_)) {}
    WEFT_INLINE ~basic_view() = default;

    /// Does not compile. This is the form by which std::swap, algorithms and containers move values about, and they
    /// would overwrite the elements.
    basic_view& operator=(basic_view&& /*other*/) & noexcept {
        static_assert(std::is_void_v<T>,
                      "weft: views cannot be swapped, sorted or reassigned, since assignment writes through a view; "
                      "to copy the elements, write `to.as_view() = from`");
        return *this;
    }
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): overlap is the executor's to handle
    WEFT_INLINE basic_view& operator=(const basic_view& other) & {
        detail::on_default(*this) = other;
        return *this;
    }
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): as above
    WEFT_INLINE basic_view& operator=(const basic_view& other) && { return *this = other; }
    template <operand X>
    requires(!std::same_as<std::remove_cvref_t<X>, basic_view>) WEFT_INLINE basic_view& operator=(X&& x) {
        detail::on_default(*this) = std::forward<X>(x);
        return *this;
    }

    /// The left side of an assignment that runs on `exec`.
    template <class Executor>
    [[nodiscard]] WEFT_INLINE auto on(Executor& exec) const {
        return detail::target<basic_view, Executor>(*this, exec);
    }

    [[nodiscard]] WEFT_INLINE pointer data() const { return data_; }
    [[nodiscard]] WEFT_INLINE const weft::shape<rank>& shape() const {
        if constexpr (((Extents != dyn) && ...))
            return extents;
        else
            return shape_;
    }
    [[nodiscard]] WEFT_INLINE const weft::shape<rank>& strides() const { return strides_; }
    [[nodiscard]] std::size_t extent(std::size_t axis) const {
        if (axis >= rank) detail::fail<shape_error>("there is no axis ", axis, " in the shape ", shape_);
        return shape_[axis];
    }
    [[nodiscard]] std::size_t size() const { return detail::element_count(shape_); }
    [[nodiscard]] bool empty() const { return size() == 0; }

    /// Random-access iterators over the elements in row-major order, for a scalar dtype on the host.
    [[nodiscard]] auto begin() const requires detail::iterable<T, Memory> {
        return detail::element_iterator<T, rank>(data_, shape_, strides_, 0);
    }
    [[nodiscard]] auto end() const requires detail::iterable<T, Memory> {
        return detail::element_iterator<T, rank>(data_, shape_, strides_, size());
    }

    /// Whether the elements lie in row-major order with no gaps.
    [[nodiscard]] bool is_contiguous() const {
        const auto dense = detail::dense_strides<T>(shape_);
        for (std::size_t axis = 0; axis < rank; ++axis)
            if (shape_[axis] > 1 && strides_[axis] != dense[axis]) return empty();
        return true;
    }

    /// One element: a reference, or for a packed dtype its decoded value. Throws shape_error if out of range.
    template <std::integral... Indices>
    decltype(auto) operator()(Indices... indices) const {
        static_assert(std::same_as<Memory, host_memory>, "weft: only elements in host memory can be read directly");
        static_assert(sizeof...(Indices) == rank, "weft: give one index for each axis" WEFT_DETAIL_DYN_NOTE);
        const weft::shape<rank> index{static_cast<std::size_t>(indices)...};
        std::size_t offset = 0;
        for (std::size_t axis = 0; axis < rank; ++axis) {
            if (index[axis] >= shape_[axis]) detail::fail<shape_error>("the index ", index, " is outside ", shape_);
            offset += (axis + 1 == rank ? index[axis] / block_size<T> : index[axis]) * strides_[axis];
        }
        if constexpr (packed_dtype<value_type>)
            return detail::decode_one<value_type>(data_[offset], index.back() % block_size<T>);
        else
            return data_[offset];
    }

    /// The view at one index of the first axis. Throws shape_error if out of range.
    [[nodiscard]] auto operator[](std::size_t index) const requires(rank > 0) {
        if (index >= shape_[0]) detail::fail<shape_error>("the index ", index, " is outside ", shape_);
        return detail::view_for<T, Memory, detail::without_axis(extents, 0)>(
            data_ + index * strides_[0], detail::without_axis(shape_, 0), detail::without_axis(strides_, 0), owner_);
    }

    [[nodiscard]] WEFT_INLINE basic_view as_view() const { return *this; }

    /// Internal: this view as an expression holds it.
    [[nodiscard]] WEFT_INLINE detail::leaf<value_type, Memory, Extents...> as_leaf() const {
        return {{detail::trusted{}, data_, shape(), strides_, owner_}};
    }
    /// Internal: the temporary tensor that it keeps alive, or the loan of scratch that it is part of.
    [[nodiscard]] WEFT_INLINE const keeper& owner() const { return owner_; }

private:
    template <class, class>
    friend class detail::target;
    template <class, class, std::size_t...>
    friend class basic_tensor;

    template <class Executor, class Node>
    WEFT_INLINE void assign(Executor& exec, const Node& from) const {
        constexpr bool writable = !std::is_const_v<T>;
        constexpr bool fits = detail::stretches_to(Node::extents, extents);
        constexpr bool same_memory =
            std::same_as<typename Executor::memory, Memory> &&
            (std::is_void_v<typename Node::memory> || std::same_as<typename Node::memory, Memory>);
        static_assert(writable, "weft: cannot assign to a view of const elements");
        static_assert(fits,
                      "weft: the right side of an assignment must have the left side's shape, or broadcast to "
                      "it" WEFT_DETAIL_DYN_NOTE);
        static_assert(same_memory, "weft: both sides of an assignment, and its executor, must share one memory space");
        if constexpr (writable && fits && same_memory) {
#ifndef NDEBUG
            owner_.check();
            detail::check_loans(from);
#endif
            using quick = detail::shortcut<std::remove_const_t<Executor>>;
            if constexpr (requires { quick::assign_inline(*this, from); })
                quick::assign_inline(*this, from);
            else if constexpr (!requires { quick::try_inline(exec, *this, from); })
                hand_over(exec, from);
            else if (!quick::try_inline(exec, *this, from))
                as_view().hand_over(exec, detail::passed_on<Executor>(from));
        }
    }

    template <class Executor, class Node>
    [[gnu::noinline]] void hand_over(Executor& exec, const Node& from) const {
        using quick = detail::shortcut<std::remove_const_t<Executor>>;
        if constexpr (requires { quick::try_staged(exec, *this, from); })
            if (quick::try_staged(exec, *this, from)) return;
        if (!detail::stretches_to(from.shape(), shape_))
            detail::fail<shape_error>("cannot assign a value of shape ", from.shape(), " to one of shape ", shape_);
        if (!empty()) exec.assign(*this, from);
    }

    pointer data_;
    weft::shape<rank> shape_, strides_;
    keeper owner_;
};

/// A view of host memory.
template <class T, std::size_t... Extents>
using view = basic_view<T, host_memory, Extents...>;

}  // namespace weft

/// Iterators outlive a view, unless it is one of const elements, which may be all that keeps a temporary alive.
template <class T, class Memory, std::size_t... Extents>
inline constexpr bool std::ranges::enable_borrowed_range<weft::basic_view<T, Memory, Extents...>> = !std::is_const_v<T>;
