// Walks the elements of a view in row-major order, whatever its strides.
#pragma once

#include <weft/dtype/traits.hpp>
#include <weft/tensor/extents.hpp>

#include <compare>

namespace weft::detail {

/// Whether elements of T in Memory can be reached by reference.
template <class T, class Memory>
concept iterable = scalar_dtype<std::remove_const_t<T>> && std::same_as<Memory, host_memory>;

/// It copies the shape and the strides, so it may outlive the view that it came from.
template <class T, std::size_t Rank>
class element_iterator {
public:
    using iterator_category = std::random_access_iterator_tag;
    using value_type = std::remove_const_t<T>;
    using difference_type = std::ptrdiff_t;
    using pointer = T*;
    using reference = T&;

    element_iterator() = default;
    element_iterator(T* data, const shape<Rank>& sizes, const shape<Rank>& strides, std::size_t index) : data_(data) {
        // Evenly spaced axes are merged, so that most views are one line, and never divide.
        for (std::size_t axis = Rank; axis-- > 0;) {
            if (sizes[axis] <= 1) continue;
            if (axes_ > 0 && strides[axis] == strides_[axes_ - 1] * sizes_[axes_ - 1]) {
                sizes_[axes_ - 1] *= sizes[axis];
            } else {
                sizes_[axes_] = sizes[axis];
                strides_[axes_++] = strides[axis];
            }
        }
        seek(index);
    }

    reference operator*() const { return data_[offset_]; }
    pointer operator->() const { return data_ + offset_; }
    reference operator[](difference_type n) const { return *(*this + n); }

    element_iterator& operator+=(difference_type n) {
        const auto steps = static_cast<std::size_t>(n);  // going back wraps, as does a column before the first
        index_ += steps;
        column_ += steps;
        offset_ += steps * strides_[0];
        if (Rank > 1 && column_ >= sizes_[0]) seek(index_);
        return *this;
    }
    element_iterator& operator-=(difference_type n) { return *this += -n; }
    element_iterator& operator++() { return *this += 1; }
    element_iterator& operator--() { return *this -= 1; }
    element_iterator operator++(int) { return std::exchange(*this, *this + 1); }
    element_iterator operator--(int) { return std::exchange(*this, *this - 1); }

    friend element_iterator operator+(element_iterator at, difference_type n) { return at += n; }
    friend element_iterator operator+(difference_type n, element_iterator at) { return at += n; }
    friend element_iterator operator-(element_iterator at, difference_type n) { return at -= n; }
    friend difference_type operator-(const element_iterator& a, const element_iterator& b) {
        return static_cast<difference_type>(a.index_ - b.index_);
    }
    friend bool operator==(const element_iterator& a, const element_iterator& b) { return a.index_ == b.index_; }
    friend std::strong_ordering operator<=>(const element_iterator& a, const element_iterator& b) {
        return a.index_ <=> b.index_;
    }

private:
    static constexpr std::size_t most_axes = std::max<std::size_t>(Rank, 1);

    void seek(std::size_t index) {
        index_ = index;
        column_ = axes_ > 1 ? index % sizes_[0] : index;
        offset_ = 0;
        for (std::size_t axis = 0; axis < most_axes; ++axis) {
            const bool outermost = axis + 1 >= axes_;
            offset_ += (outermost ? index : index % sizes_[axis]) * strides_[axis];
            if (outermost) return;
            index /= sizes_[axis];
        }
    }

    T* data_ = nullptr;
    std::size_t index_ = 0, column_ = 0, offset_ = 0, axes_ = 0;
    shape<most_axes> sizes_{}, strides_{};  // innermost first
};

}  // namespace weft::detail
