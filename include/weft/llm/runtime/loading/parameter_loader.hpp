// Reads a file's tensors into parameter slots.
#pragma once

#include <weft/core/memory_room.hpp>
#include <weft/llm/checkpoint/tensors/tensor_reader.hpp>
#include <weft/llm/runtime/loading/held_form.hpp>
#include <weft/llm/runtime/loading/load_options.hpp>
#include <weft/llm/runtime/loading/mapped_matrix.hpp>
#include <weft/llm/runtime/loading/parameter_slot.hpp>

#include <algorithm>
#include <new>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// Checks every name, shape and dtype when it is made, and the room in memory, so that a file is refused before any
/// matrix is allocated.
class parameter_loader {
public:
    parameter_loader(const tensor_file& file, const parameter_map& map, const load_options& options,
                     std::vector<parameter_slot> slots, dtype_table decoders)
        : options_(options), chooser_(options.weights), needs_(file.path() + ": its weights need") {
        std::set<std::string, std::less<>> used;
        for (parameter_slot& slot : slots) {
            parameter_source source = map.find ? map.find(file, slot.name) : parameter_source{file.at(slot.name)};
            std::vector<std::size_t> needed = slot.whole;
            if (source.transposed) std::reverse(needed.begin(), needed.end());
            const dtype_entry& stored = stored_dtype_entry(source.tensor, decoders);
            check_stored_shape(source.tensor, source.stored_shape.value_or(needed));
            held_form form = chooser_.choose(slot, source, stored);
            list_tensors(source, used);
            matrix_origin from{std::move(source), &stored, std::move(form), slot.window, slot.shape, slot.whole};
            jobs_.push_back({std::move(slot), std::move(from)});
        }
        for (const stored_tensor& tensor : file.tensors())
            if (!used.contains(tensor.name) && !(map.ignore && map.ignore(tensor.name)))
                fail<unsupported_error>(tensor.path(), ": ", tensor_field(tensor.name),
                                        " is no part of this model, and leaving it out could change the output");
        choose_deferred();
        for (const job& one : jobs_) {
            if (one.deferred) continue;
            total_bytes_ += one.from.source.tensor.bytes.size();
            host_bytes_ += host_bytes(one);
        }
        require_memory(needs_, host_bytes_, advice);
    }

    void run() const {
        for (const std::string& note : chooser_.notes())
            if (options_.notify) options_.notify(note);
        try {
            read_all();
        } catch (const std::bad_alloc&) {  // threads and buffers take some room too
            memory_room room = find_memory_room();
            room.left = no_limit;  // what was left at the start is no longer known
            refuse_memory(needs_, host_bytes_, room, advice);
        }
    }

private:
    static constexpr std::string_view advice = "a smaller dtype, such as q4_0 in the `weights` option, takes less";

    /// Less than this loads in a moment, and the model then needs its files no more.
    static constexpr std::size_t least_deferred_bytes = std::size_t{256} << 20;

    struct job {
        parameter_slot slot;
        matrix_origin from;
        bool deferred = false;

        [[nodiscard]] bool is_for_cpu() const { return slot.set_matrix && !slot.pack; }
    };

    /// What a matrix will take of the host's memory. Vectors have theirs already.
    static std::size_t host_bytes(const job& one) {
        return one.is_for_cpu() ? matrix_bytes(*one.from.held().format, one.slot.shape[0], one.from.stored_columns())
                                : 0;
    }

    /// Few tokens need it, and its rows can be read as they are. A table's few rows may also be converted.
    static bool may_defer(const job& one) {
        if (!one.is_for_cpu() || one.slot.share_read >= 1) return false;
        const matrix_origin& from = one.from;
        if (from.form.codes) return true;
        const bool converts = from.held().name != from.stored->name && one.slot.share_read > 0;
        return !converts && !tensor_reader::copies(from.source, *from.stored, from.whole[1]);
    }

    void choose_deferred() {
        if (options_.preload) return;
        std::size_t bytes = 0;
        for (const job& one : jobs_) bytes += may_defer(one) ? host_bytes(one) : 0;
        if (bytes <= least_deferred_bytes && !options_.expert_bytes) return;
        for (job& one : jobs_) one.deferred = may_defer(one);
    }

    void read_all() const {
        cpu_executor cpu({.threads = options_.threads});
        weight_memory memory(weight_chunk_bytes);
        std::optional<matrix_mapper> mapper;
        if (std::any_of(jobs_.begin(), jobs_.end(), [](const job& one) { return one.deferred; }))
            mapper.emplace(options_.expert_bytes.value_or(usual_expert_bytes(host_bytes_, options_.ranks.size())));
        std::size_t done_bytes = 0;
        for (const job& next : jobs_) {
            check_stop(next);
            if (mapper && next.deferred) {
                next.slot.set_matrix(mapper->map(next.from, *next.from.held().format));
                continue;
            }
            if (next.slot.set_matrix)
                load_matrix(next, cpu, memory);
            else
                load_floats(next);
            done_bytes += next.from.source.tensor.bytes.size();
            if (options_.progress) options_.progress(done_bytes, total_bytes_);
        }
    }

    void check_stop(const job& now) const {
        if (options_.stop.stop_requested())
            fail<cancelled_error>(now.from.source.tensor.path(), ": loading was cancelled");
    }

    void load_matrix(const job& now, cpu_executor& cpu, weight_memory& memory) const {
        const parameter_slot& slot = now.slot;
        const dtype_entry& type = now.from.held();
        const matrix_rows rows(now.from);
        const row_filler fill = [&](std::size_t row, std::span<std::byte> blocks) {
            check_stop(now);
            rows.read(row, blocks);
        };
        if (slot.pack)
            return slot.set_matrix(
                slot.pack(type.name, slot.shape[0], slot.shape[1], now.from.order(), fill, cpu.threads()));
        weight_storage storage = pack_weights(*executor_access(cpu), memory, *type.format, slot.shape[0],
                                              now.from.stored_columns(), now.from.row_bytes(), fill);
        storage.columns = slot.shape[1];
        storage.order = now.from.order();
        slot.set_matrix(std::move(storage));
    }

    static void load_floats(const job& now) {
        const parameter_slot& slot = now.slot;
        std::vector<float> own(element_count(slot.shape));
        if (own.empty() || slot.window.silent) return slot.set_floats(own);
        std::vector<float> whole(element_count(slot.whole));
        read_floats(now, whole);
        const std::size_t columns = from_back(slot.shape);
        for (std::size_t row = 0; row < own.size() / columns; ++row)
            std::copy_n(&whole[(slot.window.first_row + row) * from_back(slot.whole) + slot.window.first_column],
                        columns, &own[row * columns]);
        slot.set_floats(own);
    }

    static void read_floats(const job& now, std::span<float> floats) {
        const parameter_source& source = now.from.source;
        const bool by_rows =
            !now.slot.whole.empty() && (source.stored_row || source.stored_column || source.transposed);
        const std::size_t rows = by_rows ? now.slot.whole[0] : 1;
        const std::size_t columns = floats.size() / rows;
        const tensor_reader reader(source, *now.from.stored, rows, columns);
        for (std::size_t row = 0; row < rows; ++row)
            reader.read(row, f32_entry(), std::as_writable_bytes(floats.subspan(row * columns, columns)));
    }

    const load_options& options_;
    form_chooser chooser_;
    std::string needs_;  // how a message about memory starts
    std::vector<job> jobs_;
    std::size_t total_bytes_ = 0, host_bytes_ = 0;
};

}  // namespace weft::detail::inline WEFT_ISA
