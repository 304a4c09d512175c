// What files call the parts of a mixture of experts, and how they stack its matrices.
#pragma once

#include <weft/core/error.hpp>
#include <weft/nn/layers/experts/settings.hpp>
#include <weft/nn/tensor_name.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace weft::nn {

/// What transformers' files call the layer's parts.
struct expert_names {
    std::string_view router = "gate";
    std::string_view other_router{};                    ///< which is read too
    std::string_view gate_up = "experts.gate_up_proj";  ///< [experts, 2 hidden, dim], with each gate's rows first
    std::string_view down = "experts.down_proj";        ///< [experts, dim, hidden]
    std::string_view up = "experts.up_proj";            ///< [experts, hidden, dim], for experts with no gate
    /// Within "experts.N", where each matrix is a tensor.
    std::string_view own_gate = "gate_proj", own_up = "up_proj", own_down = "down_proj";
    bool one_by_one = false;  ///< folders are written so, and not stacked
    std::string_view choice_bias = "gate.e_score_correction_bias";
    std::string_view expert_scales = "router.per_expert_scale";
    std::string_view shared = "shared_experts", shared_gate = "shared_expert_gate";
    std::string_view to_latent = "fc1_latent_proj", from_latent = "fc2_latent_proj";
};

}  // namespace weft::nn

namespace weft::detail {

/// A small parameter on which the choices depend. It stays in float, and llama.cpp wants it in f32.
inline nn::tensor_name router_part(std::string_view transformers, std::string_view gguf) {
    nn::tensor_name name = nn::tensor_name(transformers, gguf).kept();
    name.forms.back().in_f32 = true;
    return name;
}

inline nn::tensor_name router_name(const nn::expert_names& names) {
    nn::tensor_name name = router_part(names.router, "ffn_gate_inp");
    if (!names.other_router.empty()) name.forms.push_back({nn::dialect::transformers, std::string(names.other_router)});
    return name;
}

/// A vector, which a folder has as a matrix of one row.
inline nn::tensor_name shared_gate_name(const nn::expert_names& names, std::size_t dim) {
    nn::tensor_name name = router_part(message(names.shared_gate, ".weight"), "ffn_gate_inp_shexp.weight");
    name.forms.front().shape = {1, dim};
    return name;
}

enum class expert_part { gate, up, down };

/// Names the experts' parameters. A matrix is called "experts.3.up_proj.weight", whatever its files call it.
struct expert_namer {
    nn::expert_names names;
    std::size_t count, active;
    std::size_t hidden, width;  // of a whole expert
    bool gated;

    [[nodiscard]] nn::tensor_name matrix(std::size_t expert, expert_part part) const {
        using nn::dialect;
        const nn::expert_names usual;
        const bool fused = gated && part != expert_part::down;
        const std::size_t parts = fused ? 2 : 1;
        const std::size_t index = parts * expert + (fused && part == expert_part::up ? 1 : 0);
        const nn::stored_form alone{dialect::transformers, own_name(names, expert, part)};

        nn::tensor_name name(own_name(usual, expert, part), std::vector<nn::stored_form>());
        name.share_read = static_cast<double>(active) / static_cast<double>(count);
        if (names.one_by_one) name.forms.push_back(alone);
        name.forms.push_back(stacked(dialect::transformers, stack_name(names, part), part, index, parts));
        if (stack_name(names, part) != stack_name(usual, part))
            name.forms.push_back(stacked(dialect::transformers, stack_name(usual, part), part, index, parts));
        name.forms.push_back(stacked(dialect::gguf, message("ffn_", role_of(part), "_exps.weight"), part, expert, 1));
        if (fused) name.forms.push_back(stacked(dialect::gguf, "ffn_gate_up_exps.weight", part, index, parts));
        if (!names.one_by_one) name.forms.push_back(alone);
        return name;
    }

    /// One vector has the biases of all the experts in turn.
    [[nodiscard]] nn::tensor_name biases(expert_part part) const {
        const std::string own = message("experts.", role_of(part), "_proj_bias");
        nn::tensor_name name(own, message("ffn_", role_of(part), "_exps.bias"));
        for (nn::stored_form& form : name.forms) form.shape = {count, rows_of(part)};
        name.forms.back().in_f32 = true;
        return name;
    }

private:
    static std::string_view role_of(expert_part part) {
        if (part == expert_part::gate) return "gate";
        return part == expert_part::up ? "up" : "down";
    }

    static std::string own_name(const nn::expert_names& in, std::size_t expert, expert_part part) {
        const std::string_view input = part == expert_part::gate ? in.own_gate : in.own_up;
        return message("experts.", expert, '.', part == expert_part::down ? in.own_down : input, ".weight");
    }

    [[nodiscard]] std::string_view stack_name(const nn::expert_names& in, expert_part part) const {
        if (part == expert_part::down) return in.down;
        return gated ? in.gate_up : in.up;
    }

    [[nodiscard]] std::size_t rows_of(expert_part part) const { return part == expert_part::down ? width : hidden; }

    /// Matrix `index` of a tensor that has `parts` of them for each expert.
    [[nodiscard]] nn::stored_form stacked(nn::dialect in, std::string_view name, expert_part part, std::size_t index,
                                          std::size_t parts) const {
        return {.in = in,
                .name = std::string(name),
                .first_row = index * rows_of(part),
                .all_rows = count * parts * rows_of(part),
                .stack = count};
    }
};

}  // namespace weft::detail
