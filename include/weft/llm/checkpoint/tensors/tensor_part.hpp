// Which values of a stored tensor are one parameter's, and a source that reads only those.
#pragma once

#include <weft/llm/checkpoint/tensors/piece_reader.hpp>
#include <weft/nn/tensor_name.hpp>

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The shape of the tensor that holds a parameter of the shape `own`.
inline std::vector<std::size_t> shape_in_file(const nn::stored_form& form, std::vector<std::size_t> own) {
    if (!form.shape.empty()) return form.shape;
    if (form.all_rows > 0) own.front() = form.all_rows / std::max<std::size_t>(form.stack, 1);
    if (form.all_columns > 0 && own.size() > 1) own.back() = form.all_columns;
    if (form.transposed) std::reverse(own.begin(), own.end());
    if (form.stack > 0) own.insert(own.begin(), form.stack);
    return own;
}

/// Some evenly spaced indices out of `all`.
struct index_run {
    std::size_t first, count, step, all;

    [[nodiscard]] std::size_t operator[](std::size_t i) const { return first + i * step; }
    [[nodiscard]] bool is_all() const { return count == all; }
    [[nodiscard]] bool fits() const { return count > 0 && step > 0 && (*this)[count - 1] < all; }
    /// Whether they are whole groups of `size`, none of which crosses a multiple of `tile`.
    [[nodiscard]] bool stays_within(std::size_t size, std::size_t tile) const {
        if (count % size != 0) return false;
        for (std::size_t i = 0; i < count; i += size)
            if ((*this)[i] / tile != (*this)[i + size - 1] / tile) return false;
        return true;
    }
};

/// A parameter's place in its tensor, seen as a stack of matrices. These rows and columns are the file's. A vector is
/// one column.
struct tensor_part {
    std::size_t matrix;
    index_run rows, columns;  // within that matrix

    /// A row of the part, counted through the whole stack.
    [[nodiscard]] std::size_t row(std::size_t i) const { return matrix * rows.all + rows[i]; }
    /// Whether its values lie end to end.
    [[nodiscard]] bool is_contiguous() const { return columns.is_all() && (rows.step == 1 || rows.count == 1); }
};

inline bool is_part(const nn::stored_form& form) { return form.all_rows > 0 || form.all_columns > 0; }

/// Throws shape_error if the form places the parameter outside its tensor.
inline tensor_part part_of(const nn::stored_form& form, std::span<const std::size_t> own) {
    const std::size_t height = own.empty() ? 1 : own.front();
    const std::size_t width = element_count(own) / height;
    tensor_part part{0, {0, height, 1, height}, {0, width, 1, width}};
    if (form.all_rows > 0) {
        const std::size_t each = std::max<std::size_t>(form.all_rows / std::max<std::size_t>(form.stack, 1), 1);
        part.matrix = form.first_row / each;
        part.rows = {form.first_row % each, height, form.row_step, each};
    }
    if (form.all_columns > 0 && own.size() > 1)
        part.columns = {form.first_column, width, form.column_step, form.all_columns};
    if (!part.rows.fits() || !part.columns.fits() || part.matrix >= std::max<std::size_t>(form.stack, 1))
        fail<shape_error>(tensor_field(form.name), " has no ", own, " values from row ", form.first_row, " and column ",
                          form.first_column);
    if (form.transposed) std::swap(part.rows, part.columns);
    return part;
}

/// The tensor with only the bytes from the part's first row to its last.
inline stored_tensor narrowed(stored_tensor tensor, const tensor_part& part, std::size_t row_bytes) {
    const std::size_t rows = part.row(part.rows.count - 1) + 1 - part.row(0);
    tensor.bytes = tensor.bytes.subspan(part.row(0) * row_bytes, rows * row_bytes);
    return tensor;
}

/// Copies items of `size` bytes, which are `stride` bytes apart, end to end into `to`.
inline void gather_items(const std::byte* from, std::size_t stride, std::size_t size, std::span<std::byte> to) {
    const auto gather = [&](auto bytes) {
        for (std::size_t i = 0; i < to.size() / bytes; ++i) std::memcpy(&to[i * bytes], from + i * stride, bytes);
    };
    if (stride == size)
        std::memcpy(to.data(), from, to.size());
    else if (size == 1)
        gather(std::integral_constant<std::size_t, 1>{});
    else if (size == 2)
        gather(std::integral_constant<std::size_t, 2>{});
    else
        gather(size);
}

[[noreturn]] inline void refuse_cut_blocks(const stored_tensor& tensor) {
    fail<unsupported_error>(tensor.path(), ": ", tensor_field(tensor.name), " is quantised across its parts");
}

/// A source that stands for a part, or its transpose, in `dtype`. The first of the tensors gives its name.
inline parameter_source source_of(assembled_matrix matrix, std::string_view dtype, const tensor_part& part,
                                  bool transposed) {
    parameter_source source{matrix.tensors.front()};
    source.tensor.dtype = dtype;
    source.tensor.shape = {part.rows.count, part.columns.count};
    if (transposed) std::swap(source.tensor.shape[0], source.tensor.shape[1]);
    source.assembled = std::make_shared<const assembled_matrix>(std::move(matrix));
    return source;
}

/// Part of a plain tensor. Where it can, it undoes `transposed` as it reads, which needs no copy of the whole.
inline parameter_source source_of(const stored_tensor& whole, const tensor_part& part, bool transposed) {
    const stored_dtype& type = *find_stored_dtype(&stored_dtype::name, whole.dtype);
    const std::size_t size = type.block_size;
    const std::size_t bytes = type.block_bytes;
    const bool turns = transposed && size == 1;
    if (part.is_contiguous() && !turns) {
        const std::size_t first = part.row(0) * part.columns.all;
        const std::size_t count = part.rows.count * part.columns.all;
        if (first % size != 0 || count % size != 0) refuse_cut_blocks(whole);
        parameter_source source{.tensor = whole, .transposed = transposed};
        source.tensor.bytes = whole.bytes.subspan(first / size * bytes, count / size * bytes);
        source.tensor.shape = {part.rows.count, part.columns.count};
        return source;
    }
    const index_run& columns = part.columns;
    if (size > 1 && (columns.step > 1 || columns.first % size + columns.count % size + columns.all % size > 0))
        refuse_cut_blocks(whole);
    const std::size_t row_bytes = columns.all / size * bytes;
    const stored_tensor own = narrowed(whole, part, row_bytes);
    const std::byte* start = own.bytes.data() + columns.first / size * bytes;
    const std::size_t down = turns ? columns.step * bytes : part.rows.step * row_bytes;
    const std::size_t across = turns ? part.rows.step * row_bytes : columns.step * bytes;
    const auto read = [=](std::size_t row, std::size_t first_block, std::span<std::byte> blocks) {
        gather_items(start + row * down + first_block * across, across, bytes, blocks);
    };
    parameter_source source = source_of({{own}, read}, whole.dtype, part, turns);
    source.transposed = transposed && !turns;
    return source;
}

/// Some of the outputs of a matrix that is one piece.
inline parameter_source source_of(pieced_matrix matrix, const tensor_part& part, bool transposed) {
    matrix_piece& piece = matrix.pieces.front();
    if (!part.is_contiguous()) refuse_cut_blocks(piece.values);
    piece.first_output = part.row(0);
    piece.rows = part.rows.count;
    matrix.rows = part.rows.count;
    parameter_source source = source_of(std::move(matrix));
    source.transposed = transposed;
    if (transposed) source.tensor.dtype = dtype_name<f32>;  // its groups would run down the columns
    return source;
}

}  // namespace weft::detail::inline WEFT_ISA
