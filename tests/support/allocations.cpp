// Replaces the global allocation functions with ones that count.
#include <support/allocations.hpp>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace {

std::atomic<std::size_t> count;

void* allocate(std::size_t bytes, std::size_t alignment) noexcept {
    ++count;
    void* start = nullptr;
    return ::posix_memalign(&start, std::max(alignment, alignof(std::max_align_t)), bytes) == 0 ? start : nullptr;
}

void* or_throw(void* start) { return start != nullptr ? start : throw std::bad_alloc(); }

}  // namespace

std::size_t weft::test::allocations() { return count; }

void* operator new(std::size_t bytes) { return or_throw(allocate(bytes, 1)); }
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return allocate(bytes, 1); }
void* operator new(std::size_t bytes, std::align_val_t to) {
    return or_throw(allocate(bytes, static_cast<std::size_t>(to)));
}
void operator delete(void* start) noexcept { std::free(start); }
void operator delete(void* start, std::size_t /*bytes*/) noexcept { std::free(start); }
void operator delete(void* start, std::align_val_t /*alignment*/) noexcept { std::free(start); }
void operator delete(void* start, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept { std::free(start); }
