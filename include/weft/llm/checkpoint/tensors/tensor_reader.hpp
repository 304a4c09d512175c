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
        }
        if (copies(source, *type_, columns)) make_copy();
        row_bytes_ = columns / type_->block_values * type_->block_bytes;
        for (std::size_t i = 0; source.stored_column && i < columns; ++i)
            stored_columns_.push_back(source.stored_column(i));
        if (std::ranges::any_of(stored_columns_, [&](std::size_t column) { return column >= columns; }))
            refuse<shape_error>("has ", columns, " columns, but a later one is asked for");
        moves_blocks_ = moves_whole_blocks(source, columns, type_->block_values);
    }
    tensor_reader(const tensor_reader&) = delete;
    tensor_reader& operator=(const tensor_reader&) = delete;
    ~tensor_reader() { release(); }

    /// Whether a reader starts by decoding the whole tensor.
    static bool copies(const parameter_source& source, const dtype_entry& type, std::size_t columns) {
        const bool other_width = (source.pieces || source.assembled) && source.tensor.shape.back() != columns;
        return source.edit || source.transposed || !type.fits(columns) || other_width;
    }

    /// Fills `blocks` of `to` from one row, starting at `first_column`, which must be where one of them starts. Throws
    /// file_error for a value that is not finite, and value_error for one that `to` cannot hold.
    void read(std::size_t row, const dtype_entry& to, std::span<std::byte> blocks, std::size_t first_column = 0) const {
        const std::size_t from = stored_row(row);
        const std::size_t size = type_->block_values;
        const std::size_t count = blocks.size() / to.block_bytes * to.block_values;
        if (is_indirect() && pieces_ && to.name == dtype_name<q4_0> && source_.pieces->is_q4_0(0, columns_)) {
            read_centred(from, first_column, to, blocks);
        } else if (!moves_blocks_) {
            read_scattered(from, first_column, count, to, blocks);
        } else if (type_->name == to.name) {
            read_own_blocks(from, first_column / size, blocks);
        } else {
            std::vector<std::byte> stored(divide_up(first_column % size + count, size) * type_->block_bytes);
            read_own_blocks(from, first_column / size, stored);
            const std::vector<float> values = decoded(stored);
            convert(std::span(values).subspan(first_column % size, count), to, blocks);
        }
        release_before(row);
    }

    /// Fills `blocks` with a row as `exact_layout` has laid it out.
    void read_blocks(std::size_t row, const code_layout& layout, std::span<std::byte> blocks) const {
        const std::size_t from = stored_row(row);
        if (pieces_) return pieces_->read_blocks(from, layout, blocks);
        for (std::size_t b = 0; b < layout.blocks.size(); ++b)
            fetch(from, layout.blocks[b].index, blocks.subspan(b * type_->block_bytes, type_->block_bytes));
        release_before(row);
    }

    /// Stops the file's pages counting as this process's memory. They stay readable.
    void release() const {
        source_.tensor.release();
        if (source_.pieces) source_.pieces->for_each_tensor([](const stored_tensor& tensor) { tensor.release(); });
        if (source_.assembled)
            for (const stored_tensor& tensor : source_.assembled->tensors) tensor.release();
    }

private:
    template <class Error, class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<Error>(source_.tensor.path(), ": ", tensor_field(source_.tensor.name), ' ', parts...);
    }

    [[nodiscard]] bool is_indirect() const { return copy_.empty() && (pieces_ || source_.assembled); }

    [[nodiscard]] std::size_t stored_row(std::size_t row) const {
        const std::size_t stored = source_.stored_row ? source_.stored_row(row) : row;
        if (stored >= rows_) refuse<shape_error>("has ", rows_, " rows, but row ", stored, " is asked for");
        return stored;
    }

    /// Some blocks of a stored row, in the file's order.
    void fetch(std::size_t row, std::size_t first_block, std::span<std::byte> blocks) const {
        if (is_indirect() && pieces_) return fetch_pieces(row, first_block, blocks);
        if (is_indirect())
            source_.assembled->read(row, first_block, blocks);
        else
            std::memcpy(blocks.data(), &bytes_[row * row_bytes_ + first_block * type_->block_bytes], blocks.size());
        if (!type_->finite(blocks)) refuse<file_error>("holds a NaN or an infinity, in row ", row);
    }

    void fetch_pieces(std::size_t row, std::size_t first, std::span<std::byte> floats) const {
        const std::size_t size = type_->block_bytes;
        std::ranges::copy(pieces_->values(row, first, floats.size() / size), floats.begin());
        if (type_->finite(floats)) return;
        std::size_t column = 0;
        while (type_->finite(floats.subspan(column * size, size))) ++column;
        const stored_tensor& tensor = source_.pieces->piece_at(row, first + column).values;
        fail<file_error>(tensor.path(), ": ", tensor_field(tensor.name), " holds a NaN or an infinity");
    }

    /// The same in the parameter's order.
    void read_own_blocks(std::size_t row, std::size_t first_block, std::span<std::byte> blocks) const {
        if (stored_columns_.empty()) return fetch(row, first_block, blocks);
        std::vector<std::byte> whole(row_bytes_);
        fetch(row, 0, whole);
        const std::size_t size = type_->block_values;
        const std::size_t bytes = type_->block_bytes;
        for (std::size_t b = 0; b < blocks.size() / bytes; ++b)
            std::memcpy(&blocks[b * bytes], &whole[stored_columns_[(first_block + b) * size] / size * bytes], bytes);
    }

    /// Keeps the codes, which quantising their values again would not.
    void read_centred(std::size_t row, std::size_t first, const dtype_entry& to, std::span<std::byte> blocks) const {
        if (stored_columns_.empty()) return pieces_->read_centred(row, first, blocks);
        if (!moves_whole_blocks(source_, columns_, to.block_values))
            return read_scattered(row, first, blocks.size() / to.block_bytes * to.block_values, to, blocks);
        for (std::size_t at = 0; at < blocks.size(); at += to.block_bytes, first += to.block_values)
            pieces_->read_centred(row, stored_columns_[first], blocks.subspan(at, to.block_bytes));
    }

    void read_scattered(std::size_t row, std::size_t first, std::size_t count, const dtype_entry& to,
                        std::span<std::byte> blocks) const {
        std::vector<std::byte> whole(row_bytes_);
        fetch(row, 0, whole);
        const std::vector<float> stored = decoded(whole);
        std::vector<float> values(count);
        for (std::size_t i = 0; i < count; ++i) values[i] = stored[stored_columns_[first + i]];
        convert(values, to, blocks);
    }

    [[nodiscard]] std::vector<float> decoded(std::span<const std::byte> blocks) const {
        std::vector<float> values(blocks.size() / type_->block_bytes * type_->block_values);
        type_->decode(blocks, values);
        return values;
    }

    /// All the stored values, in the file's order.
    [[nodiscard]] std::vector<float> all_values() const {
        if (!is_indirect()) return decoded(bytes_);
        const std::vector<std::size_t>& shape = source_.tensor.shape;
        const std::size_t rows = element_count(shape) / shape.back();
        const std::size_t bytes = shape.back() / type_->block_values * type_->block_bytes;
        std::vector<std::byte> blocks(rows * bytes);
        for (std::size_t row = 0; row < rows; ++row) fetch(row, 0, std::span(blocks).subspan(row * bytes, bytes));
        return decoded(blocks);
    }

    void make_copy() {
        copy_ = all_values();
        release();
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

    void convert(std::span<const float> values, const dtype_entry& to, std::span<std::byte> blocks) const {
        try {
            to.encode(values, blocks);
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
        if (copy_.empty() && !pieces_ && row > stride && row % stride == 0)
            source_.tensor.release(bytes_.first(std::min(bytes_.size(), (row - stride) * row_bytes_)));
    }

    const parameter_source& source_;
    const dtype_entry* type_;
    std::span<const std::byte> bytes_;  // the file's, or copy_'s
    std::vector<float> copy_;
    std::optional<piece_reader> pieces_;
    std::size_t rows_, columns_, row_bytes_ = 0;
    std::vector<std::size_t> stored_columns_;  // none if they are in order
    bool moves_blocks_ = true;                 // their order keeps every block whole
};

}  // namespace weft::detail::inline WEFT_ISA
