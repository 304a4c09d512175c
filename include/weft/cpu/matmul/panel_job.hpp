// What the matmul driver asks of a dtype's kernels, and how those walk through panels.
#pragma once

#include <weft/cpu/matmul/panel_layout.hpp>
#include <weft/cpu/simd/simd.hpp>
#include <weft/tensor/weights.hpp>

namespace weft::detail {

/// out[token][row] += the products of some panels' rows with a block of tokens.
struct panel_job {
    const std::byte* panels;
    std::size_t panel_bytes, panel_count, slices;
    const std::byte* activations;  // [slice][token], in the kernel's activation_format
    std::size_t tokens;
    float* out;  // each token's row has one spare panel at its end
    std::size_t out_stride;
};

/// How a kernel wants its input. pack() writes one token's slices, `stride` bytes apart.
struct activation_format {
    void (*pack)(const float* row, std::size_t columns, int zero_code, std::byte* out, std::size_t stride);
    std::size_t slice_bytes;
    int zero_code;

    bool operator==(const activation_format&) const = default;
};

struct panel_kernel {
    activation_format input;
    void (*multiply)(const panel_job&);
};

/// All that the CPU knows of a dtype once its type is forgotten.
struct panel_format : weight_format {
    std::size_t (*panel_bytes)(std::size_t columns);
    void (*pack_row)(const std::byte* blocks, std::size_t columns, std::byte* panel, std::size_t row);
    void (*decode_row)(const std::byte* panel, std::size_t row, std::size_t columns, float* out);
    panel_kernel with_f32, with_int8;
};

inline const panel_format& format_of(const weight_storage& matrix) {
    return static_cast<const panel_format&>(*matrix.format);
}

/// One row as floats, in the order of the inputs. With a column_order, `stored` is room for its stored columns.
inline void decode_row(const weight_storage& matrix, std::size_t row, float* out, float* stored) {
    const panel_format& format = format_of(matrix);
    const std::size_t columns = matrix.stored_columns();
    format.decode_row(matrix.data.get() + row / panel_rows * format.panel_bytes(columns), row % panel_rows, columns,
                      matrix.order ? stored : out);
    for (std::size_t j = 0; matrix.order && j < columns; ++j)
        if (const std::int32_t input = (*matrix.order)[j]; input >= 0) out[input] = stored[j];
}

/// Puts a row of inputs in the order of a matrix's stored columns.
inline void gather_columns(const column_order& order, const float* row, float* stored) {
    for (std::size_t j = 0; j < order.size(); ++j) stored[j] = order[j] >= 0 ? row[order[j]] : 0;
}

inline namespace WEFT_ISA {

inline constexpr std::size_t panel_vectors = panel_rows / simd::lanes;
inline constexpr std::size_t tile_vectors = simd::tile_panels * panel_vectors;

/// One token is bound by memory, which a core reads fastest as several long streams, each prefetched well ahead.
inline constexpr std::size_t decode_streams = 4, prefetch_bytes = 1024;

/// Up to this many tokens take the weights straight from memory. For more, it pays to unpack them into the cache first.
inline constexpr std::size_t few_tokens = simd::has_byte_dot ? 4 : 8;

/// Panels that are worked on side by side, and where their sums go.
template <std::size_t Panels, class Element = std::byte>
struct panel_set {
    std::array<const Element*, Panels> data;
    std::array<float*, Panels> out;
    std::size_t count = Panels;  // the rest are repeats, which a kernel may skip

    /// The sums of vector v, of the Panels * panel_vectors.
    [[nodiscard]] WEFT_INLINE float* sums(std::size_t v) const {
        return out[v / panel_vectors] + v % panel_vectors * simd::lanes;
    }

    /// Count of the panels from `first`, each from `skipped` elements on.
    template <std::size_t Count>
    [[nodiscard]] WEFT_INLINE panel_set<Count, Element> part(std::size_t first, std::size_t skipped) const {
        panel_set<Count, Element> some{};
        WEFT_UNROLL
        for (std::size_t p = 0; p < Count; ++p) some.data[p] = data[first + p] + skipped, some.out[p] = out[first + p];
        return some;
    }
};

/// Cuts `count` panels into Panels long runs, so that prefetching never jumps, and visits one panel of each at a time.
/// Where a run falls short, a panel is repeated and its sums go to the spare panel after the last.
template <std::size_t Panels, class Element, class Visit>
WEFT_INLINE void for_each_panel_set(const Element* panels, std::size_t panel_size, std::size_t count, float* out,
                                    Visit visit) {
    const std::size_t run = divide_up(count, Panels);
    for (std::size_t first = 0; first < run; ++first) {
        panel_set<Panels, Element> set{};
        WEFT_UNROLL
        for (std::size_t p = 0; p < Panels; ++p) {
            const std::size_t panel = first + p * run;
            set.data[p] = panels + (panel < count ? panel : first) * panel_size;
            set.out[p] = out + std::min(panel, count) * panel_rows;
            if (panel >= count) --set.count;
        }
        visit(set);
    }
}

/// Calls tile(size, first) to cover `tokens` with tiles of Most and then smaller ones; size is an integral_constant.
/// Without Threes, which only pay where that few tokens are common, there is a fifth less to compile.
template <std::size_t Most, bool Threes = true, class Tile>
WEFT_INLINE void for_each_token_tile(std::size_t tokens, Tile tile, std::size_t first = 0) {
    for (; first + Most <= tokens; first += Most) tile(std::integral_constant<std::size_t, Most>{}, first);
    if constexpr (Most > 1)
        for_each_token_tile<(Most > 4 ? 4 : Threes ? Most - 1 : Most / 2), Threes>(tokens, tile, first);
}

/// Fetches the next slice of some panels a few lines at a time, between the tiles that work on this one. All at once,
/// the requests would fill the core's queue and stall it.
struct slice_prefetcher {
    std::array<const std::byte*, simd::tile_panels> panels{};
    std::size_t next = 0, end = 0, bytes_per_tile = 0;

    WEFT_INLINE void step() {
        for (const std::size_t stop = std::min(end, next + bytes_per_tile); next < stop; next += simd::line_bytes) {
            WEFT_UNROLL
            for (const std::byte* panel : panels) simd::prefetch_later(panel, next);
        }
    }

    static slice_prefetcher after(const panel_set<simd::tile_panels>& set, std::size_t slice, std::size_t slice_bytes,
                                  std::size_t bytes_per_tile) {
        const std::size_t start = slice * slice_bytes + std::max(prefetch_bytes, slice_bytes);
        return {set.data, start, start + slice_bytes, bytes_per_tile};
    }
};

}  // namespace WEFT_ISA
}  // namespace weft::detail
