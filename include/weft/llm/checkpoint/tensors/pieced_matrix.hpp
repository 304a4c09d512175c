// A matrix that a checkpoint holds as packed integer codes, or with its inputs first, perhaps in a piece for each rank.
#pragma once

#include <weft/cpu/matmul/panel_layout.hpp>
#include <weft/dtype/bf16.hpp>
#include <weft/dtype/grouped_int.hpp>
#include <weft/io/tensor_file.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

namespace weft::detail {

/// Words of 32 bits hold 32 / bits codes, from their lowest bits up.
enum class packing {
    none,        // floats, [inputs, outputs]
    gptq,        // a word holds consecutive inputs; zeros are codes less 1, and a word holds consecutive outputs'
    gptqmodel,   // the same, but the 1s were taken from a whole word at once, so a zero of 0 borrowed from the next
    gptq_v2,     // as gptq, with the zeros as they are
    awq,         // words of codes and of zeros both hold 8 outputs, in the order 0, 2, 4, 6, 1, 3, 5, 7
    turbomind,   // codes as in gptq; a zero is an f16, which is taken from the scaled code
    compressed,  // [outputs, inputs], and so are the scales; words hold a row's codes, or else those are int8
};

/// Value `index` of a tensor of f32, f16 or bf16.
inline float stored_float(const stored_tensor& tensor, std::size_t index) {
    if (tensor.dtype == "f16") return read_bytes<f16>(&tensor.bytes[2 * index]);
    if (tensor.dtype == "bf16") return read_bytes<bf16>(&tensor.bytes[2 * index]);
    return read_bytes<float>(&tensor.bytes[4 * index]);
}

/// Some whole rows, or some whole columns, of the matrix. Its tensors' dtypes and shapes must have been checked.
struct matrix_piece {
    stored_tensor values;
    std::size_t first_row, rows, first_column, columns;
    std::size_t outputs, first_output = 0;           // that the tensors hold, and the one that is `first_row`
    std::optional<stored_tensor> scales{}, zeros{};  // [group, output]
    std::optional<stored_tensor> groups{};           // each input's, as i32
    std::size_t group_size = columns;                // without `groups`

    [[nodiscard]] std::size_t group_of(std::size_t input) const {
        return groups ? read_bytes<std::uint32_t>(&groups->bytes[4 * input]) : input / group_size;
    }
};

/// The weights of a row that share a scale: a group of the piece that starts at a column.
struct weight_group {
    std::size_t first_column, index;

    auto operator<=>(const weight_group&) const = default;
};

struct pieced_matrix {
    std::size_t rows, columns;
    packing packed;
    std::size_t bits;                  // of a code, or of a float
    std::vector<matrix_piece> pieces;  // in order

    /// Calls visit(tensor) for all that it is made from.
    void for_each_tensor(const auto& visit) const {
        for (const matrix_piece& piece : pieces) {
            visit(piece.values);
            for (const auto* part : {&piece.scales, &piece.zeros, &piece.groups})
                if (*part) visit(**part);
        }
    }

    [[nodiscard]] const matrix_piece& piece_at(std::size_t row, std::size_t column) const {
        return *std::ranges::find_if(pieces, [&](const matrix_piece& one) {
            return row < one.first_row + one.rows && column < one.first_column + one.columns;
        });
    }

    /// Whether `count` columns from `first` are whole blocks of `size` that each lie within a group, as far as sizes
    /// alone show it.
    [[nodiscard]] bool has_whole_blocks(std::size_t first, std::size_t count, std::size_t size) const {
        const matrix_piece& piece = pieces.front();
        return pieces.size() == 1 && !piece.groups && piece.group_size % size + first % size + count % size == 0;
    }

    /// Whether its values are those of q4_0: 4-bit codes around 8.
    [[nodiscard]] bool is_centred() const {
        return packed == packing::compressed && bits == 4 && !pieces.front().zeros;
    }

    /// Whether these columns are its blocks too.
    [[nodiscard]] bool is_q4_0(std::size_t first, std::size_t count) const {
        return is_centred() && has_whole_blocks(first, count, 32);
    }

    /// The group of each of `count` columns from `first`.
    [[nodiscard]] std::vector<weight_group> groups_of(std::size_t first, std::size_t count) const {
        std::vector<weight_group> groups(count);
        for (const matrix_piece& piece : pieces) {
            const std::size_t end = std::min(first + count, piece.first_column + piece.columns);
            for (std::size_t column = std::max(first, piece.first_column); piece.first_row == 0 && column < end;
                 ++column)
                groups[column - first] = {piece.first_column, piece.group_of(column - piece.first_column)};
        }
        return groups;
    }

    /// Throws file_error unless the scale and the zero are finite.
    [[nodiscard]] scale_and_zero scale_of(std::size_t row, const weight_group& group) const {
        const matrix_piece& piece = piece_at(row, group.first_column);
        const std::size_t output = piece.first_output + row - piece.first_row;
        const bool by_rows = packed == packing::compressed;
        const std::size_t index =
            by_rows ? place_by_rows(piece, output, group.index) : group.index * piece.outputs + output;
        const auto finite = [&](const stored_tensor& tensor) {
            const float value = stored_float(tensor, index);
            if (!std::isfinite(value))
                fail<file_error>(tensor.path(), ": ", tensor_field(tensor.name),
                                 " holds a NaN or an infinity, for output ", output);
            return value;
        };
        const float scale = finite(*piece.scales);
        if (by_rows && std::abs(scale) > most_half)
            fail<file_error>(piece.scales->path(), ": ", tensor_field(piece.scales->name), " holds ", scale,
                             ", which is too large for a scale");
        if (by_rows) return {scale, scale, zero_by_rows(piece, output, group.index)};
        if (packed == packing::turbomind) return {scale, finite(*piece.zeros), 1};
        const std::size_t bit = (group.index * piece.outputs + place_among_outputs(output)) * bits;
        const std::uint32_t mask = (1U << bits) - 1;
        auto word = read_bytes<std::uint32_t>(&piece.zeros->bytes[bit / 32 * 4]);
        if (packed == packing::gptqmodel) word += ~0U / mask;  // 1 in every field
        // An all-ones field in `gptq` is what a zero of 0 wraps round to.
        return {scale, scale, static_cast<int>(((word >> bit % 32) + (packed == packing::gptq ? 1 : 0)) & mask)};
    }

    /// Where an output's field is in a row of words that hold outputs.
    [[nodiscard]] std::size_t place_among_outputs(std::size_t output) const {
        return packed == packing::awq ? output / 8 * 8 + output % 2 * 4 + output % 8 / 2 : output;
    }

    /// Whether every scale is an f16 in value. The bf16 scales of compressed-tensors are taken to be, which spares
    /// reading them all: only one below 2^-17 is not, and it moves by at most 2^-25.
    [[nodiscard]] bool has_half_scales() const {
        for (const matrix_piece& piece : pieces) {
            const stored_tensor& scales = *piece.scales;
            if (scales.dtype == "f16" || (scales.dtype == "bf16" && packed == packing::compressed)) continue;
            for (std::size_t i = 0; i < scales.bytes.size() / (scales.dtype == "f32" ? 4 : 2); ++i)
                if (const float scale = stored_float(scales, i); float{f16(scale)} != scale) return false;
        }
        return true;
    }

private:
    static constexpr float most_half = 65504;

    static std::size_t place_by_rows(const matrix_piece& piece, std::size_t output, std::size_t group) {
        const stored_tensor& scales = *piece.scales;
        const bool is_one = scales.bytes.size() == (scales.dtype == "f32" ? 4 : 2);
        return is_one ? 0 : output * scales.shape.back() + group;
    }

    [[nodiscard]] int zero_by_rows(const matrix_piece& piece, std::size_t output, std::size_t group) const {
        const int middle = 1 << (bits - 1);
        if (!piece.zeros) return middle;
        const stored_tensor& zeros = *piece.zeros;
        if (zeros.dtype == "i8") {
            const int zero = middle + read_bytes<std::int8_t>(&zeros.bytes[place_by_rows(piece, output, group)]);
            if (zero < 0 || zero >= 2 * middle)
                fail<file_error>(zeros.path(), ": ", tensor_field(zeros.name), " holds more than ", bits, " bits");
            return zero;
        }
        const std::size_t bit = place_by_rows(piece, output, 0) / piece.scales->shape.back() * bits;
        const auto word = read_bytes<std::uint32_t>(&zeros.bytes[(bit / 32 * zeros.shape.back() + group) * 4]);
        return static_cast<int>(word >> bit % 32 & ((1U << bits) - 1));
    }
};

}  // namespace weft::detail
