// Where a tensor keeps its elements: inside itself if they are few and their number is static, or else allocated.
#pragma once

#include <weft/dtype/traits.hpp>
#include <weft/tensor/extents.hpp>

namespace weft::detail {

/// Row-major strides, counted in blocks. Throws shape_error unless rows are whole blocks.
template <class T, std::size_t Rank>
shape<Rank> dense_strides(const shape<Rank>& sizes) {
    if (from_back(sizes) % block_size<T> != 0)
        fail<shape_error>("a ", dtype_name<T>, " tensor's last extent must be a multiple of ", block_size<T>,
                          ", but its shape is ", sizes);
    shape<Rank> strides{};
    std::size_t stride = 1;
    for (std::size_t axis = Rank; axis-- > 0;) {
        strides[axis] = stride;
        stride = checked_product(stride, axis + 1 == Rank ? sizes[axis] / block_size<T> : sizes[axis]);
    }
    return strides;
}

/// A 16 x 16 matrix of floats. Beyond that, a move would cost more than an allocation saves.
inline constexpr std::size_t most_inner_bytes = 1024;

template <class T, class Memory, std::size_t... Extents>
inline constexpr bool holds_own_elements =
    std::same_as<Memory, host_memory>&& static_count(shape<sizeof...(Extents)>{Extents...}) / block_size<T> <=
    most_inner_bytes / sizeof(block_t<T>);

/// It is just its elements, aligned as well as their size allows without padding.
template <class T, std::size_t... Extents>
class inner_storage {
    static constexpr shape<sizeof...(Extents)> extents{Extents...};
    static constexpr std::size_t blocks = static_count(extents) / block_size<T>;
    static constexpr std::size_t size_bits = blocks * sizeof(block_t<T>) | host_memory::alignment;

public:
    inner_storage() = default;
    WEFT_INLINE explicit inner_storage(const shape<sizeof...(Extents)>& wanted) { check_static<Extents...>(wanted); }

    [[nodiscard]] WEFT_INLINE block_t<T>* data() { return blocks_.data(); }
    [[nodiscard]] WEFT_INLINE const block_t<T>* data() const { return blocks_.data(); }
    [[nodiscard]] WEFT_INLINE static const auto& sizes() { return extents; }

private:
    alignas(size_bits & -size_bits) std::array<block_t<T>, blocks> blocks_{};
};

/// Once moved from, it has no elements, and its dyn extents are 0.
template <class T, class Memory, std::size_t... Extents>
class allocated_storage {
    using sizes_type = shape<sizeof...(Extents)>;

public:
    allocated_storage() : allocated_storage(make_shape<Extents...>()) {}
    explicit allocated_storage(const sizes_type& wanted) : sizes_(wanted), bytes_(bytes_for(wanted)) {}

    allocated_storage(const allocated_storage&) = default;
    allocated_storage(allocated_storage&& other) noexcept
        : sizes_(std::exchange(other.sizes_, make_shape<Extents...>())), bytes_(std::move(other.bytes_)) {}
    ~allocated_storage() = default;

    allocated_storage& operator=(const allocated_storage& other) {
        if (this == &other) return *this;
        if (!holds(other.sizes_)) return *this = allocated_storage(other);
        Memory::copy(bytes_.data(), other.bytes_.data(), other.bytes_.size());
        return *this;
    }
    allocated_storage& operator=(allocated_storage&& other) noexcept {
        std::swap(sizes_, other.sizes_);
        std::swap(bytes_, other.bytes_);
        return *this;
    }

    [[nodiscard]] WEFT_INLINE block_t<T>* data() const { return reinterpret_cast<block_t<T>*>(bytes_.data()); }
    [[nodiscard]] WEFT_INLINE const sizes_type& sizes() const { return sizes_; }

    /// Whether it has elements of that shape, so that views of them can survive an assignment.
    [[nodiscard]] WEFT_INLINE bool holds(const sizes_type& wanted) const {
        if constexpr (((Extents == dyn || Extents == 0) || ...))
            return same_sizes(wanted, sizes_);
        else
            return bytes_.data() != nullptr;
    }

private:
    static std::size_t bytes_for(const sizes_type& wanted) {
        static_cast<void>(dense_strides<T>(wanted));
        check_static<Extents...>(wanted);
        return checked_product(element_count(wanted) / block_size<T>, sizeof(block_t<T>));
    }

    sizes_type sizes_;
    buffer<Memory> bytes_;
};

}  // namespace weft::detail
