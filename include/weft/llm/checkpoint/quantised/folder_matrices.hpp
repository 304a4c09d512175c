// Tells from the names and dtypes of a folder's tensors how it has quantised a matrix.
#pragma once

#include <weft/llm/checkpoint/quantised/compressed_integers.hpp>
#include <weft/llm/checkpoint/quantised/fp4_matrix.hpp>
#include <weft/llm/checkpoint/quantised/fp8_matrix.hpp>
#include <weft/llm/checkpoint/tensors/packed_checkpoint.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace weft::detail::inline WEFT_ISA {

/// The checkpoint must outlive it. Its functions throw file_error for tensors that do not fit each other.
class folder_matrices {
public:
    /// What follows a matrix's name in that of its codes. Heretic saves gpt-oss with the last.
    static constexpr std::array<std::string_view, 3> endings{"_packed", "_blocks", "_blocks_blocks"};

    folder_matrices(const checkpoint& file, bool by_config)
        : file_(file.tensors),
          packed_(by_config ? packed_settings_of(file) : std::nullopt),
          scales_(by_config ? scale_settings_of(file) : scale_settings{}) {}

    [[nodiscard]] bool is_packed() const { return packed_.has_value(); }

    /// GPTQ's or AWQ's matrix, if the settings are theirs.
    [[nodiscard]] std::optional<stored_matrix> from_qweight(const stored_tensor& codes) const {
        if (!packed_) return std::nullopt;
        const pieced_matrix matrix = *find_packed_matrix(file_, without(codes.name, "qweight") + "weight", *packed_);
        return of_pieces(matrix, {matrix.rows, matrix.columns});
    }

    /// The matrix whose codes have one of `endings`.
    [[nodiscard]] stored_matrix from_codes(const stored_tensor& codes) const {
        if (codes.name.ends_with("_blocks")) return from_blocks(codes);
        const std::string name = without(codes.name, "_packed");
        return codes.dtype == "u8" ? four_bit_floats(name, codes) : integers(name, codes);
    }

    /// The matrix whose codes have its own name, if it has scales.
    [[nodiscard]] std::optional<stored_matrix> from_weight(const stored_tensor& codes) const {
        if (codes.dtype == dtype_name<f8_e4m3>) return eight_bit_floats(codes);
        if ((codes.dtype != "u8" && codes.dtype != "i8") || file_.find(codes.name + "_scale") == nullptr)
            return std::nullopt;
        return codes.dtype == "u8" ? four_bit_floats(codes.name, codes) : integers(codes.name, codes);
    }

private:
    static std::string without(const std::string& name, std::string_view ending) {
        return name.substr(0, name.size() - ending.size());
    }

    static stored_matrix of_pieces(const pieced_matrix& matrix, std::vector<std::size_t> shape) {
        stored_tensor whole = with_shape(matrix.pieces.front().values, std::move(shape));
        whole.name += ", once unpacked,";
        return {whole,
                [matrix](const tensor_part& part, bool transposed) { return source_of(matrix, part, transposed); }};
    }

    [[nodiscard]] stored_matrix integers(const std::string& name, const stored_tensor& codes) const {
        const pieced_matrix matrix = compressed_matrix(file_, name, codes, scales_);
        std::vector<std::size_t> shape = codes.shape;
        shape.back() = matrix.columns;
        return of_pieces(matrix, std::move(shape));
    }

    /// gpt-oss has an axis for the 16 bytes of each block.
    [[nodiscard]] stored_matrix from_blocks(const stored_tensor& blocks) const {
        std::vector<std::size_t> shape = blocks.shape;
        if (blocks.dtype != "u8" || shape.size() < 3 || shape.back() != 16)
            refuse_tensor(blocks, "must be of u8, with 16 bytes along its last axis");
        shape.pop_back();
        shape.back() *= 16;
        const stored_tensor& scales = file_.at(without(blocks.name, "_blocks") + "_scales");
        return fp4_matrix::open(with_shape(blocks, std::move(shape)), scales, std::nullopt);
    }

    [[nodiscard]] stored_matrix four_bit_floats(const std::string& name, const stored_tensor& codes) const {
        const stored_tensor& scales = file_.at(name + "_scale");
        std::optional<matrix_factors> factors;
        if (const stored_tensor* divisors = file_.find(name + "_global_scale"))
            factors = {*divisors, true};
        else if (scales.dtype == dtype_name<f8_e4m3>)
            factors = {file_.at(name + "_scale_2"), false};
        return fp4_matrix::open(codes, scales, factors);
    }

    [[nodiscard]] std::optional<stored_matrix> eight_bit_floats(const stored_tensor& codes) const {
        const std::string module = codes.name.substr(0, codes.name.rfind('.') + 1);
        for (const std::string& name : {codes.name + "_scale_inv", codes.name + "_scale", module + "qscale_weight"})
            if (const stored_tensor* scales = file_.find(name)) return fp8_matrix::open(codes, *scales, scales_);
        if (!scales_.declared) return std::nullopt;
        fail<file_error>(file_.path(), ": ", tensor_field(codes.name), " is of FP8, but has no ",
                         printable(codes.name + "_scale_inv"), " or ", printable(codes.name + "_scale"));
    }

    const tensor_file& file_;
    std::optional<packed_settings> packed_;
    scale_settings scales_;
};

}  // namespace weft::detail::inline WEFT_ISA
