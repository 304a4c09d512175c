// One layer's cached keys and values, for every sequence in a step.
#pragma once

#include <weft/expr/node.hpp>

#include <cmath>
#include <string_view>

namespace weft {

/// The dtypes that keys and values can be cached in.
enum class kv_dtype {
    float32,
    float16,
    q8,    ///< as q8_0: bytes, with an f16 scale for every 32 elements of a head
    int8,  ///< bytes, with scales that were calibrated beforehand
};

/// value = scale * code + zero. A value is stored as the nearest code from -128 to 127, with ties to even.
struct kv_scale {
    float scale = 1, zero = 0;

    [[nodiscard]] bool is_valid() const { return scale > 0 && std::isfinite(scale) && std::isfinite(zero); }
    bool operator==(const kv_scale&) const = default;
};

/// How an int8 cache stores one head of one layer. Keys are stored after RoPE.
struct kv_head_scales {
    kv_scale keys, values;

    bool operator==(const kv_head_scales&) const = default;
};

/// Its name in messages and files: "f32", "f16", "q8_0" or "i8".
constexpr std::string_view name_of(kv_dtype type) {
    return type == kv_dtype::float32 ? "f32" : type == kv_dtype::float16 ? "f16" : type == kv_dtype::q8 ? "q8_0" : "i8";
}

namespace detail {

/// The reverse of name_of. Any other name gives float32.
constexpr kv_dtype kv_dtype_named(std::string_view name) {
    for (const kv_dtype type : {kv_dtype::float16, kv_dtype::q8, kv_dtype::int8})
        if (name == name_of(type)) return type;
    return kv_dtype::float32;
}

/// The least magnitude that rounds to infinity in f16.
inline constexpr float f16_overflow = 65520;

/// Refuses a finite key or value that an f16 cache, or a q8_0 cache's f16 scale, would make infinite.
[[noreturn, gnu::cold]] inline void fail_cache_overflow(kv_dtype type) {
    fail<value_error>("a key or value is too large for the ", name_of(type), " KV cache, which holds up to ",
                      type == kv_dtype::q8 ? "127 x 65504" : "65504", "; set the `kv` option to f32");
}

/// Where a layer's cached elements lie in a page, which holds a block of 64 positions. Each head
/// has its keys and then its values, both in panels of 16 as matmul weights are:
///     keys    [position / 16][element][position % 16]
///     values  [element / 16][position][element % 16]
/// q8_0's bytes are followed by their f16 scales, the keys' and then the values': [element / 32][position].
/// With `values_in_keys` only the keys and their scales are stored.
struct kv_layout {
    static constexpr std::size_t block_positions = 64, panel = 16, group = 32;

    kv_dtype type = kv_dtype::float32;
    std::size_t heads = 0, key_size = 0, value_size = 0;
    bool values_in_keys = false;  // the values are the last `value_size` elements of the keys

    [[nodiscard]] constexpr std::size_t element_bytes() const {
        return type == kv_dtype::float32 ? 4 : type == kv_dtype::float16 ? 2 : 1;
    }
    [[nodiscard]] constexpr bool has_scales() const { return type == kv_dtype::q8; }
    [[nodiscard]] constexpr std::size_t scale_bytes(std::size_t size) const {
        return has_scales() ? divide_up(size, group) * block_positions * 2 : 0;
    }
    [[nodiscard]] constexpr std::size_t padded_value_size() const { return round_up(value_size, panel); }
    [[nodiscard]] constexpr std::size_t stored_value_size() const { return values_in_keys ? 0 : value_size; }
    [[nodiscard]] constexpr std::size_t head_elements() const {
        return block_positions * (key_size + round_up(stored_value_size(), panel)) + scale_bytes(key_size) +
               scale_bytes(stored_value_size());
    }
    [[nodiscard]] constexpr std::size_t head_bytes() const { return head_elements() * element_bytes(); }
    [[nodiscard]] std::size_t page_bytes() const { return checked_product(heads, head_bytes()); }

    // These count elements from the start of the position's page.
    [[nodiscard]] constexpr std::size_t keys_of(std::size_t head) const { return head * head_elements(); }
    [[nodiscard]] constexpr std::size_t values_of(std::size_t head) const {
        return keys_of(head) + block_positions * key_size;
    }
    [[nodiscard]] constexpr std::size_t key_index(std::size_t position, std::size_t head, std::size_t element) const {
        const std::size_t within = position % block_positions;
        return keys_of(head) + (within / panel * key_size + element) * panel + within % panel;
    }
    [[nodiscard]] constexpr std::size_t value_index(std::size_t position, std::size_t head, std::size_t element) const {
        const std::size_t within = position % block_positions;
        return values_of(head) + (element / panel * block_positions + within) * panel + element % panel;
    }
    [[nodiscard]] constexpr std::size_t key_scale_index(std::size_t position, std::size_t head,
                                                        std::size_t element) const {
        return values_of(head) + block_positions * round_up(stored_value_size(), panel) +
               (element / group * block_positions + position % block_positions) * 2;
    }
    [[nodiscard]] constexpr std::size_t value_scale_index(std::size_t position, std::size_t head,
                                                          std::size_t element) const {
        return key_scale_index(position, head, element) + scale_bytes(key_size);
    }

    bool operator==(const kv_layout&) const = default;
};

/// Where one layer's keys and values of one sequence are: in a state's pages, or else in pages that follow each other.
struct kv_pages {
    std::byte* const* table = nullptr;  // the pages from block `first` on; it is in the same memory space as they are
    std::size_t first = 0, offset = 0;  // the layer's part is `offset` bytes into each
    std::byte* start = nullptr;         // with no table
    std::size_t stride = 0;

    [[nodiscard]] constexpr std::byte* operator[](std::size_t block) const {
        return table != nullptr ? table[block - first] + offset : start + block * stride;
    }
};

/// One sequence's share of a step: its rows, from `first_row`, are its positions up to `end_position`.
struct cached_sequence {
    kv_pages pages;
    kv_layout layout;
    std::size_t first_row, rows, end_position;
    const kv_head_scales* scales = nullptr;  // for int8: this layer's heads', in the same memory space as the pages
    std::size_t window = 0;                  // if not 0, earlier positions may be gone
};

/// Whether a slot of window `kept` holds all that attention with window `read` sees. 0 is no window.
constexpr bool window_covers(std::size_t kept, std::size_t read) { return kept == 0 || (read != 0 && read <= kept); }

/// A list of cached_sequence that is computed on demand, so that making one allocates nothing.
struct cached_sequences {
    const void* owner;
    cached_sequence (*get)(const void* owner, std::size_t layer, std::size_t index);
    /// Tells the step that its rows see later ones. It throws if a sequence has rows in a later step.
    void (*look_ahead)(const void* owner, std::size_t count);
    std::size_t layer, count;

    [[nodiscard]] cached_sequence operator[](std::size_t index) const { return get(owner, layer, index); }
    bool operator==(const cached_sequences&) const = default;

    void check_values_in_keys(bool expected) const {
        for (std::size_t i = 0; i < count; ++i)
            if ((*this)[i].layout.values_in_keys != expected)
                fail<shape_error>("append: the KV slot of layer ", layer,
                                  expected ? " needs values as well as keys" : " has its values in its keys");
    }

    /// Throws unless `sizes` is [the step's rows, a whole multiple of the heads (exactly them if `exact`), `size`].
    void check(std::string_view what, const shape<3>& sizes, std::size_t kv_layout::*size, bool exact) const {
        std::size_t rows = 0;
        for (std::size_t i = 0; i < count; ++i) {
            const cached_sequence sequence = (*this)[i];
            const kv_layout& layout = sequence.layout;
            if (sizes[2] != layout.*size || sizes[1] % layout.heads != 0 || (exact && sizes[1] != layout.heads))
                fail<shape_error>(what, " are ", sizes, ", but the cache holds ", layout.heads, " heads of ",
                                  layout.*size);
            rows += sequence.rows;
        }
        if (sizes[0] != rows) fail<shape_error>(what, " are ", sizes, ", but the step has ", rows, " rows");
    }
};

/// One sequence's rows in a step that has no cache.
struct row_segment {
    std::size_t first_row, rows;
};

/// What `step.segments()` returns. It borrows the step.
struct row_segments {
    const void* owner;
    row_segment (*get)(const void* owner, std::size_t index);
    void (*look_ahead)(const void* owner, std::size_t count);  // as cached_sequences'
    std::size_t count;

    [[nodiscard]] row_segment operator[](std::size_t index) const { return get(owner, index); }
    bool operator==(const row_segments&) const = default;

    /// How many pages in scratch are enough for the keys of `rows` rows in all.
    [[nodiscard]] std::size_t pages(std::size_t rows) const { return rows / kv_layout::block_positions + count; }
    /// A segment as a sequence whose keys and values are in such pages. Each starts on a page of its own.
    [[nodiscard]] cached_sequence in_pages(std::size_t index, std::byte* start, const kv_layout& layout) const {
        const auto [first_row, rows] = (*this)[index];
        const std::size_t stride = layout.page_bytes();
        std::byte* own = start + (first_row / kv_layout::block_positions + index) * stride;
        return {{.start = own, .stride = stride}, layout, first_row, rows, rows};
    }
};

}  // namespace detail

/// What `step.cache(layer)` returns. It borrows the step.
template <class Memory>
class cache_layer {
public:
    explicit cache_layer(const detail::cached_sequences& sequences) : sequences_(sequences) {}

    /// Stores the step's keys, [rows, kv heads, key size], in a slot whose values are in its keys. Throws as below.
    template <executor Executor, expression K>
    void append(Executor& exec, K&& keys) const {
        static_assert(detail::rank_of<K> == 3,
                      "weft::cache_layer::append: the keys must be [rows, kv heads, head size]" WEFT_DETAIL_DYN_NOTE);
        static_cast<void>(detail::common_memory<Memory, typename Executor::memory, detail::memory_of<K>>{});
        sequences_.check_values_in_keys(true);
        sequences_.check("append: the keys", keys.shape(), &detail::kv_layout::key_size, true);
        const auto held = detail::hold(std::forward<K>(keys));
        exec.append(sequences_, held, held);  // observers see the keys as the values too
    }

    /// Stores the step's keys and values, both [rows, kv heads, their size], at its positions. Throws shape_error, and
    /// value_error for one that is too large for an f16 or q8_0 cache: on a GPU, at the executor's next `synchronize`.
    template <executor Executor, expression K, expression V>
    void append(Executor& exec, K&& keys, V&& values) const {
        static_assert(
            detail::rank_of<K> == 3 && detail::rank_of<V> == 3,
            "weft::cache_layer::append: keys and values must be [rows, kv heads, head size]" WEFT_DETAIL_DYN_NOTE);
        static_cast<void>(
            detail::common_memory<Memory, typename Executor::memory, detail::memory_of<K>, detail::memory_of<V>>{});
        sequences_.check_values_in_keys(false);
        sequences_.check("append: the keys", keys.shape(), &detail::kv_layout::key_size, true);
        sequences_.check("append: the values", values.shape(), &detail::kv_layout::value_size, true);
        exec.append(sequences_, detail::hold(std::forward<K>(keys)), detail::hold(std::forward<V>(values)));
    }

    /// Internal.
    [[nodiscard]] const detail::cached_sequences& sequences() const { return sequences_; }

private:
    detail::cached_sequences sequences_;
};

}  // namespace weft
