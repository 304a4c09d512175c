// any and all of stored booleans, which are read as the bytes that they are.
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

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
