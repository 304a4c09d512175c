// One RWKV-4 layer, in which each channel keeps a weighted mean of its values.
#pragma once

#include <weft/models/rwkv/block.hpp>

namespace weft {
namespace detail {

template <class Spec>
struct rwkv4_time_mix : rwkv_projections<Spec> {
    using rows = weft::rows_of<Spec, Spec::dim>;
    using rwkv_projections<Spec>::w_r, rwkv_projections<Spec>::w_k, rwkv_projections<Spec>::w_v,
        rwkv_projections<Spec>::w_out, rwkv_projections<Spec>::channels;
    static constexpr std::array versions{rwkv_version::v4};

    vector_of<Spec, Spec::dim> mix_r, mix_k, mix_v;
    vector_of<Spec, dyn> decay, bonus;
    std::size_t layer;

    rwkv4_time_mix(const rwkv_config& c, std::size_t index, const rank_place& place)
        : rwkv_projections<Spec>(c, place),
          mix_r(c.dim),
          mix_k(c.dim),
          mix_v(c.dim),
          decay(channels.count),
          bonus(channels.count),
          layer(index) {}

    /// Adds to x. `now` is x after its norm, and `before` is `now` one token earlier.
    void forward(executor auto& exec, const auto& step, rows x, rows now, rows before) const {
        const std::size_t width = w_r.rows();
        const auto mixed = [&](const auto& share) { return lerp(before, now, share); };
        auto projected = exec.template scratch<f32, dyn, dyn>(x.extent(0), 3 * width);
        auto w = exec.template scratch<f32, dyn>(width);
        const auto [r, k, v] = cut_columns(projected, width, width, width);
        projected.on(exec) =
            concat(sigmoid(linear(mixed(mix_r), w_r)), linear(mixed(mix_k), w_k), linear(mixed(mix_v), w_v));
        w.on(exec) = -exp(decay);
        const auto y = wkv4(k, v, w, bonus, step.recurrent(layer, recurrent_part::wkv));
        x.on(exec) += all_reduce(linear(r * y, w_out), step);
    }

    void visit(const auto& f) {
        const placement own = by_outputs(channels);
        f("time_mix_r", mix_r, split::none);
        f("time_mix_k", mix_k, split::none);
        f("time_mix_v", mix_v, split::none);
        f("time_decay", decay, own);
        f("time_first", bonus, own);
        this->visit_projections(f);
    }
};

}  // namespace detail

/// Its constructor, `forward`, `mix_time`, `mix_channels` and `visit` are described in rwkv_block.hpp.
template <class Spec = rwkv_spec>
using rwkv4_block = detail::rwkv_block<Spec, detail::rwkv4_time_mix<Spec>>;

}  // namespace weft
