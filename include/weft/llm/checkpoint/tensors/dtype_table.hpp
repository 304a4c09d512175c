// A list of dtypes as data, so that a loader can look one up by name and is itself no template.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/dtype/builtin.hpp>

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace weft::detail::inline WEFT_ISA {

/// Whether no value in these blocks is NaN or infinite.
template <dtype T>
bool all_finite(std::span<const std::byte> blocks) {
    unsigned faults = 0;  // counted without a branch, so that the loop is vectorised
    for (std::size_t b = 0; b < blocks.size() / sizeof(block_t<T>); ++b) {
        const std::byte* block = blocks.data() + b * sizeof(block_t<T>);
        if constexpr (std::same_as<T, f16>)
            faults |= (read_bytes<std::uint16_t>(block) & 0x7c00) == 0x7c00;
        else  // a packed block's first value shows its scale and its offset
            faults |= !std::isfinite(decode_one<T>(read_bytes<block_t<T>>(block), 0));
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
    weight_storage (*pack)(weight_packer&, std::size_t rows, std::size_t columns, const row_filler&) = nullptr;
    bool stands_in = true;  // for a dtype whose blocks do not fit; a grouped_int does not, since no file can hold it

    [[nodiscard]] bool fits(std::size_t columns) const { return columns % block_values == 0; }
    [[nodiscard]] bool smaller_than(const dtype_entry& other) const {
        return block_bytes * other.block_values < other.block_bytes * block_values;
    }
};

using dtype_table = std::span<const dtype_entry>;

/// Only an entry that can pack has its kernels compiled in.
template <dtype T, bool CanPack>
constexpr dtype_entry make_dtype_entry() {
    dtype_entry entry{dtype_name<T>, block_size<T>, sizeof(block_t<T>), decode<T>, encode<T>, all_finite<T>};
    entry.stands_in = !is_grouped_int<T>;
    if constexpr (CanPack)
        entry.pack = [](weight_packer& packer, std::size_t rows, std::size_t columns, const row_filler& fill) {
            return weight_storage(packer.pack<T>(rows, columns, fill).storage());
        };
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

inline std::string dtype_names(dtype_table table) {
    std::string names;
    for (const dtype_entry& entry : table) names += message(names.empty() ? "" : ", ", entry.name);
    return names;
}

}  // namespace weft::detail::inline WEFT_ISA
