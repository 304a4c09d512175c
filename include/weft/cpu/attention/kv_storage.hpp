// Writes keys and values into a cache's layout, and expands a block of them to floats.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/cpu/eval/transposing.hpp>
#include <weft/cpu/simd/math.hpp>
#include <weft/expr/cache_layer.hpp>

namespace weft::detail::inline WEFT_ISA {

/// A cached sequence, and how its tokens and heads number the rows of q, k, v and the result.
struct attended_sequence {
    kv_pages pages;
    kv_layout layout;
    std::size_t tokens, end_position;
    std::size_t first_row, token_stride, head_stride;
    const kv_head_scales* scales = nullptr;  // for int8
    std::size_t tokens_before = 0;           // of the sequences that are stored with it

    [[nodiscard]] std::size_t row(std::size_t token, std::size_t head) const {
        return first_row + token * token_stride + head * head_stride;
    }

    /// For rows laid out as [token][head].
    static attended_sequence of(const cached_sequence& cached, std::size_t heads) {
        return {.pages = cached.pages,
                .layout = cached.layout,
                .tokens = cached.rows,
                .end_position = cached.end_position,
                .first_row = cached.first_row * heads,
                .token_stride = heads,
                .head_stride = 1,
                .scales = cached.scales};
    }
};

WEFT_INLINE bool overflows_f16(simd::floats values) {
    const simd::floats sizes = xsimd::abs(values);
    return xsimd::any((sizes >= simd::floats(f16_overflow)) &
                      (sizes < simd::floats(std::numeric_limits<float>::infinity())));
}

/// Up to one group of a head's elements as a cache of KV stores them, padded with zeros.
template <class KV>
struct stored_group {
    std::array<KV, kv_layout::group> elements{};
    f16 scale{};  // for q8_0 alone

    /// `fixed` is null unless the cache is int8. Throws value_error for a finite element that would become infinite.
    stored_group(const float* x, std::size_t n, const kv_scale* fixed) {
        if constexpr (std::same_as<KV, i8>) {
            if (fixed != nullptr) {
                simd::for_each_chunk(n, [&](auto chunk) {
                    const simd::floats code = simd::divide(chunk.load(x) - fixed->zero, simd::floats(fixed->scale));
                    simd::store(&elements[chunk.at], chunk.padded(code, 0));
                });
                return;
            }
            const auto raise = [&](simd::floats peak, auto chunk) {
                return simd::maximum(peak, xsimd::abs(chunk.load(x)));
            };
            const float step = simd::fold(n, 0, raise, simd::maximum) / 127;
            if (step >= f16_overflow && std::isfinite(step)) fail_cache_overflow(kv_dtype::q8);
            scale = step;
            const simd::floats reciprocal(scale > 0 ? 1 / scale : 0);
            simd::for_each_chunk(n, [&](auto chunk) {
                const simd::floats code =
                    xsimd::clip(simd::product(chunk.load(x), reciprocal), simd::floats(-127), simd::floats(127));
                simd::store_low_bytes(&elements[chunk.at], simd::bits_of(code + simd::integer_bias));
            });
        } else {
            simd::for_each_chunk(n, [&](auto chunk) {
                const simd::floats values = chunk.load(x);
                if (std::same_as<KV, f16> && overflows_f16(values)) fail_cache_overflow(kv_dtype::float16);
                simd::store(&elements[chunk.at], values);
            });
        }
    }
};

template <class KV>
void store_token(const attended_sequence& to, std::size_t token, reader keys, reader values, const workspace& work) {
    const kv_layout& layout = to.layout;
    const std::size_t position = to.end_position - to.tokens + token;
    std::byte* page = to.pages[position / kv_layout::block_positions];
    auto* cache = reinterpret_cast<KV*>(page);
    for (std::size_t head = 0; head < layout.heads; ++head) {
        const kv_head_scales* fixed = to.scales != nullptr ? to.scales + head : nullptr;
        const float* key = keys.read({to.row(token, head), 0, layout.key_size}, work);
        for (std::size_t first = 0; first < layout.key_size; first += kv_layout::group) {
            const std::size_t count = std::min(kv_layout::group, layout.key_size - first);
            const stored_group<KV> group(key + first, count, fixed != nullptr ? &fixed->keys : nullptr);
            KV* column = cache + layout.key_index(position, head, first);
            for (std::size_t i = 0; i < count; ++i) column[i * panel_rows] = group.elements[i];
            if (layout.has_scales()) write_bytes(page + layout.key_scale_index(position, head, first), group.scale);
        }
        if (layout.values_in_keys) continue;
        const float* value = values.read({to.row(token, head), 0, layout.value_size}, work);
        for (std::size_t first = 0; first < layout.value_size; first += kv_layout::group) {
            const std::size_t count = std::min(kv_layout::group, layout.value_size - first);
            const stored_group<KV> group(value + first, count, fixed != nullptr ? &fixed->values : nullptr);
            for (std::size_t i = 0; i < count; i += panel_rows)
                std::memcpy(cache + layout.value_index(position, head, first + i), &group.elements[i],
                            panel_rows * sizeof(KV));
            if (layout.has_scales()) write_bytes(page + layout.value_scale_index(position, head, first), group.scale);
        }
    }
}

/// Calls f(std::type_identity<element type>) for a cache's dtype.
template <class F>
void with_element_type(kv_dtype type, F f) {
    if (type == kv_dtype::float32)
        f(std::type_identity<f32>{});
    else if (type == kv_dtype::float16)
        f(std::type_identity<f16>{});
    else
        f(std::type_identity<i8>{});
}

/// Writes each sequence's new keys and values at its last positions. All have the same heads and sizes.
template <class = void>
void store_keys_and_values(statement& pass, std::span<attended_sequence> sequences, reader keys, reader values) {
    std::size_t tokens = 0;
    for (attended_sequence& one : sequences) one.tokens_before = std::exchange(tokens, tokens + one.tokens);
    if (tokens == 0) return;
    const kv_layout& layout = sequences[0].layout;
    pass.for_each(tokens, layout.heads * layout.head_elements() / 32, [&](std::size_t token, const workspace& work) {
        const attended_sequence& to =
            *(std::partition_point(sequences.data(), sequences.data() + sequences.size(),
                                   [&](const attended_sequence& one) { return one.tokens_before <= token; }) -
              1);
        with_element_type(to.layout.type, [&]<class KV>(std::type_identity<KV>) {
            store_token<KV>(to, token - to.tokens_before, keys, values, work);
        });
    });
}

/// The same for whole sequences, into f32 pages that hold whatever was there before. It clears the rest of each last
/// panel of keys, where a subnormal would slow the products down.
template <class = void>
void store_in_scratch(statement& pass, std::span<attended_sequence> sequences, reader keys, reader values) {
    for (const attended_sequence& to : sequences) {
        const std::size_t last_panel = to.end_position / panel_rows * panel_rows;
        if (last_panel == to.end_position) continue;
        auto* page = reinterpret_cast<float*>(to.pages[last_panel / kv_layout::block_positions]);
        for (std::size_t head = 0; head < to.layout.heads; ++head)
            std::fill_n(page + to.layout.key_index(last_panel, head, 0), to.layout.key_size * panel_rows, 0.0F);
    }
    store_keys_and_values(pass, sequences, keys, values);
}

/// Makes one panel of values, [position][16], of the elements from `first` on of a block's keys, which have `size`.
/// It covers at least `positions`. Elements beyond the keys become zeros.
template <class KV>
[[gnu::noinline]] void values_from_keys(const KV* keys, std::size_t size, std::size_t first, std::size_t positions,
                                        float* out) {
    for (std::size_t position = 0; position < positions; position += simd::lanes) {
        const KV* from = keys + position / panel_rows * size * panel_rows + position % panel_rows;
        for (std::size_t at = 0; at < panel_rows; at += simd::lanes) {
            vector_square square;
            WEFT_UNROLL
            for (std::size_t i = 0; i < simd::lanes; ++i) {
                const std::size_t element = first + at + i;
                square[i] = element < size ? simd::load(from + element * panel_rows) : simd::floats(0);
            }
            transpose_square(square);
            WEFT_UNROLL
            for (std::size_t i = 0; i < simd::lanes; ++i)
                simd::store(out + (position + i) * panel_rows + at, square[i]);
        }
    }
}

/// A block's int8 keys or values as floats, in the same panels. Prefetches `ahead` bytes on.
inline void expand_codes(const i8* codes, const kv_scale& fixed, std::size_t count, std::size_t ahead, float* out) {
    const simd::floats scale(fixed.scale), zero(fixed.zero);
    for (std::size_t line = 0; line < count; line += simd::line_bytes) {
        simd::prefetch_later(codes + line, ahead);
        WEFT_UNROLL
        for (std::size_t i = 0; i < simd::line_bytes; i += simd::lanes)
            simd::store(out + line + i, simd::fma(simd::load(codes + line + i), scale, zero));
    }
}

/// A block's q8_0 keys as floats, in the same panels. Prefetches `ahead` bytes on.
inline void expand_keys(const i8* keys, const f16* scales, std::size_t size, std::size_t ahead, float* out) {
    constexpr std::size_t positions = kv_layout::block_positions;
    for (std::size_t position = 0; position < positions; position += simd::lanes) {
        for (std::size_t first = 0; first < size; first += kv_layout::group) {
            const simd::floats scale = simd::load(scales + first / kv_layout::group * positions + position);
            for (std::size_t element = first; element < std::min(size, first + kv_layout::group); ++element) {
                const std::size_t at = (position / panel_rows * size + element) * panel_rows + position % panel_rows;
                simd::prefetch(keys + at, ahead);
                simd::store(out + at, simd::load(keys + at) * scale);
            }
        }
    }
}

/// The same for its values.
inline void expand_values(const i8* values, const f16* scales, std::size_t panels, std::size_t ahead, float* out) {
    constexpr std::size_t positions = kv_layout::block_positions;
    std::array<float, kv_layout::block_positions> scale{};  // nvcc garbles the type if it is spelt with `positions`
    for (std::size_t panel = 0; panel < panels; ++panel) {
        for (std::size_t i = 0; i < positions; i += simd::lanes)
            simd::store(&scale[i], simd::load(scales + panel * panel_rows / kv_layout::group * positions + i));
        for (std::size_t i = 0; i < positions * panel_rows;
             i += simd::lanes, values += simd::lanes, out += simd::lanes) {
            simd::prefetch(values, ahead);
            simd::store(out, simd::load(values) * scale[i / panel_rows]);
        }
    }
}

}  // namespace weft::detail::inline WEFT_ISA
