// any, all and sum of stored booleans, which are read as the bytes that they are.
#pragma once

#include <weft/cpu/axes/words.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

inline constexpr std::size_t truths_in_vector = sizeof(simd::ints);

/// Whether bytes are quicker than words for this shape: a line or a row has to fill a vector.
inline bool suits_bytes(const axis_groups& groups) {
    const axis_split whole = groups.last();
    return groups.has_one_group() && (whole.inner == 1 ? whole.length : whole.inner) >= truths_in_vector;
}

/// Writes whether each line has a true element, or with `All` whether it has no false one.
template <bool All>
[[gnu::noinline]] void reduce_truths(statement& pass, const bool* x, const axis_split& whole, bool* out) {
    if (whole.inner == 1) {
        pass.for_each(whole.outer, whole.length / 16, [&](std::size_t line, const workspace& /*work*/) {
            out[line] = (std::memchr(x + line * whole.length, All ? 0 : 1, whole.length) == nullptr) == All;
        });
        return;
    }
    constexpr std::size_t rows_at_once = 8;
    const auto combine = [](simd::ints a, const bool* b) WEFT_INLINE_LAMBDA {
        const simd::ints bytes = simd::load_words(reinterpret_cast<const std::byte*>(b));
        return All ? a & bytes : a | bytes;
    };
    const std::size_t strips = std::max<std::size_t>(whole.inner / 4096, 1);
    const std::size_t width = whole.inner / strips;
    pass.for_each(whole.outer * strips, whole.length * width / 16, [&](std::size_t index, const workspace& /*work*/) {
        const std::size_t column = index % strips * width;
        const std::size_t count = index % strips + 1 == strips ? whole.inner - column : width;
        const bool* from = x + index / strips * whole.length * whole.inner + column;
        bool* to = out + index / strips * whole.inner + column;
        std::fill_n(to, count, All);
        for (std::size_t row = 0; row < whole.length; row += rows_at_once) {
            const std::size_t end = std::min(row + rows_at_once, whole.length);
            for (std::size_t next = 0; next < count; next += truths_in_vector) {
                const std::size_t at = std::min(next, count - truths_in_vector);  // doing some twice changes nothing
                simd::ints total = simd::load_words(reinterpret_cast<const std::byte*>(to + at));
                for (std::size_t i = row; i < end; ++i) total = combine(total, from + i * whole.inner + at);
                std::memcpy(to + at, &total, sizeof total);
            }
        }
    });
}

/// The number of true elements in a run.
template <class = void>
std::size_t count_truths(const bool* x, std::size_t length) {
    constexpr std::size_t most_vectors = 127;  // each byte of a sum counts on its own, and no word overflows
    std::size_t count = 0;
    std::size_t at = 0;
    while (length - at >= truths_in_vector) {
        const std::size_t end = at + std::min((length - at) / truths_in_vector, most_vectors) * truths_in_vector;
        simd::ints sums(0);
        for (; at < end; at += truths_in_vector) sums += simd::load_words(reinterpret_cast<const std::byte*>(x + at));
        for (const std::uint8_t part : std::bit_cast<std::array<std::uint8_t, truths_in_vector>>(sums)) count += part;
    }
    for (; at < length; ++at) count += x[at] ? 1 : 0;
    return count;
}

/// Writes the number of true elements in each of `lines` runs of `length`.
template <class = void>
[[gnu::noinline]] void sum_truths(statement& pass, const bool* x, std::size_t lines, std::size_t length, i32* out) {
    constexpr std::size_t longest = 16 * task_elements;
    const std::size_t pieces = divide_up(length, longest);
    auto* counts = pass.cpu.scratch.take<std::size_t>(lines * pieces);
    pass.for_each(lines * pieces, length / pieces / 16, [&](std::size_t index, const workspace& /*work*/) {
        const std::size_t first = index % pieces * longest;
        counts[index] = count_truths(x + index / pieces * length + first, std::min(longest, length - first));
    });
    for (std::size_t line = 0; line < lines; ++line) {
        std::size_t count = 0;
        for (std::size_t piece = 0; piece < pieces; ++piece) count += counts[line * pieces + piece];
        out[line] = static_cast<i32>(count);
    }
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
