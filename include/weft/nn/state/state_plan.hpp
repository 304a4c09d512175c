// Where each slot of a layout lies in a state.
#pragma once

#include <weft/nn/state/layout.hpp>

namespace weft::detail {

/// It never changes, so a state's forks and marks share it.
struct state_plan {
    /// The KV slots of one window, which share pages.
    struct page_kind {
        std::size_t window, bytes;

        bool operator==(const page_kind&) const = default;
    };
    struct kv_place {
        std::size_t layer;
        kv_layout elements;
        std::size_t window;
        std::size_t kind, offset;  // which of `pages`, and how many bytes into each
        std::size_t first_scale;
    };
    struct recurrent_place {
        std::size_t layer;
        const recurrent_slot* slot;
        std::size_t offset, size;  // in floats
    };

    /// Throws value_error if a setting is out of range.
    explicit state_plan(const state_layout& given) : layout(checked_layout(given)) {
        for (const auto& [layer, slot] : layout.kv) place(layer, slot);
        for (const auto& [layer, slot] : layout.recurrent) {
            recurrent.push_back({layer, &slot, floats, floats_in(slot)});
            floats = checked_product(floats + floats_in(slot), 1);
        }
    }
    state_plan(const state_plan&) = delete;
    state_plan& operator=(const state_plan&) = delete;
    ~state_plan() = default;

    /// Throws shape_error if the layer has no KV slot.
    [[nodiscard]] const kv_place& kv_of(std::size_t layer) const {
        const kv_place* found = first_of(kv, layer);
        if (found == kv.data() + kv.size() || found->layer != layer)
            fail<shape_error>("state: layer ", layer, " is not among the ", kv.size(), " that have a KV slot");
        return *found;
    }

    /// Throws shape_error if the layer has no such slot.
    [[nodiscard]] const recurrent_place& recurrent_of(std::size_t layer, std::string_view name) const {
        const recurrent_place* found = first_of(recurrent, layer);
        for (; found != recurrent.data() + recurrent.size() && found->layer == layer; ++found)
            if (found->slot->name == name) return *found;
        fail<shape_error>("state: layer ", layer, " has no recurrent slot \"", name, '"');
    }

    const state_layout layout;
    std::vector<page_kind> pages;
    std::vector<kv_place> kv;                // by layer
    std::vector<kv_head_scales> scales;      // of every KV slot in turn
    std::vector<recurrent_place> recurrent;  // by layer
    std::size_t floats = 0;                  // of all the recurrent slots

private:
    /// The first place of that layer or a later one. The algorithms of std::ranges are much slower to compile.
    template <class Place>
    static const Place* first_of(const std::vector<Place>& places, std::size_t layer) {
        return std::partition_point(places.data(), places.data() + places.size(),
                                    [layer](const Place& one) { return one.layer < layer; });
    }

    void place(std::size_t layer, const kv_slot& slot) {
        const kv_layout elements = slot.elements(layout.type);
        const std::size_t window = slot.window < layout.context ? slot.window : 0;  // a wider one never moves
        std::size_t kind = 0;
        while (kind < pages.size() && pages[kind].window != window) ++kind;
        if (kind == pages.size()) pages.push_back({window, 0});
        kv.push_back({layer, elements, slot.window, kind, pages[kind].bytes, scales.size()});
        pages[kind].bytes = checked_product(pages[kind].bytes + elements.page_bytes(), 1);
        for (const kv_head_scales& head : slot.scales) scales.push_back(head);
    }
};

}  // namespace weft::detail
