// One layer's cached keys and values, for every sequence in a step.
#pragma once

#include <weft/expr/node.hpp>

#include <string_view>

namespace weft {

/// The dtypes that keys and values can be cached in.
enum class kv_dtype { float32, float16 };

constexpr std::string_view name_of(kv_dtype type) { return type == kv_dtype::float32 ? "f32" : "f16"; }

namespace detail {

/// Where cached elements lie. Positions come in blocks of 64, so a cache grows at its end. Within a block, each head
/// has its keys and then its values, both in panels of 16 as matmul weights are:
///     keys    [position / 16][element][position % 16]
///     values  [element / 16][position][element % 16]
struct kv_layout {
    static constexpr std::size_t block_positions = 64, panel = 16;

    kv_dtype type = kv_dtype::float32;
    std::size_t heads = 0, key_size = 0, value_size = 0;

    [[nodiscard]] constexpr std::size_t element_bytes() const { return type == kv_dtype::float32 ? 4 : 2; }
    [[nodiscard]] constexpr std::size_t padded_value_size() const { return round_up(value_size, panel); }
    [[nodiscard]] constexpr std::size_t head_elements() const {
        return block_positions * (key_size + padded_value_size());
    }
    [[nodiscard]] std::size_t bytes(std::size_t positions) const {
        return checked_product(divide_up(positions, block_positions), heads * head_elements() * element_bytes());
    }

    [[nodiscard]] constexpr std::size_t keys_of(std::size_t block, std::size_t head) const {
        return (block * heads + head) * head_elements();
    }
    [[nodiscard]] constexpr std::size_t values_of(std::size_t block, std::size_t head) const {
        return keys_of(block, head) + block_positions * key_size;
    }
    [[nodiscard]] constexpr std::size_t key_index(std::size_t position, std::size_t head, std::size_t element) const {
        const std::size_t within = position % block_positions;
        return keys_of(position / block_positions, head) + (within / panel * key_size + element) * panel +
               within % panel;
    }
    [[nodiscard]] constexpr std::size_t value_index(std::size_t position, std::size_t head, std::size_t element) const {
        const std::size_t within = position % block_positions;
        return values_of(position / block_positions, head) + (element / panel * block_positions + within) * panel +
               element % panel;
    }

    bool operator==(const kv_layout&) const = default;
};

/// One sequence's share of a step: its rows, from `first_row`, are its positions up to `end_position`.
struct cached_sequence {
    std::byte* data;
    kv_layout layout;
    std::size_t first_row, rows, end_position;
};

/// A list of cached_sequence that is computed on demand, so that making one allocates nothing.
struct cached_sequences {
    const void* owner;
    cached_sequence (*get)(const void* owner, std::size_t layer, std::size_t index);
    std::size_t layer, count;

    [[nodiscard]] cached_sequence operator[](std::size_t index) const { return get(owner, layer, index); }
    bool operator==(const cached_sequences&) const = default;

    /// Throws unless `sizes` is [the step's rows, a whole multiple of the heads (exactly them if `exact`), head size].
    void check(std::string_view what, const shape<3>& sizes, bool exact) const {
        std::size_t rows = 0;
        for (std::size_t i = 0; i < count; ++i) {
            const cached_sequence sequence = (*this)[i];
            const kv_layout& layout = sequence.layout;
            if (sizes[2] != layout.key_size || sizes[1] % layout.heads != 0 || (exact && sizes[1] != layout.heads))
                fail<shape_error>(what, " are ", sizes, ", but the cache holds ", layout.heads, " heads of ",
                                  layout.key_size);
            rows += sequence.rows;
        }
        if (sizes[0] != rows) fail<shape_error>(what, " are ", sizes, ", but the step has ", rows, " rows");
    }
};

}  // namespace detail

/// What `step.cache(layer)` returns. It borrows the step.
template <class Memory>
class cache_layer {
public:
    explicit cache_layer(const detail::cached_sequences& sequences) : sequences_(sequences) {}

    /// Stores the step's keys and values, both [rows, kv heads, head size], at its positions. Throws shape_error.
    template <executor Executor, expression K, expression V>
    void append(Executor& exec, K&& keys, V&& values) const {
        static_assert(detail::rank_of<K> == 3 && detail::rank_of<V> == 3,
                      "weft::cache_layer::append: keys and values must be [rows, kv heads, head size]");
        static_cast<void>(
            detail::common_memory<Memory, typename Executor::memory, detail::memory_of<K>, detail::memory_of<V>>{});
        sequences_.check("append: the keys", keys.shape(), true);
        sequences_.check("append: the values", values.shape(), true);
        exec.append(sequences_, detail::hold(std::forward<K>(keys)), detail::hold(std::forward<V>(values)));
    }

    /// For back ends.
    [[nodiscard]] const detail::cached_sequences& sequences() const { return sequences_; }

private:
    detail::cached_sequences sequences_;
};

}  // namespace weft
