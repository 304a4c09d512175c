// Defines the reading and writing of state files: turns each slot into tensors, and back.
#pragma once

#include <weft/io/files/paths.hpp>
#include <weft/llm/runtime/states/state_container.hpp>
#include <weft/llm/runtime/states/state_file.hpp>

namespace weft {
namespace detail::inline WEFT_ISA {

/// One of a KV slot's tensors: [positions, heads, width] in the file, and where a page keeps each entry.
struct kv_part {
    std::string_view name, dtype;
    kv_layout layout;
    std::size_t entry_bytes, width, step;  // an entry stands for `step` of a head's elements
    std::size_t (kv_layout::*index)(std::size_t position, std::size_t head, std::size_t element) const;

    [[nodiscard]] std::size_t entries() const { return layout.heads * width; }

    /// Calls f(offset in the page's bytes, index in [heads, width]) for one position's entries.
    void for_each(std::size_t position, const auto& f) const {
        for (std::size_t i = 0; i < entries(); ++i)
            f((layout.*index)(position, i / width, i % width * step) * layout.element_bytes(), i);
    }
};

inline std::vector<kv_part> parts_of(kv_dtype type, const kv_slot& slot) {
    const kv_layout layout = slot.elements(type);
    const std::string_view dtype = layout.has_scales() ? "i8" : name_of(type);
    std::vector<kv_part> parts{
        {"keys", dtype, layout, layout.element_bytes(), slot.key_size, 1, &kv_layout::key_index},
        {"values", dtype, layout, layout.element_bytes(), layout.stored_value_size(), 1, &kv_layout::value_index}};
    if (layout.has_scales()) {
        constexpr std::size_t group = kv_layout::group;
        parts.push_back({"key_scales", "f16", layout, sizeof(f16), divide_up(slot.key_size, group), group,
                         &kv_layout::key_scale_index});
        parts.push_back({"value_scales", "f16", layout, sizeof(f16), divide_up(layout.stored_value_size(), group),
                         group, &kv_layout::value_scale_index});
    }
    std::erase_if(parts, [](const kv_part& part) { return part.width == 0; });
    return parts;
}

/// Whether version 2 can describe a state: it is all recurrent, or its layers have one KV slot alike and nothing else.
inline bool has_alike_layers(const state_layout& slots) {
    if (slots.kv.empty()) return true;
    const kv_slot& first = slots.kv.begin()->second;
    const auto is_alike = [&](const auto& entry) {
        const auto& [layer, slot] = entry;
        return layer < slots.kv.size() && slot.heads == first.heads && slot.key_size == first.key_size &&
               slot.value_size == first.key_size && !slot.values_in_keys;
    };
    return slots.recurrent.empty() && std::ranges::all_of(slots.kv, is_alike);
}

inline std::vector<std::size_t> shape_of_scales(const state_layout& slots, bool any_slots) {
    std::size_t heads = 0;
    for (const auto& entry : slots.kv) heads += entry.second.heads;
    if (any_slots) return {heads, 2, 2};
    return {slots.kv.size(), heads / slots.kv.size(), 2, 2};
}

/// An empty tensor, whose presence says that LongRoPE's short frequencies turned the keys.
inline constexpr const char* short_context_mark = "short_context";

/// The layout's kind, and then what identifies the adapter. Every version of weft refuses a kind that is not its own.
inline std::string kind_with(const state_layout& slots, const adapter& used) {
    return used ? message(slots.kind, adapter_in_kind, adapter_key(used, &adapter_weights::digest)) : slots.kind;
}

// --- Writing

inline void write_kv_slot(state_writer& out, const model_state& state, std::size_t layer, const kv_slot& slot) {
    const std::size_t first = state.first_needed(layer);
    for (const kv_part& part : parts_of(state.layout().type, slot)) {
        const std::size_t row_bytes = part.entries() * part.entry_bytes;
        std::vector<std::byte> plain((state.length() - first) * row_bytes);
        for (std::size_t position = first; position < state.length(); ++position) {
            const std::byte* page = state.page_of(layer, position);
            std::byte* row = &plain[(position - first) * row_bytes];
            part.for_each(position, [&](std::size_t from, std::size_t to) {
                std::memcpy(row + to * part.entry_bytes, page + from, part.entry_bytes);
            });
        }
        out.write(plain);
    }
}

WEFT_API void write_state(const std::filesystem::path& path, const model_identity& model, const model_state& state,
                          const state_notes& notes) {
    const state_layout& slots = state.layout();
    bool any_slots = !has_alike_layers(slots) || slots.is_short();
    std::vector<tensor_header> tensors;
    std::vector<kv_head_scales> scales;
    for (const auto& [layer, slot] : slots.kv) {
        const std::size_t held = state.length() - state.first_needed(layer);
        any_slots = any_slots || held < state.length();
        for (const kv_part& part : parts_of(slots.type, slot))
            tensors.push_back(
                {layer_tensor(layer, part.name), std::string(part.dtype), {held, slot.heads, part.width}});
        scales.insert(scales.end(), slot.scales.begin(), slot.scales.end());
    }
    for (const auto& [layer, slot] : slots.recurrent)
        tensors.push_back({layer_tensor(layer, slot.name), "f32", slot.shape});
    if (slots.is_short()) tensors.push_back({short_context_mark, "f32", {0}});
    if (!scales.empty()) tensors.insert(tensors.begin(), {"scales", "f32", shape_of_scales(slots, any_slots)});

    state_writer out(path, model, kind_with(slots, state.adapter()), state.length(), tensors,
                     any_slots ? version_of_any_slots : version_of_alike_layers, notes);
    out.write(std::as_bytes(std::span(scales)));
    for (const auto& [layer, slot] : slots.kv) write_kv_slot(out, state, layer, slot);
    out.write(std::as_bytes(std::span(state.values().data(), state.values().size())));
    out.finish();
}

// --- Reading

/// The dtype of a file's keys and values. Throws unsupported_error if that does not convert to `wanted`.
inline kv_dtype saved_dtype(const state_reader& in, std::size_t layer, std::optional<kv_dtype> wanted) {
    const std::string_view stored = in.dtype(layer_tensor(layer, "keys"));
    const kv_dtype saved = stored == dtype_name<i8> && !in.has("scales") ? kv_dtype::q8 : kv_dtype_named(stored);
    if (wanted && saved != *wanted &&
        (kv_layout{saved}.element_bytes() == 1 || kv_layout{*wanted}.element_bytes() == 1))
        in.refuse<unsupported_error>("its cache is ", name_of(saved), ", which does not convert to ", name_of(*wanted));
    return saved;
}

/// How many of the last positions a file must have of a slot: all, or from version 3 on any number that fills its
/// window.
inline std::size_t saved_positions(const state_reader& in, std::size_t layer, const kv_slot& slot, std::size_t length) {
    const std::vector<std::size_t>& sizes = in.shape(layer_tensor(layer, "keys"));
    if (!in.has_any_slots() || slot.window == 0 || sizes.empty()) return length;
    return std::clamp(sizes[0], std::min(slot.window, length), length);
}

/// An int8 cache goes on with the scales that its codes were made with.
inline void read_scales(const state_reader& in, state_layout& slots) {
    const std::byte* next = in.tensor("scales", "f32", shape_of_scales(slots, in.has_any_slots())).bytes.data();
    for (auto& entry : slots.kv) {
        entry.second.scales.resize(entry.second.heads);
        for (kv_head_scales& head : entry.second.scales) {
            head = read_bytes<kv_head_scales>(std::exchange(next, next + sizeof head));
            if (!head.keys.is_valid() || !head.values.is_valid())
                in.refuse("tensor scales holds a value that is not finite, or a scale that is not above 0");
        }
    }
}

/// Keys fit only a context on the same side of LongRoPE's limit as the one that they were made in.
inline void settle_context(const state_reader& in, state_layout& slots, bool was_asked_for) {
    const bool saved_short = in.has(short_context_mark);
    if (slots.short_context == 0 || saved_short == slots.is_short()) return;
    if (was_asked_for || !saved_short)
        in.refuse<context_error>("LongRoPE turned its keys for a context of ", saved_short ? "at most " : "more than ",
                                 slots.short_context, " tokens, but the context is ", slots.context);
    slots.context = slots.short_context;
}

/// Fills the positions that the state needs of one part of a slot. They are the last of the tensor's.
inline void read_kv_part(const state_reader& in, const stored_tensor& tensor, const kv_part& part, std::size_t layer,
                         model_state& state) {
    std::vector<float> row(part.entries());
    const std::size_t first_saved = state.length() - tensor.shape[0];
    for (std::size_t position = state.first_needed(layer); position < state.length(); ++position) {
        in.read(tensor, (position - first_saved) * row.size(), row);
        std::byte* page = state.page_of(layer, position);
        part.for_each(position, [&](std::size_t to, std::size_t from) {
            if (part.entry_bytes == sizeof(f16) && !std::isfinite(static_cast<float>(f16(row[from]))))
                in.refuse<unsupported_error>(tensor_field(tensor.name), " holds the value ", row[from],
                                             ", which is too large for an f16 cache; keep it in f32");
            if (part.entry_bytes == sizeof(f32))
                write_bytes(page + to, row[from]);
            else if (part.entry_bytes == sizeof(f16))
                write_bytes(page + to, f16(row[from]));
            else
                write_bytes(page + to, static_cast<i8>(row[from]));
        });
    }
    tensor.release();
}

WEFT_API model_state read_state(const std::filesystem::path& path, const model_identity& model, state_layout slots,
                                const state_options& options) {
    const state_reader in(path, model, kind_with(slots, options.adapter));
    settle_context(in, slots, options.context > 0);
    const std::size_t length = in.length(slots.context);
    std::vector<const stored_tensor*> tensors;  // all checked before the length decides any allocation
    bool has_scales = false;
    if (!slots.kv.empty()) {
        const kv_dtype saved = saved_dtype(in, slots.kv.begin()->first, options.kv);
        slots.type = options.kv.value_or(saved);
        for (const auto& [layer, slot] : slots.kv) {
            const std::size_t held = saved_positions(in, layer, slot, length);
            for (const kv_part& part : parts_of(saved, slot))
                tensors.push_back(
                    &in.tensor(layer_tensor(layer, part.name), part.dtype, {held, slot.heads, part.width}));
        }
        has_scales = saved == kv_dtype::int8;
        if (has_scales) read_scales(in, slots);
    }
    for (const auto& [layer, slot] : slots.recurrent)
        tensors.push_back(&in.tensor(layer_tensor(layer, slot.name), "f32", slot.shape));
    in.check_count(tensors.size() + (has_scales ? 1 : 0) + (slots.is_short() ? 1 : 0));

    model_state state(slots);
    state.set_adapter(options.adapter);
    state.skip_to(length);
    auto next = tensors.begin();
    for (const auto& [layer, slot] : slots.kv)
        for (const kv_part& part : parts_of(slots.type, slot)) read_kv_part(in, **next++, part, layer, state);
    tensor<f32, dyn> values(state.values().size());
    for (float* unread = values.data(); next != tensors.end(); ++next) {
        const std::span part(unread, element_count((*next)->shape));
        in.read(**next, 0, part);
        unread += part.size();
    }
    state.restore(values, length);
    return state;
}

// --- Models from open_model

inline const model_state& savable_state(const any_state& state) {
    const auto* held = state.get_if<model_state>();
    if (held == nullptr) fail<unsupported_error>("a state file holds a model_state, but this state is of another type");
    return *held;
}

inline any_state fresh_host_state(const any_model& model, const state_options& options) {
    if (internals_of(model).on_device() != nullptr)
        return internals_of(model).on_device()->state_to_host(model.make_state(options));
    return model.make_state(options);
}

WEFT_API void check_not_model_file(const any_model& model, const std::filesystem::path& path) {
    for (const std::string& file : model.info().files)
        if (is_same_file(file, path))
            fail<value_error>(path.string(), ": is one of the model's files; give the state another name");
}

WEFT_API void write_any_state(const any_model& model, const any_state& state, const std::filesystem::path& path,
                              const state_notes& notes) {
    check_not_model_file(model, path);
    internals_of(model).check_adapter(state.adapter());
    const device_model* device = internals_of(model).on_device();
    const auto write = [&](const model_state& held) {
        const any_state fresh = fresh_host_state(model, {.kv = kv_dtype::float32});
        held.check_fits(savable_state(fresh).layout());
        write_state(path, internals_of(model).identity(), held, notes);
    };
    if (device == nullptr) return write(savable_state(state));
    write(savable_state(device->state_to_host(state)));
}

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

WEFT_API void save_state(const any_model& model, const any_state& state, const std::filesystem::path& path) {
    detail::write_any_state(model, state, path, {});
}

WEFT_API any_state load_state(const any_model& model, const std::filesystem::path& path, const state_options& options) {
    const any_state fresh = detail::fresh_host_state(model, options);
    const state_layout& slots = detail::savable_state(fresh).layout();
    any_state loaded(detail::read_state(path, internals_of(model).identity(), slots, options));
    if (internals_of(model).on_device() != nullptr) return internals_of(model).on_device()->state_from_host(loaded);
    return loaded;
}

}  // namespace WEFT_ISA
}  // namespace weft
