// The settings of a mixture of experts, and their rows in a family's table.
#pragma once

#include <weft/nn/family/setting_table.hpp>
#include <weft/nn/spec.hpp>

#include <cmath>
#include <string_view>

namespace weft::nn {

/// How a router turns its logits into scores.
enum class expert_scoring { softmax, sigmoid };

/// A row chooses the experts with the greatest scores, and a choice's share is its score.
struct router_settings {
    expert_scoring scoring = expert_scoring::softmax;
    bool normalise = true;  ///< a row's shares are divided by their sum plus `eps`
    float eps = 0;
    float scale = 1;             ///< then multiplies every share
    bool bias = false;           ///< on the logits
    bool choice_bias = false;    ///< each expert has a number that is added to its score, but not to its share
    bool expert_scales = false;  ///< each expert has a factor for its share
    /// A row chooses only within the `active_groups` whose two best scores have the greatest sum.
    std::size_t groups = 1, active_groups = 1;

    bool operator==(const router_settings&) const = default;
};

struct expert_settings {
    std::size_t count = 0;
    std::size_t active = 0;  ///< that each row runs
    std::size_t hidden = 0;  ///< units of each expert; 0 means the model's `ffn`
    router_settings router = {};
    bool bias = false;              ///< on each expert's matrices
    std::size_t shared_hidden = 0;  ///< units of a network that every row runs too; 0 for none
    bool shared_gate = false;       ///< its output is multiplied by sigmoid(x · w)
    std::size_t latent = 0;         ///< if not 0, the experts work at this width, between two projections

    bool operator==(const expert_settings&) const = default;

    /// Throws value_error for a setting that is out of range.
    [[nodiscard]] const expert_settings& checked() const {
        using namespace weft::detail;
        check_setting("experts", count, most_experts);
        check_setting("active experts", active, count);
        if (hidden > 0) check_setting("an expert's hidden units", hidden, most_width);
        if (shared_hidden > 0) check_setting("the shared expert's hidden units", shared_hidden, most_width);
        if (latent > 0) check_setting("the experts' latent size", latent, most_width);
        check_setting("expert groups", router.groups, count);
        check_setting("active expert groups", router.active_groups, router.groups);
        const std::size_t members = count / router.groups;
        if (router.groups > 1 && (count % router.groups != 0 || members < 2))
            fail<value_error>(count, " experts do not make ", router.groups, " equal groups of two or more");
        if (active > members * router.active_groups)
            fail<value_error>("active experts is ", active, ", but the active groups have only ",
                              members * router.active_groups);
        if (!std::isfinite(router.scale)) fail<value_error>("the router's scale is ", router.scale);
        return *this;
    }
};

/// The rows of a table for the counts. The keys are config.json's names for them.
inline void expert_rows(expert_settings& s, setting_table& f, std::size_t layers, std::string_view count_key,
                        std::string_view active_key = "num_experts_per_tok") {
    const std::size_t most = std::min(detail::most_experts, detail::most_experts_in_all / layers);
    f.size({count_key, "expert_count", "experts"}, s.count, most);
    const setting_key active{active_key, "expert_used_count", "active_experts"};
    f.size(active, s.active, s.count);
    f(active, s.active);  // no shape shows it
}

/// Which of a router's settings a family's files have.
struct router_keys {
    bool groups = true;
    bool gguf_normalise = true;  ///< if not, llama.cpp always normalises for this architecture
    bool gguf_scoring = true;    ///< llama.cpp reads expert_gating_func for it
};

/// The rows for a router in the manner of DeepSeek's: `normalise`, `scale`, the groups, and in GGUF `scoring`.
/// A key that GGUF lacks has the value that llama.cpp gives it, but `scoring` stays as it was.
inline void router_rows(router_settings& s, setting_table& f, const router_keys& keys = {}) {
    const bool in_gguf = f.in(dialect::gguf);
    if (in_gguf && f.reading()) {
        s.normalise = false;
        s.scale = 1;
        s.groups = 1;
        s.active_groups = 1;
    }
    if (in_gguf && !keys.gguf_normalise)
        f.fixed("way to leave the experts' shares as they are", s.normalise, true);
    else
        f({"norm_topk_prob", "expert_weights_norm", "", true}, s.normalise);

    if (in_gguf && f.writing() && s.scale == 0) f.lacks("way to multiply the experts' shares by 0");
    f({"routed_scaling_factor", "expert_weights_scale", "", true}, s.scale);
    if (in_gguf && s.scale == 0) s.scale = 1;

    if (keys.groups) {
        f({"n_group", "expert_group_count", "expert_groups", true}, s.groups);
        f({"topk_group", "expert_group_used_count", "active_expert_groups", true}, s.active_groups);
        if (f.reading() && s.groups <= 1) {
            s.groups = 1;
            s.active_groups = 1;
        }
    }

    if (in_gguf && keys.gguf_scoring) {
        constexpr std::size_t unset = 0, softmax = 1, sigmoid = 2;
        const setting_key key{.gguf = "expert_gating_func", .optional = true};
        std::size_t function = s.scoring == expert_scoring::softmax ? softmax : sigmoid;
        f.aside(key, function);
        if (function > sigmoid) f.refuse(key, detail::message("is ", function, ", but must be 1 or 2"));
        if (function != unset) s.scoring = function == softmax ? expert_scoring::softmax : expert_scoring::sigmoid;
    }
}

}  // namespace weft::nn
