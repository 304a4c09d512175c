// A list of dtypes as data, so that a loader can look one up by name and is itself no template.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/dtype/builtin.hpp>
#include <weft/dtype/small_floats/mxfp4.hpp>
#include <weft/dtype/small_floats/nvfp4.hpp>
#include <weft/dtype/small_floats/scaled_fp8.hpp>

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace weft::detail::inline WEFT_ISA {

template <class T>
concept has_half_scale_alone =
    packed_dtype<T> && std::same_as<typename packed_traits<T>::scale_type, f16> && !packed_traits<T>::has_offset;

/// Whether no value in these blocks is NaN or infinite.
template <dtype T>
bool all_finite(std::span<const std::byte> blocks) {
    unsigned faults = 0;  // counted without a branch, so that the loop is vectorised
    for (std::size_t b = 0; b < blocks.size() / sizeof(block_t<T>); ++b) {
        const std::byte* block = blocks.data() + b * sizeof(block_t<T>);
        if constexpr (std::same_as<T, f16>)
            faults |= (read_bytes<std::uint16_t>(block) & 0x7c00) == 0x7c00;
        else if constexpr (std::same_as<T, mxfp4>)  // from 253 up, the greatest code overflows
            faults |= read_bytes<std::uint8_t>(block) > 252;
        else if constexpr (has_half_scale_alone<T>)
            faults |= (dtype_traits<T>::scale(read_bytes<block_t<T>>(block)).bits & 0x7c00) == 0x7c00;
        else  // a packed block's first value shows its scale and its offset
            faults |= !std::isfinite(decode_one<T>(read_bytes<block_t<T>>(block), 0));
        if constexpr (requires { requires std::same_as<typename dtype_traits<T>::code_dtype, f8_e4m3>; }) {
            const auto own = read_bytes<block_t<T>>(block);
            for (std::size_t i = 0; i < block_size<T>; ++i) faults |= (dtype_traits<T>::code(own, i) & 0x7f) == 0x7f;
        }
    }
    return faults == 0;
}

using row_filler = std::function<void(std::size_t row, std::span<std::byte> blocks)>;

struct dtype_entry {
    std::string_view name;
    std::size_t block_values, block_bytes;
    void (*decode)(std::span<const std::byte>, std::span<float>);
    void (*encode)(std::span<const float>, std::span<std::byte>);
    bool (*finite)(std::span<const std::byte>);
    const panel_format* format = nullptr;  // the CPU's kernels
    bool is_target = true;                 // floats may be converted to it
    bool stands_in = true;                 // for a dtype whose blocks do not fit
    std::size_t held_bytes = block_bytes;  // of a block in memory, where a scale for the whole row is kept apart

    [[nodiscard]] bool fits(std::size_t columns) const { return columns % block_values == 0; }
    [[nodiscard]] bool smaller_than(const dtype_entry& other) const {
        return held_bytes * other.block_values < other.held_bytes * block_values;
    }
};

using dtype_table = std::span<const dtype_entry>;

/// Only an entry that can pack has its kernels compiled in.
template <dtype T, bool CanPack>
constexpr dtype_entry make_dtype_entry() {
    dtype_entry entry{dtype_name<T>, block_size<T>, sizeof(block_t<T>), decode<T>, encode<T>, all_finite<T>};
    entry.is_target = writable_dtype<T> && !std::same_as<T, f8_e4m3>;  // with no scale, most weights would underflow
    // No file can hold a grouped_int, and mxfp4 loses far more than others of its size.
    entry.stands_in = entry.is_target && !is_grouped_int<T> && !std::same_as<T, mxfp4>;
    if constexpr (std::same_as<T, fp8_scaled> || std::same_as<T, nvfp4_scaled>) entry.held_bytes -= sizeof(float);
    if constexpr (CanPack) entry.format = &panel_format_of<T>;
    return entry;
}

template <bool CanPack, class... Ts>
dtype_table dtype_table_of(dtype_list<Ts...> /*list*/) {
    static constexpr std::array<dtype_entry, sizeof...(Ts)> entries{make_dtype_entry<Ts, CanPack>()...};
    return entries;
}

#ifdef WEFT_COMPILED
extern template dtype_table dtype_table_of<false>(default_dtypes);
extern template dtype_table dtype_table_of<true>(default_dtypes);
#endif

/// For code that takes either a list or a table that was made already.
template <bool CanPack>
dtype_table dtype_table_of(dtype_table table) {
    return table;
}

inline const dtype_entry& f32_entry() { return dtype_table_of<false>(dtype_list<f32>{}).front(); }

inline const dtype_entry* find_dtype(dtype_table table, std::string_view name) {
    for (const dtype_entry& entry : table)
        if (entry.name == name) return &entry;
    return nullptr;
}

/// Those that an option may name.
inline std::string target_names(dtype_table table) {
    std::string names;
    for (const dtype_entry& entry : table)
        if (entry.is_target) names += message(names.empty() ? "" : ", ", entry.name);
    return names;
}

inline std::string dtype_names(dtype_table table) {
    std::string names;
    for (const dtype_entry& entry : table) names += message(names.empty() ? "" : ", ", entry.name);
    return names;
}

}  // namespace weft::detail::inline WEFT_ISA
