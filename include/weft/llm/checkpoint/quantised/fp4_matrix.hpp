// MXFP4 and NVFP4 as folders hold them: neighbours share a byte, with the first in its low half, and the scales are a
// tensor of their own.
#pragma once

#include <weft/dtype/small_floats/mxfp4.hpp>
#include <weft/dtype/small_floats/nvfp4.hpp>
#include <weft/llm/checkpoint/quantised/stored_matrix.hpp>

#include <memory>
#include <optional>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// NVFP4's factor for a whole matrix.
struct matrix_factors {
    stored_tensor tensor;
    bool divides;  // as in compressed-tensors
};

class fp4_matrix {
public:
    /// The last axis of `codes` is a row's bytes. Throws file_error unless the scales fit them.
    fp4_matrix(stored_tensor codes, const stored_tensor& scales, std::optional<matrix_factors> factors)
        : codes_(std::move(codes)), scales_(scales), factors_(std::move(factors)) {
        check_codes(codes_);
        if (!has_exponents(scales) && scales.dtype != "f8_e4m3") refuse_tensor(scales, "must be of u8 or f8_e4m3");
        group_ = has_exponents(scales) ? 32 : 16;
        columns_ = 2 * codes_.shape.back();
        std::vector<std::size_t> needed = codes_.shape;
        needed.back() = columns_ / group_;
        if (scales.shape != needed || columns_ % group_ != 0)
            refuse_tensor(scales, message("must have a scale for every ", group_ / 2, " bytes of ", codes_.shape));
        if (factors_ && is_mx()) refuse_tensor(factors_->tensor, "MXFP4 has no such factor");
        if (factors_) check_factors(factors_->tensor, codes_);
    }

    static stored_matrix open(const stored_tensor& codes, const stored_tensor& scales,
                              const std::optional<matrix_factors>& factors) {
        const auto matrix = std::make_shared<const fp4_matrix>(codes, scales, factors);
        stored_tensor whole = codes;
        whole.shape.back() *= 2;
        return {whole, [matrix](const tensor_part& part, bool transposed) { return source(matrix, part, transposed); }};
    }

private:
    static parameter_source source(const std::shared_ptr<const fp4_matrix>& matrix, const tensor_part& part,
                                   bool transposed) {
        std::vector<stored_tensor> tensors{narrowed(matrix->codes_, part, matrix->columns_ / 2),
                                           narrowed(matrix->scales_, part, matrix->columns_ / matrix->group_)};
        if (matrix->factors_) tensors.push_back(matrix->factors_->tensor);
        const float factor = matrix->factor(part.row(0));
        const std::size_t size = matrix->is_mx() ? block_size<mxfp4> : block_size<nvfp4>;
        const index_run& columns = part.columns;
        if (transposed || columns.step > 1 || columns.first % matrix->group_ != 0 || columns.count % size != 0)
            return floats_of(std::move(tensors), part, transposed, [=](std::size_t row, std::size_t column) {
                return matrix->value(row * matrix->columns_ + column, factor);
            });
        const auto read = [=](std::size_t row, std::size_t first_block, std::span<std::byte> blocks) {
            const std::size_t first = part.row(row) * matrix->columns_ + part.columns.first + first_block * size;
            if (matrix->is_mx())
                matrix->read_mx(first, blocks);
            else
                matrix->read_nv(first, factor, blocks);
        };
        if (matrix->is_mx()) return source_of({std::move(tensors), read}, dtype_name<mxfp4>, part, false);
        return source_of({std::move(tensors), read, factor}, dtype_name<nvfp4_scaled>, part, false);
    }

    [[nodiscard]] bool is_mx() const { return group_ == 32; }

    [[nodiscard]] float factor(std::size_t row) const {
        if (!factors_) return 1;
        const float stored = factor_of(factors_->tensor, codes_, row);
        if (factors_->divides && !std::isnormal(stored)) refuse_scale(factors_->tensor);
        return factors_->divides ? 1 / stored : stored;
    }

    /// Throws file_error for a NaN, which the dtypes would read as a number, and for a sign, which they would drop.
    [[nodiscard]] std::uint8_t scale_bits(std::size_t group) const {
        const auto bits = std::to_integer<std::uint8_t>(scales_.bytes[group]);
        if (bits >= (is_mx() ? 0xff : 0x7f))
            fail<file_error>(scales_.path(), ": ", tensor_field(scales_.name), " holds a NaN or a negative scale");
        return bits;
    }

    /// `first` counts values from the start of the tensor, here and below.
    void read_mx(std::size_t first, std::span<std::byte> blocks) const {
        for (std::size_t at = 0; at < blocks.size(); at += sizeof(block_t<mxfp4>), first += 32) {
            blocks[at] = std::byte{scale_bits(first / 32)};
            pair_halves<32>(&codes_.bytes[first / 2], &blocks[at + 1]);
        }
    }

    void read_nv(std::size_t first, float factor, std::span<std::byte> blocks) const {
        for (std::size_t at = 0; at < blocks.size(); at += sizeof(block_t<nvfp4_scaled>)) {
            write_bytes(&blocks[at], factor);
            std::byte* own = &blocks[at + sizeof(float)];
            for (std::size_t group = 0; group < 4; ++group, first += 16) {
                own[group] = std::byte{scale_bits(first / 16)};
                pair_halves<16>(&codes_.bytes[first / 2], own + 4 + 8 * group);
            }
        }
    }

    [[nodiscard]] float value(std::size_t index, float factor) const {
        const std::uint8_t bits = scale_bits(index / group_);
        const float scale = is_mx() ? float{halved_e8m0{bits}} : factor * halved_ue4m3{bits};
        const std::size_t code = std::to_integer<std::size_t>(codes_.bytes[index / 2]) >> (index % 2 * 4) & 0xf;
        return scale * static_cast<float>(doubled_e2m1[code]);
    }

    stored_tensor codes_, scales_;
    std::optional<matrix_factors> factors_;
    std::size_t group_ = 0, columns_ = 0;
};

}  // namespace weft::detail::inline WEFT_ISA
