// What every container is read into: named tensors whose bytes stay in the mapped file.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/files/input_file.hpp>
#include <weft/io/stored_dtype.hpp>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {
namespace detail {

/// What keeps a stored tensor's bytes alive.
struct tensor_source {
    std::shared_ptr<const input_file> file;
    std::shared_ptr<const std::vector<std::byte>> copy{};  // only if the file's layout is not row-major
};

}  // namespace detail

/// A tensor as a file holds it. A copy is cheap, and keeps the bytes alive.
struct stored_tensor {
    std::string name;                  ///< As in the file.
    std::string_view dtype;            ///< "f32", "bf16", "q4_k", "i32" and so on; the text is static.
    std::vector<std::size_t> shape;    ///< Row-major, whichever order the format lists it in.
    std::span<const std::byte> bytes;  ///< Exactly what the dtype and shape need. They may be unaligned.
    detail::tensor_source source;      ///< Internal: keeps the bytes alive.

    /// The file, or the shard, that holds the tensor.
    [[nodiscard]] const std::string& path() const { return source.file->path; }

    /// Stops the pages under `part`, a range of `bytes`, counting as this process's memory. They stay readable.
    void release(std::span<const std::byte> part) const noexcept {
        if (!source.copy) source.file->mapping.release(part);
    }
    /// The same for all of `bytes`.
    void release() const noexcept { release(bytes); }
};

/// The tensors of one file, or of all its shards.
class tensor_file {
public:
    /// No tensors yet; errors will start with `path`.
    explicit tensor_file(std::string path) : path_(std::move(path)) {}

    /// The file, or the index of its shards.
    [[nodiscard]] const std::string& path() const { return path_; }

    /// In the order of the file.
    [[nodiscard]] const std::vector<stored_tensor>& tensors() const { return tensors_; }

    /// The tensor of that name, or null.
    [[nodiscard]] const stored_tensor* find(std::string_view name) const {
        const auto found = index_.find(name);
        return found == index_.end() ? nullptr : &tensors_[found->second];
    }

    /// The tensor of that name. Throws file_error if there is none.
    [[nodiscard]] const stored_tensor& at(std::string_view name) const {
        const stored_tensor* tensor = find(name);
        if (tensor == nullptr) detail::fail<file_error>(path_, ": tensor ", detail::printable(name), " is missing");
        return *tensor;
    }

    /// Appends a tensor, which ends the life of references to the others. Throws file_error if its name is taken.
    void add(stored_tensor tensor) {
        const detail::input_file& file = *tensor.source.file;
        file.at_most(detail::limits::tensors, tensors_.size() + 1, "the number of tensors");
        file.at_most(detail::limits::name_bytes, tensor.name.size(), "the length of a tensor's name");
        if (find(tensor.name) != nullptr) file.refuse("tensor ", detail::printable(tensor.name), " appears twice");
        tensors_.push_back(std::move(tensor));
        index_.emplace(tensors_.back().name, tensors_.size() - 1);
    }

private:
    std::string path_;
    std::vector<stored_tensor> tensors_;
    std::map<std::string, std::size_t, std::less<>> index_;
};

namespace detail {

inline std::string tensor_field(std::string_view name) { return "tensor " + printable(name); }

/// The row-major tensor that starts at `offset`. Throws file_error unless it lies within the file.
inline stored_tensor map_tensor(const std::shared_ptr<const input_file>& file, std::string_view name,
                                const stored_dtype& dtype, std::vector<std::size_t> shape, std::size_t offset) {
    const std::string field = tensor_field(name);
    const auto bytes = file->range(offset, stored_bytes<file_error>(dtype, shape, file->path, field), field);
    return {std::string(name), dtype.name, std::move(shape), bytes, {file}};
}

/// Refuses tensors of one mapping that share bytes: that shows an altered offset, or a small file posing as a huge one.
inline void refuse_overlaps(const std::vector<stored_tensor>& tensors) {
    std::vector<const stored_tensor*> order;
    for (const stored_tensor& tensor : tensors)
        if (!tensor.bytes.empty()) order.push_back(&tensor);
    std::sort(order.begin(), order.end(), [](auto* a, auto* b) { return a->bytes.data() < b->bytes.data(); });
    for (std::size_t i = 1; i < order.size(); ++i)
        if (order[i - 1]->bytes.data() + order[i - 1]->bytes.size() > order[i]->bytes.data())
            order[i]->source.file->refuse(tensor_field(order[i]->name), " overlaps ", tensor_field(order[i - 1]->name));
}

}  // namespace detail
}  // namespace weft
