// Attention of some query rows over one block of 64 cached positions, and the folding of blocks into a result.
#pragma once

#include <weft/cpu/attention/kv_storage.hpp>
#include <weft/cpu/matmul/float_kernel.hpp>

#include <limits>

namespace weft::detail::inline WEFT_ISA {

inline constexpr std::size_t block_positions = kv_layout::block_positions;
inline constexpr std::size_t score_stride = block_positions + panel_rows;  // with a spare panel
inline constexpr float no_score = std::numeric_limits<float>::lowest();    // finite, so -infinity minus it is not NaN

/// For each row, over some positions: the greatest score m, the sum of exp(score - m), and the sum of values so
/// weighted.
class attention_sums {
public:
    static std::size_t floats(std::size_t rows, std::size_t value_size) {
        return 2 * round_up(rows, panel_rows) + rows * (round_up(value_size, panel_rows) + panel_rows);
    }

    attention_sums(float* memory, std::size_t row_count, std::size_t value_size)
        : rows(row_count),
          size(value_size),
          stride(round_up(value_size, panel_rows) + panel_rows),
          top(memory),
          weight(top + round_up(rows, panel_rows)),
          values(weight + round_up(rows, panel_rows)) {}

    void clear() const {
        std::fill(top, weight, no_score);
        std::fill(weight, values + rows * stride, 0.0F);
    }

    /// Gives a cleared row a score that has no value.
    void add_sink(std::size_t row, float score) const {
        if (score == -std::numeric_limits<float>::infinity()) return;
        top[row] = score;
        weight[row] = 1;
    }

    /// Adds a later block. One that a row does not see at all leaves that row's bits as they are.
    void fold(const attention_sums& block) const {
        for (std::size_t first = 0; first < rows; first += simd::lanes) {
            const simd::floats mine = simd::load(top + first);
            const simd::floats other = simd::load(block.top + first);
            const simd::floats both = simd::greater(mine, other);
            const simd::floats keep = simd::bounded_exp(mine - both);
            const simd::floats take = simd::bounded_exp(other - both);
            simd::store(top + first, both);
            simd::store(weight + first, simd::fma(simd::load(weight + first), keep,
                                                  simd::product(simd::load(block.weight + first), take)));
            const auto keeps = simd::to_array(keep);
            const auto takes = simd::to_array(take);
            for (std::size_t r = 0; r < std::min(simd::lanes, rows - first); ++r) {
                float* to = values + (first + r) * stride;
                const float* from = block.values + (first + r) * stride;
                for (std::size_t i = 0; i < size; i += simd::lanes)
                    simd::store(to + i,
                                simd::fma(simd::load(to + i), keeps[r], simd::product(simd::load(from + i), takes[r])));
            }
        }
    }

    void write_row(std::size_t row, float* out) const {
        const simd::floats scale(weight[row] == 0 ? 0 : 1 / weight[row]);
        simd::for_each_chunk(size, [&](auto chunk) { chunk.store(out, chunk.load(values + row * stride) * scale); });
    }

    /// Turns a block's scores into exp(score - m) in place, and sets `top` and `weight` from them.
    /// The scores past the first `Width` of a row count as hidden, and would have changed no bit.
    template <std::size_t Width>
    void weigh(float* scores) const {
        for (std::size_t first = 0; first < rows; first += simd::lanes) {
            const std::size_t count = std::min(simd::lanes, rows - first);
            std::array<simd::floats, simd::lanes> parts;
            parts.fill(simd::floats(no_score));
            for (std::size_t r = 0; r < count; ++r) {
                WEFT_UNROLL
                for (std::size_t i = 0; i < Width; i += simd::lanes)
                    parts[r] = simd::greater(parts[r], simd::load(scores + (first + r) * score_stride + i));
            }
            simd::store(top + first, simd::reduce_each(parts, simd::greater));
            parts.fill(simd::floats(0));
            for (std::size_t r = 0; r < count; ++r) {
                float* row = scores + (first + r) * score_stride;
                const simd::floats greatest(top[first + r]);
                simd::floats sum(0);
                WEFT_UNROLL
                for (std::size_t i = 0; i < Width; i += simd::lanes) {
                    const simd::floats weighted = simd::bounded_exp(simd::load(row + i) - greatest);
                    simd::store(row + i, weighted);
                    sum += weighted;
                }
                parts[r] = sum;
            }
            simd::store(weight + first, simd::reduce_each(parts, simd::plus));
        }
    }

    std::size_t rows, size, stride;
    float *top, *weight, *values;
};

/// Keys or values of one block, as `count` panels that each hold `depth` inputs.
template <class KV, std::size_t Together = simd::tile_panels>
struct cached_panels {
    const KV* data;
    std::size_t count, depth;

    /// out = rows times these panels. If `ahead` is not 0, it prefetches that many bytes on.
    [[gnu::noinline]] void multiply(const float_rows rows, std::size_t row_count, float* out, std::size_t ahead) const {
        // One ascending stream, though the panels are read side by side: only that wakes the hardware's own prefetcher.
        constexpr std::size_t step_bytes = Together * panel_rows * sizeof(KV);
        std::size_t next = ahead;
        const auto fetch = [&](std::size_t /*input*/) WEFT_INLINE_LAMBDA {
            WEFT_UNROLL
            for (std::size_t line = 0; line < step_bytes; line += simd::line_bytes)
                simd::prefetch_later(data, next + line);
            next += step_bytes;
        };
        for_each_panel_set<Together>(data, depth * panel_rows, count, out, [&](const auto& set) WEFT_INLINE_LAMBDA {
            for_each_token_tile<simd::float_tile_tokens>(
                row_count, [&](auto size, std::size_t first) WEFT_INLINE_LAMBDA {
                    if (ahead != 0 && first == 0)
                        float_tile<size, tile_sums::replace>(set, rows, first, fetch);
                    else
                        float_tile<size, tile_sums::replace>(set, rows, first);
                });
        });
    }
};

/// One head of one block of a cache. Reading its keys fetches its values, and reading those the next block's keys.
template <class = void>
struct cached_block {
    const std::byte* page;
    const std::byte* next_page;  // null if it is not wanted
    const kv_layout& layout;
    std::size_t head;
    float* buffer;                 // for the keys or the values as floats
    const kv_head_scales* scales;  // of all heads, for int8

    /// out = rows times the first `positions` keys, transposed. They are whole panels.
    void times_keys(const float_rows& rows, std::size_t row_count, std::size_t positions, float* out) const {
        const std::size_t at = layout.keys_of(head);
        const std::size_t ahead =
            layout.values_in_keys ? to_next_keys(at) : (layout.values_of(head) - at) * layout.element_bytes();
        if (layout.has_scales())
            expand_keys(as<i8>(at), as<f16>(layout.key_scale_index(0, head, 0)), layout.key_size, ahead, buffer);
        if (scales != nullptr)
            expand_codes(as<i8>(at), scales[head].keys, block_positions * layout.key_size, ahead, buffer);
        multiply(at, positions / panel_rows, layout.key_size, ahead, rows, row_count, out);
    }

    /// out = rows times the values. It must follow times_keys.
    void times_values(const float_rows& rows, std::size_t row_count, float* out) const {
        if (layout.values_in_keys) return times_values_in_keys(rows, row_count, out);
        const std::size_t at = layout.values_of(head);
        const std::size_t ahead = to_next_keys(at);
        const std::size_t panels = layout.padded_value_size() / panel_rows;
        if (layout.has_scales())
            expand_values(as<i8>(at), as<f16>(layout.value_scale_index(0, head, 0)), panels, ahead, buffer);
        if (scales != nullptr)
            expand_codes(as<i8>(at), scales[head].values, block_positions * panels * panel_rows, ahead, buffer);
        multiply(at, panels, block_positions, ahead, rows, row_count, out);
    }

private:
    template <class T>
    [[nodiscard]] const T* as(std::size_t element) const {
        return reinterpret_cast<const T*>(page + element * layout.element_bytes());
    }

    /// The bytes from an element to the next block's keys, or 0. Those may lie before it, and the distance then wraps.
    [[nodiscard]] std::size_t to_next_keys(std::size_t element) const {
        if (next_page == nullptr) return 0;
        return reinterpret_cast<std::uintptr_t>(next_page + head * layout.head_bytes()) -
               reinterpret_cast<std::uintptr_t>(as<std::byte>(element));
    }

    /// A few panels at a time are transposed and used while they are in the L1 cache. Bytes are read where times_keys
    /// expanded them.
    void times_values_in_keys(const float_rows& rows, std::size_t row_count, float* out) const {
        constexpr std::size_t together = simd::tile_panels, panel_floats = block_positions * panel_rows;
        alignas(simd::line_bytes) std::array<float, together * panel_floats> values;
        const std::size_t panels = layout.padded_value_size() / panel_rows;
        const float* floats = layout.type == kv_dtype::float32 ? as<f32>(layout.keys_of(head)) : buffer;
        for (std::size_t panel = 0; panel < panels; panel += together) {
            const std::size_t count = std::min(together, panels - panel);
            for (std::size_t i = 0; i < count; ++i) {
                const std::size_t first = layout.key_size - layout.value_size + (panel + i) * panel_rows;
                float* to = values.data() + i * panel_floats;
                if (layout.type == kv_dtype::float16)
                    values_from_keys(as<f16>(layout.keys_of(head)), layout.key_size, first, rows.depth, to);
                else
                    values_from_keys(floats, layout.key_size, first, rows.depth, to);
            }
            cached_panels<f32>{values.data(), count, block_positions}.multiply(rows, row_count,
                                                                               out + panel * panel_rows, 0);
        }
    }

    /// For many rows, f16 is first converted in the buffer, which changes no bit. Bytes are there already.
    /// `ahead` is in bytes.
    void multiply(std::size_t at, std::size_t panels, std::size_t depth, std::size_t ahead, const float_rows& rows,
                  std::size_t row_count, float* out) const {
        if (layout.type == kv_dtype::float32) {
            // An encoder's short texts and small heads fill only half of the widest register tile.
            constexpr std::size_t few = std::min<std::size_t>(2, simd::tile_panels);
            if (panels <= few)
                return cached_panels<f32, few>{as<f32>(at), panels, depth}.multiply(rows, row_count, out, ahead);
            return cached_panels<f32>{as<f32>(at), panels, depth}.multiply(rows, row_count, out, ahead);
        }
        if (layout.type == kv_dtype::float16) {
            const f16* halves = as<f16>(at);
            if (row_count <= 2 * simd::float_tile_tokens)
                return cached_panels<f16>{halves, panels, depth}.multiply(rows, row_count, out, ahead);
            for (std::size_t i = 0; i < panels * depth * panel_rows; i += simd::lanes) {
                simd::prefetch_later(halves + i, ahead);
                simd::store(buffer + i, simd::load(halves + i));
            }
        }
        cached_panels<f32>{buffer, panels, depth}.multiply(rows, row_count, out, 0);
    }
};

}  // namespace weft::detail::inline WEFT_ISA
