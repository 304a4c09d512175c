// How both back ends keep a block of a grid dtype: its scale, and 32-bit words that a lane takes apart by itself.
//
//     for each slice of 32 weights:  its indices' low bytes, in one word or two | its signs, unless they are shared
//     for the block:  a word for each higher bit of an index word | a word of entries' signs | words of sub_codes
//
// A block's words hold slice s at bit s of each byte, or in nibble s. Where the count of signs is even, a slice's first
// sub_code takes no room: its four bits are the parities of the four sets of eight signs.
//
// A slice unpacks to four lines of 4-bit codes. Weight 16 h + 4 j + 2 n + l is in line 2 h + l, byte j, nibble n. So a
// line's low or high nibbles are every fourth weight, which is how look-ups of whole bytes give them.
#pragma once

#include <weft/core/inline.hpp>
#include <weft/dtype/i_quants/grid_traits.hpp>

namespace weft::detail {

/// Four entries of a grid, in two words: as `halves`, entries 0 and 2 and then 1 and 3; as `planes`, their low bytes
/// and then their high bytes.
enum class entry_form { halves, planes };

/// Either form from the other.
template <class Word>
WEFT_INLINE constexpr std::array<Word, 2> in_other_form(const std::array<Word, 2>& entries) {
    const Word even(0x00ff00ff);
    const Word odd = even << 8;
    return {(entries[0] & even) | (entries[1] << 8 & odd), (entries[0] >> 8 & even) | (entries[1] & odd)};
}

template <grid_dtype T>
struct grid_words {
    using traits = dtype_traits<T>;
    static constexpr grid_signs sign_kind = traits::sign_kind;
    static constexpr bool is_even = sign_kind == grid_signs::even;
    static constexpr bool has_sign_word = is_even || sign_kind == grid_signs::each;
    static constexpr entry_form form = traits::entry_size == 8 ? entry_form::halves : entry_form::planes;

    static constexpr unsigned slices = 8, groups = 32 / traits::group_size, index_words = 8 / traits::entry_size;
    static constexpr unsigned high_bits = std::countr_zero(traits::grid.size()) - 8;
    static constexpr unsigned slice_words = index_words + (has_sign_word ? 1 : 0), high_at = slices * slice_words;
    static constexpr unsigned entry_signs_at = high_at + index_words * high_bits;
    static constexpr unsigned sub_codes_at = entry_signs_at + (sign_kind == grid_signs::per_entry ? 1 : 0);
    static constexpr unsigned riding = is_even ? 1 : 0;  // sub_codes of a slice that its signs carry
    static constexpr unsigned count = sub_codes_at + groups - riding;

    /// Word is std::int32_t or a vector of them.
    template <class Word>
    struct unpacked {
        std::array<Word, 4> lines;
        std::array<Word, groups> sub_codes;
    };

    static std::array<std::uint32_t, count> pack(const block_t<T>& block) {
        std::array<std::uint32_t, count> words{};
        for (unsigned slice = 0; slice < slices; ++slice) {
            pack_indices(block, slice, 0, words);
            if constexpr (index_words == 2) pack_indices(block, slice, 1, words);
            const auto eight = [&](std::size_t k) {
                return static_cast<std::uint32_t>(traits::signs(block, std::size_t{4} * slice + k));
            };
            const std::uint32_t signs = eight(0) | eight(1) << 8 | eight(2) << 16 | eight(3) << 24;
            if constexpr (has_sign_word) words[slice * slice_words + index_words] = in_line_order(signs);
            if constexpr (sign_kind == grid_signs::per_entry)
                words[entry_signs_at] |= (swap_bits(signs, 0x0000ff00, 8) & 0x01010101) << slice;
            for (unsigned g = 0; g < groups; ++g) {
                auto code = static_cast<std::uint32_t>(traits::sub_code(block, slice * groups + g));
                if constexpr (sign_kind == grid_signs::per_group) code |= signs & 8;
                if (g + 1 == riding)
                    words[slice * slice_words + index_words] ^= (code & 5) | (code & 10) << 15;
                else
                    words[sub_codes_at + g - riding] |= code << 4 * slice;
            }
        }
        return words;
    }

    /// Four indices. Each byte of `low` begins one, and the slice's bit of that byte in each of `high` goes on with it.
    template <class Word>
    struct indices {
        Word low;
        std::array<Word, high_bits> high;

        /// All 16 bits of each, as entry_form::halves has entries.
        [[nodiscard]] WEFT_INLINE constexpr std::array<Word, 2> whole(unsigned slice) const {
            const auto place = static_cast<int>(slice);
            Word tops(0);
            if constexpr (high_bits > 0) tops = high[0] >> place & Word(0x01010101);
            if constexpr (high_bits > 1) tops = tops | (high[1] >> place & Word(0x01010101)) << 1;
            if constexpr (high_bits > 2) tops = tops | (high[2] >> place & Word(0x01010101)) << 2;
            return in_other_form<Word>({low, tops});
        }
    };

    /// A slice's first or second four. from.word(i) is the block's word i.
    template <class Word, class Source>
    WEFT_INLINE static constexpr indices<Word> indices_of(const Source& from, unsigned slice, unsigned which) {
        indices<Word> four{from.word(slice * slice_words + which), {}};
        if constexpr (high_bits > 0) four.high[0] = from.word(high_at + which * high_bits);
        if constexpr (high_bits > 1) four.high[1] = from.word(high_at + which * high_bits + 1);
        if constexpr (high_bits > 2) four.high[2] = from.word(high_at + which * high_bits + 2);
        return four;
    }

    /// `found` has the entries of the slice's indices, in the form Found.
    template <entry_form Found, class Word, class Source>
    WEFT_INLINE static constexpr unpacked<Word> unpack(const Source& from, unsigned slice,
                                                       const std::array<std::array<Word, 2>, index_words>& found) {
        unpacked<Word> all{};
        const auto place = static_cast<int>(slice);
        all.sub_codes[0] = Word(0);
        if constexpr (!is_even) all.sub_codes[0] = from.word(sub_codes_at) >> 4 * place & Word(15);
        if constexpr (groups == 2) all.sub_codes[1] = from.word(count - 1) >> 4 * place & Word(15);

        const std::array<Word, 2> first = in_form<Found>(found[0]);
        if constexpr (form == entry_form::planes) {
            const std::array<Word, 2> second = in_form<Found>(found[1]);
            all.lines = {first[0], first[1], second[0], second[1]};
        } else {
            const Word digits(0x33333333);
            all.lines = {first[0] & digits, first[0] >> 2 & digits, first[1] & digits, first[1] >> 2 & digits};
        }

        std::array<Word, 4> signs{};  // at the top of each nibble
        if constexpr (has_sign_word) {
            Word word = from.word(slice * slice_words + index_words);
            if constexpr (is_even) {
                Word parities = word ^ word >> 8;
                parities = parities ^ parities >> 4;
                parities = (parities ^ parities >> 1) & Word(0x00050005);
                word = word ^ parities;
                all.sub_codes[0] = (parities | parities >> 15) & Word(15);
            }
            signs = {word << 3, word << 2, word << 1, word};
        } else if constexpr (sign_kind == grid_signs::per_entry) {
            const Word bits = from.word(entry_signs_at) >> place;
            const Word even = bits & Word(0x00010001);
            const Word odd = bits >> 8 & Word(0x00010001);
            signs = {(even << 16) - even, (even << 16) - even, (odd << 16) - odd, (odd << 16) - odd};
        } else {
            const Word sign = all.sub_codes[0] << 28 >> 31;
            signs = {sign, sign, sign, sign};
            all.sub_codes[0] = all.sub_codes[0] & Word(7);
        }
        const Word tops(~0x77777777);
        all.lines = {all.lines[0] | (signs[0] & tops), all.lines[1] | (signs[1] & tops),
                     all.lines[2] | (signs[2] & tops), all.lines[3] | (signs[3] & tops)};
        return all;
    }

    /// The same for one row, whose word i is first[i * Stride].
    template <std::size_t Stride>
    WEFT_INLINE static constexpr unpacked<std::int32_t> unpack_row(const std::int32_t* first, unsigned slice,
                                                                   const std::uint16_t* grid) {
        const one_row<Stride> from{first};
        std::array<std::array<std::int32_t, 2>, index_words> found{};
        for (unsigned which = 0; which < index_words; ++which) {
            const std::array<std::int32_t, 2> at = indices_of<std::int32_t>(from, slice, which).whole(slice);
            found[which] = {grid[at[0] & 0xffff] | grid[at[0] >> 16] << 16,
                            grid[at[1] & 0xffff] | grid[at[1] >> 16] << 16};
        }
        return unpack<entry_form::halves>(from, slice, found);
    }

private:
    template <std::size_t Stride>
    struct one_row {
        const std::int32_t* first;

        [[nodiscard]] constexpr std::int32_t word(unsigned i) const { return first[i * Stride]; }
    };

    template <entry_form Found, class Word>
    WEFT_INLINE static constexpr std::array<Word, 2> in_form(const std::array<Word, 2>& entries) {
        if constexpr (Found == form)
            return {entries[0], entries[1]};  // GCC would copy a whole array in pieces, and then wait for them
        else
            return in_other_form(entries);
    }

    WEFT_INLINE static void pack_indices(const block_t<T>& block, unsigned slice, unsigned which,
                                         std::array<std::uint32_t, count>& words) {
        const auto index = [&](std::size_t k) WEFT_INLINE_LAMBDA {
            return static_cast<std::uint32_t>(traits::entry(block, (std::size_t{slice} * index_words + which) * 4 + k));
        };
        constexpr bool in_pairs = form == entry_form::halves;  // then the first word of entries has 0 and 1
        const auto [low, tops] = in_other_form<std::uint32_t>(
            {index(0) | index(in_pairs ? 1 : 2) << 16, index(in_pairs ? 2 : 1) | index(3) << 16});
        words[slice * slice_words + which] = low;
        for (unsigned bit = 0; bit != high_bits; ++bit)
            words[high_at + which * high_bits + bit] |= (tops >> bit & 0x01010101) << slice;
    }

    /// Exchanges the bits of `mask` with those `distance` above them.
    static constexpr std::uint32_t swap_bits(std::uint32_t word, std::uint32_t mask, int distance) {
        const std::uint32_t differences = (word ^ word >> distance) & mask;
        return word ^ differences ^ differences << distance;
    }

    /// Moves each weight's sign to bit `line` of that weight's nibble.
    static constexpr std::uint32_t in_line_order(std::uint32_t signs) {
        return swap_bits(swap_bits(swap_bits(signs, 0x0000ff00, 8), 0x00f000f0, 4), 0x0c0c0c0c, 2);
    }
};

}  // namespace weft::detail
