// Copies a state from one memory space to another.
#pragma once

#include <weft/nn/state.hpp>

namespace weft::detail {

/// move(to, from, bytes) is a device's `upload` or `download`. Of a window, only the pages that are needed are copied.
template <class To, class From>
basic_model_state<To> moved_state(const basic_model_state<From>& from, const auto& move) {
    basic_model_state<To> to(from.layout());
    to.skip_to(from.length());
    for (const auto& [layer, slot] : from.layout().kv) {
        const kv_layout elements = slot.elements(from.layout().type);
        constexpr std::size_t page = kv_layout::block_positions;
        for (std::size_t position = from.first_needed(layer) / page * page; position < from.length(); position += page)
            move(to.page_of(layer, position), from.page_of(layer, position), elements.page_bytes());
    }
    basic_tensor<f32, To, dyn> values(from.values().size());
    move(values.data(), from.values().data(), values.bytes());
    to.restore(values, from.length());
    return to;
}

}  // namespace weft::detail
