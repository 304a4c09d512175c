// Matrices of 8-bit floats, with a scale for the whole, for each row, or for each tile of rows and columns.
#pragma once

#include <weft/dtype/small_floats/scaled_fp8.hpp>
#include <weft/llm/checkpoint/quantised/folder_settings.hpp>
#include <weft/llm/checkpoint/quantised/stored_matrix.hpp>

#include <memory>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

class fp8_matrix {
public:
    /// Throws file_error unless the scales fit the codes.
    fp8_matrix(const stored_tensor& codes, const stored_tensor& scales, const scale_settings& settings)
        : codes_(codes), scales_(scales) {
        check_codes(codes);
        if (!has_floats(scales) && !has_exponents(scales)) refuse_tensor(scales, "must hold floats or exponents");
        const std::size_t rank = codes.shape.size();
        std::vector<std::size_t> grid = scales.shape;
        if (grid.size() == 4 && grid[1] == 1 && grid[3] == 1) grid = {grid[0], grid[2]};  // ModelOpt's, to broadcast
        if (grid.size() < rank || element_count(grid) == 1) grid.resize(rank, 1);
        rows_ = codes.shape[rank - 2];
        columns_ = codes.shape[rank - 1];
        down_ = grid[rank - 2];
        across_ = grid[rank - 1];
        stacked_ = rank == 3 && grid[0] != 1;
        height_ = values_per_scale(rows_, down_, settings.heights).value_or(0);
        width_ = values_per_scale(columns_, across_, settings.widths).value_or(0);
        if (grid.size() != rank || height_ == 0 || width_ == 0 || (stacked_ && grid[0] != codes.shape[0]))
            refuse_tensor(scales, message("its scales must tile ", codes.shape, " as the settings say"));
    }

    static stored_matrix open(const stored_tensor& codes, const stored_tensor& scales, const scale_settings& settings) {
        const auto matrix = std::make_shared<const fp8_matrix>(codes, scales, settings);
        return {codes, [matrix](const tensor_part& part, bool transposed) { return source(matrix, part, transposed); }};
    }

private:
    /// The blocks of the first dtype whose groups each lie within a tile.
    static parameter_source source(const std::shared_ptr<const fp8_matrix>& matrix, const tensor_part& part,
                                   bool transposed) {
        std::vector<stored_tensor> tensors{narrowed(matrix->codes_, part, matrix->columns_), matrix->scales_};
        const index_run& along = transposed ? part.rows : part.columns;
        const std::size_t tile = transposed ? matrix->height_ : matrix->width_;
        const bool by_row = along.count % 32 == 0 && along.stays_within(along.count, tile);
        const std::size_t group = !by_row && along.stays_within(128, tile) ? 128 : 32;
        if (!along.stays_within(group, tile))
            return floats_of(std::move(tensors), part, transposed,
                             [matrix](std::size_t row, std::size_t column) { return matrix->value(row, column); });
        const auto read = [=](std::size_t row, std::size_t first_block, std::span<std::byte> blocks) {
            matrix->read(part, transposed, row, first_block * group, group, blocks);
        };
        assembled_matrix rows{std::move(tensors), read};
        if (matrix->down_ == 1 && matrix->across_ == 1) rows.factor = matrix->scale(part.row(0), 0);
        const std::string_view dtype = by_row        ? dtype_name<fp8_scaled>
                                       : group == 32 ? dtype_name<fp8_g32>
                                                     : dtype_name<fp8_g128>;
        return source_of(std::move(rows), dtype, part, transposed);
    }

    /// Each block is a float and then `group` codes.
    void read(const tensor_part& part, bool transposed, std::size_t own_row, std::size_t first, std::size_t group,
              std::span<std::byte> blocks) const {
        const std::size_t stride = transposed ? part.rows.step * columns_ : part.columns.step;
        for (std::size_t at = 0; at < blocks.size(); at += sizeof(float) + group, first += group) {
            const std::size_t row = part.row(transposed ? first : own_row);
            const std::size_t column = part.columns[transposed ? own_row : first];
            const bool shares_scale = at > 0 && (transposed ? down_ : across_) == 1;
            write_bytes(&blocks[at], shares_scale ? read_bytes<float>(blocks.data()) : scale(row, column));
            gather_items(&codes_.bytes[row * columns_ + column], stride, 1, blocks.subspan(at + sizeof(float), group));
        }
    }

    [[nodiscard]] float scale(std::size_t row, std::size_t column) const {
        const std::size_t matrix = stacked_ ? row / rows_ : 0;
        return scale_at(scales_, (matrix * down_ + row % rows_ / height_) * across_ + column / width_);
    }
    [[nodiscard]] float value(std::size_t row, std::size_t column) const {
        return scale(row, column) * read_bytes<f8_e4m3>(&codes_.bytes[row * columns_ + column]);
    }

    stored_tensor codes_, scales_;
    std::size_t rows_ = 0, columns_ = 0;  // of each matrix
    std::size_t down_ = 0, across_ = 0;   // its tiles
    std::size_t height_ = 0, width_ = 0;  // of a tile
    bool stacked_ = false;                // each matrix has its own scales
};

}  // namespace weft::detail::inline WEFT_ISA
