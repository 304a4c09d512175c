// Reads a slice of a packed panel into vectors, a row in each lane.
#pragma once

#include <weft/cpu/matmul/grid_layout.hpp>
#include <weft/cpu/matmul/grid_look_up.hpp>
#include <weft/cpu/matmul/panel_job.hpp>
#include <weft/dtype/small_floats/byte_scales.hpp>

namespace weft::detail::inline WEFT_ISA {

/// A vector of scales or sub-scales.
template <class Factor>
WEFT_INLINE simd::floats load_factors(const std::byte* from) {
    if constexpr (std::same_as<Factor, halved_e8m0>) {
        // The two below 2^-126 become zero. Blocks of zeros have them, and a subnormal is very slow to multiply.
        const simd::ints bits = simd::load_bytes(from);
        return simd::from_bits(xsimd::max(bits - simd::ints(1), simd::ints(0)) << 23);
    } else if constexpr (std::same_as<Factor, halved_ue4m3>) {
        return simd::product(simd::load_e4m3<false>(from), simd::floats(128));
    } else if constexpr (requires(const Factor* factors) { simd::load(factors); }) {
        return simd::load(reinterpret_cast<const Factor*>(from));
    } else {
        std::array<float, simd::lanes> values{};
        for (std::size_t i = 0; i < simd::lanes; ++i) values[i] = read_bytes<Factor>(from + i * sizeof(Factor));
        return simd::load(values.data());
    }
}

/// One vector's worth of a packed panel's rows, at one slice.
template <packed_dtype T>
class slice_reader {
    using layout = panel_layout<T>;
    using packed = packed_traits<T>;

public:
    static constexpr bool is_transposed = false;

    WEFT_INLINE slice_reader(const std::byte* panel, std::size_t slice, std::size_t vector)
        : panel_(panel),
          cell_(panel + layout::cells_at + slice / layout::cell_slices * layout::cell_bytes),
          slice_(slice % layout::cell_slices),
          row_(vector % panel_vectors * simd::lanes) {}

    /// Four codes in each lane, one to a byte.
    [[nodiscard]] WEFT_INLINE simd::ints codes(std::size_t step) const {
        if constexpr (packed::is_ternary) {
            const ternary_place& place = layout::ternary_places[slice_ * slice_steps + step];
            const std::byte* line = cell_ + layout::codes_at + place.word * layout::line_bytes;
            return simd::ternary_digits(simd::load_words(line + row_ * 4), &place.power);
        }
        simd::ints four(0);
        WEFT_UNROLL
        for (const std::size_t width : layout::plane_widths) {
            if ((layout::code_bits & width) == 0) continue;
            const auto p = layout::plane_of(width, slice_, step, row_);
            simd::ints bits = simd::load_words(cell_ + p.at);
            if (p.shift != p.low_bit)
                bits = p.shift > p.low_bit ? bits >> (p.shift - p.low_bit) : bits << (p.low_bit - p.shift);
            if (width < 8) bits = bits & simd::ints(static_cast<std::int32_t>(p.mask << p.low_bit));
            four = p.low_bit == 0 ? bits : four | bits;
        }
        return four;
    }

    /// The scale and the offset of the slice's first or second group.
    [[nodiscard]] WEFT_INLINE simd::floats scale(std::size_t group) const {
        return factors<packed::has_sub_scale, typename packed::sub_scale_type>(0, layout::sub_scales_at, 0, group);
    }
    [[nodiscard]] WEFT_INLINE simd::floats offset(std::size_t group) const {
        if constexpr (!packed::has_offset)
            return 0.0F;
        else
            return factors<packed::has_sub_offset, std::int8_t>(layout::offsets_at, layout::sub_offsets_at, 4, group);
    }

private:
    template <bool HasSub, class Sub>
    [[nodiscard]] WEFT_INLINE simd::floats factors(std::size_t at, std::size_t sub_at, int nibble_shift,
                                                   std::size_t group) const {
        const std::size_t input = slice_ * slice_inputs + group * 16;
        const simd::floats whole = load_factors<typename layout::scale_type>((packed::has_row_scale ? panel_ : cell_) +
                                                                             at + layout::scale_at(input, row_));
        if constexpr (!HasSub) return whole;
        simd::floats sub = load_factors<Sub>(cell_ + sub_at + layout::sub_scale_at(input, row_));
        if (packed::has_sub_nibbles) sub = xsimd::to_float(xsimd::to_int(sub) >> nibble_shift & simd::ints(0xf));
        return simd::product(whole, sub);
    }

    const std::byte *panel_, *cell_;
    std::size_t slice_, row_;
};

/// The same for codes from a grid. Its steps are transposed: see transposed_input.
template <grid_dtype T>
class slice_reader<T> {
    using layout = panel_layout<T>;
    using words = grid_words<T>;

public:
    static constexpr bool is_transposed = true;

    using entries = std::array<entry_vectors, words::index_words>;

    /// Finds a slice's entries, which a caller may do ahead of time.
    WEFT_INLINE static void look_up(const std::byte* panel, std::size_t slice, std::size_t vector, entries& found) {
        const some_rows from(panel, slice, vector);
        WEFT_UNROLL
        for (unsigned which = 0; which < words::index_words; ++which)
            look_up_entries<T>(words::template indices_of<simd::ints>(from, from.slice, which), from.slice,
                               found[which]);
    }

    WEFT_INLINE slice_reader(const std::byte* panel, std::size_t slice, std::size_t vector, const entries& found) {
        const some_rows from(panel, slice, vector);
        found_ = words::template unpack<looked_up_form<T>>(from, from.slice, found);
        unit_ = load_factors<f16>(from.cell + layout::scales_at + from.row * sizeof(f16));
    }
    WEFT_INLINE slice_reader(const std::byte* panel, std::size_t slice, std::size_t vector)
        : slice_reader(panel, slice, vector, looked_up(panel, slice, vector)) {}

    [[nodiscard]] WEFT_INLINE simd::ints codes(std::size_t step) const {
        const simd::ints line = found_.lines[step / 4 * 2 + step % 2];
        return (step % 4 < 2 ? line : line >> 4) & simd::ints(0x0f0f0f0f);
    }

    [[nodiscard]] WEFT_INLINE simd::floats scale(std::size_t group) const {
        static constexpr auto sub_scales = [] {
            std::array<float, 16> all{};
            for (std::size_t code = 0; code < 16; ++code)
                all[code] = static_cast<float>(2 * code + 1) * dtype_traits<T>::sub_unit;
            return all;
        }();
        return simd::product(unit_, simd::look_up_floats(sub_scales.data(), found_.sub_codes[group]));
    }
    [[nodiscard]] WEFT_INLINE static simd::floats offset(std::size_t /*group*/) { return 0.0F; }

private:
    struct some_rows {
        const std::byte* cell;
        std::size_t row;
        unsigned slice;

        WEFT_INLINE some_rows(const std::byte* panel, std::size_t panel_slice, std::size_t vector)
            : cell(panel + panel_slice / words::slices * layout::cell_bytes),
              row(vector % panel_vectors * simd::lanes),
              slice(panel_slice % words::slices) {}

        [[nodiscard]] WEFT_INLINE simd::ints word(std::size_t i) const {
            return simd::load_words(cell + i * layout::line_bytes + row * 4);
        }
    };

    WEFT_INLINE static entries looked_up(const std::byte* panel, std::size_t slice, std::size_t vector) {
        entries found;
        look_up(panel, slice, vector, found);
        return found;
    }

    typename words::template unpacked<simd::ints> found_;
    simd::floats unit_;
};

/// Gives the readers of Panels panels for each slice in turn, and for each slice once.
template <packed_dtype T, std::size_t Panels>
struct slice_stream {
    WEFT_INLINE slice_stream(const panel_set<Panels>& /*set*/, std::size_t /*slices*/) {}

    WEFT_INLINE static slice_reader<T> next(const panel_set<Panels>& set, std::size_t p, std::size_t slice,
                                            std::size_t v) {
        return {set.data[p], slice, v};
    }
};

/// Entries that are loaded one by one are found a slice ahead. That work then overlaps the products, and its small
/// stores are done before a vector is loaded from them.
template <grid_dtype T, std::size_t Panels>
requires(!shuffled_grid<T>) struct slice_stream<T, Panels> {
    WEFT_INLINE slice_stream(const panel_set<Panels>& set, std::size_t slices) : slices_(slices) {
        for (std::size_t i = 0; slices > 0 && i < set.count * panel_vectors; ++i)
            slice_reader<T>::look_up(set.data[i / panel_vectors], 0, i, ahead_[i]);
    }

    WEFT_INLINE slice_reader<T> next(const panel_set<Panels>& set, std::size_t p, std::size_t slice, std::size_t v) {
        const slice_reader<T> reader(set.data[p], slice, v, ahead_[p * panel_vectors + v]);
        slice_reader<T>::look_up(set.data[p], std::min(slice + 1, slices_ - 1), v, ahead_[p * panel_vectors + v]);
        return reader;
    }

private:
    std::array<typename slice_reader<T>::entries, Panels * panel_vectors> ahead_;
    std::size_t slices_;
};

}  // namespace weft::detail::inline WEFT_ISA
