// One RWKV-6 layer: RWKV-5, with token shifts and a decay that depend on the token.
#pragma once

#include <weft/models/rwkv/block.hpp>

namespace weft {
namespace detail {

template <class Spec>
struct rwkv6_time_mix : rwkv_projections<Spec> {
    using rows = weft::rows_of<Spec, Spec::dim>;
    using rwkv_projections<Spec>::w_r, rwkv_projections<Spec>::w_k, rwkv_projections<Spec>::w_v,
        rwkv_projections<Spec>::w_out, rwkv_projections<Spec>::channels;
    static constexpr std::array versions{rwkv_version::v6};
    static constexpr std::string_view input_names = "wkvrg";

    vector_of<Spec, Spec::dim> mix_x;
    low_rank_of<Spec, dyn, Spec::dim> mix_down;
    std::array<vector_of<Spec, Spec::dim>, 5> mix;  // these two in the order of input_names
    std::array<low_rank_of<Spec, Spec::dim, dyn>, 5> mix_up;
    low_rank_of<Spec, dyn, Spec::dim> decay_down;
    low_rank_of<Spec, dyn, dyn> decay_up;
    vector_of<Spec, dyn> decay, bonus;
    weights_of<Spec, dyn, Spec::dim> w_g;
    nn::layer_norm<Spec, dyn> group_norm;
    std::size_t layer, head_size;

    rwkv6_time_mix(const rwkv_config& c, std::size_t index, const rank_place& place)
        : rwkv_projections<Spec>(c, place),
          mix_x(c.dim),
          mix_down(5 * c.mix_rank, c.dim),
          decay_down(c.decay_rank, c.dim),
          decay_up(channels.count, c.decay_rank),
          decay(channels.count),
          bonus(channels.count),
          w_g(channels.count, c.dim),
          group_norm(channels, c.group_eps),
          layer(index),
          head_size(c.head_size) {
        mix.fill(mix_x);
        mix_up.fill({c.dim, c.mix_rank});
    }

    /// Adds to x. `now` is x after its norm, and `before` is `now` one token earlier.
    void forward(executor auto& exec, const auto& step, rows x, rows now, rows before) const {
        const std::size_t tokens = x.extent(0);
        const std::size_t dim = x.extent(1);
        const std::size_t width = w_r.rows();
        const std::size_t rank = mix_up[0].columns();
        const auto heads = [count = width / head_size](auto& flat) { return by_head(flat, count); };

        auto z = exec.template scratch<f32, dyn, dyn>(tokens, 5 * rank);
        auto inputs = exec.template scratch<f32, dyn, dyn>(tokens, 5 * dim);
        const auto mixed = [&](std::size_t i) {
            return lerp(now, before, linear(slice<1>(z, i * rank, (i + 1) * rank), mix_up[i], mix[i]));
        };
        z.on(exec) = tanh(linear(lerp(now, before, mix_x), mix_down));
        inputs.on(exec) = concat(mixed(0), mixed(1), mixed(2), mixed(3), mixed(4));
        const auto [x_w, x_k, x_v, x_r, x_g] = cut_columns(inputs, dim, dim, dim, dim, dim);

        auto projected = exec.template scratch<f32, dyn, dyn>(tokens, 4 * width + decay_down.rows());
        projected.on(exec) = concat(linear(x_r, w_r), linear(x_k, w_k), linear(x_v, w_v), silu(linear(x_g, w_g)),
                                    tanh(linear(x_w, decay_down)));
        const auto [r, k, v, g, low_w] = cut_columns(projected, width, width, width, width, decay_down.rows());

        auto w = exec.template scratch<f32, dyn, dyn>(tokens, width);
        auto y = exec.template scratch<f32, dyn, dyn>(tokens, width);
        w.on(exec) = exp(-exp(linear(low_w, decay_up, decay)));
        const auto state = step.recurrent(layer, recurrent_part::wkv);
        heads(y).on(exec) =
            group_norm(wkv6(heads(r), heads(k), heads(v), heads(w), heads(bonus), state), width / head_size);
        x.on(exec) += all_reduce(linear(y * g, w_out), step);
    }

    void visit(const auto& f) {
        const placement own = by_outputs(channels);
        f("time_maa_x", mix_x, split::none);
        f("time_maa_w1", mix_down, split::none);
        for (std::size_t i = 0; i < 5; ++i) {
            f(message("time_maa_", input_names[i]), mix[i], split::none);
            f(message("time_maa_w2.", i), mix_up[i], split::none);  // files hold the five as one tensor
        }
        f("time_decay", decay, own);
        f("time_decay_w1", decay_down, split::none);
        f("time_decay_w2", decay_up, own);
        f("time_faaaa", bonus, own);
        this->visit_projections(f);
        f("gate.weight", w_g, own);
        f("ln_x", group_norm);
    }
};

}  // namespace detail

/// Its constructor, `forward`, `mix_time`, `mix_channels` and `visit` are described in rwkv_block.hpp.
template <class Spec = rwkv_spec>
using rwkv6_block = detail::rwkv_block<Spec, detail::rwkv6_time_mix<Spec>>;

}  // namespace weft
