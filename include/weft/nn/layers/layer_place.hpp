// Where a layer stands in its model and among the ranks.
#pragma once

#include <weft/nn/state.hpp>
#include <weft/parallel/share.hpp>

#include <utility>

namespace weft::nn {

/// What a frame gives each block, and a block its layers.
struct layer_place {
    std::size_t index = 0;
    rank_place ranks{};
    state_layout* slots = nullptr;  ///< the frame's, which lives only while the block is made

    /// Asks for a slot in every state of the model. `step.cache(index)` or `step.recurrent(index, name)` gives it.
    void declare(kv_slot slot) const {
        if (slots != nullptr) slots->add(index, std::move(slot));
    }
    void declare(recurrent_slot slot) const {
        if (slots != nullptr) slots->add(index, std::move(slot));
    }
};

}  // namespace weft::nn
