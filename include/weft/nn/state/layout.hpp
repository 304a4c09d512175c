// What a model's layers keep of a sequence: the slots of its state.
#pragma once

#include <weft/expr/cache_layer.hpp>
#include <weft/nn/spec.hpp>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace weft {

/// A layer's keys and values, for each position.
struct kv_slot {
    std::size_t heads = 0, key_size = 0, value_size = 0;
    std::size_t window = 0;                ///< if not 0, the widest attention_options::window that reads it
    std::vector<kv_head_scales> scales{};  ///< one for each head; int8 needs them, and other dtypes drop them
    /// The values are the last `value_size` elements of the keys, and take no memory of their own.
    bool values_in_keys = false;

    bool operator==(const kv_slot&) const = default;

    /// Internal: where its elements lie in a page.
    [[nodiscard]] detail::kv_layout elements(kv_dtype type) const {
        return {type, heads, key_size, value_size, values_in_keys};
    }
};

/// Floats that a layer carries from one token to the next.
struct recurrent_slot {
    std::string name;
    std::vector<std::size_t> shape;
    std::vector<float> initial{};  ///< all of its values before any token, which must be finite; by default zeros

    bool operator==(const recurrent_slot&) const = default;
};

/// The slots of a state. A layer has at most one KV slot, and any number of recurrent ones.
struct state_layout {
    std::string kind = "kv_cache";                           ///< what state files record, and a model checks
    std::size_t context = detail::most_context;              ///< the most tokens to hold
    kv_dtype type = kv_dtype::float16;                       ///< of keys and values
    bool causal = true;                                      ///< false if a row's result depends on later rows
    std::map<std::size_t, kv_slot> kv{};                     ///< by layer
    std::multimap<std::size_t, recurrent_slot> recurrent{};  ///< by layer, and then in the order they were added
    /// If not 0, keys turn by one set of frequencies in a context of at most this, and by another in a longer one.
    std::size_t short_context = 0;

    bool operator==(const state_layout&) const = default;

    [[nodiscard]] bool is_short() const { return context <= short_context; }

    /// Throws value_error if the layer has a KV slot already.
    void add(std::size_t layer, kv_slot slot) {
        if (!kv.emplace(layer, std::move(slot)).second)
            detail::fail<value_error>("state: layer ", layer, " has a KV slot already");
    }
    void add(std::size_t layer, recurrent_slot slot) { recurrent.emplace(layer, std::move(slot)); }
};

/// A short way to write the layout of a model whose layers all have the same KV slot.
struct kv_cache_config {
    std::size_t layers = 0, heads = 0, head_size = 0;
    std::size_t context = 0;
    kv_dtype type = kv_dtype::float16;
    std::vector<kv_head_scales> scales{};  ///< [layer][head]; int8 needs them, and other dtypes drop them
    bool causal = true;                    ///< as state_layout's

    bool operator==(const kv_cache_config&) const = default;

    /// Throws value_error if the layers or the number of scales are out of range.
    [[nodiscard]] state_layout layout() const {
        detail::check_setting("kv_cache: layers", layers, detail::most_layers);
        const bool scaled = type == kv_dtype::int8 && !scales.empty();
        if (scaled && scales.size() != detail::checked_product(layers, heads))
            detail::fail<value_error>("kv_cache: there are ", scales.size(), " scales for ", layers, " layers of ",
                                      heads, " heads");
        state_layout slots{.context = context, .type = type, .causal = causal};
        for (std::size_t layer = 0; layer < layers; ++layer) {
            kv_slot slot{heads, head_size, head_size};
            if (scaled) slot.scales.assign(scales.data() + layer * heads, scales.data() + (layer + 1) * heads);
            slots.add(layer, std::move(slot));
        }
        return slots;
    }
};

namespace detail {

inline std::size_t floats_in(const recurrent_slot& slot) {
    std::size_t count = 1;
    for (const std::size_t extent : slot.shape) count = checked_product(count, extent);
    return count;
}

inline void check_scales(std::size_t layer, const kv_slot& slot) {
    if (slot.scales.empty())
        fail<value_error>("an i8 KV cache needs calibrated scales, and this model has none; ",
                          "converting it with a calibration text records them, and q8_0 needs none");
    if (slot.scales.size() != slot.heads)
        fail<value_error>("state: layer ", layer, " has ", slot.scales.size(), " scales for ", slot.heads, " heads");
    for (const kv_head_scales& head : slot.scales)
        for (const kv_scale& one : {head.keys, head.values})
            if (!one.is_valid())
                fail<value_error>("state: a scale is ", one.scale, " with a zero of ", one.zero,
                                  ", but both must be finite, and the scale above 0");
}

inline void check_recurrent_slot(const state_layout& layout, std::size_t layer, const recurrent_slot& slot) {
    const auto refuse = [&](const auto&... why) {
        fail<value_error>("state: the slot \"", slot.name, "\" of layer ", layer, why...);
    };
    if (floats_in(slot) == 0) refuse(" is ", slot.shape, ", which holds no values");
    if (!slot.initial.empty() && slot.initial.size() != floats_in(slot))
        refuse(" is ", slot.shape, ", but it has ", slot.initial.size(), " initial values");
    for (const float value : slot.initial)
        if (!std::isfinite(value)) refuse(" starts with the value ", value, ", but it must be finite");
    // State files name a tensor by its layer and its slot.
    for (const std::string_view taken : {"keys", "values", "key_scales", "value_scales"})
        if (slot.name == taken && layout.kv.contains(layer)) refuse(" has a name that the layer's KV slot needs");
    const auto [first, end] = layout.recurrent.equal_range(layer);
    if (std::count_if(first, end, [&](const auto& other) { return other.second.name == slot.name; }) > 1)
        refuse(" was added twice");
}

/// The layout without the scales that it has no use for. Throws value_error if a setting is out of range.
inline state_layout checked_layout(state_layout layout) {
    check_setting("state: context", layout.context, most_context);
    for (auto& [layer, slot] : layout.kv) {
        check_setting("state: heads", slot.heads, most_width);
        check_setting("state: key_size", slot.key_size, most_width);
        check_setting("state: value_size", slot.value_size, slot.values_in_keys ? slot.key_size : most_width);
        if (layout.type == kv_dtype::int8)
            check_scales(layer, slot);
        else
            slot.scales.clear();
    }
    for (const auto& [layer, slot] : layout.recurrent) check_recurrent_slot(layout, layer, slot);
    return layout;
}

inline std::string describe(std::size_t layer, const kv_slot& slot) {
    return message("layer ", layer, " with ", slot.heads, " KV heads, keys of ", slot.key_size, ", values of ",
                   slot.value_size, slot.values_in_keys ? " among them" : "", " and a window of ", slot.window);
}
inline std::string describe(std::size_t layer, const recurrent_slot& slot) {
    return message("layer ", layer, " with ", slot.name, " of ", slot.shape);
}

/// Throws shape_error unless a state of the layout `has` can stand in for one of the layout `needs`.
inline void check_layout_fits(const state_layout& has, const state_layout& needs) {
    const auto refuse = [](const auto& own, const auto& other) {
        fail<shape_error>("the state is another model's: it has ", own, ", but this model has ", other);
    };
    if (has.kind != needs.kind) refuse("the kind " + has.kind, "the kind " + needs.kind);
    const auto compare = [&](const auto& own, const auto& other, std::string_view what, const auto& fits) {
        if (own.size() != other.size()) refuse(message(own.size(), what), message(other.size()));
        for (auto a = own.begin(), b = other.begin(); a != own.end(); ++a, ++b)
            if (a->first != b->first || !fits(a->second, b->second))
                refuse(describe(a->first, a->second), describe(b->first, b->second));
    };
    compare(has.kv, needs.kv, " KV slots", [](const kv_slot& a, const kv_slot& b) {
        return a.heads == b.heads && a.key_size == b.key_size && a.value_size == b.value_size &&
               a.values_in_keys == b.values_in_keys && window_covers(a.window, b.window);
    });
    compare(has.recurrent, needs.recurrent, " recurrent slots",
            [](const recurrent_slot& a, const recurrent_slot& b) { return a.name == b.name && a.shape == b.shape; });
}

}  // namespace detail
}  // namespace weft
