// Copies a state from one memory space to another.
#pragma once

#include <weft/nn/kv_cache.hpp>
#include <weft/nn/rwkv_state.hpp>

namespace weft::detail {

/// move(to, from, bytes) is a device's `upload` or `download`.
template <class To, class From>
basic_kv_cache<To> moved_state(const basic_kv_cache<From>& from, const auto& move) {
    basic_kv_cache<To> to(from.config());
    to.prepare(from.length());
    for (std::size_t layer = 0; layer < from.config().layers; ++layer)
        move(to.rows_in_layer(layer, 0, from.length(), 0).data, from.layer_data(layer),
             from.layout().bytes(from.length()));
    to.commit(from.length());
    return to;
}
template <class To, class From>
basic_rwkv_state<To> moved_state(const basic_rwkv_state<From>& from, const auto& move) {
    basic_tensor<f32, To, dyn> values(from.values().size());
    move(values.data(), from.values().data(), values.bytes());
    basic_rwkv_state<To> to(from.config());
    to.restore(values, from.length());
    return to;
}

}  // namespace weft::detail
