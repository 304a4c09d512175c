// The one matmul driver: it evaluates each input once, cuts the outputs into tiles, lets each product's kernel fill a
// tile, and runs the rest of the expression on it while it is hot. Threads split outputs, never a sum.
#pragma once

#include <weft/cpu/adapters/hooks.hpp>
#include <weft/cpu/eval/source.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Tokens that share one unpacking of the weights. Their sums for one register tile, 16 KB, stay in the L1 cache.
inline constexpr std::size_t block_tokens = 64;

/// An input in one kernel's format: [block of tokens][slice][token].
struct packed_input {
    activation_format format;
    const column_order* order;      // or null
    std::size_t columns, gathered;  // as the kernel sees them, and with an order, their place in a workspace
    std::byte* data;
    packed_input* next;
};

/// The left side of one or more products.
struct product_input {
    const void* node;  // with `type`, tells whether another product has the same input
    const void* type;
    reader rows;
    std::size_t columns;
    packed_input* forms;
    product_input* next;
    float* copy = nullptr;  // [rows, columns], for observers and adapters

    const packed_input& in_format(const activation_format& format, const column_order* order, frame& in) {
        for (const packed_input* form = forms; form != nullptr; form = form->next)
            if (form->format == format && form->order == order) return *form;
        arena& scratch = in.pass.cpu.scratch;
        const std::size_t width = order != nullptr ? order->size() : columns;
        auto* data =
            scratch.take<std::byte>(checked_product(in.rows, divide_up(width, slice_inputs) * format.slice_bytes));
        forms = &scratch.make<packed_input>(format, order, width, order != nullptr ? in.pass.reserve(width) : 0, data,
                                            forms);
        return *forms;
    }

    void pack(std::size_t token, std::size_t tokens, const workspace& work) const {
        const float* row = rows.read({token, 0, columns}, work);
        if (copy != nullptr) std::copy_n(row, columns, copy + token * columns);
        const std::size_t block = token - token % block_tokens;
        for (const packed_input* form = forms; form != nullptr; form = form->next) {
            const activation_format& format = form->format;
            if (form->order != nullptr) gather_columns(*form->order, row, work.floats + form->gathered);
            format.pack(
                form->order != nullptr ? work.floats + form->gathered : row, form->columns, format.zero_code,
                form->data + (block * divide_up(form->columns, slice_inputs) + token - block) * format.slice_bytes,
                std::min(block_tokens, tokens - block) * format.slice_bytes);
        }
    }
};

/// Evaluates outputs that all have products and the same number of rows. Every input is packed before any output is
/// written, so the two may be the same elements.
inline void store_products(statement& pass, std::span<const output* const> outputs);

struct low_rank_rows;

/// A matrix times an input, plus a bias. As a source, it reads the tile that fill() left in the workspace.
struct product final : source {
    product(frame& in, product_input& input, const panel_format& format, const std::byte* matrix, const float* offsets,
            const void* known_as = nullptr, const column_order* order = nullptr)
        : kernel(in.pass.cpu.activations == activation_dtype::int8 ? format.with_int8 : format.with_f32),
          activations(input.in_format(kernel.input, order, in)),
          panels(matrix),
          panel_bytes(format.panel_bytes(activations.columns)),
          slices(divide_up(activations.columns, slice_inputs)),
          bias(offsets),
          next(std::exchange(in.products, this)),
          left(input),
          address(known_as),
          outputs(in.columns),
          leading(in.leading()),
          cpu(in.pass.cpu) {
        in.flat = false;
        in.pass.store_products = store_products;
    }

    void fill(std::size_t tokens, std::size_t columns, const workspace& work) const {
        float* out = work.floats + tile;
        const std::size_t count = divide_up(columns, panel_rows);
        for (std::size_t t = 0; t < tokens; ++t) {
            float* sums = out + t * stride;
            std::fill_n(sums, (count + 1) * panel_rows, 0.0F);
            if (bias != nullptr) std::copy_n(bias + work.tile_column, columns, sums);
        }
        const auto multiply = [&](const panel_kernel& with, const std::byte* matrix, std::size_t bytes) {
            with.multiply({matrix + work.tile_column / panel_rows * bytes, bytes, count, slices,
                           activations.data + work.tile_row * slices * kernel.input.slice_bytes, tokens, out, stride});
        };
        if (stand_in == nullptr || work.tile_row < stand_in_row) [[likely]]
            multiply(kernel, panels, panel_bytes);
        else
            multiply(format_of(*stand_in).with_f32, stand_in->data.get(),
                     format_of(*stand_in).panel_bytes(activations.columns));
        if (low_rank != nullptr) [[unlikely]]
            kernels_of(*cpu.adapted).add_to_tile(*this, tokens, columns, work);
        for (std::size_t t = 0; copy != nullptr && t < tokens; ++t)
            std::copy_n(out + t * stride, columns, copy + (work.tile_row + t) * outputs + work.tile_column);
    }

    const float* read(const run_of_row& run, float* /*out*/, const workspace& work) const override {
        return work.floats + tile + (run.row - work.tile_row) * stride + (run.first - work.tile_column);
    }
    [[nodiscard]] bool needs_buffer() const override { return false; }

    const panel_kernel& kernel;
    const packed_input& activations;
    const std::byte* panels;
    std::size_t panel_bytes, slices;
    const float* bias;
    product* next;
    std::size_t tile = 0, stride = 0;  // its place in a workspace

    // For observers.
    product_input& left;
    const void* address;  // of the matrix as the model holds it, or null
    std::size_t outputs;
    float* copy = nullptr;                     // [rows, outputs]
    const weight_storage* stand_in = nullptr;  // with the same column_order
    std::size_t stand_in_row = 0;

    // For adapters.
    std::size_t leading;  // of its shape
    const engine& cpu;
    const low_rank_rows* low_rank = nullptr;
};

/// Shares the columns of several outputs, laid end to end, among tasks.
class column_split {
public:
    column_split(std::span<const output* const> outputs, std::size_t threads)
        : unit((outputs[0]->rows <= streamed_rows ? 2 : decode_streams) * panel_rows) {
        std::size_t bytes = 0;
        for (const output* out : outputs) {
            units_ += divide_up(out->columns, unit);
            for (const product* p = out->products; p != nullptr; p = p->next)
                bytes += divide_up(out->columns, panel_rows) * p->panel_bytes;
        }
        const std::size_t rows = outputs[0]->rows;
        // Few tokens want long streams of weights. Many want tiles that fit the cache, and enough tasks to even out.
        width = rows <= streamed_rows ? frame::tile_columns : 4 * unit;
        const std::size_t wanted =
            rows <= streamed_rows ? threads : divide_up(8 * threads, divide_up(rows, block_tokens));
        const std::size_t worthwhile =
            std::max<std::size_t>(1, bytes * std::min(rows, block_tokens) / (2 * task_elements));
        parts = std::min(units_, std::max(divide_up(units_ * unit, width), std::min(wanted, worthwhile)));
        // Cores stream at uneven speeds, so long streams are cut into ever shorter parts, and end together.
        tapers_ = rows <= streamed_rows && threads > 1 && bytes >= threads * stream_bytes;
        if (tapers_)  // the first part is up to twice the mean
            parts = std::max(2 * parts, std::min(bytes / stream_bytes, 8 * threads));
        if (parts > 1) parts = std::min(units_, round_up(parts, threads));
    }

    /// Calls visit(output, first column, columns) for each piece of one part.
    template <class Visit>
    void for_each_piece(std::span<const output* const> outputs, std::size_t part, Visit visit) const {
        const std::size_t begin = edge(part);
        const std::size_t end = edge(part + 1);
        std::size_t start = 0;
        for (const output* out : outputs) {
            const std::size_t first = std::max(begin, start);
            const std::size_t last = std::min(end, start + out->columns);
            if (first < last) visit(*out, first - start, last - first);
            start += round_up(out->columns, unit);
        }
    }

    std::size_t unit;                  // columns that no tile cuts
    std::size_t width = 0, parts = 0;  // no piece is wider

private:
    static constexpr std::size_t streamed_rows = 8;           // up to which memory is the limit
    static constexpr std::size_t stream_bytes = 512UL << 10;  // enough to hide the wait for its first lines

    /// The column at which a part begins.
    [[nodiscard]] std::size_t edge(std::size_t part) const {
        if (!tapers_) return units_ * part / parts * unit;
        const std::size_t left = parts - part;
        return (units_ - units_ * left * left / (parts * parts)) * unit;
    }

    std::size_t units_ = 0;
    bool tapers_ = false;
};

/// Evaluates the inputs of a statement's products, in their kernels' formats.
inline void pack_inputs(statement& pass, std::size_t rows) {
    std::size_t input_columns = 0;
    for (product_input* input = pass.inputs; input != nullptr; input = input->next) {
        if (pass.cpu.adapted != nullptr && input->copy == nullptr)
            input->copy = pass.cpu.scratch.take<float>(rows * input->columns);
        input_columns += input->columns;
        pass.cpu.counters.product_inputs += rows;
    }
    pass.for_each(rows, input_columns, [&](std::size_t row, const workspace& work) {
        for (const product_input* input = pass.inputs; input != nullptr; input = input->next)
            input->pack(row, rows, work);
    });
}

inline void store_tiles(statement& pass, std::span<const output* const> outputs) {
    const std::size_t rows = outputs[0]->rows;
    if (pass.cpu.adapted != nullptr) kernels_of(*pass.cpu.adapted).project(pass, outputs);
    const column_split split(outputs, pass.cpu.pool.size());
    for (const output* out : outputs) {
        for (product* p = out->products; p != nullptr; p = p->next) {
            // The spare panel also makes the stride an odd number of cache lines, so rows do not fight for a set.
            p->stride = std::min(split.width, round_up(out->columns, split.unit)) + panel_rows;
            p->tile = pass.reserve(std::min(rows, block_tokens) * p->stride);
        }
    }
    pass.run(divide_up(rows, block_tokens) * split.parts, [&](std::size_t task, workspace work) {
        work.tile_row = task / split.parts * block_tokens;
        const std::size_t tokens = std::min(block_tokens, rows - work.tile_row);
        split.for_each_piece(outputs, task % split.parts,
                             [&](const output& out, std::size_t first, std::size_t columns) {
                                 work.tile_column = first;
                                 for (const product* p = out.products; p != nullptr; p = p->next)
                                     p->fill(tokens, columns, work);
                                 for (std::size_t t = 0; t < tokens; ++t)
                                     out.store({work.tile_row + t, first, columns}, work);
                             });
    });
}

inline void store_products(statement& pass, std::span<const output* const> outputs) {
    if (!pass.cpu.observers.empty()) return pass.cpu.store_observed_products(pass, outputs);
    pack_inputs(pass, outputs[0]->rows);
    store_tiles(pass, outputs);
}

}  // namespace weft::detail::inline WEFT_ISA
