// Sorts lines by their keys: short ones by counting, and long ones by radix. Both are stable.
#pragma once

#include <weft/cpu/axes/words.hpp>
#include <weft/expr/axes/sorting.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// Puts the first `count` of each line in order into `out`: their words, or their indices.
struct ordering {
    axis_split whole;
    std::size_t count;
    bool descending, indices;
    float* out;

    /// Writes the result of one line, whose words are `step` apart, from index(0), index(1) and so on.
    template <class Index>
    void write(std::size_t line, const float* x, std::size_t step, const Index& index) const {
        float* to = out + whole.start_of(line, count);
        for (std::size_t i = 0; i < count; ++i) {
            const std::uint32_t from = index(i);
            set_word(to + i * whole.inner, indices ? from : word_at<std::uint32_t>(x + from * step));
        }
    }
};

/// Counting takes n^2 / lanes steps, and up to this length that is fewer than radix needs for its tables.
inline constexpr std::size_t longest_counted = 8 * simd::lanes;

/// An element's place is the number that come before it, which is found for a vector of elements at once.
template <class T>
[[gnu::noinline]] void sort_by_counting(const ordering& job, std::size_t line, const float* x, std::size_t step) {
    static constexpr std::array<i32, 16> lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const std::size_t n = job.whole.length;
    const std::uint32_t flip = key_flip(job.descending) ^ sign_bit;  // so that signed comparisons order them
    std::array<i32, longest_counted> keys;
    std::array<i32, longest_counted> places;
    for (std::size_t i = 0; i < n; ++i) keys[i] = static_cast<i32>(order_key(word_at<T>(x + i * step)) ^ flip);
    if (n <= 4) {
        for (std::size_t i = 0; i < n; ++i) {
            places[i] = 0;
            for (std::size_t j = 0; j < i; ++j) ++places[keys[i] < keys[j] ? j : i];
        }
    } else {
        std::fill(keys.begin() + n, keys.begin() + round_up(n, simd::lanes), 0);
        const simd::ints one(1);
        for (std::size_t first = 0; first < n; first += simd::lanes) {
            const auto own = simd::ints::load_unaligned(&keys[first]);
            const auto at = simd::ints::load_unaligned(lane.data()) + simd::ints(static_cast<i32>(first));
            simd::ints place(0);
            const std::size_t end = std::min(n, first + simd::lanes);
            simd::ints later(0);  // of the elements before this vector, which win their ties
            for (std::size_t j = 0; j < first; ++j)
                later = simd::choose(simd::mask_of(own < keys[j]), later + one, later);
            for (std::size_t j = end; j < n; ++j)
                place = simd::choose(simd::mask_of(own > keys[j]), place + one, place);
            for (std::size_t j = first; j < end; ++j) {
                const auto before = (own > keys[j]) | ((own == keys[j]) & (at > static_cast<i32>(j)));
                place = simd::choose(simd::mask_of(before), place + one, place);
            }
            place += simd::ints(static_cast<i32>(first)) - later;
            place.store_unaligned(&places[first]);
        }
    }
    std::array<std::uint32_t, longest_counted> order;
    for (std::uint32_t i = 0; i < n; ++i) order[static_cast<std::size_t>(places[i])] = i;
    job.write(line, x, step, [&](std::size_t i) { return order[i]; });
}

/// A key that gives its word back, unlike order_key: -0 comes before 0, and a NaN loses only its sign.
template <class T>
WEFT_INLINE std::uint32_t whole_key(std::uint32_t word) {
    if constexpr (std::same_as<T, f32>) {
        const std::uint32_t negative = word - sign_bit <= 0x7f800000 ? ~0U : 0U;
        return (word | sign_bit) ^ negative;
    } else {
        return word ^ sign_bit;
    }
}
template <class T>
WEFT_INLINE std::uint32_t word_of_key(std::uint32_t key) {
    return key ^ (std::same_as<T, f32> ? ((key >> 31) - 1) | sign_bit : sign_bit);
}

/// Sorts one line, from the lowest digit of its keys up. Items are standings, or else whole keys.
template <class T, class Item>
class radix_sort {
public:
    /// Threads share the line in `parts`, if there are several.
    radix_sort(const ordering& job, thread_pool& pool, std::size_t parts)
        : job_(job), pool_(pool), parts_(parts), n_(job.whole.length), bits_(n_ < 4096 ? 8 : 11) {}

    [[nodiscard]] std::size_t room_floats() const { return 2 * n_ * sizeof(Item) / sizeof(float) + (parts_ << bits_); }

    [[gnu::noinline]] void run(std::size_t line, const float* x, float* room) const {
        auto* items = reinterpret_cast<Item*>(room);
        Item* spare = items + n_;
        auto* tables = reinterpret_cast<std::uint32_t*>(spare + n_);
        const std::size_t step = job_.whole.inner;
        const std::uint32_t flip = key_flip(job_.descending);
        in_parts([=](std::size_t /*part*/, std::size_t begin, std::size_t end) {
            for (std::size_t i = begin; i < end; ++i) {
                if constexpr (has_index)
                    items[i] = standing(order_key(word_at<T>(x + i * step)) ^ flip, i);
                else
                    items[i] = whole_key<T>(word_at<std::uint32_t>(x + i * step)) ^ flip;
            }
        });
        for (std::size_t shift = has_index ? 32 : 0; shift < 8 * sizeof(Item); shift += bits_)
            if (distribute(items, spare, tables, shift)) std::swap(items, spare);
        if constexpr (has_index) {
            job_.write(line, x, step, [&](std::size_t i) { return index_in(items[i]); });
        } else {
            float* to = job_.out + job_.whole.start_of(line, n_);
            in_parts([=](std::size_t /*part*/, std::size_t begin, std::size_t end) {
                for (std::size_t i = begin; i < end; ++i) set_word(to + i * step, word_of_key<T>(items[i] ^ flip));
            });
        }
    }

private:
    static constexpr bool has_index = sizeof(Item) > sizeof(float);

    template <class Body>
    void in_parts(const Body& body) const {
        if (parts_ == 1) return body(0, 0, n_);
        pool_.run(parts_, [&](std::size_t part, std::size_t /*thread*/) {
            body(part, n_ * part / parts_, n_ * (part + 1) / parts_);
        });
    }

    /// Orders the items by one digit, unless they all have the same.
    bool distribute(const Item* from, Item* to, std::uint32_t* tables, std::size_t shift) const {
        const std::size_t digits = std::size_t{1} << bits_;
        const auto digit = [shift, mask = digits - 1](Item item) { return item >> shift & mask; };
        std::fill_n(tables, parts_ * digits, 0);
        in_parts([=](std::size_t part, std::size_t begin, std::size_t end) {
            for (std::size_t i = begin; i < end; ++i) ++tables[part * digits + digit(from[i])];
        });
        std::size_t like_first = 0;
        for (std::size_t part = 0; part < parts_; ++part) like_first += tables[part * digits + digit(from[0])];
        if (like_first == n_) return false;
        std::uint32_t before = 0;
        if (parts_ == 1) {
            for (std::size_t d = 0; d < digits; ++d) before += std::exchange(tables[d], before);
        } else {
            for (std::size_t d = 0; d < digits; ++d)
                for (std::size_t part = 0; part < parts_; ++part)
                    before += std::exchange(tables[part * digits + d], before);
        }
        in_parts([=](std::size_t part, std::size_t begin, std::size_t end) {
            std::uint32_t* next = tables + part * digits;
            for (std::size_t i = begin; i < end; ++i) {
                const Item item = from[i];
                to[next[digit(item)]++] = item;
            }
        });
        return true;
    }

    const ordering& job_;
    thread_pool& pool_;
    std::size_t parts_, n_, bits_;
};

/// Does an ordering of dense words of T. Without `Indexed`, it must be for the words of whole lines.
template <class T, bool Indexed>
[[gnu::noinline]] void sort_lines(statement& pass, const ordering& job, const float* x) {
    constexpr std::size_t cost = 16;  // of sorting an element, in elements of a plain pass
    const axis_split& whole = job.whole;
    const auto line_at = [&](std::size_t line) { return x + whole.start_of(line, whole.length); };
    if (whole.length <= longest_counted) {
        pass.for_each(whole.lines(), cost * whole.length, [&](std::size_t line, const workspace& /*work*/) {
            sort_by_counting<T>(job, line, line_at(line), whole.inner);
        });
        return;
    }
    thread_pool& pool = pass.cpu.pool;
    const bool shared = whole.lines() < pool.size() && whole.length >= 2 * task_elements;
    const std::size_t parts = shared ? std::min(pool.size(), whole.length / task_elements) : 1;
    const radix_sort<T, std::conditional_t<Indexed, std::uint64_t, std::uint32_t>> sorter(job, pool, parts);
    if (shared) {
        float* room = pass.cpu.scratch.take<float>(sorter.room_floats());
        for (std::size_t line = 0; line < whole.lines(); ++line) sorter.run(line, line_at(line), room);
        return;
    }
    const std::size_t room = pass.reserve(sorter.room_floats());
    pass.for_each(whole.lines(), cost * whole.length, [&](std::size_t line, const workspace& work) {
        sorter.run(line, line_at(line), work.floats + room);
    });
}

/// x's words, in scratch unless they are stored densely.
template <class = void>
const float* words_to_order(statement& pass, const word_reader& x, const axis_split& whole) {
    if (x.dense() != nullptr) return x.dense();
    const shape<1> all{whole.lines() * whole.length};
    return dense_words(pass, x, all[0], reinterpret_cast<float*>(take_dense(pass.cpu, all).data));
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
