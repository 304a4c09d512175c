// The slots of an RWKV model's state, whose size does not depend on how many tokens it has seen.
#pragma once

#include <weft/expr/wkv.hpp>
#include <weft/models/rwkv/config.hpp>
#include <weft/nn/state.hpp>

#include <vector>

namespace weft {

namespace detail {

inline std::vector<recurrent_slot> rwkv_slots(rwkv_version version, std::size_t dim, std::size_t heads,
                                              std::size_t head_size) {
    recurrent_slot wkv{"wkv", {heads, head_size, head_size}};
    if (version == rwkv_version::v4) {
        const std::size_t channels = heads * head_size;
        wkv.shape = {3, channels};
        wkv.initial.resize(2 * channels);
        wkv.initial.resize(3 * channels, wkv4_empty_exponent);
    }
    return {{"channel_shift", {dim}}, {"time_shift", {dim}}, wkv};
}

}  // namespace detail

/// A short way to write the layout of an RWKV state, whose values() are in rwkv.cpp's order. Each layer has, in turn:
///     channel_shift   the channel mix's last input, [dim]
///     time_shift      the time mix's last input, [dim]
///     wkv             [3, channels] in version 4, and otherwise [heads, head size, head size]
struct rwkv_state_config {
    rwkv_version version = rwkv_version::any;
    std::size_t layers = 0, dim = 0;
    std::size_t heads = 0, head_size = 0;        ///< version 4 counts each channel as a head of 1
    std::size_t context = detail::most_context;  ///< the most tokens to accept

    bool operator==(const rwkv_state_config&) const = default;

    /// The state of a model or of its blocks. Throws as rwkv_config::checked does.
    static rwkv_state_config of(const rwkv_config& model) {
        const rwkv_config c = model.checked();
        return {c.version, c.layers, c.dim, c.dim / c.head_size, c.head_size};
    }

    /// Throws value_error if a setting is out of range.
    operator state_layout() const {
        detail::check_setting("rwkv_state: layers", layers, detail::most_layers);
        detail::check_setting("rwkv_state: dim", dim, detail::most_width);
        detail::check_setting("rwkv_state: heads", heads, dim);
        detail::check_setting("rwkv_state: head_size", head_size, dim / heads);
        state_layout slots{.kind = detail::message("rwkv", name_of(version)), .context = context};
        for (std::size_t layer = 0; layer < layers; ++layer)
            for (recurrent_slot& slot : detail::rwkv_slots(version, dim, heads, head_size))
                slots.add(layer, std::move(slot));
        return slots;
    }
};

/// The one state, by the names that suit one made from an rwkv_state_config.
template <class Memory>
using basic_rwkv_state = basic_model_state<Memory>;
using rwkv_state = model_state;

}  // namespace weft
