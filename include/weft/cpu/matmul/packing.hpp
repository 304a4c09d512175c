// Turns rows of blocks into weights.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/cpu/matmul/compiled_formats.hpp>
#include <weft/cpu/matmul/fp8_kernel.hpp>
#include <weft/cpu/matmul/integer_kernel.hpp>

#include <memory>

namespace weft::detail::inline WEFT_ISA {

template <dtype T>
constexpr panel_format make_panel_format() {
    using layout = panel_layout<T>;
    using shared = kernel_dtype<T>;
    panel_format format{
        {dtype_name<T>}, layout::panel_bytes, layout::pack_row, panel_layout<shared>::decode_row, {}, {}};
    if constexpr (std::same_as<T, f8_e4m3> || scaled_fp8_dtype<T>) {
        format.with_f32 = {float_activations, multiply_fp8<>};
        format.with_int8 = format.with_f32;
    } else {
        format.with_f32 = {float_activations, multiply_floats<shared>};
        format.with_int8 = format.with_f32;
        if constexpr (packed_dtype<T>) format.with_int8 = integer_kernel<shared>();
    }
    return format;
}

/// To name one is to compile that dtype's kernels. It is not constexpr, so that an extern template can prevent that.
template <dtype T>
extern constinit const panel_format panel_format_of = make_panel_format<T>();

#ifdef WEFT_COMPILED
#define WEFT_DETAIL_DECLARE(T) extern template const panel_format panel_format_of<T>;
WEFT_DETAIL_COMPILED_DTYPES(WEFT_DETAIL_DECLARE)
#undef WEFT_DETAIL_DECLARE
#endif

inline std::size_t matrix_bytes(const panel_format& format, std::size_t rows, std::size_t columns) {
    return checked_product(divide_up(rows, panel_rows), format.panel_bytes(checked_product(columns, 1)));
}

/// Fills zeroed panels. row(index, thread) gives the address of a row's blocks.
template <class Row>
void pack_panels(thread_pool& pool, const panel_format& format, std::size_t rows, std::size_t columns,
                 std::byte* panels, const Row& row) {
    const std::size_t panel_bytes = format.panel_bytes(columns);
    const std::size_t task_rows = round_up(divide_up(16 * task_elements, columns + 1), panel_rows);
    pool.run(divide_up(rows, task_rows), [&](std::size_t task, std::size_t thread) {
        for (std::size_t r = task * task_rows; r < std::min(rows, (task + 1) * task_rows); ++r)
            format.pack_row(row(r, thread), columns, panels + r / panel_rows * panel_bytes, r % panel_rows);
    });
}

/// Fills f32 panels, padding included, from the rows of [outputs, inputs], or of [inputs, outputs] if `inputs_first`.
template <class = void>
void pack_float_panels(statement& pass, reader matrix, bool inputs_first, std::size_t outputs, std::size_t inputs,
                       float* panels) {
    if (inputs == 0) return;
    const std::size_t padded = round_up(inputs, slice_inputs);
    if (inputs_first) {
        // Several inputs at a time, since one line to each panel would thrash the cache and the TLB.
        constexpr std::size_t together = 16;
        const std::size_t copies = pass.reserve(together * outputs);
        pass.for_each(padded / together, together * outputs, [&](std::size_t index, const workspace& work) {
            const std::size_t first = index * together;
            const std::size_t count = std::min(together, inputs - std::min(inputs, first));
            std::array<const float*, together> rows{};
            for (std::size_t i = 0; i < count; ++i)
                rows[i] = matrix.from->read({first + i, 0, outputs}, work.floats + copies + i * outputs, work);
            for (std::size_t output = 0; output < outputs; output += panel_rows) {
                float* to = panels + output * padded + first * panel_rows;
                const std::size_t width = std::min(panel_rows, outputs - output);
                if (width < panel_rows || count < together) std::fill_n(to, together * panel_rows, 0.0F);
                for (std::size_t i = 0; i < count; ++i, to += panel_rows)
                    simd::for_each_chunk(width, [&](auto chunk) { chunk.store(to, chunk.load(rows[i] + output)); });
            }
        });
        return;
    }
    pass.for_each(divide_up(outputs, panel_rows), panel_rows * inputs, [&](std::size_t index, const workspace& work) {
        float* panel = panels + index * padded * panel_rows;
        std::fill_n(panel, padded * panel_rows, 0.0F);
        for (std::size_t row = 0; row < std::min(panel_rows, outputs - index * panel_rows); ++row)
            panel_layout<f32>::pack_row(
                reinterpret_cast<const std::byte*>(matrix.read({index * panel_rows + row, 0, inputs}, work)), inputs,
                reinterpret_cast<std::byte*>(panel), row);
    });
}

/// Zeroed memory for weights. Small matrices share large chunks, so that they too lie on huge pages.
class weight_memory {
public:
    /// With a `chunk_bytes` of 0, each matrix has an allocation of its own.
    explicit weight_memory(std::size_t chunk_bytes = 0) : chunk_bytes_(chunk_bytes) {}

    std::shared_ptr<std::byte> take(std::size_t bytes) {
        bytes = round_up(bytes, host_memory::alignment);
        if (bytes >= chunk_bytes_ / 4) {
            const auto own = std::make_shared<buffer<host_memory>>(bytes);
            return {own, own->data()};
        }
        if (!chunk_ || used_ + bytes > chunk_bytes_) {
            chunk_ = std::make_shared<buffer<host_memory>>(chunk_bytes_);
            used_ = 0;
        }
        return {chunk_, chunk_->data() + std::exchange(used_, used_ + bytes)};
    }

private:
    std::shared_ptr<buffer<host_memory>> chunk_;
    std::size_t chunk_bytes_, used_ = 0;
};

/// Has each huge page that starts in a range of zeros made by one thread. Threads that pack neighbouring rows would
/// meet at every fresh page, and the system would clear one for each of them.
inline void touch_huge_pages(thread_pool& pool, std::byte* start, std::size_t bytes) {
    const std::size_t first = std::min(bytes, -reinterpret_cast<std::uintptr_t>(start) % huge_page_bytes);
    pool.run(divide_up(bytes - first, huge_page_bytes),
             [&](std::size_t page, std::size_t /*thread*/) { start[first + page * huge_page_bytes] = std::byte{}; });
}

/// Weights from fill(row, bytes), which writes one row's blocks and is called from the pool's threads.
template <class Fill>
weight_storage pack_weights(engine& cpu, weight_memory& memory, const panel_format& format, std::size_t rows,
                            std::size_t columns, std::size_t row_bytes, const Fill& fill) {
    const std::size_t bytes = matrix_bytes(format, rows, columns);
    const std::shared_ptr<std::byte> panels = memory.take(bytes);
    touch_huge_pages(cpu.pool, panels.get(), bytes);
    const arena::scope scope(cpu.scratch);
    const std::size_t stride = round_up(row_bytes, simd::line_bytes);
    auto* staging = cpu.scratch.take<std::byte>(cpu.pool.size() * stride);
    pack_panels(cpu.pool, format, rows, columns, panels.get(), [&](std::size_t row, std::size_t thread) {
        fill(row, std::span(staging + thread * stride, row_bytes));
        return staging + thread * stride;
    });
    return {panels, &format, rows, columns, bytes};
}

}  // namespace weft::detail::inline WEFT_ISA
