// Reads one stored tensor as a parameter's rows, in any dtype, and releases the file's pages behind it.
#pragma once

#include <weft/llm/checkpoint/tensors/dtype_table.hpp>
#include <weft/llm/checkpoint/tensors/parameter_source.hpp>
#include <weft/llm/checkpoint/tensors/piece_reader.hpp>

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// How to decode a tensor: by a dtype of `extra`, or else a built-in one. Throws unsupported_error if there is none.
inline const dtype_entry& stored_dtype_entry(const stored_tensor& tensor, dtype_table extra = {}) {
    const dtype_table built_in = dtype_table_of<false>(default_dtypes{});
    for (const dtype_table table : {extra, built_in})
        if (const dtype_entry* entry = find_dtype(table, tensor.dtype)) return *entry;
    fail<unsupported_error>(tensor.path(), ": ", tensor_field(tensor.name), " has the dtype ", tensor.dtype,
                            ", but weights must be one of ", dtype_names(built_in));
}

/// All of a tensor's values, in row-major order.
inline std::vector<float> stored_floats(const stored_tensor& tensor, const dtype_entry& type) {
    std::vector<float> values(tensor.bytes.size() / type.block_bytes * type.block_values);
    type.decode(tensor.bytes, values);
    return values;
}

/// The source's shape must have been checked. Several threads may read at once.
class tensor_reader {
public:
    tensor_reader(const parameter_source& source, const dtype_entry& stored, std::size_t rows, std::size_t columns)
        : source_(source), type_(&stored), bytes_(source.tensor.bytes), rows_(rows), columns_(columns) {
        if (source.pieces) {
            pieces_.emplace(*source.pieces);
            if (source.pieces->packed != packing::none) type_ = &f32_entry();
            return;
        }
        if (source.edit || source.transposed || !stored.fits(columns)) make_copy();
        row_bytes_ = columns / type_->block_values * type_->block_bytes;
    }
    tensor_reader(const tensor_reader&) = delete;
    tensor_reader& operator=(const tensor_reader&) = delete;
    ~tensor_reader() { source_.tensor.release(); }

    /// Fills `blocks` of `to` from one row, starting at `first_column`, which must be where one of them starts. Throws
    /// file_error for a value that is not finite, and value_error for one that `to` cannot hold.
    void read(std::size_t row, const dtype_entry& to, std::span<std::byte> blocks, std::size_t first_column = 0) const {
        const std::size_t stored_row = source_.stored_row ? source_.stored_row(row) : row;
        if (stored_row >= rows_) refuse<shape_error>("has ", rows_, " rows, but row ", stored_row, " is asked for");
        const std::size_t count = blocks.size() / to.block_bytes * to.block_values;
        if (pieces_) return read_pieces(stored_row, first_column, count, to, blocks);
        const std::size_t first_block = first_column / type_->block_values;
        const std::size_t end_block = divide_up(first_column + count, type_->block_values);
        const auto stored = bytes_.subspan(stored_row * row_bytes_ + first_block * type_->block_bytes,
                                           (end_block - first_block) * type_->block_bytes);
        if (!type_->finite(stored)) refuse<file_error>("holds a NaN or an infinity, in row ", stored_row);
        if (type_->name == to.name)
            std::memcpy(blocks.data(), stored.data(), stored.size());
        else
            convert(stored, first_column % type_->block_values, count, to, blocks);
        release_before(row);
    }

private:
    template <class Error, class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<Error>(source_.tensor.path(), ": ", tensor_field(source_.tensor.name), ' ', parts...);
    }

    void read_pieces(std::size_t row, std::size_t first, std::size_t count, const dtype_entry& to,
                     std::span<std::byte> blocks) const {
        const std::vector<std::byte> stored = pieces_->values(row, first, count);
        if (!type_->finite(stored)) {
            std::size_t column = 0;
            while (type_->finite(std::span(stored).subspan(column * type_->block_bytes, type_->block_bytes))) ++column;
            const stored_tensor& tensor = source_.pieces->piece_at(row, first + column).values;
            fail<file_error>(tensor.path(), ": ", tensor_field(tensor.name), " holds a NaN or an infinity");
        }
        if (type_->name == to.name)
            std::memcpy(blocks.data(), stored.data(), stored.size());
        else
            convert(stored, 0, count, to, blocks);
    }

    void make_copy() {
        copy_ = stored_floats(source_.tensor, *type_);
        source_.tensor.release();
        if (source_.edit) source_.edit(copy_);
        if (copy_.size() != rows_ * columns_)
            refuse<file_error>("gives ", copy_.size(), " values, but the model's settings need ", rows_ * columns_);
        if (source_.transposed) {
            const std::vector<float> stored = copy_;
            for (std::size_t row = 0; row < rows_; ++row)
                for (std::size_t column = 0; column < columns_; ++column)
                    copy_[row * columns_ + column] = stored[column * rows_ + row];
        }
        type_ = &f32_entry();
        bytes_ = std::as_bytes(std::span(copy_));
    }

    void convert(std::span<const std::byte> stored, std::size_t skipped, std::size_t count, const dtype_entry& to,
                 std::span<std::byte> blocks) const {
        std::vector<float> values(stored.size() / type_->block_bytes * type_->block_values);
        type_->decode(stored, values);
        try {
            to.encode(std::span(values).subspan(skipped, count), blocks);
        } catch (const value_error& problem) {
            refuse<value_error>("cannot be converted: ", problem.what());
        }
        if (!to.finite(blocks)) refuse<value_error>("holds a value that is too large for ", to.name);
    }

    /// Threads take rows in roughly ascending order, so those a stride back are done. A page that is released too
    /// soon is only read again.
    void release_before(std::size_t row) const {
        constexpr std::size_t stride_bytes = std::size_t{2} << 20;
        const std::size_t stride = stride_bytes / std::max<std::size_t>(row_bytes_, 1) + 1;
        if (copy_.empty() && row > stride && row % stride == 0)
            source_.tensor.release(bytes_.first((row - stride) * row_bytes_));
    }

    const parameter_source& source_;
    const dtype_entry* type_;
    std::span<const std::byte> bytes_;  // the file's, or copy_'s
    std::vector<float> copy_;
    std::optional<piece_reader> pieces_;
    std::size_t rows_, columns_, row_bytes_ = 0;
};

}  // namespace weft::detail::inline WEFT_ISA
