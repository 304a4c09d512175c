// A gated DeltaNet layer's settings, shares and names: all of it that needs no template.
#pragma once

#include <weft/nn/family/setting_table.hpp>
#include <weft/nn/layers/head_shares.hpp>
#include <weft/nn/spec.hpp>

#include <cmath>
#include <limits>

namespace weft::nn {

struct delta_net_settings {
    static constexpr std::size_t most_size = 512, most_taps = 64;

    std::size_t key_heads = 16, value_heads = 32;
    std::size_t key_size = 128, value_size = 128;  ///< of one head
    std::size_t taps = 4;                          ///< of the convolution

    bool operator==(const delta_net_settings&) const = default;

    /// Throws value_error for a setting that is out of range.
    [[nodiscard]] const delta_net_settings& checked() const {
        using namespace weft::detail;
        check_setting("DeltaNet's key size", key_size, most_size);
        check_setting("DeltaNet's value size", value_size, most_size);
        check_setting("DeltaNet's value heads", value_heads, most_width / value_size);
        check_setting("DeltaNet's key heads", key_heads, most_width / key_size);
        check_setting("DeltaNet's taps", taps, most_taps);
        if (value_heads % key_heads != 0)
            fail<value_error>("DeltaNet has ", value_heads, " value heads, which is no multiple of its ", key_heads,
                              " key heads");
        return *this;
    }
};

/// Their rows in a family's table.
inline void delta_net_rows(delta_net_settings& s, setting_table& f) {
    const setting_key value_heads{"linear_num_value_heads", "ssm.time_step_rank", "delta_value_heads"};
    const setting_key taps{"linear_conv_kernel_dim", "ssm.conv_kernel", "delta_taps"};
    f.size({"linear_num_key_heads", "ssm.group_count", "delta_key_heads"}, s.key_heads);
    f.size(value_heads, s.value_heads);
    if (s.key_heads == 0 || s.value_heads % s.key_heads != 0)
        f.reject(value_heads,
                 detail::message("is ", s.value_heads, ", which is no multiple of the ", s.key_heads, " key heads"));
    f.size({"linear_key_head_dim", "ssm.state_size", "delta_key_size"}, s.key_size, delta_net_settings::most_size);
    f.size(taps, s.taps, delta_net_settings::most_taps);
    if (s.taps < 2) f.refuse(taps, "is 1, but must be at least 2");
    if (!f.in(dialect::gguf))
        return f.size({"linear_value_head_dim", "", "delta_value_size"}, s.value_size, delta_net_settings::most_size);

    if (f.writing() && s.value_size != s.key_size) f.lacks("DeltaNet whose keys and values differ in size");
    const setting_key key{.gguf = "ssm.inner_size"};
    std::size_t values = s.value_heads * s.value_size;
    f.size(key, values);
    if (values % s.value_heads != 0)
        f.reject(key, detail::message("is ", values, ", which is no multiple of the ", s.value_heads, " value heads"));
    s.value_size = values / s.value_heads;
}

}  // namespace weft::nn

namespace weft::detail {

/// The parts of in_proj_qkv and of the convolution, in their order. Ranks cut each by heads, so each is a parameter.
enum class delta_part { query, key, value };

struct delta_net_plan {
    nn::delta_net_settings sizes;
    head_shares own;  // its KV heads are the key heads

    delta_net_plan(const nn::delta_net_settings& s, const rank_place& ranks)
        : sizes(s.checked()), own(share_heads(s.value_heads, s.key_heads, s.value_size, ranks)) {}

    /// This rank's.
    [[nodiscard]] share rows_of(delta_part part) const {
        return part == delta_part::value ? own.heads.times(sizes.value_size) : own.kv_heads.times(sizes.key_size);
    }
    [[nodiscard]] std::size_t first_row(delta_part part) const {
        return static_cast<std::size_t>(part) * sizes.key_heads * sizes.key_size;
    }
    [[nodiscard]] std::size_t all_rows() const {
        return first_row(delta_part::value) + rows_of(delta_part::value).whole;
    }

    [[nodiscard]] nn::tensor_name input_name(delta_part part) const {
        const nn::row_order order = order_of(part);
        const std::size_t first = first_row(part);
        return {
            message("in_proj_qkv.", letter_of(part)),
            {{.in = nn::dialect::transformers, .name = "in_proj_qkv", .first_row = first, .all_rows = all_rows()},
             {.in = nn::dialect::gguf, .name = "attn_qkv", .first_row = first, .all_rows = all_rows(), .order = order},
             beside_gate(first, order)}};
    }

    [[nodiscard]] nn::tensor_name filter_name(delta_part part) const {
        nn::tensor_name name("conv1d", "ssm_conv1d");
        name.text = message("conv1d.", letter_of(part));
        name.forms.back().order = order_of(part);
        return name;
    }

    [[nodiscard]] nn::tensor_name gate_name() const {
        nn::tensor_name name = by_value_heads({"in_proj_z", "attn_gate"}, sizes.value_size);
        name.forms.push_back(beside_gate(all_rows(), name.forms.back().order));
        return name;
    }

    [[nodiscard]] nn::tensor_name rate_name() const { return half_name({"in_proj_b", "ssm_beta"}, 0); }
    [[nodiscard]] nn::tensor_name step_name() const { return half_name({"in_proj_a", "ssm_alpha"}, 1); }
    [[nodiscard]] nn::tensor_name step_bias_name() const { return by_value_heads({"dt_bias", "ssm_dt.bias"}, 1); }

    /// The model and GGUF have -exp of what a folder has.
    [[nodiscard]] nn::tensor_name log_decay_name() const {
        nn::tensor_name name = by_value_heads({"A_log", "ssm_a"}, 1);
        name.forms.front().in_f32 = true;
        name.forms.front().values = {
            [](float stored) { return std::max(-std::exp(stored), std::numeric_limits<float>::lowest()); },
            [](float value) { return std::log(std::max(-value, std::numeric_limits<float>::min())); }};
        name.forms.back().values = {
            [](float stored) { return stored <= 0 ? stored : std::numeric_limits<float>::quiet_NaN(); },
            [](float value) { return value; }};
        return name;
    }

    [[nodiscard]] nn::tensor_name output_name() const {
        nn::tensor_name name("out_proj", "ssm_out");
        name.forms.back().columns = gguf_order(sizes.value_size);
        return name;
    }

    static const char* letter_of(delta_part part) {
        if (part == delta_part::query) return "q";
        return part == delta_part::key ? "k" : "v";
    }

private:
    /// In the model, the value heads of one key head are neighbours. GGUF has the first of each key head, then the
    /// second of each, and so on. A head has `size` rows.
    [[nodiscard]] nn::row_order gguf_order(std::size_t size) const {
        const std::size_t group = sizes.value_heads / sizes.key_heads;
        if (group == 1 || sizes.key_heads == 1) return {};
        const auto transposing = [size](std::size_t outer, std::size_t inner) {
            return
                [=](std::size_t row) { return (row / size % inner * outer + row / size / inner) * size + row % size; };
        };
        return {transposing(sizes.key_heads, group), transposing(group, sizes.key_heads)};
    }

    [[nodiscard]] nn::row_order order_of(delta_part part) const {
        return part == delta_part::value ? gguf_order(sizes.value_size) : nn::row_order{};
    }

    [[nodiscard]] nn::tensor_name by_value_heads(nn::tensor_name name, std::size_t size) const {
        name.forms.back().order = gguf_order(size);
        return name;
    }

    // Newer GGUFs of dense models join matrices that read the same input. Older llama.cpp cannot read those, so they
    // are never written.

    [[nodiscard]] nn::stored_form beside_gate(std::size_t first, const nn::row_order& order) const {
        return {.in = nn::dialect::gguf,
                .name = "attn_qkv_gate",
                .first_row = first,
                .all_rows = all_rows() + rows_of(delta_part::value).whole,
                .order = order};
    }

    [[nodiscard]] nn::tensor_name half_name(const nn::tensor_name& alone, std::size_t half) const {
        nn::tensor_name name = by_value_heads(alone.kept(), 1);
        name.forms.push_back({.in = nn::dialect::gguf,
                              .name = "ssm_beta_alpha",
                              .first_row = half * sizes.value_heads,
                              .all_rows = 2 * sizes.value_heads,
                              .order = gguf_order(1)});
        return name;
    }
};

}  // namespace weft::detail
