// Matrices that the loader leaves in their files, and the memory that they share once they are used.
#pragma once

#include <weft/core/memory_room.hpp>
#include <weft/cpu/matmul/deferred_matrix.hpp>
#include <weft/llm/runtime/loading/matrix_rows.hpp>

#include <filesystem>
#include <map>
#include <mutex>
#include <new>

namespace weft::detail::inline WEFT_ISA {

/// Three quarters of the memory that is free, less `needed` bytes, shared among `ranks` that may be on one machine. The
/// rest is for states, and for the system's cache of the experts that are not kept.
inline std::size_t usual_expert_bytes(std::size_t needed, std::size_t ranks) {
    const std::size_t available = number_after(read_system_file("/proc/meminfo"), "MemAvailable:", no_limit, 1024);
    const std::size_t own = std::min(find_memory_room().left, available / ranks);
    return (own - std::min(own, needed)) / 4 * 3;
}

/// First come, first served, and nothing is given back: the experts that are chosen most tend to be chosen first.
class expert_memory {
public:
    explicit expert_memory(std::size_t bytes) : left_(bytes), chunks_(std::min(bytes, weight_chunk_bytes)) {}

    /// Null if there is no room.
    [[nodiscard]] std::shared_ptr<std::byte> take(std::size_t bytes) {
        const std::lock_guard turn(mutex_);
        if (bytes > left_) return nullptr;
        left_ -= bytes;
        try {
            return chunks_.take(bytes);
        } catch (const std::bad_alloc&) {
            return nullptr;
        }
    }

private:
    std::mutex mutex_;
    std::size_t left_;
    weight_memory chunks_;
};

/// A file that a model goes on reading. It may be renamed, replaced or deleted, since its mapping stays whole.
class watched_file {
public:
    explicit watched_file(const input_file& file)
        : path_(std::filesystem::absolute(file.path)), opened_(file.mapping.stamp()) {}

    /// Throws file_error if it has been written.
    void check() const {
        const file_stamp now = stamp_of(path_).value_or(opened_);
        if (now.identity == opened_.identity && (now.size != opened_.size || now.written != opened_.written))
            fail<file_error>(path_.string(), ": was changed while the model still had weights to read from it; open ",
                             "it again, with the `preload` option if it may change");
    }

private:
    std::filesystem::path path_;
    file_stamp opened_;
};

class mapped_matrix final : public deferred_matrix {
public:
    using file_list = std::vector<std::shared_ptr<const watched_file>>;

    mapped_matrix(matrix_origin from, const panel_format& format, file_list files,
                  std::shared_ptr<expert_memory> memory)
        : from_(std::move(from)), format_(format), files_(std::move(files)), room_(std::move(memory)) {}

    void pack(std::size_t first, std::size_t count, std::byte* panels) const override {
        const std::size_t columns = from_.stored_columns();
        const std::size_t panel_bytes = format_.panel_bytes(columns);
        std::vector<std::byte> blocks(from_.row_bytes());
        check_files();  // reading past a new end would raise a signal
        const matrix_rows rows(from_);
        for (std::size_t row = 0; row < count; ++row) {
            rows.read(first + row, blocks);
            format_.pack_row(blocks.data(), columns, panels + row / panel_rows * panel_bytes, row % panel_rows);
        }
        check_files();
    }

private:
    void check_files() const {
        for (const auto& file : files_) file->check();
    }
    [[nodiscard]] std::shared_ptr<std::byte> take_memory(std::size_t bytes) const override {
        return room_->take(bytes);
    }

    matrix_origin from_;
    const panel_format& format_;
    file_list files_;
    std::shared_ptr<expert_memory> room_;
};

/// Makes the deferred weights of one model.
class matrix_mapper {
public:
    explicit matrix_mapper(std::size_t expert_bytes) : memory_(std::make_shared<expert_memory>(expert_bytes)) {}

    weight_storage map(const matrix_origin& from, const panel_format& format) {
        mapped_matrix::file_list files;
        for_each_tensor(from.source, [&](const stored_tensor& tensor) {
            std::shared_ptr<const watched_file>& file = files_[tensor.source.file.get()];
            if (!file) file = std::make_shared<const watched_file>(*tensor.source.file);
            if (std::find(files.begin(), files.end(), file) == files.end()) files.push_back(file);
        });
        const std::shared_ptr<const deferred_matrix> matrix =
            std::make_shared<const mapped_matrix>(from, format, std::move(files), memory_);
        return {.data = {matrix, reinterpret_cast<const std::byte*>(matrix.get())},
                .format = &format,
                .rows = from.shape[0],
                .columns = from.shape[1],
                .bytes = matrix_bytes(format, from.shape[0], from.stored_columns()),
                .order = from.order(),
                .deferred = true};
    }

private:
    static void for_each_tensor(const parameter_source& source, const auto& visit) {
        visit(source.tensor);
        if (source.assembled) std::for_each(source.assembled->tensors.begin(), source.assembled->tensors.end(), visit);
        if (source.pieces) source.pieces->for_each_tensor(visit);
    }

    std::shared_ptr<expert_memory> memory_;
    std::map<const input_file*, std::shared_ptr<const watched_file>> files_;
};

}  // namespace weft::detail::inline WEFT_ISA
