// The settings of a Mamba-2 mixer, their rows in a family's table, and how files hold its parameters.
#pragma once

#include <weft/nn/family/hybrid_table.hpp>
#include <weft/nn/layers/mixers/causal_conv.hpp>

#include <cmath>
#include <limits>

namespace weft::nn {

/// The defaults are those of transformers' Nemotron-H.
struct mamba2_settings {
    std::size_t heads = 128, head_size = 64;
    std::size_t groups = 8;  ///< the heads of a group share b and c, and are normed together
    std::size_t state_size = 128, conv_width = 4;
    bool bias = false;  ///< on the matrices
    bool conv_bias = true;

    /// A state grows with this size, and no parameter's shape does in step.
    static constexpr std::size_t most_state_size = 1024;

    bool operator==(const mamba2_settings&) const = default;

    /// Throws value_error for a setting that is out of range.
    [[nodiscard]] const mamba2_settings& checked() const {
        using namespace weft::detail;
        check_setting("mamba_heads", heads, most_width);
        check_setting("mamba_head_size", head_size, most_width / heads);
        check_setting("mamba_groups", groups, heads);
        check_setting("state_size", state_size, std::min(most_state_size, most_width / groups));
        check_setting("conv_width", conv_width, most_width);
        if (heads % groups != 0)
            fail<value_error>("mamba_heads is ", heads, ", which is no multiple of mamba_groups, ", groups);
        return *this;
    }
};

/// The rows of a table, under Nemotron-H's keys.
inline void mamba2_rows(mamba2_settings& s, setting_table& f) {
    f.size({"mamba_num_heads", "ssm.time_step_rank", "mamba_heads"}, s.heads);
    f.size(or_older_key(f, {"n_groups", "ssm.group_count", "mamba_groups"}, "mamba_n_groups"), s.groups, s.heads);
    f.size({"ssm_state_size", "ssm.state_size", "state_size"}, s.state_size, mamba2_settings::most_state_size);
    f.size(or_older_key(f, {"conv_kernel", "ssm.conv_kernel", "conv_width"}, "mamba_d_conv"), s.conv_width);
    if (f.in(dialect::gguf)) {
        const setting_key key{.gguf = "ssm.inner_size"};
        std::size_t channels = s.heads * s.head_size;
        f.size(key, channels);
        if (channels % s.heads != 0)
            f.reject(key, detail::message("is ", channels, ", which is no multiple of the ", s.heads, " heads"));
        s.head_size = channels / s.heads;
        f.fixed("bias on a Mamba layer's matrices", s.bias, false);
        f.fixed("Mamba layer without a bias on its convolution", s.conv_bias, true);
        return;
    }
    f.size({"mamba_head_dim", "", "mamba_head_size"}, s.head_size);
    f.aside({"use_bias"}, s.bias);
    f.aside(or_older_key(f, {"use_conv_bias"}, "mamba_conv_bias"), s.conv_bias);
    f.one_of({"mamba_hidden_act"}, {"silu", "swish"});
    if (!f.reading()) return;
    // transformers obeys a limit in prompts and not in decoding, so there is no one model to follow.
    const setting_key limit = or_older_key(f, {"time_step_limit"}, "mamba_dt_limit");
    std::vector<float> range{0, std::numeric_limits<float>::infinity()};
    f.aside(limit, range);
    constexpr float beyond_reach = 1e6F;  // some writers of JSON put a large number for infinity
    if (range.size() != 2 || !(range[0] <= 0 && range[1] >= beyond_reach))
        f.refuse(limit, "limits the time step, but only [0, Infinity] is supported");
}

}  // namespace weft::nn

namespace weft::detail {

/// The parts of the one matrix that files have for a mixer's inputs, in order. Its convolution has x, b and c.
enum class mamba2_part { z, x, b, c, dt };

struct mamba2_plan {
    nn::mamba2_settings s;
    share groups;  // this rank's
    rank_place place;
    std::size_t layer;

    mamba2_plan(const nn::mamba2_settings& settings, const nn::layer_place& where)
        : s(settings.checked()),
          groups(share_in_blocks(s.groups, s.heads / s.groups * s.head_size, where.ranks)),
          place(where.ranks),
          layer(where.index) {}

    [[nodiscard]] share heads() const { return groups.times(s.heads / s.groups); }

    /// This rank's rows of a part.
    [[nodiscard]] share rows_of(mamba2_part part) const {
        if (part == mamba2_part::dt) return heads();
        return part < mamba2_part::b ? heads().times(s.head_size) : groups.times(s.state_size);
    }

    /// The rows of the parts from `first` up to `end`: either their `whole`, or this rank's `count`.
    [[nodiscard]] std::size_t rows_between(mamba2_part first, mamba2_part end, std::size_t share::*which) const {
        std::size_t rows = 0;
        for (auto i = static_cast<int>(first); i < static_cast<int>(end); ++i)
            rows += rows_of(static_cast<mamba2_part>(i)).*which;
        return rows;
    }

    [[nodiscard]] nn::causal_conv_options conv_options(mamba2_part part) const {
        return {.bias = s.conv_bias,
                .slot = message("conv_", letters(part)),
                .all_rows = rows_between(mamba2_part::x, mamba2_part::dt, &share::whole),
                .first_row = rows_between(mamba2_part::x, part, &share::whole)};
    }

    [[nodiscard]] nn::tensor_name matrix_name(mamba2_part part) const {
        return named_part(message("in_proj_", letters(part)), {"in_proj", "ssm_in"},
                          rows_between(mamba2_part::z, part, &share::whole),
                          rows_between(mamba2_part::z, mamba2_part::dt, &share::whole) + s.heads);
    }

    [[nodiscard]] static nn::tensor_name conv_name(mamba2_part part) {
        return {message("conv1d_", letters(part)), nn::tensor_name("conv1d", "ssm_conv1d").forms};
    }

    /// Folders have the logarithm of the negated rates.
    [[nodiscard]] nn::tensor_name rates_name() const {
        const nn::value_change from_log{[](float stored) { return -std::exp(stored); },
                                        [](float own) { return std::log(-own); }};
        return {"A",
                {{.in = nn::dialect::transformers, .name = "A_log", .values = from_log},
                 {.in = nn::dialect::gguf, .name = "ssm_a", .shape = {s.heads, 1}}}};
    }

    /// A vector that GGUF has as a matrix of `rows`.
    [[nodiscard]] static nn::tensor_name folded(nn::tensor_name name, std::size_t rows, std::size_t columns) {
        name.forms.back().shape = {rows, columns};
        return name;
    }

private:
    static std::string_view letters(mamba2_part part) {
        constexpr std::array<std::string_view, 5> all{"z", "x", "b", "c", "dt"};
        return all.at(static_cast<std::size_t>(part));
    }
};

}  // namespace weft::detail
