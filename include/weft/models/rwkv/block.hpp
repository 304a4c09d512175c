// What every version of an RWKV layer shares: its norms, its token shifts and its channel mix.
#pragma once

#include <weft/expr/gather.hpp>
#include <weft/expr/values/elementwise.hpp>
#include <weft/expr/wkv.hpp>
#include <weft/models/rwkv/config.hpp>
#include <weft/nn/layers/norms.hpp>
#include <weft/nn/step.hpp>

namespace weft::detail {

template <class Spec, std::size_t Outputs, std::size_t Inputs>
using low_rank_of = basic_weights<typename Spec::low_rank_weight, typename Spec::memory, Outputs, Inputs>;

/// Consecutive ranges of x's columns, one for each width: the parts of a `concat`.
template <std::same_as<std::size_t>... Widths>
auto cut_columns(const auto& x, Widths... widths) {
    std::size_t end = 0;
    const auto next = [&](std::size_t width) {
        end += width;
        return slice<1>(x, end - width, end);
    };
    return std::array{next(widths)...};
}

/// [..., channels] as [..., heads, channels / heads].
template <expression X>
auto by_head(X& x, std::size_t heads) {
    if constexpr (rank_of<X> == 1)
        return reshape(x, heads, x.extent(0) / heads);
    else
        return reshape(x, x.extent(0), heads, x.extent(1) / heads);
}

/// A rank's heads. Version 4 counts each channel as one.
inline share rwkv_heads(const rwkv_config& c, const rank_place& place) {
    return share_in_blocks(c.dim / c.head_size, c.head_size, place);
}

/// One rank's share of the four square matrices of every time mix. Extents that ranks split are dyn.
template <class Spec>
struct rwkv_projections {
    share channels;
    weights_of<Spec, dyn, Spec::dim> w_r, w_k, w_v;
    weights_of<Spec, Spec::dim, dyn> w_out;

    rwkv_projections(const rwkv_config& c, const rank_place& place)
        : channels(rwkv_heads(c, place).times(c.head_size)),
          w_r(channels.count, c.dim),
          w_k(w_r),
          w_v(w_r),
          w_out(c.dim, channels.count) {}

    void visit_projections(const auto& f) {
        f("receptance.weight", w_r, by_outputs(channels));
        f("key.weight", w_k, by_outputs(channels));
        f("value.weight", w_v, by_outputs(channels));
        f("output.weight", w_out, by_inputs(channels));
    }
};

/// A feed-forward network on a mix of this token and the last.
template <class Spec>
struct rwkv_channel_mix {
    using rows = weft::rows_of<Spec, Spec::dim>;

    rwkv_version version;
    share ffn;
    vector_of<Spec, Spec::dim> mix_key;
    weights_of<Spec, dyn, Spec::dim> w_key;
    weights_of<Spec, Spec::dim, dyn> w_value;
    std::optional<vector_of<Spec, Spec::dim>> mix_gate;            // version 7 has no gate
    std::optional<weights_of<Spec, Spec::dim, Spec::dim>> w_gate;  // whole: a share would cost another exchange

    rwkv_channel_mix(const rwkv_config& c, const rank_place& place)
        : version(c.version),
          ffn(share_in_blocks(c.ffn, 1, place)),
          mix_key(c.dim),
          w_key(ffn.count, c.dim),
          w_value(c.dim, ffn.count) {
        if (version == rwkv_version::v7) return;
        mix_gate.emplace(c.dim);
        w_gate.emplace(c.dim, c.dim);
    }

    /// Adds to x. `now` is x after its norm, and `before` is `now` one token earlier.
    void forward(executor auto& exec, const auto& step, rows x, rows now, rows before) const {
        const auto mixed = [&](const auto& share) {
            return version < rwkv_version::v6 ? lerp(before, now, share) : lerp(now, before, share);
        };
        auto hidden = exec.template scratch<f32, dyn, dyn>(x.extent(0), w_key.rows());
        hidden.on(exec) = square(relu(linear(mixed(mix_key), w_key)));
        if (w_gate && mix_gate)
            x.on(exec) += sigmoid(linear(mixed(*mix_gate), *w_gate)) * all_reduce(linear(hidden, w_value), step);
        else
            x.on(exec) += all_reduce(linear(hidden, w_value), step);
    }

    void visit(const auto& f) {
        const char* mix = version == rwkv_version::v7 ? "x_" : version == rwkv_version::v6 ? "time_maa_" : "time_mix_";
        f(message(mix, 'k'), mix_key, split::none);
        f(message(mix, 'r'), mix_gate, split::none);
        f("key.weight", w_key, by_outputs(ffn));
        f("value.weight", w_value, by_inputs(ffn));
        f("receptance.weight", w_gate, split::none);
    }
};

/// One layer: a time mix, which is what differs between versions, and then a channel mix.
template <class Spec, class TimeMix>
struct rwkv_block {
    using rows = weft::rows_of<Spec, Spec::dim>;

    nn::layer_norm<Spec> time_norm, channel_norm;
    TimeMix time_mix;
    rwkv_channel_mix<Spec> channel_mix;
    std::size_t layer;
    rank_place place;

    /// One rank's share of layer `index`, with shapes but no weights yet. A config with no version takes the block's.
    /// Throws as rwkv_config::checked does, and value_error for a version that is another block's.
    explicit rwkv_block(const rwkv_config& settings = rwkv_config::of<Spec>(), std::size_t index = 0,
                        const rank_place& among = {})
        : rwkv_block(index, own_config(settings), among) {}

    /// Adds this layer's work to x, and advances its part of each sequence's state. Version 7 also takes the first
    /// layer's values, [tokens, the rank's channels], which layer 0 writes and the others read.
    void forward(executor auto& exec, const auto& step, rows x, const auto&... first_values) const {
        mix_time(exec, step, x, first_values...);
        mix_channels(exec, step, x);
    }

    /// The two halves of forward().
    void mix_time(executor auto& exec, const auto& step, rows x, const auto&... first_values) const {
        step.check_place(place);
        auto both = exec.template scratch<f32, dyn, dyn, Spec::dim>(2, x.extent(0), x.extent(1));
        shift(exec, both.as_view(), time_norm(x), step.recurrent(layer, recurrent_part::time_shift));
        time_mix.forward(exec, step, x, both[0], both[1], first_values...);
    }
    void mix_channels(executor auto& exec, const auto& step, rows x) const {
        auto both = exec.template scratch<f32, dyn, dyn, Spec::dim>(2, x.extent(0), x.extent(1));
        shift(exec, both.as_view(), channel_norm(x), step.recurrent(layer, recurrent_part::channel_shift));
        channel_mix.forward(exec, step, x, both[0], both[1]);
    }

    /// Lists the parameters under the authors' names. Vectors are flat, and every matrix is [outputs, inputs].
    void visit(auto&& visitor) {
        time_norm.visit(with_prefix("ln1.", visitor));
        time_mix.visit(with_prefix("att.", visitor));
        channel_norm.visit(with_prefix("ln2.", visitor));
        channel_mix.visit(with_prefix("ffn.", visitor));
    }

private:
    rwkv_block(std::size_t index, const rwkv_config& c, const rank_place& among)
        : time_norm(c.dim, c.eps),
          channel_norm(c.dim, c.eps),
          time_mix(c, index, among),
          channel_mix(c, among),
          layer(index),
          place(among) {}

    static rwkv_config own_config(rwkv_config settings) {
        if (settings.version == rwkv_version::any) settings.version = TimeMix::versions.back();
        if (settings.version < TimeMix::versions.front() || settings.version > TimeMix::versions.back())
            fail<value_error>("rwkv: version is ", name_of(settings.version), ", but the block is for version ",
                              name_of(TimeMix::versions.back()));
        return settings.checked<Spec>();
    }

    static void shift(executor auto& exec, const auto& both, const auto& normed, const auto& state) {
        both[0].on(exec) = normed;
        both[1].on(exec) = token_shift(both[0], state);
    }
};

}  // namespace weft::detail
