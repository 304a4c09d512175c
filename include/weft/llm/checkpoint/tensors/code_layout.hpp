// Chooses the dtype, and the order of columns, in which a checkpoint's packed codes are held exactly.
#pragma once

#include <weft/llm/checkpoint/tensors/dtype_table.hpp>
#include <weft/llm/checkpoint/tensors/parameter_source.hpp>
#include <weft/llm/checkpoint/tensors/pieced_matrix.hpp>

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// How some columns of codes become blocks that each lie within one group.
struct code_layout {
    const dtype_entry* dtype;
    void (*write_block)(const scale_and_zero&, const std::uint8_t* codes, std::byte* block);  // of pieces
    std::size_t first_column, columns;
    std::vector<weight_group> blocks{};           // the group of each, or its index in the stored row
    std::shared_ptr<const column_order> order{};  // null if the columns serve as they come

    [[nodiscard]] std::size_t stored_columns() const { return blocks.size() * dtype->block_values; }

    /// Sorts the columns by group, and pads each group to whole blocks.
    void arrange(const std::vector<weight_group>& groups) {
        const std::size_t size = dtype->block_values;
        bool in_order = groups.size() % size == 0;
        for (std::size_t i = 0; i < groups.size(); ++i) in_order = in_order && groups[i] == groups[i - i % size];
        if (in_order) {
            for (std::size_t i = 0; i < groups.size(); i += size) blocks.push_back(groups[i]);
            return;
        }
        std::map<weight_group, column_order> members;
        for (std::size_t i = 0; i < groups.size(); ++i) members[groups[i]].push_back(static_cast<std::int32_t>(i));
        column_order sorted;
        for (const auto& [group, inputs] : members) {
            sorted.insert(sorted.end(), inputs.begin(), inputs.end());
            sorted.resize(round_up(sorted.size(), size), -1);
            blocks.resize(sorted.size() / size, group);
        }
        order = std::make_shared<const column_order>(std::move(sorted));
    }
};

template <class T>
block_t<T> block_of_codes(const scale_and_zero& group, const std::uint8_t* codes) {
    if constexpr (std::same_as<T, q4_0>) {
        rounded_group own;
        std::copy_n(codes, own.codes.size(), own.codes.begin());
        return {group.scale, own.nibbles()};
    } else {
        return dtype_traits<T>::make_block(group, codes);
    }
}

/// The best way to hold `count` columns from `first` exactly in one of `dtypes`, if there is any. Fewer bits come
/// first, then needing no column_order, and then size.
inline std::optional<code_layout> exact_layout(const pieced_matrix& matrix, std::size_t first, std::size_t count,
                                               dtype_table dtypes) {
    if (matrix.packed == packing::none) return std::nullopt;
    std::optional<code_layout> best;
    const auto cost = [](const code_layout& one) {
        return std::pair(one.order != nullptr, one.blocks.size() * one.dtype->block_bytes);
    };
    const auto consider = [&]<class T>(T /*dtype*/) {
        code_layout layout{find_dtype(dtypes, dtype_name<T>),
                           [](const scale_and_zero& group, const std::uint8_t* codes, std::byte* block) {
                               write_bytes(block, block_of_codes<T>(group, codes));
                           },
                           first, count};
        if (layout.dtype == nullptr) return;
        if (matrix.has_whole_blocks(first, count, block_size<T>))
            for (std::size_t i = 0; i < count; i += block_size<T>)
                layout.blocks.push_back({0, matrix.pieces.front().group_of(first + i)});
        else if (best && !best->order && matrix.has_whole_blocks(first, count, 32) &&
                 matrix.pieces.front().group_size < block_size<T>)
            return;  // it would need an order
        else
            layout.arrange(matrix.groups_of(first, count));
        if (!best || cost(layout) < cost(*best)) best = std::move(layout);
    };
    if (matrix.bits == 4 && matrix.has_half_scales()) {
        if (matrix.is_centred()) consider(q4_0{});
        consider(int4_g32{});
        consider(int4_g128{});
    }
    if (best) return best;
    consider(int8_g32{});
    consider(int8_g128{});
    return best;
}

/// Whether `stored_column` keeps each block of `size` columns together and in its order.
inline bool moves_whole_blocks(const parameter_source& source, std::size_t columns, std::size_t size) {
    for (std::size_t i = 0; source.stored_column && size > 1 && i < columns; ++i) {
        const std::size_t start = source.stored_column(i - i % size);
        if (start % size != 0 || source.stored_column(i) != start + i % size) return false;
    }
    return true;
}

/// The stored blocks that hold any of `count` columns from `first`. Their other columns count as padding.
inline code_layout covering_blocks(const parameter_source& source, const dtype_entry& stored, std::size_t first,
                                   std::size_t count) {
    const std::size_t size = stored.block_values;
    std::map<std::size_t, column_order> members;
    for (std::size_t i = 0; i < count; ++i) {
        const std::size_t column = source.stored_column ? source.stored_column(first + i) : first + i;
        members.try_emplace(column / size, size, -1).first->second[column % size] = static_cast<std::int32_t>(i);
    }
    code_layout layout{&stored, nullptr, first, count};
    column_order order;
    for (const auto& [block, inputs] : members) {
        layout.blocks.push_back({0, block});
        order.insert(order.end(), inputs.begin(), inputs.end());
    }
    layout.order = std::make_shared<const column_order>(std::move(order));
    return layout;
}

/// The same for any source, of the dtype `stored`. Nothing if its rows serve as they are, or cannot be kept.
inline std::optional<code_layout> exact_layout(const parameter_source& source, const dtype_entry& stored,
                                               std::size_t first, std::size_t count, dtype_table dtypes) {
    if (source.transposed || source.edit) return std::nullopt;
    if (source.pieces) return source.stored_column ? std::nullopt : exact_layout(*source.pieces, first, count, dtypes);
    const dtype_entry* own = find_dtype(dtypes, stored.name);
    if (own == nullptr || (!source.stored_column && !source.assembled)) return std::nullopt;
    const bool is_cut = !own->fits(first) || !own->fits(count);
    if (!is_cut && moves_whole_blocks(source, source.tensor.shape.back(), own->block_values)) return std::nullopt;
    return covering_blocks(source, *own, first, count);
}

}  // namespace weft::detail::inline WEFT_ISA
