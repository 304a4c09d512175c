// Defines the reading and writing of state files: turns each kind of state into tensors, and back.
#pragma once

#include <weft/io/files/paths.hpp>
#include <weft/llm/runtime/states/state_container.hpp>
#include <weft/llm/runtime/states/state_file.hpp>

namespace weft {
namespace detail::inline WEFT_ISA {

// --- KV caches

/// One of a layer's tensors: [length, heads, width] in the file, and where the cache keeps each entry.
struct kv_part {
    std::string_view name, dtype;
    std::size_t entry_bytes, width, step;  // an entry stands for `step` of a head's elements
    std::size_t (kv_layout::*index)(std::size_t position, std::size_t head, std::size_t element) const;

    /// Calls f(offset in the cache's bytes, index in [heads, width]) for one position's entries.
    void for_each(const kv_layout& layout, std::size_t position, const auto& f) const {
        for (std::size_t i = 0; i < layout.heads * width; ++i)
            f((layout.*index)(position, i / width, i % width * step) * layout.element_bytes(), i);
    }
};

inline std::vector<kv_part> parts_of(kv_dtype type, std::size_t head_size) {
    const kv_layout layout{type};
    const std::string_view dtype = layout.has_scales() ? "i8" : name_of(type);
    std::vector<kv_part> parts{{"keys", dtype, layout.element_bytes(), head_size, 1, &kv_layout::key_index},
                               {"values", dtype, layout.element_bytes(), head_size, 1, &kv_layout::value_index}};
    if (layout.has_scales()) {
        const std::size_t groups = divide_up(head_size, kv_layout::group);
        parts.push_back({"key_scales", "f16", sizeof(f16), groups, kv_layout::group, &kv_layout::key_scale_index});
        parts.push_back({"value_scales", "f16", sizeof(f16), groups, kv_layout::group, &kv_layout::value_scale_index});
    }
    return parts;
}

WEFT_API void write_state(const std::filesystem::path& path, const model_identity& model, const kv_cache& cache) {
    const kv_cache_config& c = cache.config();
    const std::vector<kv_part> parts = parts_of(c.type, c.head_size);
    std::vector<tensor_header> tensors;
    for (std::size_t layer = 0; layer < c.layers; ++layer)
        for (const kv_part& part : parts)
            tensors.push_back(
                {layer_tensor(layer, part.name), std::string(part.dtype), {cache.length(), c.heads, part.width}});
    if (!c.scales.empty()) tensors.insert(tensors.begin(), {"scales", "f32", {c.layers, c.heads, 2, 2}});
    state_writer out(path, model, "kv_cache", cache.length(), tensors);
    out.write(std::as_bytes(std::span(c.scales)));

    const kv_layout layout = cache.layout();
    for (std::size_t layer = 0; layer < c.layers; ++layer) {
        const std::byte* packed = cache.layer_data(layer);
        for (const kv_part& part : parts) {
            const std::size_t row_bytes = c.heads * part.width * part.entry_bytes;
            std::vector<std::byte> plain(cache.length() * row_bytes);
            for (std::size_t position = 0; position < cache.length(); ++position)
                part.for_each(layout, position, [&](std::size_t from, std::size_t to) {
                    std::memcpy(&plain[position * row_bytes + to * part.entry_bytes], &packed[from], part.entry_bytes);
                });
            out.write(plain);
        }
    }
    out.finish();
}

/// An int8 cache goes on with the scales that its codes were made with.
inline std::vector<kv_head_scales> read_scales(const state_reader& in, const kv_cache_config& c) {
    const stored_tensor& tensor = in.tensor("scales", "f32", {c.layers, c.heads, 2, 2});
    std::vector<kv_head_scales> scales(c.layers * c.heads);
    std::memcpy(static_cast<void*>(scales.data()), tensor.bytes.data(), tensor.bytes.size());
    for (const kv_head_scales& head : scales)
        if (!head.keys.is_valid() || !head.values.is_valid())
            in.refuse("tensor scales holds a value that is not finite, or a scale that is not above 0");
    return scales;
}

WEFT_API kv_cache read_state(const std::filesystem::path& path, const model_identity& model, const kv_cache& like,
                             std::optional<kv_dtype> kv) {
    const state_reader in(path, model, "kv_cache");
    kv_cache_config c = like.config();
    const std::size_t length = in.length(c.context);
    const std::string_view stored = in.dtype(layer_tensor(0, "keys"));
    const kv_dtype saved = stored == dtype_name<i8> && !in.has("scales") ? kv_dtype::q8 : kv_dtype_named(stored);
    c.type = kv.value_or(saved);
    if (saved != c.type && (kv_layout{saved}.element_bytes() == 1 || kv_layout{c.type}.element_bytes() == 1))
        in.refuse<unsupported_error>("its cache is ", name_of(saved), ", which does not convert to ", name_of(c.type));
    std::vector<const stored_tensor*> tensors;  // all checked before the length decides any allocation
    for (std::size_t layer = 0; layer < c.layers; ++layer)
        for (const kv_part& part : parts_of(saved, c.head_size))
            tensors.push_back(&in.tensor(layer_tensor(layer, part.name), part.dtype, {length, c.heads, part.width}));
    if (saved == kv_dtype::int8) c.scales = read_scales(in, c);
    in.check_count(tensors.size() + (saved == kv_dtype::int8 ? 1 : 0));

    kv_cache cache(c);
    cache.prepare(length);
    const kv_layout layout = cache.layout();
    std::vector<std::byte> packed(layout.bytes(length));
    auto next = tensors.begin();
    for (std::size_t layer = 0; layer < c.layers; ++layer) {
        for (const kv_part& part : parts_of(c.type, c.head_size)) {
            const stored_tensor& tensor = **next++;
            std::vector<float> row(c.heads * part.width);
            const auto store = [&](std::size_t to, std::size_t from) {
                if (part.entry_bytes == sizeof(f16) && !std::isfinite(static_cast<float>(f16(row[from]))))
                    in.refuse<unsupported_error>(tensor_field(tensor.name), " holds the value ", row[from],
                                                 ", which is too large for an f16 cache; keep it in f32");
                if (part.entry_bytes == sizeof(f32))
                    write_bytes(&packed[to], row[from]);
                else if (part.entry_bytes == sizeof(f16))
                    write_bytes(&packed[to], f16(row[from]));
                else
                    write_bytes(&packed[to], static_cast<i8>(row[from]));
            };
            for (std::size_t position = 0; position < length; ++position) {
                in.read(tensor, position * row.size(), row);
                part.for_each(layout, position, store);
            }
            tensor.release();
        }
        host_memory::copy(cache.rows_in_layer(layer, 0, length, 0).data, packed.data(), packed.size());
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

WEFT_API void write_state(const std::filesystem::path& path, const model_identity& model, const rwkv_state& state) {
    state_writer out(path, model, kind_of(state.config()), state.length(), tensors_of(state.config()));
    out.write(std::as_bytes(std::span(state.values().data(), state.values().size())));
    out.finish();
}

WEFT_API rwkv_state read_state(const std::filesystem::path& path, const model_identity& model, const rwkv_state& like,
                               std::optional<kv_dtype> /*kv*/) {
    rwkv_state state = like;
    const state_reader in(path, model, kind_of(state.config()));
    const std::vector<tensor_header> tensors = tensors_of(state.config());
    in.check_count(tensors.size());
    tensor<f32, dyn> values(state.values().size());
    float* next = values.data();
    for (const tensor_header& header : tensors) {
        const std::span part(next, element_count(header.shape));
        in.read(in.tensor(header.name, header.dtype, header.shape), 0, part);
        next += part.size();
    }
    state.restore(values, in.length(state.context()));
    return state;
}

// --- Either kind

/// Calls `f` with the state inside.
template <class Result>
Result with_savable_state(const any_state& state, const auto& f) {
    if (const auto* cache = state.get_if<kv_cache>()) return f(*cache);
    if (const auto* recurrent = state.get_if<rwkv_state>()) return f(*recurrent);
    fail<unsupported_error>("a state file holds a KV cache or an RWKV state, but this state is neither");
}

inline any_state fresh_host_state(const any_model& model, const state_options& options) {
    if (internals_of(model).on_device() != nullptr)
        return internals_of(model).on_device()->state_to_host(model.make_state(options));
    return model.make_state(options);
}

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

WEFT_API void save_state(const any_model& model, const any_state& state, const std::filesystem::path& path) {
    for (const std::string& file : model.info().files)
        if (detail::is_same_file(file, path))
            detail::fail<value_error>(path.string(), ": is one of the model's files; give the state another name");
    const detail::device_model* device = internals_of(model).on_device();
    const auto write = [&]<class State>(const State& held) {
        state_options options{.context = held.context()};
        if constexpr (std::same_as<State, kv_cache>) options.kv = held.config().type;
        const any_state fresh = detail::fresh_host_state(model, options);
        if (fresh.get_if<State>() == nullptr || fresh.get_if<State>()->config() != held.config())
            detail::fail<shape_error>("save_state: the state is of another kind or shape than the model's");
        detail::write_state(path, internals_of(model).identity(), held);
    };
    if (device == nullptr) return detail::with_savable_state<void>(state, write);
    detail::with_savable_state<void>(device->state_to_host(state), write);
}

WEFT_API any_state load_state(const any_model& model, const std::filesystem::path& path, const state_options& options) {
    any_state loaded =
        detail::with_savable_state<any_state>(detail::fresh_host_state(model, options), [&](const auto& fresh) {
            return any_state(detail::read_state(path, internals_of(model).identity(), fresh, options.kv));
        });
    if (internals_of(model).on_device() != nullptr) return internals_of(model).on_device()->state_from_host(loaded);
    return loaded;
}

}  // namespace WEFT_ISA
}  // namespace weft
