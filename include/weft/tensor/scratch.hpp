// What an executor's `scratch` lends.
#pragma once

#include <weft/core/arena.hpp>
#include <weft/tensor/view.hpp>

#include <mutex>

namespace weft::detail {

/// Holds an executor's turn, and a scope of its scratch.
template <class Memory>
class loan {
public:
    loan(std::recursive_mutex& turns, basic_arena<Memory>& scratch) : turn_(turns), scope_(scratch) {}

private:
    std::lock_guard<std::recursive_mutex> turn_;
    typename basic_arena<Memory>::scope scope_;
};

/// Marks a loan for as long as it lasts, in a build without NDEBUG. The layout and the destructor are the same in both
/// builds, since one program may link files of each.
class marked_loan {
public:
    marked_loan() {  // NOLINT(modernize-use-equals-default): it is empty only with NDEBUG
#ifndef NDEBUG
        mark_ = loan_mark::begin();
#endif
    }
    marked_loan(const marked_loan&) = delete;
    marked_loan& operator=(const marked_loan&) = delete;
    ~marked_loan() { mark_.end(); }

    [[nodiscard]] loan_mark mark() const { return mark_; }

private:
    loan_mark mark_;
};

/// A view that holds a loan, and so cannot be moved. No other view can be made of a temporary one.
template <class T, class Memory, std::size_t... Extents>
class scratch_view : private loan<Memory>, private marked_loan, public basic_view<T, Memory, Extents...> {
    using elements = basic_view<T, Memory, Extents...>;

public:
    scratch_view(std::recursive_mutex& turns, basic_arena<Memory>& scratch,
                 const weft::shape<sizeof...(Extents)>& sizes)
        : loan<Memory>(turns, scratch),
          elements(scratch.template take<block_t<T>>(element_count(sizes) / block_size<T>), sizes,
                   dense_strides<T>(sizes), mark()) {}

    template <operand X>
    scratch_view& operator=(X&& x) {
        as_view() = std::forward<X>(x);
        return *this;
    }

    [[nodiscard]] elements as_view() const& { return *this; }
    [[nodiscard]] elements as_view() const&& {
        refuse_temporary<scratch_view>();
        return *this;
    }
    [[nodiscard]] auto operator[](std::size_t index) const& { return as_view()[index]; }
    [[nodiscard]] auto operator[](std::size_t index) const&& { return std::move(*this).as_view()[index]; }
    [[nodiscard]] auto as_leaf() const& { return as_view().as_leaf(); }
    [[nodiscard]] auto as_leaf() const&& { return std::move(*this).as_view().as_leaf(); }
};

}  // namespace weft::detail
