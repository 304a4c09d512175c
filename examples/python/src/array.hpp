// Elements whose type, rank and strides are known only at run time, and the views of them that weft's kernels take.
#pragma once

#include "errors.hpp"

#include <weft/dtype/f32.hpp>
#include <weft/dtype/integer.hpp>
#include <weft/tensor/view.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace py {

using weft::dyn;
using weft::max_rank;
using extents = std::span<const std::size_t>;

/// A Tensor has one of the first six. The others are only ever read.
enum class element { f32, f16, bf16, i8, i32, boolean, f64, i16, i64, u8, u16, u32, u64 };

std::size_t size_of(element type);
std::string_view name_of(element type);
/// As weft's files and dtypes have it: "f32" for float32.
std::string_view stored_name_of(element type);
std::optional<element> element_stored_as(std::string_view name);
inline bool is_dtype(element type) { return type <= element::boolean; }
inline bool is_float(element type) { return type <= element::bf16 || type == element::f64; }
inline bool is_half(element type) { return type == element::f16 || type == element::bf16; }
/// The dtype in which a Tensor holds such elements.
inline element nearest_dtype(element type) {
    return is_dtype(type) ? type : is_float(type) ? element::f32 : element::i32;
}

/// A shape of up to max_rank extents.
class dims {
public:
    dims() = default;
    dims(extents sizes) {
        for (const std::size_t size : sizes) push_back(size);
    }
    dims(std::initializer_list<std::size_t> sizes) : dims(extents(sizes.begin(), sizes.size())) {}

    void push_back(std::size_t size) {
        if (rank_ == max_rank) fail<weft::shape_error>("a tensor has at most ", max_rank, " axes");
        sizes_[rank_++] = size;
    }

    [[nodiscard]] std::size_t size() const { return rank_; }
    [[nodiscard]] bool empty() const { return rank_ == 0; }
    [[nodiscard]] const std::size_t* begin() const { return sizes_.data(); }
    [[nodiscard]] const std::size_t* end() const { return sizes_.data() + rank_; }
    std::size_t& operator[](std::size_t axis) { return sizes_[axis]; }
    std::size_t operator[](std::size_t axis) const { return sizes_[axis]; }
    /// Counting from the last axis, and 1 before the first, as broadcasting has it.
    [[nodiscard]] std::size_t from_back(std::size_t back) const { return back < rank_ ? sizes_[rank_ - 1 - back] : 1; }
    [[nodiscard]] dims without_last(std::size_t count = 1) const { return extents(begin(), rank_ - count); }
    [[nodiscard]] dims with_last(std::size_t size) const {
        dims changed = *this;
        changed[rank_ - 1] = size;
        return changed;
    }
    /// The product of the extents. Throws shape_error if that of the extents other than 0 is more than memory holds.
    [[nodiscard]] std::size_t count() const;

    bool operator==(const dims&) const = default;

private:
    std::array<std::size_t, max_rank> sizes_{};
    std::size_t rank_ = 0;
};

/// The shape that both broadcast to, if there is one.
std::optional<dims> broadcast(const dims& a, const dims& b);

/// What a weft.Tensor holds, and what any other operand is read as. Copies share the elements. If Python owns those,
/// the last copy must be destroyed with the GIL held.
struct array {
    std::byte* data = nullptr;
    element type = element::f32;
    dims shape{};
    std::array<std::ptrdiff_t, max_rank> strides{};  ///< in bytes
    bool writable = true;
    std::shared_ptr<void> owner{};  ///< null only in `Tensor()`, which stands for no tensor

    /// Row-major zeros.
    static array zeros(element type, const dims& shape);
    /// The same with any values, for a caller that writes them all.
    static array unfilled(element type, const dims& shape);

    [[nodiscard]] bool is_absent() const { return owner == nullptr; }
    [[nodiscard]] std::size_t rank() const { return shape.size(); }
    [[nodiscard]] std::size_t size() const { return is_absent() ? 0 : shape.count(); }
    /// Whether a weft::view can hold it: the elements are aligned, and no stride is negative.
    [[nodiscard]] bool is_viewable() const;
    [[nodiscard]] bool is_dense() const;

    /// A row-major copy. Throws as copy_values does.
    [[nodiscard]] array copy_as(element to) const;
    /// Row-major elements of that type: these very ones if they are so already.
    [[nodiscard]] array dense(element to) const { return type == to && is_dense() ? *this : copy_as(to); }
    /// Viewable f32 elements. If these are so already it borrows them, uncounted, and must not outlive their owner.
    [[nodiscard]] array floats() const {
        if (type != element::f32 || !is_viewable()) return copy_as(element::f32);
        return {data, type, shape, strides, writable, std::shared_ptr<void>(std::shared_ptr<void>(), owner.get())};
    }

    /// Another shape for dense elements.
    [[nodiscard]] array reshaped(const dims& sizes) const;
    [[nodiscard]] array swapped(std::size_t axis, std::size_t other) const;
    /// With axes of one element in front.
    [[nodiscard]] array padded(std::size_t new_rank) const;
    /// With a stride of 0 along each axis that it repeats. Its shape must broadcast to `sizes`.
    [[nodiscard]] array stretched(const dims& sizes) const;
    /// The part at an index of the first axis.
    [[nodiscard]] array operator[](std::size_t index) const;

    /// Dense elements of type T.
    template <class T>
    [[nodiscard]] std::span<T> values() const {
        return {reinterpret_cast<T*>(data), size()};
    }
};

/// to = from, which have one shape and do not overlap. Integers are rounded to nearest, with ties to even, and all but
/// 0 is true. Throws value_error for a value that an integer type cannot hold.
void copy_values(const array& to, const array& from);

template <class T, std::size_t... Axes>
auto dynamic_view_of(std::index_sequence<Axes...>) -> weft::view<T, (static_cast<void>(Axes), dyn)...>;
template <class T, std::size_t Rank>
using dynamic_view = decltype(dynamic_view_of<T>(std::make_index_sequence<Rank>()));

/// Viewable elements of type T, with axes of one element in front to make up the rank.
template <class T, std::size_t Rank = max_rank>
dynamic_view<T, Rank> view_of(const array& x) {
    weft::shape<Rank> sizes{}, strides{};
    for (std::size_t back = 0; back < Rank; ++back) {
        const std::size_t size = sizes[Rank - 1 - back] = x.shape.from_back(back);
        strides[Rank - 1 - back] = size > 1 ? static_cast<std::size_t>(x.strides[x.rank() - 1 - back]) / sizeof(T) : 1;
    }
    return {reinterpret_cast<T*>(x.data), sizes, strides};
}

/// use(view), for a view of x's own rank.
template <class T, std::size_t Rank = 0>
auto with_view(const array& x, const auto& use) {
    if constexpr (Rank < max_rank) {
        if (x.rank() > Rank) return with_view<T, Rank + 1>(x, use);
    }
    return use(view_of<T, Rank>(x));
}

}  // namespace py
