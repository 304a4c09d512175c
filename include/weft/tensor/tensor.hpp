// A tensor that owns its elements.
#pragma once

#include <weft/tensor/braces.hpp>
#include <weft/tensor/view.hpp>

namespace weft {
namespace detail {

template <class T, class Memory, auto Extents>
using tensor_for = typename spread<basic_tensor, T, Memory, Extents>::type;

}  // namespace detail

/// Owns row-major elements of dtype T in a memory space. Braces give values and parentheses give extents.
/// Assignment converts the dtype and resizes the dyn extents; views of the tensor survive it unless the shape changes.
/// A tensor that was moved from may only be assigned to or destroyed.
/// On the host, up to 1 KB of elements with static extents lie inside the tensor: it then never allocates, a move is a
/// copy, and views stay with the tensor that they were made of.
template <class T, class Memory, std::size_t... Extents>
class basic_tensor {
    using mutable_view = basic_view<T, Memory, Extents...>;
    using const_view = basic_view<const T, Memory, Extents...>;
    using literal = std::conditional_t<std::is_integral_v<T>, T, float>;
    static constexpr bool is_small = detail::holds_own_elements<T, Memory, Extents...>;

public:
    using is_expression = void;
    using value_type = T;
    using memory = Memory;
    static constexpr std::size_t rank = mutable_view::rank;
    static constexpr weft::shape<rank> extents{Extents...};

    /// Zeros, with every dyn extent 0.
    basic_tensor() = default;

    /// Zeros, with a size for every axis or for each dyn axis.
    template <std::integral... Sizes>
    explicit basic_tensor(Sizes... sizes) : basic_tensor(detail::make_shape<Extents...>(sizes...)) {}
    WEFT_INLINE explicit basic_tensor(const weft::shape<rank>& sizes) : storage_(sizes) {}

    /// Values in nested braces. Throws shape_error if they are ragged or disagree with a static extent.
    basic_tensor(typename detail::nested<literal, std::max<std::size_t>(rank, 1)>::type values)
        : basic_tensor(shape_of(values)) {
        if constexpr (std::same_as<T, literal> && std::same_as<Memory, host_memory>) {
            flatten(values, data());
        } else if constexpr (is_small) {
            std::array<literal, detail::static_count(extents)> flat{};
            flatten(values, flat.data());
            encode<T>(flat, {reinterpret_cast<std::byte*>(data()), bytes()});
        } else {
            const detail::buffer<host_memory> flat(size() * sizeof(literal));
            auto* const first = reinterpret_cast<literal*>(flat.data());
            flatten(values, first);
            if constexpr (std::same_as<T, literal>) {
                Memory::upload(data(), first, bytes());
            } else {
                const detail::buffer<host_memory> blocks(bytes());
                encode<T>({first, size()}, {blocks.data(), bytes()});
                Memory::upload(data(), blocks.data(), bytes());
            }
        }
    }
    template <class Number>
    requires(rank > 1 && std::is_arithmetic_v<Number>) basic_tensor(std::initializer_list<Number> /*values*/) {
        static_assert(rank <= 1,
                      "weft::tensor: braces hold values, nested once for each axis; extents go in "
                      "parentheses" WEFT_DETAIL_DYN_NOTE);
    }

    /// Evaluates an expression on the calling thread.
    template <expression X>
    requires(!std::same_as<std::remove_cvref_t<X>, basic_tensor>) WEFT_INLINE basic_tensor(X&& x) {
        static_assert(detail::rank_of<X> == rank,
                      "weft::tensor: the expression has another rank than the tensor" WEFT_DETAIL_DYN_NOTE);
        if constexpr (detail::rank_of<X> == rank) *this = std::forward<X>(x);
    }

    template <operand X>
    requires(!std::same_as<std::remove_cvref_t<X>, basic_tensor>) WEFT_INLINE basic_tensor& operator=(X&& x) {
        detail::on_default(*this) = std::forward<X>(x);
        return *this;
    }

    /// The left side of an assignment that runs on `exec`.
    template <class Executor>
    [[nodiscard]] WEFT_INLINE auto on(Executor& exec) & {
        return detail::target<basic_tensor&, Executor>(*this, exec);
    }

    [[nodiscard]] WEFT_INLINE block_t<T>* data() { return storage_.data(); }
    [[nodiscard]] WEFT_INLINE const block_t<T>* data() const { return storage_.data(); }
    [[nodiscard]] WEFT_INLINE const weft::shape<rank>& shape() const { return storage_.sizes(); }
    [[nodiscard]] std::size_t extent(std::size_t axis) const { return as_view().extent(axis); }
    [[nodiscard]] std::size_t size() const { return detail::element_count(shape()); }
    [[nodiscard]] bool empty() const { return size() == 0; }
    [[nodiscard]] std::size_t bytes() const {
        return detail::checked_product(size() / block_size<T>, sizeof(block_t<T>));
    }

    /// Pointers to the elements in row-major order, for a scalar dtype on the host.
    [[nodiscard]] T* begin() requires detail::iterable<T, Memory> { return data(); }
    [[nodiscard]] T* end() requires detail::iterable<T, Memory> { return data() + size(); }
    [[nodiscard]] const T* begin() const requires detail::iterable<T, Memory> { return data(); }
    [[nodiscard]] const T* end() const requires detail::iterable<T, Memory> { return data() + size(); }

    /// As basic_view's.
    template <std::integral... Indices>
    decltype(auto) operator()(Indices... indices) {
        return as_view()(indices...);
    }
    template <std::integral... Indices>
    decltype(auto) operator()(Indices... indices) const {
        return as_view()(indices...);
    }
    [[nodiscard]] auto operator[](std::size_t index) & { return as_view()[index]; }
    [[nodiscard]] auto operator[](std::size_t index) const& { return as_view()[index]; }
    [[nodiscard]] auto operator[](std::size_t index) const&& { return std::move(*this).as_view()[index]; }

    [[nodiscard]] WEFT_INLINE mutable_view as_view() & { return {detail::trusted{}, data(), shape(), row_strides()}; }
    [[nodiscard]] WEFT_INLINE const_view as_view() const& {
        return {detail::trusted{}, data(), shape(), row_strides()};
    }
    [[nodiscard]] const_view as_view() const&& {
        detail::refuse_temporary<basic_tensor>();
        return as_view();
    }

    template <class U, std::size_t... Others>
    requires std::convertible_to<mutable_view, basic_view<U, Memory, Others...>>
    operator basic_view<U, Memory, Others...>() & { return as_view(); }
    template <std::size_t... Others>
    requires std::convertible_to<const_view, basic_view<const T, Memory, Others...>>
    operator basic_view<const T, Memory, Others...>() const& { return as_view(); }

    /// A view of const elements keeps a temporary alive.
    template <std::size_t... Others>
    requires std::convertible_to<const_view, basic_view<const T, Memory, Others...>>
    operator basic_view<const T, Memory, Others...>() && { return kept(std::move(*this)); }
    template <std::size_t... Others>
    requires std::convertible_to<const_view, basic_view<const T, Memory, Others...>>
    operator basic_view<const T, Memory, Others...>() const&& { return kept(basic_tensor(*this)); }

    /// Internal: this tensor as an expression holds it, borrowed if it has a name and kept alive if it is a temporary.
    [[nodiscard]] WEFT_INLINE detail::leaf<T, Memory, Extents...> as_leaf() const& { return {as_view()}; }
    [[nodiscard]] detail::leaf<T, Memory, Extents...> as_leaf() const&& { return {kept(basic_tensor(*this))}; }
    [[nodiscard]] detail::leaf<T, Memory, Extents...> as_leaf() && { return {kept(std::move(*this))}; }

private:
    template <class, class>
    friend class detail::target;

    using storage = std::conditional_t<is_small, detail::inner_storage<T, Extents...>,
                                       detail::allocated_storage<T, Memory, Extents...>>;

    static const_view kept(basic_tensor&& temporary) {
        auto [owner, moved] = detail::keeper::keep(temporary);
        return {detail::trusted{}, moved->data(), moved->shape(), moved->row_strides(), std::move(owner)};
    }

    [[nodiscard]] WEFT_INLINE weft::shape<rank> row_strides() const {
        return detail::row_major(shape(), block_size<T>);
    }

    template <class List>
    void flatten(const List& values, literal* next) const {
        if constexpr (rank == 0)
            detail::flatten_braces(values, weft::shape<1>{1}, next);
        else
            detail::flatten_braces(values, shape(), next);
    }

    template <class List>
    static weft::shape<rank> shape_of(const List& values) {
        weft::shape<rank> sizes{};
        if constexpr (rank > 0) detail::measure_braces(values, sizes);
        return sizes;
    }

    template <class Executor, class Node>
    WEFT_INLINE void assign(Executor& exec, const Node& from) {
        if constexpr (!is_small) {
            weft::shape<rank> sizes = shape();
            if constexpr (detail::rank_of<Node> == rank) {
                WEFT_UNROLL
                for (std::size_t axis = 0; axis != rank; ++axis)
                    if (extents[axis] == dyn) sizes[axis] = from.shape()[axis];
            }
            if (!storage_.holds(sizes)) [[unlikely]]
                return resize_and_assign(sizes, exec, detail::passed_on<Executor>(from));
        }
        as_view().assign(exec, from);
    }

    template <class Executor, class Node>
    [[gnu::noinline]] void resize_and_assign(const weft::shape<rank> sizes, Executor& exec, const Node& from) {
        basic_tensor resized(sizes);  // `from` may read the old elements
        resized.as_view().assign(exec, from);
        *this = std::move(resized);
    }

    storage storage_;
};

/// A tensor in host memory.
template <class T, std::size_t... Extents>
using tensor = basic_tensor<T, host_memory, Extents...>;

/// Evaluates an expression into a tensor of its own dtype and extents, on `exec` or on the calling thread.
template <class Executor, expression X>
WEFT_INLINE auto eval(Executor& exec, X&& x) {
    using node = std::remove_cvref_t<X>;
    detail::tensor_for<typename node::value_type, typename Executor::memory, node::extents> result(x.shape());
    result.on(exec) = std::forward<X>(x);
    return result;
}
template <expression X>
WEFT_INLINE auto eval(X&& x) {
    const detail::default_executor<detail::home_of<X>> exec;
    return eval(exec, std::forward<X>(x));
}

/// The value of an expression that has no axes, such as `sum(x)`: a bool, an i32 or a float.
template <expression X>
WEFT_INLINE auto item(X&& x) {
    static_assert(detail::rank_of<X> == 0,
                  "weft::item: the expression must have no axes; reduce or index it first" WEFT_DETAIL_DYN_NOTE);
    using stored = typename std::remove_cvref_t<X>::value_type;
    using T = std::conditional_t<std::same_as<stored, bool>, bool,
                                 std::conditional_t<std::is_integral_v<stored>, std::int32_t, f32>>;
    const basic_tensor<T, detail::home_of<X>> result = std::forward<X>(x);
    T value{};
    detail::home_of<X>::download(&value, result.data(), sizeof value);
    return value;
}

}  // namespace weft
