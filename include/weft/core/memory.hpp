// Memory spaces, and an owning run of bytes in one.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/system.hpp>

#include <concepts>
#include <cstddef>
#include <cstring>
#include <new>
#include <utility>

namespace weft {

/// Where a tensor's elements live. `allocate` gives zeroed bytes; `copy` moves bytes within the space, `upload` from
/// the host into it and `download` from it to the host.
template <class M>
concept memory_space = requires(void* to, const void* from, std::size_t bytes) {
    { M::allocate(bytes) } -> std::same_as<void*>;
    M::deallocate(to, bytes);
    M::copy(to, from, bytes);
    M::upload(to, from, bytes);
    M::download(to, from, bytes);
};

/// Ordinary memory. The alignment is a cache line whatever the compiler's flags are.
struct host_memory {
    static constexpr std::size_t alignment = 64;

    [[gnu::noinline]] static void* allocate(std::size_t bytes) {
        if (bytes >= paged_bytes) return detail::allocate_pages(bytes);
        return std::memset(::operator new (bytes, std::align_val_t{alignment}), 0, bytes);
    }
    [[gnu::noinline]] static void deallocate(void* start, std::size_t bytes) noexcept {
        if (bytes >= paged_bytes) return detail::free_pages(start, bytes);
        ::operator delete (start, std::align_val_t{alignment});
    }
    static void copy(void* to, const void* from, std::size_t bytes) {
        if (bytes > 0) std::memcpy(to, from, bytes);
    }
    static void upload(void* to, const void* from, std::size_t bytes) { copy(to, from, bytes); }
    static void download(void* to, const void* from, std::size_t bytes) { copy(to, from, bytes); }

private:
    static constexpr std::size_t paged_bytes = detail::huge_page_bytes;  // large enough to gain from huge pages
};

namespace detail {

constexpr std::size_t divide_up(std::size_t n, std::size_t step) { return (n + step - 1) / step; }
constexpr std::size_t round_up(std::size_t n, std::size_t step) { return divide_up(n, step) * step; }

/// a * b. Throws shape_error past 2^56, which no memory holds and which leaves later sums far from overflow.
inline std::size_t checked_product(std::size_t a, std::size_t b) {
    std::size_t product = 0;
    if (__builtin_mul_overflow(a, b, &product) || product > std::size_t{1} << 56)
        fail<shape_error>("a size of ", a, " x ", b, " is too large");
    return product;
}

/// Zeroed bytes that are copied and freed as a value.
template <class Memory>
class buffer {
public:
    buffer() = default;
    explicit buffer(std::size_t bytes)
        : data_(bytes > 0 ? static_cast<std::byte*>(Memory::allocate(bytes)) : nullptr), size_(bytes) {}
    buffer(const buffer& other) : buffer(other.size_) { Memory::copy(data_, other.data_, size_); }
    buffer(buffer&& other) noexcept
        : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
    buffer& operator=(buffer other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        return *this;
    }
    ~buffer() {
        if (data_ != nullptr) Memory::deallocate(data_, size_);
    }

    [[nodiscard]] std::byte* data() const { return data_; }
    [[nodiscard]] std::size_t size() const { return size_; }

private:
    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
};

}  // namespace detail
}  // namespace weft
