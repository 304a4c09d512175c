// Writes keys and values into a cache's layout, and reads a tile of them back as floats.
#pragma once

#include <weft/cuda/eval/kernels/rope.hpp>
#include <weft/expr/cache_layer.hpp>

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): small indices stay in 32 bits on a GPU
namespace weft::detail::cuda {

/// Queries, keys, values or results: a run of floats for each head of each token, where tokens are numbered through
/// all the sequences. The strides may wrap around.
template <class Float>
struct head_rows {
    Float* data = nullptr;
    std::size_t sequence_stride = 0, token_stride = 0, head_stride = 0;
    rotation turn{};

    /// Dense [sequences, heads, tokens, size].
    static head_rows heads_first(Float* data, std::size_t heads, std::size_t tokens, std::size_t size) {
        return {data, (heads - 1) * tokens * size, size, tokens * size};
    }

    [[nodiscard]] WEFT_DEVICE Float* row(std::size_t sequence, std::size_t token, std::size_t head) const {
        return data + (sequence * sequence_stride + token * token_stride + head * head_stride);
    }
    [[nodiscard]] WEFT_DEVICE float element(std::size_t sequence, std::size_t token, std::size_t head, unsigned i,
                                            unsigned size) const {
        const float* x = row(sequence, token, head);
        return turn.frequencies == nullptr ? x[i] : turn.element(token, i, size, [x](unsigned j) { return x[j]; });
    }
};

/// What appends set to 1 when a finite key or value becomes infinite. It is in the host's memory, which kernels can
/// reach, so that reading it takes no copy.
struct cache_overflows {
    unsigned in_f16 = 0, in_q8 = 0;
};

/// A warp for each group of 32 elements of each head of each token: first its keys' groups, and then its values'.
struct append_kernel : kernel_base {
    const cached_sequence* sequences;
    head_rows<const float> keys, values;
    cache_overflows* overflows;
    std::size_t count;
    unsigned tokens, heads, key_groups, groups;

    WEFT_DEVICE void operator()() const {
        const auto token = static_cast<unsigned>(warp_in_grid() / (heads * groups));
        const auto within = static_cast<unsigned>(warp_in_grid() % (heads * groups));
        if (token >= tokens) return;
        std::size_t index = 0;
        for (std::size_t end = count; end - index > 1;)
            (sequences[(index + end) / 2].first_row <= token ? index : end) = (index + end) / 2;
        const cached_sequence sequence = sequences[index];
        const kv_layout& layout = sequence.layout;
        const std::size_t position = sequence.end_position - sequence.rows + (token - sequence.first_row);
        std::byte* page = sequence.pages[position / kv_layout::block_positions];
        const unsigned head = within / groups;
        const bool is_key = within % groups < key_groups;
        const unsigned i = (within % groups - (is_key ? 0 : key_groups)) * warp_size + lane();
        const auto size = static_cast<unsigned>(is_key ? layout.key_size : layout.value_size);
        float x = i < size ? (is_key ? keys : values).element(index, token, head, i, size) : 0;

        if (layout.type == kv_dtype::q8) {
            const float step = over_warp(fabsf(x), greater{}) / 127;
            if (overflows_f16(step)) overflows->in_q8 = 1;
            const f16 stored = from_float<f16>(step);
            const std::size_t at =
                is_key ? layout.key_scale_index(position, head, i) : layout.value_scale_index(position, head, i);
            if (lane() == 0) *reinterpret_cast<f16*>(page + at) = stored;
            x = to_float(stored) > 0 ? fminf(fmaxf(x * (1 / to_float(stored)), -127), 127) : 0;
        } else if (layout.type == kv_dtype::int8) {
            const kv_scale fixed = is_key ? sequence.scales[head].keys : sequence.scales[head].values;
            x = (x - fixed.zero) / fixed.scale;
        } else if (layout.type == kv_dtype::float16 && overflows_f16(x)) {
            overflows->in_f16 = 1;
        }
        if (i >= (is_key ? size : layout.padded_value_size())) return;
        const std::size_t at = is_key ? layout.key_index(position, head, i) : layout.value_index(position, head, i);
        if (layout.type == kv_dtype::float32)
            reinterpret_cast<float*>(page)[at] = x;
        else if (layout.type == kv_dtype::float16)
            reinterpret_cast<f16*>(page)[at] = from_float<f16>(x);
        else
            reinterpret_cast<i8*>(page)[at] = from_float<i8>(x);
    }

    static WEFT_DEVICE bool overflows_f16(float x) { return fabsf(x) >= f16_overflow && fabsf(x) < infinity; }
};

/// get(i) gives each sequence. They have the same heads and sizes, and `tokens` rows in all.
/// `overflows` may be null if every cache is f32.
void append(queue& work, std::size_t count, const auto& get, std::size_t tokens, const head_rows<const float>& keys,
            const head_rows<const float>& values, cache_overflows* overflows = nullptr) {
    if (tokens == 0) return;
    const kv_layout layout = get(0).layout;
    const auto key_groups = static_cast<unsigned>(divide_up(layout.key_size, warp_size));
    const unsigned groups = key_groups + static_cast<unsigned>(divide_up(layout.stored_value_size(), warp_size));
    work.launch_threads(append_kernel{{},
                                      work.publish(count, get),
                                      keys,
                                      values,
                                      overflows,
                                      count,
                                      static_cast<unsigned>(tokens),
                                      static_cast<unsigned>(layout.heads),
                                      key_groups,
                                      groups},
                        tokens * layout.heads * groups * warp_size);
}

/// The elements of a head that a tile holds at one time. The values are whole panels.
struct head_part {
    unsigned first_key, keys, first_value, values;
};

/// 32 positions of one head, as floats in shared memory: keys [element][position], and values [position][element].
/// Rows are 4 floats longer than they need be, which spreads them over the banks.
struct kv_tile {
    static constexpr unsigned positions = warp_size, key_stride = positions + 4;
    static constexpr unsigned most_size = 256;  // 70 KB, which leaves room for queries in 99 KB

    unsigned key_size, value_size;  // the latter is padded as in the cache

    [[nodiscard]] constexpr unsigned value_stride() const { return value_size + 4; }
    [[nodiscard]] constexpr std::size_t bytes() const {
        return (std::size_t{key_size} * key_stride + std::size_t{positions} * value_stride()) * sizeof(float);
    }
    static WEFT_DEVICE float* keys() { return shared<float>(); }
    [[nodiscard]] WEFT_DEVICE float* values() const { return keys() + key_size * key_stride; }

    /// The whole block fills it, from position `first` on. Values past the sequence's end become zeros.
    WEFT_DEVICE void load(const cached_sequence& from, unsigned head, unsigned first, const head_part& part) const {
        if (from.layout.type == kv_dtype::float32)
            load_as<float>(from, head, first, part);
        else if (from.layout.type == kv_dtype::float16)
            load_as<f16>(from, head, first, part);
        else
            load_as<i8>(from, head, first, part);
    }

private:
    /// Eight adjacent elements of the cache. Among its keys they are one element of eight positions, and among its
    /// values eight elements of one.
    struct run {
        bool is_key, among_keys;
        unsigned position, element;  // in the tile
        unsigned stored;             // which element of the cache's key or value that is
    };
    [[nodiscard]] static WEFT_DEVICE run run_at(unsigned index, const kv_layout& layout, const head_part& part) {
        const bool is_key = index < 4 * part.keys;
        if (!is_key) index -= 4 * part.keys;
        if (!is_key && !layout.values_in_keys) {
            const unsigned element = index / (2 * positions) * 16 + index % 2 * 8;
            return {false, false, index / 2 % positions, element, part.first_value + element};
        }
        const unsigned count = is_key ? part.keys : part.values;
        const unsigned later = index < 2 * count ? 0 : 1;
        const unsigned element = index / 2 - later * count;
        const auto size = static_cast<unsigned>(layout.key_size);
        const unsigned first =
            is_key ? part.first_key : size - static_cast<unsigned>(layout.value_size) + part.first_value;
        return {is_key, true, 16 * later + index % 2 * 8, element, ::min(first + element, size - 1)};  // or padding
    }

    template <class KV>
    WEFT_DEVICE void load_as(const cached_sequence& from, unsigned head, unsigned first, const head_part& part) const {
        struct alignas(sizeof(KV) == 1 ? 8 : 16) eight {
            std::array<KV, 8> stored;
        };
        constexpr unsigned at_once = sizeof(KV) == 4 ? 2 : 4;  // loads in flight
        constexpr unsigned panel = kv_layout::panel, block = kv_layout::block_positions;
        const std::byte* page = from.pages[first / block];
        const KV* cache = reinterpret_cast<const KV*>(page) + from.layout.keys_of(head);
        const auto size = static_cast<unsigned>(from.layout.key_size);
        const unsigned runs = 4 * (part.keys + part.values);
        for (unsigned start = threadIdx.x; start < runs; start += at_once * blockDim.x) {
            std::array<eight, at_once> loaded;
            WEFT_DEVICE_UNROLL
            for (unsigned i = 0; i < at_once; ++i) {
                const run at =
                    run_at(start + i * blockDim.x < runs ? start + i * blockDim.x : start, from.layout, part);
                const unsigned position = first % block + at.position;
                const unsigned of_key = (position / panel * size + at.stored) * panel + position % panel;
                const unsigned of_value =
                    block * size + (at.stored / panel * block + position) * panel + at.stored % panel;
                loaded[i] = *reinterpret_cast<const eight*>(cache + (at.among_keys ? of_key : of_value));
            }
            WEFT_DEVICE_UNROLL
            for (unsigned i = 0; i < at_once; ++i) {
                if (start + i * blockDim.x >= runs) break;
                const run at = run_at(start + i * blockDim.x, from.layout, part);
                std::array<float, 8> x;
                WEFT_DEVICE_UNROLL
                for (unsigned j = 0; j < 8; ++j) x[j] = to_float(loaded[i].stored[j]);
                if constexpr (std::same_as<KV, i8>) scale(x, from, page, head, first + at.position, at);
                put(x, at, static_cast<unsigned>(from.end_position) - first);
            }
        }
    }

    /// The sequence has `held` of the tile's positions, or more.
    WEFT_DEVICE void put(std::array<float, 8>& x, const run& at, unsigned held) const {
        float* among_values = values() + at.position * value_stride() + at.element;
        if (at.among_keys && !at.is_key) {
            WEFT_DEVICE_UNROLL
            for (unsigned j = 0; j < 8; ++j) among_values[j * value_stride()] = at.position + j < held ? x[j] : 0;
            return;
        }
        if (!at.is_key && at.position >= held) x = {};
        auto* to = reinterpret_cast<float4*>(at.is_key ? keys() + at.element * key_stride + at.position : among_values);
        to[0] = {x[0], x[1], x[2], x[3]};
        to[1] = {x[4], x[5], x[6], x[7]};
    }

    static WEFT_DEVICE void scale(std::array<float, 8>& x, const cached_sequence& from, const std::byte* page,
                                  unsigned head, unsigned position, const run& at) {
        if (from.layout.type == kv_dtype::int8) {
            const kv_scale fixed = at.among_keys ? from.scales[head].keys : from.scales[head].values;
            WEFT_DEVICE_UNROLL
            for (float& value : x) value = fmaf(value, fixed.scale, fixed.zero);
            return;
        }
        const std::size_t index = at.among_keys ? from.layout.key_scale_index(position, head, at.stored)
                                                : from.layout.value_scale_index(position, head, at.stored);
        const auto* scales = reinterpret_cast<const f16*>(page + index);
        WEFT_DEVICE_UNROLL
        for (unsigned j = 0; j < 8; ++j) x[j] *= to_float(scales[at.among_keys ? j : 0]);
    }
};

}  // namespace weft::detail::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
