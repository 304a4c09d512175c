// One RWKV-7 layer, in which each head's matrix is also edited by a delta rule.
#pragma once

#include <weft/expr/axes/reduction.hpp>
#include <weft/models/rwkv/block.hpp>

namespace weft {
namespace detail {

template <class Spec>
struct rwkv7_time_mix : rwkv_projections<Spec> {
    using rows = weft::rows_of<Spec, Spec::dim>;
    using rwkv_projections<Spec>::w_r, rwkv_projections<Spec>::w_k, rwkv_projections<Spec>::w_v,
        rwkv_projections<Spec>::w_out, rwkv_projections<Spec>::channels;
    static constexpr std::array versions{rwkv_version::v7};
    static constexpr float fastest_decay = 0.60653066F;  // e^(-1/2)

    // The names are the authors'. Each low-rank path is a bias 0, a matrix 1 down to its rank, and a matrix 2 back up.
    vector_of<Spec, Spec::dim> x_r, x_w, x_k, x_v, x_a, x_g;
    vector_of<Spec, dyn> w0, a0, v0, k_k, k_a, r_k;
    low_rank_of<Spec, dyn, Spec::dim> w1, a1, v1, g1;
    low_rank_of<Spec, dyn, dyn> w2, a2, v2, g2;
    nn::layer_norm<Spec, dyn> group_norm;
    std::size_t layer, head_size;

    rwkv7_time_mix(const rwkv_config& c, std::size_t index, const rank_place& place)
        : rwkv_projections<Spec>(c, place), group_norm(channels, c.group_eps), layer(index), head_size(c.head_size) {
        x_r = x_w = x_k = x_v = x_a = x_g = vector_of<Spec, Spec::dim>(c.dim);
        w0 = a0 = v0 = k_k = k_a = r_k = vector_of<Spec, dyn>(channels.count);
        w1 = {c.decay_rank, c.dim};
        w2 = {channels.count, c.decay_rank};
        a1 = {c.rate_rank, c.dim};
        a2 = {channels.count, c.rate_rank};
        g1 = {c.gate_rank, c.dim};
        g2 = {channels.count, c.gate_rank};
        if (layer == 0) return;
        v1 = {c.value_rank, c.dim};
        v2 = {channels.count, c.value_rank};
    }

    /// Adds to x. `now` is x after its norm, and `before` is `now` one token earlier.
    void forward(executor auto& exec, const auto& step, rows x, rows now, rows before,
                 weft::rows_of<Spec, dyn> first_values) const {
        const std::size_t tokens = x.extent(0);
        const std::size_t width = w_r.rows();
        const auto heads = [count = width / head_size](auto& flat) { return by_head(flat, count); };
        const auto project = [&](const auto& share, const auto& matrix) {
            return linear(lerp(now, before, share), matrix);
        };

        // All that reads the input runs as one product, and then all that reads a low rank as another.
        auto first =
            exec.template scratch<f32, dyn, dyn>(tokens, 3 * width + w1.rows() + a1.rows() + g1.rows() + v1.rows());
        auto second = exec.template scratch<f32, dyn, dyn>(tokens, (layer > 0 ? 4 : 3) * width);
        const auto [r, raw_k, raw_v, low_w, low_a, low_g, low_v] =
            cut_columns(first, width, width, width, w1.rows(), a1.rows(), g1.rows(), v1.rows());
        const auto [w, a, g, blended_v] = cut_columns(second, width, width, width, layer > 0 ? width : 0);
        const auto read_input = [&](const auto&... more) {
            first.on(exec) = concat(project(x_r, w_r), project(x_k, w_k), project(x_v, w_v), tanh(project(x_w, w1)),
                                    project(x_a, a1), sigmoid(project(x_g, g1)), more...);
        };
        const auto decay = exp(-fastest_decay * sigmoid(linear(low_w, w2, w0)));
        const auto rate = sigmoid(linear(low_a, a2, a0));
        if (layer == 0) {
            read_input();
            second.on(exec) = concat(decay, rate, linear(low_g, g2));
            first_values.on(exec) = raw_v;
        } else {
            read_input(project(x_v, v1));
            second.on(exec) =
                concat(decay, rate, linear(low_g, g2), lerp(raw_v, first_values, sigmoid(linear(low_v, v2, v0))));
        }

        const auto v = heads(layer == 0 ? raw_v : blended_v);
        const auto kappa = l2_norm(heads(raw_k) * heads(k_k));
        const auto k = heads(raw_k) * lerp(1, heads(a), heads(k_a));
        const auto state = step.recurrent(layer, recurrent_part::wkv);
        auto y = exec.template scratch<f32, dyn, dyn>(tokens, width);
        heads(y).on(exec) = group_norm(wkv7(heads(r), k, v, heads(w), kappa, heads(a), state), width / head_size) +
                            v * sum<-1>(heads(r) * k * heads(r_k), keepdims);
        x.on(exec) += all_reduce(linear(y * g, w_out), step);
    }

    void visit(const auto& f) {
        const placement own = by_outputs(channels);
        f("x_r", x_r);
        f("x_w", x_w);
        f("x_k", x_k);
        f("x_v", x_v);
        f("x_a", x_a);
        f("x_g", x_g);
        f("w0", w0, own);
        f("w1", w1);
        f("w2", w2, own);
        f("a0", a0, own);
        f("a1", a1);
        f("a2", a2, own);
        if (layer > 0) {
            f("v0", v0, own);
            f("v1", v1);
            f("v2", v2, own);
        }
        f("g1", g1);
        f("g2", g2, own);
        f("k_k", k_k, own);
        f("k_a", k_a, own);
        f("r_k", r_k, own);
        this->visit_projections(f);
        f("ln_x", group_norm);
    }
};

}  // namespace detail

/// Its constructor, `forward`, `mix_time`, `mix_channels` and `visit` are described in rwkv_block.hpp.
template <class Spec = rwkv_spec>
using rwkv7_block = detail::rwkv_block<Spec, detail::rwkv7_time_mix<Spec>>;

}  // namespace weft
