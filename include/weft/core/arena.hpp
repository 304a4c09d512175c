// Scratch memory, lent and taken back as a stack.
#pragma once

#include <weft/core/memory.hpp>

#include <algorithm>
#include <array>
#include <type_traits>

namespace weft::detail {

/// Chunks are only ever added, so the same requests find the same places, and a second pass allocates nothing.
template <class Memory>
class basic_arena {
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
        ~scope() { owner_.top_ = start_; }

    private:
        basic_arena& owner_;
        position start_;
    };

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

    [[gnu::noinline]] std::byte* take_bytes(std::size_t bytes) {
        bytes = round_up(bytes, Memory::alignment);
        while (top_.chunk < count_ && top_.used + bytes > chunks_[top_.chunk].size()) {
            ++top_.chunk;
            top_.used = 0;
        }
        if (top_.chunk == count_) {
            chunks_[count_] =
                buffer<Memory>(std::max(bytes, count_ == 0 ? first_chunk_bytes : 2 * chunks_[count_ - 1].size()));
            ++count_;
        }
        std::byte* start = chunks_[top_.chunk].data() + top_.used;
        top_.used += bytes;
        top_.in_use += bytes;
        peak_ = std::max(peak_, top_.in_use);
        return start;
    }

    std::array<buffer<Memory>, 48> chunks_;  // each doubles the last, so memory runs out first
    std::size_t count_ = 0;
    position top_;
    std::size_t peak_ = 0;
};

using arena = basic_arena<host_memory>;

}  // namespace weft::detail
