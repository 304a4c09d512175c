// Turns a tensor that a file holds with any strides into a row-major one.
#pragma once

#include <weft/io/files/input_file.hpp>
#include <weft/io/stored_dtype.hpp>
#include <weft/io/tensor_file.hpp>

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// Where a tensor's elements are in a storage. The offset and the strides count elements.
struct strided_layout {
    std::size_t offset = 0;
    std::vector<std::size_t> shape;
    std::vector<std::size_t> strides;

    /// Whether every element of a tensor that is not empty lies among the first `count`.
    [[nodiscard]] bool fits(std::size_t count) const {
        if (offset >= count) return false;
        std::size_t room = count - 1 - offset;
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            const std::size_t steps = shape[axis] - 1;
            if (steps > 0 && strides[axis] > room / steps) return false;
            room -= steps * strides[axis];
        }
        return true;
    }

    [[nodiscard]] bool is_row_major() const {
        std::size_t dense = 1;
        for (std::size_t axis = shape.size(); axis-- > 0; dense *= shape[axis])
            if (shape[axis] > 1 && strides[axis] != dense) return false;
        return true;
    }

    /// Fills `out` with the elements in row-major order.
    void gather(std::span<const std::byte> storage, std::size_t element_bytes, std::span<std::byte> out) const {
        std::vector<std::size_t> index(shape.size());
        std::size_t from = offset;
        for (std::size_t to = 0; to < out.size(); to += element_bytes) {
            std::memcpy(&out[to], &storage[from * element_bytes], element_bytes);
            for (std::size_t axis = shape.size(); axis-- > 0;) {
                from += strides[axis];
                if (++index[axis] < shape[axis]) break;
                from -= std::exchange(index[axis], 0) * strides[axis];
            }
        }
    }
};

/// The tensor that `layout` picks from `storage`, a range of `file`; its dtype has no blocks. One that is not row-major
/// is copied, and its size is taken from `copy_budget`: a stride of 0 lets a small file claim a huge tensor.
inline stored_tensor read_strided_tensor(const std::shared_ptr<const input_file>& file, std::string_view name,
                                         const stored_dtype& dtype, const strided_layout& layout,
                                         std::span<const std::byte> storage, std::size_t& copy_budget) {
    const std::string field = tensor_field(name);
    const std::size_t size = stored_bytes<file_error>(dtype, layout.shape, file->path, field);
    if (layout.strides.size() != layout.shape.size())
        file->refuse(field, " has ", layout.shape.size(), " axes, but ", layout.strides.size(), " strides");
    stored_tensor tensor{std::string(name), dtype.name, layout.shape, {}, {file}};
    if (size == 0) return tensor;
    if (!layout.fits(storage.size() / dtype.block_bytes))
        file->refuse(field, " has the shape ", layout.shape, ", the strides ", layout.strides, " and the offset ",
                     layout.offset, ", but its storage has only ", storage.size() / dtype.block_bytes, " values");
    if (layout.is_row_major()) {
        tensor.bytes = storage.subspan(layout.offset * dtype.block_bytes, size);
        return tensor;
    }
    copy_budget -= file->at_most(copy_budget, size, "the size of a row-major copy of " + field);
    auto copy = std::make_shared<std::vector<std::byte>>(size);
    layout.gather(storage, dtype.block_bytes, *copy);
    file->mapping.release(storage);
    tensor.bytes = *copy;
    tensor.source.copy = std::move(copy);
    return tensor;
}

}  // namespace weft::detail
