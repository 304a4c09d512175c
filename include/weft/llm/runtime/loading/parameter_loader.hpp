// Reads a file's tensors into parameter slots.
#pragma once

#include <weft/core/memory_room.hpp>
#include <weft/llm/checkpoint/tensors/tensor_reader.hpp>
#include <weft/llm/runtime/loading/held_form.hpp>
#include <weft/llm/runtime/loading/load_options.hpp>
#include <weft/llm/runtime/loading/parameter_slot.hpp>

#include <algorithm>
#include <cstring>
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
            total_bytes_ += source.tensor.bytes.size();
            host_bytes_ += host_bytes(slot, form);
            jobs_.push_back({std::move(slot), std::move(source), &stored, std::move(form)});
        }
        for (const stored_tensor& tensor : file.tensors())
            if (!used.contains(tensor.name) && !(map.ignore && map.ignore(tensor.name)))
                fail<unsupported_error>(tensor.path(), ": ", tensor_field(tensor.name),
                                        " is no part of this model, and leaving it out could change the output");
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

    struct job {
        parameter_slot slot;
        parameter_source source;
        const dtype_entry* stored;
        held_form form;
    };

    /// What a matrix will take of the host's memory, to within its packing. Vectors have theirs already.
    static std::size_t host_bytes(const parameter_slot& slot, const held_form& form) {
        if (!slot.set_matrix || slot.pack) return 0;
        const dtype_entry& type = form.codes ? *form.codes->dtype : *form.held;
        const std::size_t columns = form.codes ? form.codes->stored_columns() : slot.shape[1];
        return checked_product(round_up(slot.shape[0], panel_rows), columns / type.block_values * type.block_bytes);
    }

    void read_all() const {
        cpu_executor cpu({.threads = options_.threads});
        weight_packer packer(cpu);
        std::size_t done_bytes = 0;
        for (const job& next : jobs_) {
            check_stop(next);
            if (next.form.codes)
                load_codes(next, packer);
            else if (next.form.target != nullptr)
                load_matrix(next, packer);
            else
                load_floats(next);
            done_bytes += next.source.tensor.bytes.size();
            if (options_.progress) options_.progress(done_bytes, total_bytes_);
        }
    }

    void check_stop(const job& now) const {
        if (options_.stop.stop_requested()) fail<cancelled_error>(now.source.tensor.path(), ": loading was cancelled");
    }

    void load_matrix(const job& now, weight_packer& packer) const {
        const parameter_slot& slot = now.slot;
        const parameter_window& window = slot.window;
        const std::size_t columns = slot.shape[1];
        const tensor_reader reader(now.source, *now.stored, slot.whole[0], slot.whole[1]);
        const auto fill = [&](std::size_t row, std::span<std::byte> blocks) {
            check_stop(now);
            if (window.silent)
                now.form.held->encode(std::vector<float>(columns), blocks);
            else if (now.form.held == now.form.target)
                reader.read(window.first_row + row, *now.form.target, blocks, window.first_column);
            else
                read_cut_blocks(reader, *now.form.target, window.first_row + row, window.first_column, blocks);
        };
        set_matrix(slot, *now.form.held, nullptr, fill, packer);
    }

    void load_codes(const job& now, weight_packer& packer) const {
        const parameter_slot& slot = now.slot;
        const code_layout& layout = *now.form.codes;
        const tensor_reader reader(now.source, *now.stored, slot.whole[0], slot.whole[1]);
        const auto fill = [&](std::size_t row, std::span<std::byte> blocks) {
            check_stop(now);
            if (slot.window.silent) return std::fill(blocks.begin(), blocks.end(), std::byte{});
            reader.read_blocks(slot.window.first_row + row, layout, blocks);
        };
        set_matrix(slot, *layout.dtype, layout.order, fill, packer);
    }

    void set_matrix(const parameter_slot& slot, const dtype_entry& type,
                    const std::shared_ptr<const column_order>& order, const row_filler& fill,
                    weight_packer& packer) const {
        const std::size_t threads = options_.threads > 0 ? options_.threads : usable_cores();
        if (slot.pack) return slot.set_matrix(slot.pack(type.name, slot.shape[0], slot.shape[1], order, fill, threads));
        weight_storage storage = type.pack(packer, slot.shape[0], order ? order->size() : slot.shape[1], fill);
        storage.columns = slot.shape[1];
        storage.order = order;
        slot.set_matrix(std::move(storage));
    }

    /// The floats that a row would have in `type`, from `first_column` on.
    static void read_cut_blocks(const tensor_reader& reader, const dtype_entry& type, std::size_t row,
                                std::size_t first_column, std::span<std::byte> floats) {
        const std::size_t skipped = first_column % type.block_values;
        std::vector<float> values(round_up(skipped + floats.size() / sizeof(float), type.block_values));
        std::vector<std::byte> blocks(values.size() / type.block_values * type.block_bytes);
        reader.read(row, type, blocks, first_column - skipped);
        type.decode(blocks, values);
        std::memcpy(floats.data(), values.data() + skipped, floats.size());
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
        const bool by_rows =
            !now.slot.whole.empty() && (now.source.stored_row || now.source.stored_column || now.source.transposed);
        const std::size_t rows = by_rows ? now.slot.whole[0] : 1;
        const std::size_t columns = floats.size() / rows;
        const tensor_reader reader(now.source, *now.stored, rows, columns);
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
