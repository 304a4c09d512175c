// What a view knows of the life of its elements: that they are scratch on loan, or a temporary that it keeps alive.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/inline.hpp>

#include <array>
#include <atomic>
#include <cstdint>
#include <new>
#include <utility>

namespace weft::detail {

/// Names one loan of scratch, or none. It can be asked whether the loan has ended, even once the executor is gone.
///
/// A marked loan holds one of some static counters, and advances it when it begins and when it ends. The mark is
///     the counter's low 16 bits | its address | 1
/// so a file that was built with NDEBUG, or a library with counters of its own, can still check it.
class loan_mark {
public:
    loan_mark() = default;

    /// Gives no mark if all the counters are taken, and that loan then goes unchecked.
    [[gnu::noinline]] static loan_mark begin() {
        static constinit std::array<counter, 256> counters{};
        for (counter& each : counters) {
            const auto address = reinterpret_cast<std::uintptr_t>(&each);
            std::uint32_t count = each.load();
            if (address >> count_shift == 0 && count % 2 == 0 && each.compare_exchange_strong(count, count + 1))
                return loan_mark(std::uintptr_t{count + 1} << count_shift | address | 1);
        }
        return {};
    }
    void end() const {
        if (word_ != 0) ++held();
    }

    /// Throws error if the loan has ended.
    WEFT_INLINE void check() const {
        if (word_ != 0) check_counter(*this);
    }

private:
    friend class keeper;
    using counter = std::atomic<std::uint32_t>;
    static constexpr int count_shift = 48;

    explicit loan_mark(std::uintptr_t word) : word_(word) {}

    [[nodiscard]] counter& held() const {
        constexpr std::uintptr_t address_bits = (std::uintptr_t{1} << count_shift) - 2;
        return *reinterpret_cast<counter*>(word_ & address_bits);  // NOLINT(performance-no-int-to-ptr)
    }

    [[gnu::noinline]] static void check_counter(loan_mark mark) {
        if (static_cast<std::uint16_t>(mark.held().load()) != mark.word_ >> count_shift)
            fail<error>(
                "an expression or a view has outlived the scratch that it uses; evaluate it before the result of "
                "scratch() goes out of scope");
    }

    std::uintptr_t word_ = 0;
};

/// A loan_mark, or a share in a kept value. It is one word, which is 0 for the elements of a tensor that has a name,
/// so that the compiler can see through the copies of an expression.
class keeper {
public:
    keeper() = default;
    WEFT_INLINE keeper(loan_mark mark) : word_(mark.word_) {}
    WEFT_INLINE keeper(const keeper& other) noexcept : word_(other.word_) {
        if (word_ != 0) share(word_);
    }
    WEFT_INLINE keeper(keeper&& other) noexcept : word_(other.word_) { other.word_ = 0; }
    keeper& operator=(const keeper&) = delete;
    WEFT_INLINE ~keeper() {
        if (word_ != 0) release(word_);
    }

    /// Moves a value to where it lives as long as the keeper or any copy of it, and gives that place too.
    /// A small one goes into a static cell if one is free, so that a small temporary costs no allocation.
    template <class Value>
    requires std::is_nothrow_move_constructible_v<Value>
    static std::pair<keeper, const Value*> keep(Value& value) {
        struct kept : shares {
            Value value;
        };
        const auto destroy = [](shares* all) noexcept {
            std::atomic<bool>* const taken = all->cell_taken;
            if (taken == nullptr) return delete static_cast<kept*>(all);
            static_cast<kept*>(all)->~kept();
            taken->store(false, std::memory_order_release);
        };
        cell* const room = sizeof(kept) <= sizeof(cell::bytes) ? claim_cell() : nullptr;
        kept* const made = room != nullptr ? new (room->bytes.data()) kept{{destroy, &room->taken}, std::move(value)}
                                           : new kept{{destroy, nullptr}, std::move(value)};
        return {keeper(loan_mark(reinterpret_cast<std::uintptr_t>(static_cast<shares*>(made)))), &made->value};
    }

    /// Throws error if this marks a loan that has ended.
    WEFT_INLINE void check() const {
        if (is_mark(word_)) loan_mark(word_).check();
    }

private:
    struct shares {
        void (*destroy)(shares*) noexcept;
        std::atomic<bool>* cell_taken;  // null on the heap
        std::atomic<std::size_t> count{1};
    };

    struct alignas(64) cell {
        std::array<std::byte, 64 + 1024> bytes;  // the shares, and the largest tensor that holds its own elements
        std::atomic<bool> taken;
    };

    [[gnu::noinline]] static cell* claim_cell() {
        static constinit std::array<cell, 32> cells{};
        for (cell& each : cells)
            if (!each.taken.load(std::memory_order_relaxed) && !each.taken.exchange(true, std::memory_order_acquire))
                return &each;
        return nullptr;
    }

    static bool is_mark(std::uintptr_t word) { return word % 2 == 1; }
    static shares* shares_at(std::uintptr_t word) {
        return reinterpret_cast<shares*>(word);  // NOLINT(performance-no-int-to-ptr)
    }
    [[gnu::noinline]] static void share(std::uintptr_t word) noexcept {
        if (!is_mark(word)) shares_at(word)->count.fetch_add(1, std::memory_order_relaxed);
    }
    [[gnu::noinline]] static void release(std::uintptr_t word) noexcept {
        if (!is_mark(word) && shares_at(word)->count.fetch_sub(1, std::memory_order_acq_rel) == 1)
            shares_at(word)->destroy(shares_at(word));
    }

    std::uintptr_t word_ = 0;
};

template <class X>
void check_loans(const X& x);

template <class Arguments, std::size_t... I>
void check_loans(const Arguments& arguments, std::index_sequence<I...> /*all*/) {
    (detail::check_loans(get<I>(arguments)), ...);
}

/// Throws error if an expression reads scratch that has been given back.
template <class X>
void check_loans(const X& x) {
    if constexpr (requires { x.elements; })
        x.elements.owner().check();
    else if constexpr (requires { x.args; })
        detail::check_loans(x.args, std::make_index_sequence<std::tuple_size_v<decltype(x.args)>>{});
}

}  // namespace weft::detail
