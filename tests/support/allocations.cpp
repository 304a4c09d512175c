// Replaces the global allocation functions with ones that count.
#include <support/allocations.hpp>

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace {

std::atomic<std::size_t> count, live_blocks, live_bytes;

// Any stronger order would make every allocation synchronise the threads, and hide races from ThreadSanitizer.
constexpr auto unordered = std::memory_order_relaxed;

void* allocate(std::size_t bytes, std::size_t alignment) noexcept {
    count.fetch_add(1, unordered);
    void* start = nullptr;
    if (::posix_memalign(&start, std::max(alignment, alignof(std::max_align_t)), bytes) != 0) return nullptr;
    live_blocks.fetch_add(1, unordered);
    live_bytes.fetch_add(::malloc_usable_size(start), unordered);
    return start;
}

void release(void* start) noexcept {
    if (start == nullptr) return;
    live_blocks.fetch_sub(1, unordered);
    live_bytes.fetch_sub(::malloc_usable_size(start), unordered);
    std::free(start);
}

void* or_throw(void* start) { return start != nullptr ? start : throw std::bad_alloc(); }

}  // namespace

std::size_t weft::test::allocations() { return count; }
weft::test::heap_use weft::test::live_allocations() { return {live_blocks, live_bytes}; }

void* operator new(std::size_t bytes) { return or_throw(allocate(bytes, 1)); }
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return allocate(bytes, 1); }
void* operator new(std::size_t bytes, std::align_val_t to) {
    return or_throw(allocate(bytes, static_cast<std::size_t>(to)));
}
void operator delete(void* start) noexcept { release(start); }
void operator delete(void* start, std::size_t /*bytes*/) noexcept { release(start); }
void operator delete(void* start, std::align_val_t /*alignment*/) noexcept { release(start); }
void operator delete(void* start, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept { release(start); }
