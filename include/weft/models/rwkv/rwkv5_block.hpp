// One RWKV-5 layer, in which each head keeps a matrix that decays at a learned rate.
#pragma once

#include <weft/models/rwkv/block.hpp>

namespace weft {
namespace detail {

template <class Spec>
struct rwkv5_time_mix : rwkv_projections<Spec> {
    using rows = weft::rows_of<Spec, Spec::dim>;
    using rwkv_projections<Spec>::w_r, rwkv_projections<Spec>::w_k, rwkv_projections<Spec>::w_v,
        rwkv_projections<Spec>::w_out, rwkv_projections<Spec>::channels;
    static constexpr std::array versions{rwkv_version::v5_1, rwkv_version::v5_2};

    vector_of<Spec, Spec::dim> mix_r, mix_k, mix_v;
    std::optional<vector_of<Spec, Spec::dim>> mix_g;  // version 5.1 has no gate
    std::optional<weights_of<Spec, dyn, Spec::dim>> w_g;
    vector_of<Spec, dyn> decay, bonus;  // one for each head in 5.1, and for each channel in 5.2
    nn::layer_norm<Spec, dyn> group_norm;
    std::size_t layer, head_size;

    rwkv5_time_mix(const rwkv_config& c, std::size_t index, const rank_place& place)
        : rwkv_projections<Spec>(c, place),
          mix_r(c.dim),
          mix_k(c.dim),
          mix_v(c.dim),
          decay(c.version == rwkv_version::v5_1 ? channels.count / c.head_size : channels.count),
          bonus(decay.size()),
          group_norm(channels, c.group_eps),
          layer(index),
          head_size(c.head_size) {
        if (c.version == rwkv_version::v5_1) return;
        mix_g.emplace(c.dim);
        w_g.emplace(channels.count, c.dim);
    }

    /// Adds to x. `now` is x after its norm, and `before` is `now` one token earlier.
    void forward(executor auto& exec, const auto& step, rows x, rows now, rows before) const {
        const std::size_t tokens = x.extent(0);
        const std::size_t width = w_r.rows();
        const std::size_t gate_width = w_g ? width : 0;
        const auto heads = [count = width / head_size](auto& flat) { return by_head(flat, count); };
        const auto project = [&](const auto& share, const auto& matrix) {
            return linear(lerp(before, now, share), matrix);
        };
        auto projected = exec.template scratch<f32, dyn, dyn>(tokens, 3 * width + gate_width);
        auto y = exec.template scratch<f32, dyn, dyn>(tokens, width);
        auto w = exec.template scratch<f32, dyn>(decay.size());
        auto u = exec.template scratch<f32, dyn>(bonus.size());
        const auto [r, k, v, g] = cut_columns(projected, width, width, width, gate_width);
        if (w_g && mix_g) {
            projected.on(exec) =
                concat(project(mix_r, w_r), project(mix_k, w_k), project(mix_v, w_v), silu(project(*mix_g, *w_g)));
            u.on(exec) = bonus;
        } else {
            projected.on(exec) = concat(project(mix_r, w_r), project(mix_k, w_k), project(mix_v, w_v));
            u.on(exec) = exp(bonus);
        }
        w.on(exec) = exp(-exp(decay));
        const auto state = step.recurrent(layer, recurrent_part::wkv);
        heads(y).on(exec) =
            group_norm(wkv6(heads(r), heads(k), heads(v), heads(w), heads(u), state), width / head_size);
        if (w_g)
            x.on(exec) += all_reduce(linear(y * g, w_out), step);
        else
            x.on(exec) += all_reduce(linear(y, w_out), step);
    }

    void visit(const auto& f) {
        const placement own = by_outputs(channels);
        const placement rates =
            w_g ? own : by_outputs({channels.first / head_size, decay.size(), channels.whole / head_size});
        f("time_mix_r", mix_r, split::none);
        f("time_mix_k", mix_k, split::none);
        f("time_mix_v", mix_v, split::none);
        f("time_mix_g", mix_g, split::none);
        f("time_decay", decay, rates);
        f(w_g ? "time_faaaa" : "time_first", bonus, rates);
        this->visit_projections(f);
        f("gate.weight", w_g, own);
        f("ln_x", group_norm);
    }
};

}  // namespace detail

/// Version 5.1 or 5.2, as its config says. Its constructor, `forward`, `mix_time`, `mix_channels` and `visit` are
/// described in rwkv_block.hpp.
template <class Spec = rwkv_spec>
using rwkv5_block = detail::rwkv_block<Spec, detail::rwkv5_time_mix<Spec>>;

}  // namespace weft
