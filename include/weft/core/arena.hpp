// Scratch memory, lent and taken back as a stack.
#pragma once

#include <weft/core/memory.hpp>
#include <weft/core/poison.hpp>

#include <algorithm>
#include <array>
#include <span>
#include <type_traits>

namespace weft::detail {

/// Chunks are only ever added, so the same requests find the same places, and a second pass allocates nothing.
/// Under AddressSanitizer, host memory that is not lent out is poisoned, and each loan ends in a red zone.
template <class Memory>
class basic_arena {
    struct chunk {
        std::byte* data;
        std::size_t size;
    };
    struct position {
        std::size_t chunk = 0, used = 0, in_use = 0;
    };

public:
    /// Takes back, when it ends, all that was lent since it began.
    class scope {
    public:
        explicit scope(basic_arena& owner) : owner_(owner), start_(owner.top_) {}
        scope(const scope&) = delete;
        scope& operator=(const scope&) = delete;
        ~scope() { owner_.take_back(start_); }

    private:
        basic_arena& owner_;
        position start_;
    };

    basic_arena() = default;
    /// Starts with room that it does not own, such as on the stack, which is aligned as the memory space is.
    explicit basic_arena(std::span<std::byte> first) : count_(1), borrowed_(1) {
        chunks_[0] = {first.data(), first.size()};
        if constexpr (red_zone > 0) poison(first.data(), first.size());
    }
    basic_arena(const basic_arena&) = delete;
    basic_arena& operator=(const basic_arena&) = delete;
    ~basic_arena() {
        for (std::size_t i = 0; i < count_; ++i) {
            // Poison would outlast pages that go back to the system, and a frame of the stack.
            if constexpr (red_zone > 0) unpoison(chunks_[i].data, chunks_[i].size);
            if (i >= borrowed_) Memory::deallocate(chunks_[i].data, chunks_[i].size);
        }
    }

    /// Room for `count` objects, aligned as the memory space is, and holding whatever was there before.
    template <class T>
    T* take(std::size_t count) {
        static_assert(std::is_trivially_destructible_v<T>);
        return reinterpret_cast<T*>(take_bytes(checked_product(count, sizeof(std::array<T, 1>))));
    }

    template <class T, class... Args>
    T& make(Args&&... args) {
        return *new (take<T>(1)) T{std::forward<Args>(args)...};
    }

    [[nodiscard]] std::size_t chunks() const { return count_; }
    [[nodiscard]] std::size_t peak_bytes() const { return peak_; }

private:
    static constexpr std::size_t first_chunk_bytes = 8192;
    static constexpr std::size_t red_zone = std::same_as<Memory, host_memory> ? red_zone_bytes : 0;

    [[gnu::noinline]] std::byte* take_bytes(std::size_t wanted) {
        const std::size_t bytes = round_up(wanted, Memory::alignment) + red_zone;
        while (top_.chunk < count_ && top_.used + bytes > chunks_[top_.chunk].size) {
            ++top_.chunk;
            top_.used = 0;
        }
        if (top_.chunk == count_) {
            const std::size_t size = std::max(bytes, count_ == 0 ? first_chunk_bytes : 2 * chunks_[count_ - 1].size);
            chunks_[count_] = {static_cast<std::byte*>(Memory::allocate(size)), size};
            if constexpr (red_zone > 0) poison(chunks_[count_].data, chunks_[count_].size);
            ++count_;
        }
        std::byte* start = chunks_[top_.chunk].data + top_.used;
        top_.used += bytes;
        top_.in_use += bytes - red_zone;
        peak_ = std::max(peak_, top_.in_use);
        if constexpr (red_zone > 0) unpoison(start, wanted);
        return start;
    }

    void take_back(const position& to) {
        if constexpr (red_zone > 0) {
            for (std::size_t i = to.chunk; i <= top_.chunk && i < count_; ++i) {
                const std::size_t begin = i == to.chunk ? to.used : 0;
                const std::size_t end = i == top_.chunk ? top_.used : chunks_[i].size;
                if (begin < end) poison(chunks_[i].data + begin, end - begin);
            }
        }
        top_ = to;
    }

    // Each doubles the last, so memory runs out first. Only the first count_ are set: an assignment that names no
    // executor makes an arena of its own, and would notice.
    std::array<chunk, 48> chunks_;
    std::size_t count_ = 0, borrowed_ = 0;
    position top_;
    std::size_t peak_ = 0;
};

using arena = basic_arena<host_memory>;

}  // namespace weft::detail
