// Reads a pieced matrix row by row: as its floats, or as the blocks of a grouped_int that holds its codes exactly.
#pragma once

#include <weft/llm/checkpoint/tensors/code_layout.hpp>
#include <weft/llm/checkpoint/tensors/nibbles.hpp>
#include <weft/llm/checkpoint/tensors/parameter_source.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The source's tensor has the whole matrix's shape and dtype, for checks and messages, but only the first piece's
/// bytes.
inline parameter_source source_of(pieced_matrix matrix) {
    stored_tensor whole = matrix.pieces.front().values;
    whole.shape = {matrix.rows, matrix.columns};
    if (const auto layout = exact_layout(matrix, 0, matrix.columns, dtype_table_of<false>(default_dtypes{})))
        whole.dtype = layout->dtype->name, whole.name += ", once unpacked,";
    return {.tensor = std::move(whole), .pieces = std::make_shared<const pieced_matrix>(std::move(matrix))};
}

/// Adds the names of the file's tensors that a source reads.
inline void list_tensors(const parameter_source& source, std::set<std::string, std::less<>>& names) {
    names.insert(source.tensor.name);
    if (source.pieces) source.pieces->for_each_tensor([&](const stored_tensor& tensor) { names.insert(tensor.name); });
    if (source.assembled)
        for (const stored_tensor& tensor : source.assembled->tensors) names.insert(tensor.name);
}

/// Several threads may read at once. It does best if each row is read once, and all for the same columns.
class piece_reader {
public:
    explicit piece_reader(const pieced_matrix& matrix)
        : matrix_(matrix), value_bytes_(is_packed() ? 1 : matrix.bits / 8) {}
    piece_reader(const piece_reader&) = delete;
    piece_reader& operator=(const piece_reader&) = delete;

    /// Part of a row: its floats in the dtype that they are stored in, or what its codes stand for in f32.
    [[nodiscard]] std::vector<std::byte> values(std::size_t row, std::size_t first, std::size_t count) const {
        const std::shared_ptr<const std::uint8_t> held = stored_row(row, first, count);
        const std::uint8_t* stored = held.get();
        const auto* bytes = reinterpret_cast<const std::byte*>(stored);
        if (!is_packed()) return {bytes, bytes + count * value_bytes_};
        std::vector<std::byte> floats(count * sizeof(float));
        const std::vector<weight_group> groups = matrix_.groups_of(first, count);
        scale_and_zero group{};
        for (std::size_t i = 0; i < count; ++i) {
            if (i == 0 || groups[i] != groups[i - 1]) group = matrix_.scale_of(row, groups[i]);
            write_bytes(&floats[i * sizeof(float)],
                        static_cast<float>(double{group.scale} * stored[i] - double{group.unit} * group.count));
        }
        return floats;
    }

    /// A row as the blocks of a layout.
    void read_blocks(std::size_t row, const code_layout& layout, std::span<std::byte> blocks) const {
        if (layout.dtype->name == dtype_name<q4_0> && matrix_.is_q4_0(layout.first_column, layout.columns))
            return read_centred(row, layout.first_column, blocks);
        const std::shared_ptr<const std::uint8_t> held = stored_row(row, layout.first_column, layout.columns);
        const std::uint8_t* codes = held.get();
        std::vector<std::uint8_t> sorted(layout.order ? layout.order->size() : 0);
        for (std::size_t j = 0; j < sorted.size(); ++j)
            if (const std::int32_t column = (*layout.order)[j]; column >= 0) sorted[j] = codes[column];
        if (layout.order) codes = sorted.data();
        scale_and_zero group{};
        for (std::size_t b = 0; b < layout.blocks.size(); ++b) {
            if (b == 0 || layout.blocks[b] != layout.blocks[b - 1]) group = matrix_.scale_of(row, layout.blocks[b]);
            layout.write_block(group, codes + b * layout.dtype->block_values, &blocks[b * layout.dtype->block_bytes]);
        }
    }

    /// The same for q4_0, whose blocks need only their nibbles moved.
    void read_centred(std::size_t row, std::size_t first, std::span<std::byte> blocks) const {
        const std::byte* from = start_of(row);
        const std::size_t size = matrix_.pieces.front().group_size;
        for (std::size_t at = 0; at < blocks.size(); at += sizeof(block_t<q4_0>), first += 32) {
            write_bytes(&blocks[at], f16(matrix_.scale_of(row, {0, first / size}).scale));
            pair_halves<32>(from + first / 2, &blocks[at + sizeof(f16)]);
        }
    }

private:
    // A row is mostly a column of the file. So rows are transposed a band at a time, which uses all of each cache line,
    // and a band is kept until all its rows have been read.
    static constexpr std::size_t band_rows = 32;
    struct band {
        std::vector<std::uint8_t> bytes;
        std::mutex filling;
        std::size_t reads = 0;
    };

    [[nodiscard]] bool is_packed() const { return matrix_.packed != packing::none; }

    /// An odd number of cache lines, so that a band's rows do not fight for one set of the cache.
    [[nodiscard]] std::size_t stride_of(std::size_t count) const {
        return (divide_up(count * value_bytes_, 64) | 1) * 64;
    }

    /// A row's codes, one to a byte, or its floats.
    [[nodiscard]] std::shared_ptr<const std::uint8_t> stored_row(std::size_t row, std::size_t first,
                                                                 std::size_t count) const {
        if (matrix_.packed != packing::compressed) {
            const std::shared_ptr<const band> rows = band_of(row, first, count);
            return {rows, &rows->bytes[row % band_rows * stride_of(count)]};
        }
        const std::byte* from = start_of(row);
        const std::size_t skipped = matrix_.bits == 4 ? first % 8 : 0;
        const auto codes = std::make_shared<std::vector<std::uint8_t>>(round_up(skipped + count, 8));
        std::uint8_t* to = codes->data();
        if (matrix_.bits == 4) {
            for (std::size_t i = 0; i < skipped + count; i += 8) {
                const std::uint64_t spread =
                    spread_nibbles(read_bytes<std::uint32_t>(from + (first - skipped + i) / 2));
                std::memcpy(to + i, &spread, sizeof spread);
            }
        } else {
            const std::byte sign{matrix_.pieces.front().values.dtype == "i8" ? std::uint8_t{0x80} : std::uint8_t{0}};
            for (std::size_t i = 0; i < count; ++i) to[i] = std::to_integer<std::uint8_t>(from[first + i] ^ sign);
        }
        return {codes, to + skipped};
    }

    /// Where a row of compressed-tensors' codes is.
    [[nodiscard]] const std::byte* start_of(std::size_t row) const {
        const matrix_piece& piece = matrix_.pieces.front();
        return &piece.values.bytes[(piece.first_output + row) * (piece.values.bytes.size() / piece.outputs)];
    }

    [[nodiscard]] std::shared_ptr<const band> band_of(std::size_t row, std::size_t first, std::size_t count) const {
        std::unique_lock listing(mutex_);
        const auto entry = bands_.try_emplace({row / band_rows, first, count}).first;
        if (!entry->second) entry->second = std::make_shared<band>();
        std::shared_ptr<band> found = entry->second;
        if (++found->reads == std::min(band_rows, matrix_.rows - row / band_rows * band_rows)) bands_.erase(entry);
        listing.unlock();
        const std::lock_guard turn(found->filling);
        if (found->bytes.empty()) {
            found->bytes.resize(band_rows * stride_of(count));
            for (const matrix_piece& piece : matrix_.pieces)
                copy(piece, row - row % band_rows, first, count, found->bytes.data());
        }
        return found;
    }

    /// Copies what a piece has of the band that starts at row `top`.
    void copy(const matrix_piece& piece, std::size_t top, std::size_t first, std::size_t count,
              std::uint8_t* to) const {
        const std::size_t first_row = std::max(top, piece.first_row);
        const std::size_t end_row = std::min(top + band_rows, piece.first_row + piece.rows);
        if (first_row >= end_row) return;
        const std::size_t end = std::min(first + count, piece.first_column + piece.columns);
        const std::size_t output = piece.first_output + first_row - piece.first_row, rows = end_row - first_row;
        const std::size_t bits = matrix_.bits, stride = stride_of(count), mask = (std::size_t{1} << bits) - 1;
        const auto* stored = reinterpret_cast<const std::uint8_t*>(piece.values.bytes.data());
        for (std::size_t column = std::max(first, piece.first_column); column < end; ++column) {
            const std::size_t input = column - piece.first_column;
            std::uint8_t* out = to + (first_row - top) * stride + (column - first) * value_bytes_;
            if (matrix_.packed == packing::awq) {
                const std::uint8_t* from = stored + input * piece.outputs / 2;
                for (std::size_t r = 0; r < rows; ++r) {
                    const std::size_t field = matrix_.place_among_outputs(output + r);
                    out[r * stride] = from[field / 2] >> (field % 2 * 4) & 0xf;
                }
            } else if (is_packed() && input * bits % 32 == 0 && column + 32 / bits <= end) {  // a whole word at once
                const std::byte* from = &piece.values.bytes[(input * bits / 32 * piece.outputs + output) * 4];
                for (std::size_t r = 0; bits == 8 && r < rows; ++r) std::memcpy(out + r * stride, from + 4 * r, 4);
                for (std::size_t r = 0; bits == 4 && r < rows; ++r) {
                    const std::uint64_t codes = spread_nibbles(read_bytes<std::uint32_t>(from + 4 * r));
                    std::memcpy(out + r * stride, &codes, sizeof codes);
                }
                column += 32 / bits - 1;
            } else if (is_packed()) {
                const std::size_t bit = input * bits;
                const std::uint8_t* from = stored + (bit / 32 * piece.outputs + output) * 4 + bit % 32 / 8;
                for (std::size_t r = 0; r < rows; ++r)
                    out[r * stride] = static_cast<std::uint8_t>(std::size_t{from[4 * r]} >> bit % 8 & mask);
            } else {
                const std::uint8_t* from = stored + (input * piece.outputs + output) * bits / 8;
                for (std::size_t r = 0; bits == 16 && r < rows; ++r) std::memcpy(out + r * stride, from + 2 * r, 2);
                for (std::size_t r = 0; bits == 32 && r < rows; ++r) std::memcpy(out + r * stride, from + 4 * r, 4);
            }
        }
    }

    const pieced_matrix& matrix_;
    std::size_t value_bytes_;  // in a band
    mutable std::mutex mutex_;
    mutable std::map<std::array<std::size_t, 3>, std::shared_ptr<band>> bands_;  // by index and columns
};

}  // namespace weft::detail::inline WEFT_ISA
