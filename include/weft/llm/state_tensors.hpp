// Turns each kind of state into the tensors of a state file, and back.
#pragma once

#include <weft/llm/state_container.hpp>
#include <weft/nn/kv_cache.hpp>
#include <weft/nn/rwkv_state.hpp>

namespace weft::detail {

// --- KV caches

inline constexpr std::array<std::string_view, 2> kv_parts{"keys", "values"};

/// Calls f(index in the cache's layout, index in [heads, head size]) for one position's keys (part 0) or values.
void for_each_cached(const kv_layout& layout, std::size_t part, std::size_t position, const auto& f) {
    for (std::size_t head = 0, plain = 0; head < layout.heads; ++head)
        for (std::size_t i = 0; i < layout.key_size; ++i)
            f(part == 0 ? layout.key_index(position, head, i) : layout.value_index(position, head, i), plain++);
}

template <class Memory>
void write_state(const std::filesystem::path& path, const fingerprint& print, const basic_kv_cache<Memory>& cache) {
    const kv_cache_config& c = cache.config();
    std::vector<tensor_header> tensors;
    for (std::size_t layer = 0; layer < c.layers; ++layer)
        for (const std::string_view part : kv_parts)
            tensors.push_back(
                {layer_tensor(layer, part), std::string(name_of(c.type)), {cache.length(), c.heads, c.head_size}});
    state_writer out(path, print, "kv_cache", cache.length(), tensors);

    const kv_layout layout = cache.layout();
    const std::size_t size = layout.element_bytes();
    const std::size_t row_bytes = c.heads * c.head_size * size;
    std::vector<std::byte> packed(layout.bytes(cache.length())), plain(cache.length() * row_bytes);
    for (std::size_t layer = 0; layer < c.layers; ++layer) {
        Memory::download(packed.data(), cache.layer_data(layer), packed.size());
        for (std::size_t part = 0; part < kv_parts.size(); ++part) {
            for (std::size_t position = 0; position < cache.length(); ++position)
                for_each_cached(layout, part, position, [&](std::size_t from, std::size_t to) {
                    std::memcpy(&plain[position * row_bytes + to * size], &packed[from * size], size);
                });
            out.write(plain);
        }
    }
    out.finish();
}

/// A cache of the same model as `like` and with its context, in the dtype `kv`, or else in the file's.
template <class Memory>
basic_kv_cache<Memory> read_state(const std::filesystem::path& path, const fingerprint& print,
                                  const basic_kv_cache<Memory>& like, std::optional<kv_dtype> kv) {
    const state_reader in(path, print, "kv_cache");
    kv_cache_config c = like.config();
    const std::size_t length = in.length(c.context);
    const kv_dtype saved = in.dtype(layer_tensor(0, "keys")) == dtype_name<f16> ? kv_dtype::float16 : kv_dtype::float32;
    c.type = kv.value_or(saved);
    std::vector<const stored_tensor*> tensors;  // all checked before the length decides any allocation
    for (std::size_t layer = 0; layer < c.layers; ++layer)
        for (const std::string_view part : kv_parts)
            tensors.push_back(&in.tensor(layer_tensor(layer, part), name_of(saved), {length, c.heads, c.head_size}));
    in.check_count(tensors.size());

    basic_kv_cache<Memory> cache(c);
    cache.prepare(length);
    const kv_layout layout = cache.layout();
    std::vector<std::byte> packed(layout.bytes(length));
    std::vector<float> row(c.heads * c.head_size);
    constexpr float largest_f16 = 65504;
    const auto store = [&](std::size_t to, std::size_t from) {
        if (c.type == kv_dtype::float32)
            write_bytes(&packed[to * sizeof(f32)], row[from]);
        else
            write_bytes(&packed[to * sizeof(f16)],
                        dtype_traits<f16>::from_float(std::clamp(row[from], -largest_f16, largest_f16)));
    };
    for (std::size_t layer = 0; layer < c.layers; ++layer) {
        for (std::size_t part = 0; part < kv_parts.size(); ++part) {
            const stored_tensor& tensor = *tensors[layer * kv_parts.size() + part];
            for (std::size_t position = 0; position < length; ++position) {
                in.read(tensor, position * row.size(), row);
                for_each_cached(layout, part, position, store);
            }
            tensor.release();
        }
        Memory::upload(cache.rows_in_layer(layer, 0, length, 0).data, packed.data(), packed.size());
    }
    cache.commit(length);
    return cache;
}

// --- RWKV states

/// The tensors that make up values(), in its order.
inline std::vector<tensor_header> tensors_of(const rwkv_state_config& c) {
    using sizes = std::vector<std::size_t>;
    const sizes wkv = c.version == rwkv_version::v4 ? sizes{3, c.dim} : sizes{c.heads, c.head_size, c.head_size};
    std::vector<tensor_header> tensors;
    for (std::size_t layer = 0; layer < c.layers; ++layer) {
        tensors.push_back({layer_tensor(layer, "channel_shift"), "f32", {c.dim}});
        tensors.push_back({layer_tensor(layer, "time_shift"), "f32", {c.dim}});
        tensors.push_back({layer_tensor(layer, "wkv"), "f32", wkv});
    }
    return tensors;
}

inline std::string kind_of(const rwkv_state_config& c) { return message("rwkv", name_of(c.version)); }

template <class Memory>
void write_state(const std::filesystem::path& path, const fingerprint& print, const basic_rwkv_state<Memory>& state) {
    state_writer out(path, print, kind_of(state.config()), state.length(), tensors_of(state.config()));
    std::vector<std::byte> bytes(state.values().size() * sizeof(float));
    Memory::download(bytes.data(), state.values().data(), bytes.size());
    out.write(bytes);
    out.finish();
}

template <class Memory>
basic_rwkv_state<Memory> read_state(const std::filesystem::path& path, const fingerprint& print,
                                    basic_rwkv_state<Memory> state, std::optional<kv_dtype> /*kv*/) {
    const state_reader in(path, print, kind_of(state.config()));
    const std::vector<tensor_header> tensors = tensors_of(state.config());
    in.check_count(tensors.size());
    basic_tensor<f32, Memory, dyn> values(state.values().size());
    float* next = values.data();
    for (const tensor_header& header : tensors) {
        std::vector<float> part(element_count(header.shape));
        in.read(in.tensor(header.name, header.dtype, header.shape), 0, part);
        Memory::upload(next, part.data(), part.size() * sizeof(float));
        next += part.size();
    }
    state.restore(values, in.length(state.context()));
    return state;
}

}  // namespace weft::detail
