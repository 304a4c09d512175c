// A layer of whichever version an RWKV model has, as the decoder frame wants it.
#pragma once

#include <weft/models/rwkv/rwkv4_block.hpp>
#include <weft/models/rwkv/rwkv5_block.hpp>
#include <weft/models/rwkv/rwkv6_block.hpp>
#include <weft/models/rwkv/rwkv7_block.hpp>
#include <weft/models/rwkv/state.hpp>
#include <weft/nn/layers/layer_place.hpp>

#include <type_traits>
#include <variant>

namespace weft::detail {

template <class Spec, rwkv_version Version>
using rwkv_block_for = std::conditional_t<
    Version == rwkv_version::v4, rwkv4_block<Spec>,
    std::conditional_t<Version == rwkv_version::v6, rwkv6_block<Spec>,
                       std::conditional_t<Version == rwkv_version::v7, rwkv7_block<Spec>, rwkv5_block<Spec>>>>;

template <class Spec>
class rwkv_layer {
    static constexpr bool any_version = Spec::version == rwkv_version::any;
    using rows = weft::rows_of<Spec, Spec::dim>;
    using blocks =
        std::conditional_t<any_version,
                           std::variant<rwkv4_block<Spec>, rwkv5_block<Spec>, rwkv6_block<Spec>, rwkv7_block<Spec>>,
                           std::variant<rwkv_block_for<Spec, Spec::version>>>;

public:
    blocks block;

    rwkv_layer(const rwkv_config& c, const nn::layer_place& layer)
        : block(make(c, layer)), halves_(c.rescale_every > 0 && (layer.index + 1) % c.rescale_every == 0) {
        if (layer.slots == nullptr) return;
        for (recurrent_slot& slot : rwkv_slots(c.version, c.dim, rwkv_heads(c, layer.ranks).count, c.head_size))
            layer.declare(std::move(slot));
    }

    /// In version 7, `shared` carries the first layer's values to the others.
    void forward(executor auto& exec, const auto& step, rows x, rows shared) const {
        std::visit(
            [&]<class Block>(const Block& own) {
                if constexpr (std::same_as<Block, rwkv7_block<Spec>>)
                    own.forward(exec, step, x, slice<1>(shared, 0, own.time_mix.w_v.rows()));
                else
                    own.forward(exec, step, x);
            },
            block);
        if (halves_) x.on(exec) *= 0.5F;
    }

    void visit(const auto& f) {
        std::visit([&](auto& own) { own.visit(f); }, block);
    }

private:
    static blocks make(const rwkv_config& c, const nn::layer_place& layer) {
        if constexpr (any_version) {
            switch (c.version) {
                case rwkv_version::v4: return rwkv4_block<Spec>(c, layer.index, layer.ranks);
                case rwkv_version::v6: return rwkv6_block<Spec>(c, layer.index, layer.ranks);
                case rwkv_version::v7: return rwkv7_block<Spec>(c, layer.index, layer.ranks);
                default: return rwkv5_block<Spec>(c, layer.index, layer.ranks);
            }
        } else {
            return rwkv_block_for<Spec, Spec::version>(c, layer.index, layer.ranks);
        }
    }

    bool halves_;
};

}  // namespace weft::detail
