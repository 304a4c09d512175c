// One rank's rows of a matrix, read from a file as blocks of the dtype that the model holds.
#pragma once

#include <weft/llm/checkpoint/tensors/tensor_reader.hpp>
#include <weft/llm/runtime/loading/held_form.hpp>

#include <algorithm>
#include <cstring>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// Where a member's values are, and how it is to hold them. It keeps its file mapped.
struct matrix_origin {
    parameter_source source;
    const dtype_entry* stored;
    held_form form;
    parameter_window window;
    std::vector<std::size_t> shape, whole;

    [[nodiscard]] const dtype_entry& held() const { return form.codes ? *form.codes->dtype : *form.held; }
    [[nodiscard]] std::shared_ptr<const column_order> order() const { return form.codes ? form.codes->order : nullptr; }
    [[nodiscard]] std::size_t stored_columns() const { return form.codes ? form.codes->stored_columns() : shape[1]; }
    [[nodiscard]] std::size_t row_bytes() const { return stored_columns() / held().block_values * held().block_bytes; }
};

/// Several threads may read at once. It releases the file's pages behind it.
class matrix_rows {
public:
    explicit matrix_rows(const matrix_origin& from)
        : form_(from.form), window_(from.window), reader_(from.source, *from.stored, from.whole[0], from.whole[1]) {}

    /// Throws as tensor_reader::read does.
    void read(std::size_t row, std::span<std::byte> blocks) const {
        row += window_.first_row;
        if (window_.silent)
            std::fill(blocks.begin(), blocks.end(), std::byte{});
        else if (form_.codes)
            reader_.read_blocks(row, *form_.codes, blocks);
        else if (form_.held == form_.target)
            reader_.read(row, *form_.target, blocks, window_.first_column);
        else
            read_cut_blocks(row, blocks);
    }

private:
    /// The floats that a row would have in the target's dtype.
    void read_cut_blocks(std::size_t row, std::span<std::byte> floats) const {
        const dtype_entry& type = *form_.target;
        const std::size_t skipped = window_.first_column % type.block_values;
        std::vector<float> values(round_up(skipped + floats.size() / sizeof(float), type.block_values));
        std::vector<std::byte> blocks(values.size() / type.block_values * type.block_bytes);
        reader_.read(row, type, blocks, window_.first_column - skipped);
        type.decode(blocks, values);
        std::memcpy(floats.data(), values.data() + skipped, floats.size());
    }

    const held_form& form_;
    parameter_window window_;
    tensor_reader reader_;
};

}  // namespace weft::detail::inline WEFT_ISA
