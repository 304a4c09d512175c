// Where a parameter's values are in a file, and how they differ there from what the model wants.
#pragma once

#include <weft/io/tensor_file.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace weft {
namespace detail {
struct pieced_matrix;

/// A matrix whose rows a file does not hold as runs of blocks, so that they are put together as they are read.
struct assembled_matrix {
    std::vector<stored_tensor> tensors;  // that it is made from, each narrowed to the bytes that it needs
    /// Fills `blocks` with a row's, from `first_block` on. Any thread may call it.
    std::function<void(std::size_t row, std::size_t first_block, std::span<std::byte> blocks)> read;
    std::optional<float> factor{};  // the float that starts every block, if that is one for the whole matrix
};
}  // namespace detail

/// Where a parameter's values are. By default the tensor has the parameter's shape, extents of 1 aside, and its values
/// as they are.
struct parameter_source {
    /// From the file; its `bytes` and `shape` may be narrowed to a part of it.
    stored_tensor tensor;
    /// The index along the tensor's first axis of each of the parameter's rows, if they are in another order.
    std::function<std::size_t(std::size_t row)> stored_row{};
    /// The tensor is a matrix of [inputs, outputs]. It is transposed through an f32 copy.
    bool transposed = false;
    /// Turns an f32 copy of the tensor's values into the parameter's, before any transposing or reordering.
    std::function<void(std::vector<float>& values)> edit{};
    /// The shape that the tensor must have, if `edit` changes it.
    std::optional<std::vector<std::size_t>> stored_shape = std::nullopt;
    /// Leaves a matrix out of `load_options::weights`, as suits a small one on which much depends.
    bool keep_dtype = false;
    /// Internal: where the values really are, if `tensor` only stands for them.
    std::shared_ptr<const detail::pieced_matrix> pieces{};
    /// Internal: the same, for a matrix whose rows are put together in `tensor`'s dtype.
    std::shared_ptr<const detail::assembled_matrix> assembled{};
    /// As `stored_row`, for the columns of a matrix.
    std::function<std::size_t(std::size_t column)> stored_column{};
};

/// How the names that a model's `visit` gives lead to a file's tensors.
struct parameter_map {
    /// By default, the tensor of the same name.
    std::function<parameter_source(const tensor_file& file, std::string_view parameter)> find{};
    /// Whether a tensor that no parameter uses is harmless. By default none is.
    std::function<bool(std::string_view tensor)> ignore{};
};

namespace detail {

/// Whether the tensor has this shape, extents of 1 aside.
inline bool has_stored_shape(const stored_tensor& tensor, std::span<const std::size_t> needed) {
    const auto squeezed = [](std::span<const std::size_t> extents) {
        std::vector<std::size_t> kept(extents.begin(), extents.end());
        std::erase(kept, std::size_t{1});
        return kept;
    };
    return squeezed(tensor.shape) == squeezed(needed);
}

/// Throws file_error unless it has.
inline void check_stored_shape(const stored_tensor& tensor, std::span<const std::size_t> needed) {
    if (!has_stored_shape(tensor, needed))
        fail<file_error>(tensor.path(), ": ", tensor_field(tensor.name), " has the shape ", tensor.shape,
                         ", but the model's settings need ", needed);
}

}  // namespace detail
}  // namespace weft
