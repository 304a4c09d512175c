// A tensor that a conversion writes, and how each of its parameters is arranged in it.
#pragma once

#include <weft/io/tensor_output.hpp>
#include <weft/llm/convert/source.hpp>

#include <cmath>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

using index_map = std::function<std::size_t(std::size_t)>;

/// A parameter, as a format wants it.
struct output_part {
    const source_parameter* parameter;
    bool transposed = false;
    std::function<float(float)> change{};  // applied to each value
    index_map own_row{};                   // the parameter's row, or element, for each of the output's
    index_map own_column{};
    bool as_read = false;                // the values go out as they came in, and not as the parameter has them
    std::optional<tensor_part> place{};  // if its tensor has other parts
    bool unscaled = false;               // its factor is left out, and written apart

    [[nodiscard]] bool is_contiguous() const { return !place || place->is_contiguous(); }
    /// The index in its tensor of its first value.
    [[nodiscard]] std::size_t start() const {
        return place ? place->row(0) * place->columns.all + place->columns.first : 0;
    }
};

/// One parameter, or several in the order of their starts.
struct output_tensor {
    tensor_header header;
    std::vector<output_part> parts;
};

/// The dtype that is left of nvfp4_scaled or fp8_scaled without the factor.
inline std::string_view unscaled_dtype(std::string_view scaled) {
    return scaled == dtype_name<fp8_scaled> ? dtype_name<f8_e4m3> : dtype_name<nvfp4>;
}

/// The same for a source whose assembled matrix has a factor. Only whole rows may be read.
inline parameter_source without_factor(parameter_source source, const dtype_entry& scaled) {
    const auto read = [rows = source.assembled, &scaled](std::size_t row, std::size_t /*first_block*/,
                                                         std::span<std::byte> blocks) {
        std::vector<std::byte> whole(blocks.size() / scaled.held_bytes * scaled.block_bytes);
        rows->read(row, 0, whole);
        gather_items(&whole[sizeof(float)], scaled.block_bytes, scaled.held_bytes, blocks);
    };
    source.assembled = std::make_shared<const assembled_matrix>(assembled_matrix{source.assembled->tensors, read});
    source.tensor.dtype = unscaled_dtype(scaled.name);
    return source;
}

/// A source of the part's parameter, with what the format does to it added.
inline parameter_source rearranged(parameter_source source, const output_part& part) {
    const auto through = [](const index_map& own, const index_map& stored) -> index_map {
        if (!own || !stored) return own ? own : stored;
        return [own, stored](std::size_t i) { return stored(own(i)); };
    };
    source.stored_row = through(part.own_row, source.stored_row);
    source.stored_column = through(part.own_column, source.stored_column);
    if (part.transposed && part.parameter->shape().size() > 1) {
        source.transposed = !source.transposed;
        std::swap(source.stored_row, source.stored_column);
    }
    if (part.unscaled) source = without_factor(std::move(source), *part.parameter->stored);
    if (part.as_read) source.edit = nullptr;
    if (part.change) {
        source.edit = [first = std::move(source.edit), &part](std::vector<float>& values) {
            if (first) first(values);
            for (float& value : values)
                if (std::isfinite(value)) value = part.change(value);  // the reader refuses the others
        };
    }
    return source;
}

/// The dtype in which all the parts can be written without rounding them again, or "".
inline std::string_view copied_dtype(std::span<const output_part> parts) {
    std::string_view dtype;
    for (const output_part& part : parts) {
        const source_parameter& p = *part.parameter;
        const parameter_source source = rearranged(p.source, part);
        const bool is_kept = p.deltas.empty() && !source.transposed && !source.edit &&
                             moves_whole_blocks(source, p.columns, p.stored->block_values);
        if (!is_kept || (!dtype.empty() && dtype != source.tensor.dtype)) return "";
        dtype = source.tensor.dtype;
    }
    return dtype;
}

/// Puts the next blocks of a part in their places in its matrix. `done` counts the blocks so far.
inline void scatter(std::span<const std::byte> blocks, const tensor_part& place, const dtype_entry& type,
                    std::size_t& done, std::span<std::byte> matrix) {
    const std::size_t width = place.columns.count / type.block_values;
    const std::size_t stride = place.columns.all / type.block_values;
    for (std::size_t at = 0; at < blocks.size();) {
        const std::size_t column = done % width;
        const std::size_t left = (blocks.size() - at) / type.block_bytes;
        const std::size_t count = place.columns.step == 1 ? std::min(width - column, left) : 1;
        const std::size_t to = place.rows[done / width] * stride + place.columns[column];
        std::memcpy(&matrix[to * type.block_bytes], &blocks[at], count * type.block_bytes);
        at += count * type.block_bytes;
        done += count;
    }
}

}  // namespace weft::detail::inline WEFT_ISA
