// Reads the tensors of a PyTorch checkpoint: a ZIP of raw storages, and a pickle that says how to view them.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/file_format.hpp>
#include <weft/io/files/input_file.hpp>
#include <weft/io/pth/pickle.hpp>
#include <weft/io/pth/strided_tensor.hpp>
#include <weft/io/pth/zip.hpp>
#include <weft/io/stored_dtype.hpp>
#include <weft/io/tensor_file.hpp>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {
namespace detail {

class pth_reader {
public:
    explicit pth_reader(std::shared_ptr<const input_file> file)
        : file_(std::move(file)),
          zip_(*file_),
          folder_(find_folder()),
          pickle_(*file_, zip_.content(folder_ + "data.pkl"), [this](std::string_view name) { check_global(name); }),
          copy_budget_(file_->mapping.bytes().size() + limits::pth_spare_bytes) {}

    tensor_file read() {
        const std::string order = folder_ + "byteorder";
        if (zip_.entries().contains(order) && as_text(zip_.content(order)) != "little")
            file_->refuse<unsupported_error>("byteorder is ", printable(as_text(zip_.content(order))),
                                             ", but only little is supported");
        if (pickle_.root().kind != pickle_kind::dictionary)
            file_->refuse<unsupported_error>("the pickle holds no dictionary; save the model's state_dict()");
        tensor_file result(file_->path);
        collect(pickle_.root(), "", 1, result);
        return result;
    }

private:
    static constexpr std::string_view rebuild_tensor = "torch._utils._rebuild_tensor_v2";
    static constexpr std::string_view rebuild_parameter = "torch._utils._rebuild_parameter";

    /// Everything is under one folder, which has the name that the file had when it was saved.
    [[nodiscard]] std::string find_folder() const {
        for (const auto& [name, entry] : zip_.entries())
            if (const std::size_t slash = name.find('/');
                slash != std::string_view::npos && name.substr(slash) == "/data.pkl")
                return std::string(name.substr(0, slash + 1));
        file_->refuse("is a ZIP archive, but data.pkl is missing, so it is no PyTorch checkpoint");
    }

    static const stored_dtype* storage_dtype(std::string_view global) {
        constexpr std::string_view module = "torch.";
        return global.starts_with(module) ? find_stored_dtype(&stored_dtype::torch, global.substr(module.size()))
                                          : nullptr;
    }

    void check_global(std::string_view name) const {
        if (name != "collections.OrderedDict" && name != rebuild_tensor && name != rebuild_parameter &&
            storage_dtype(name) == nullptr)
            file_->refuse<unsupported_error>("the pickle needs ", name,
                                             ", but weft runs no pickled code; save a state_dict() of plain tensors");
    }

    /// Adds a dictionary's tensors, and those of the dictionaries in it under dotted names. Other values are ignored.
    void collect(const pickle_object& dictionary, const std::string& prefix, std::size_t depth, tensor_file& result) {
        if (dictionary.items.empty()) return;
        file_->at_most(limits::nesting, depth, "the nesting of the pickle's dictionaries");
        // A second visit could be part of a cycle, or double the work at every level.
        if (!visited_.insert(&dictionary).second) return;
        for (std::size_t i = 0; i < dictionary.items.size(); i += 2) {
            const pickle_object& key = pickle_[dictionary.items[i]];
            const pickle_object& value = pickle_[dictionary.items[i + 1]];
            if (value.kind != pickle_kind::dictionary && value.kind != pickle_kind::call) continue;
            file_->at_most(limits::name_bytes, prefix.size() + key.text.size(), "the length of a tensor's name");
            if (key.kind != pickle_kind::text && key.kind != pickle_kind::integer)
                file_->refuse("the pickle has a key that is neither a string nor an integer");
            const std::string name = prefix + (key.kind == pickle_kind::text ? key.text : message(key.number));
            if (value.kind == pickle_kind::dictionary) {
                collect(value, name + '.', depth + 1, result);
            } else {
                name_ = name;
                add(tensor(value), result);
            }
        }
    }

    /// Tensors may share a storage, and a few opcodes repeat one, so a small file could pose as a huge model.
    void add(stored_tensor next, tensor_file& result) {
        file_->at_most(limits::pth_tensors, result.tensors().size() + 1, "the number of tensors");
        viewed_bytes_ += next.bytes.size();
        file_->at_most(limits::pth_views * file_->mapping.bytes().size() + limits::pth_spare_bytes, viewed_bytes_,
                       "the size in bytes of all its tensors");
        result.add(std::move(next));
    }

    /// _rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks[, flags]), perhaps as a parameter.
    stored_tensor tensor(const pickle_object& call) {
        const bool parameter = pickle_[call.items[0]].text == rebuild_parameter;
        const pickle_object& rebuild = parameter ? item(pickle_[call.items[1]], 0, pickle_kind::call, "data") : call;
        if (pickle_[rebuild.items[0]].text != rebuild_tensor) malformed("constructor");
        const pickle_object& arguments = pickle_[rebuild.items[1]];
        if (arguments.items.size() > 6 && !pickle_[arguments.items[6]].items.empty())
            file_->refuse<unsupported_error>(tensor_field(name_),
                                             " is a negated or conjugated view; save a clone() of it");

        // The id is ('storage', type, key, device, count).
        const pickle_object& id =
            item(item(arguments, 0, pickle_kind::persistent, "storage"), 0, pickle_kind::sequence, "storage");
        const stored_dtype* dtype = storage_dtype(item(id, 1, pickle_kind::global, "storage type").text);
        if (dtype == nullptr) malformed("storage type");
        const std::string& key = item(id, 2, pickle_kind::text, "storage key").text;
        if (key.size() > limits::name_bytes) malformed("storage key");
        const auto storage = zip_.content(folder_ + "data/" + key);
        if (const std::size_t count = size(id, 4, "storage size"); count != storage.size() / dtype->block_bytes)
            file_->refuse(tensor_field(name_), " has a storage of ", count, ' ', dtype->name,
                          " values, but its ZIP entry has ", storage.size(), " bytes");

        const strided_layout layout{size(arguments, 1, "offset"), sizes(arguments, 2, "shape"),
                                    sizes(arguments, 3, "strides")};
        return read_strided_tensor(file_, name_, *dtype, layout, storage, copy_budget_);
    }

    [[nodiscard]] const pickle_object& item(const pickle_object& parent, std::size_t index, pickle_kind kind,
                                            std::string_view role) const {
        if (index >= parent.items.size() || pickle_[parent.items[index]].kind != kind) malformed(role);
        return pickle_[parent.items[index]];
    }

    [[nodiscard]] std::size_t size(const pickle_object& parent, std::size_t index, std::string_view role) const {
        const auto number = item(parent, index, pickle_kind::integer, role).number;
        if (number < 0) malformed(role);
        return static_cast<std::size_t>(number);
    }

    [[nodiscard]] std::vector<std::size_t> sizes(const pickle_object& parent, std::size_t index,
                                                 std::string_view role) const {
        const pickle_object& tuple = item(parent, index, pickle_kind::sequence, role);
        std::vector<std::size_t> result(
            file_->at_most(limits::rank, tuple.items.size(), "the rank of " + tensor_field(name_)));
        for (std::size_t axis = 0; axis < result.size(); ++axis) result[axis] = size(tuple, axis, role);
        return result;
    }

    [[noreturn]] void malformed(std::string_view role) const {
        file_->refuse(tensor_field(name_), " has no valid ", role);
    }

    std::shared_ptr<const input_file> file_;
    zip_archive zip_;
    std::string folder_;
    pickle pickle_;
    std::size_t copy_budget_, viewed_bytes_ = 0;
    std::set<const pickle_object*> visited_;
    std::string name_;  // of the tensor being read
};

}  // namespace detail

/// Maps the tensors that torch.save wrote from a dictionary; those of a nested one get dotted names. No pickled code is
/// run. Each storage is checked against its CRC, and a tensor that is not contiguous is copied.
/// Throws file_error, or unsupported_error for anything but plain data.
inline tensor_file read_pth(const std::filesystem::path& path) {
    const auto file = detail::open_input(path, detail::file_format::pth);
    if (detail::as_text(file->mapping.bytes()).starts_with(detail::old_pth_magic))
        file->refuse<unsupported_error>(
            "is in PyTorch's format from before version 1.6; load it in PyTorch and save it again");
    return detail::pth_reader(file).read();
}

}  // namespace weft
