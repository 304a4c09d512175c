// A packed dtype as data: which weights its blocks can hold, and how to write a block from chosen codes and scales.
//
// Traits say only how to read a block. Writing is learnt from that, by setting each bit of an empty block in turn and
// seeing which field moves. So a dtype needs nothing more to be calibrated, and the quantiser is no template.
#pragma once

#include <weft/dtype/f16.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace weft::detail {

/// A block's fields are, in order: its codes, each group's sub-scale and sub-offset, and the bits of its scale and its
/// offset. One that the dtype lacks never changes: a factor is 1, and the offset 0.
class block_format {
public:
    struct factor_range {
        int least = 1, most = 1;
    };

    std::string_view name;
    std::size_t block_values = 0, block_bytes = 0, group_size = 0;
    std::vector<float> levels;  // by code
    bool has_offset = false, half_scales = false;
    factor_range sub_scales, sub_offsets;

    /// Throws unsupported_error unless each field is plain bits of the block.
    template <packed_dtype T>
    static block_format of() {
        using packed = packed_traits<T>;
        block_format format;
        format.name = dtype_name<T>;
        format.block_values = block_size<T>;
        format.block_bytes = sizeof(block_t<T>);
        format.group_size = dtype_traits<T>::group_size;
        for (int code = 0; code < 1 << dtype_traits<T>::code_bits; ++code) format.levels.push_back(packed::level(code));
        format.has_offset = packed::has_offset;
        format.half_scales = std::same_as<typename packed::scale_type, f16>;
        format.learn(read_fields<T>);
        return format;
    }

    [[nodiscard]] std::size_t groups() const { return block_values / group_size; }
    [[nodiscard]] std::size_t sub_scale_field(std::size_t group) const { return block_values + 2 * group; }
    [[nodiscard]] std::size_t scale_field() const { return sub_scale_field(groups()); }
    [[nodiscard]] std::size_t fields() const { return scale_field() + 2; }

    /// A scale or an offset as its field.
    [[nodiscard]] std::int32_t bits_of(float value) const {
        return half_scales ? f16(value).bits : std::bit_cast<std::int32_t>(value);
    }

    void write(std::span<const std::int32_t> values, std::byte* block) const {
        std::fill_n(block, block_bytes, std::byte{});
        for (const wire& w : wires_) {
            const int set = (values[w.field] ^ empty_[w.field]) >> w.field_bit & 1;
            block[w.block_bit / 8] |= static_cast<std::byte>(set << w.block_bit % 8);
        }
    }

private:
    using field_list = std::vector<std::int32_t>;
    using field_reader = field_list (*)(const block_format&, const std::byte*);

    /// A bit of the block, and the lowest bit of a field that it flips. A sign bit flips those above too.
    struct wire {
        std::size_t block_bit, field;
        int field_bit;
        std::int32_t flips;
    };

    template <class T>
    static field_list read_fields(const block_format& format, const std::byte* bytes) {
        using traits = dtype_traits<T>;
        using packed = packed_traits<T>;
        block_t<T> block;
        std::memcpy(&block, bytes, sizeof block);
        const auto bits = [](typename packed::scale_type value) -> std::int32_t {
            if constexpr (std::same_as<decltype(value), f16>)
                return value.bits;
            else
                return std::bit_cast<std::int32_t>(float{value});
        };
        field_list found(format.fields(), 1);
        for (std::size_t i = 0; i < block_size<T>; ++i) found[i] = traits::code(block, i);
        for (std::size_t g = 0; g < format.groups(); ++g) {
            if constexpr (packed::has_sub_scale) found[format.sub_scale_field(g)] = traits::sub_scale(block, g);
            if constexpr (packed::has_sub_offset) found[format.sub_scale_field(g) + 1] = traits::sub_offset(block, g);
        }
        found[format.scale_field()] = bits(traits::scale(block));
        found.back() = 0;
        if constexpr (packed::has_offset) found.back() = bits(traits::offset(block));
        return found;
    }

    void learn(field_reader read) {
        std::vector<std::byte> block(block_bytes);
        empty_ = read(*this, block.data());
        for (std::size_t bit = 0; bit < 8 * block_bytes; ++bit) {
            block[bit / 8] = std::byte{1} << bit % 8;
            const field_list moved = read(*this, block.data());
            block[bit / 8] = {};
            for (std::size_t field = 0; field < moved.size(); ++field) {
                const auto flips = static_cast<std::uint32_t>(moved[field] ^ empty_[field]);
                const bool spare = field < block_values && flips >= levels.size();  // above a code, in its byte
                if (flips != 0 && !spare)
                    wires_.push_back({bit, field, std::countr_zero(flips), static_cast<std::int32_t>(flips)});
            }
        }
        sub_scales = range_of(sub_scale_field(0));
        sub_offsets = range_of(sub_scale_field(0) + 1);
        if (!reads_back(read) || *std::max_element(levels.begin(), levels.end()) <= 0)
            fail<unsupported_error>(name, " cannot be calibrated: its codes, factors and scales must each be plain ",
                                    "bits of its block, and a code must stand for a positive level");
    }

    [[nodiscard]] factor_range range_of(std::size_t field) const {
        factor_range range{empty_[field], empty_[field]};
        for (const wire& w : wires_) {
            if (w.field != field) continue;
            const int change = (empty_[field] ^ w.flips) - empty_[field];
            (change < 0 ? range.least : range.most) += change;
        }
        return range;
    }

    /// Whether blocks that are written with assorted fields give them back.
    [[nodiscard]] bool reads_back(field_reader read) const {
        std::uint32_t seed = 1;
        const auto pick = [&](int least, int most) {
            seed = seed * 1664525U + 1013904223U;
            return least + static_cast<int>((seed >> 8) % static_cast<std::uint32_t>(most - least + 1));
        };
        const auto real = [&] { return bits_of(static_cast<float>(pick(-30000, 30000)) / 999); };
        field_list wanted(fields());
        std::vector<std::byte> block(block_bytes);
        for (int round = 0; round < 64; ++round) {
            for (std::size_t i = 0; i < block_values; ++i) wanted[i] = pick(0, static_cast<int>(levels.size()) - 1);
            for (std::size_t g = 0; g < groups(); ++g) {
                wanted[sub_scale_field(g)] = pick(sub_scales.least, sub_scales.most);
                wanted[sub_scale_field(g) + 1] = pick(sub_offsets.least, sub_offsets.most);
            }
            wanted[scale_field()] = real();
            wanted.back() = has_offset ? real() : 0;
            write(wanted, block.data());
            if (read(*this, block.data()) != wanted) return false;
        }
        return true;
    }

    field_list empty_;  // of a block of zero bytes
    std::vector<wire> wires_;
};

}  // namespace weft::detail
