// What files call the parts of a mixture of experts, and how they stack its matrices.
#pragma once

#include <weft/core/error.hpp>
#include <weft/nn/layers/experts/settings.hpp>
#include <weft/nn/tensor_name.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace weft::nn {

/// How a folder's stacked tensors hold an expert's matrices.
enum class expert_layout {
    usual,        ///< as [outputs, inputs]
    either_way,   ///< so, or as [inputs, outputs] if only that fits their shape
    alternating,  ///< as [inputs, outputs], with the gates in the even places and the other units in the odd
};

/// What transformers' files call the layer's parts.
struct expert_names {
    std::string_view router = "gate";
    std::string_view other_router{};                    ///< which is read too
    std::string_view gate_up = "experts.gate_up_proj";  ///< [experts, 2 hidden, dim], with each gate's rows first
    std::string_view down = "experts.down_proj";        ///< [experts, dim, hidden]
    std::string_view up = "experts.up_proj";            ///< [experts, hidden, dim], for experts with no gate
    expert_layout layout = expert_layout::usual;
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
        const nn::stored_form alone{dialect::transformers, own_name(names, expert, part)};
        nn::tensor_name name(own_name(usual, expert, part), std::vector<nn::stored_form>());
        name.share_read = static_cast<double>(active) / static_cast<double>(count);

        if (names.one_by_one) name.forms.push_back(alone);
        add_folder_stacks(stack_name(names, part), expert, part, name.forms);
        if (stack_name(names, part) != stack_name(usual, part))
            add_folder_stacks(stack_name(usual, part), expert, part, name.forms);
        if (!names.one_by_one) name.forms.push_back(alone);

        name.forms.push_back(stacked(dialect::gguf, message("ffn_", role_of(part), "_exps.weight"), expert, part, 1));
        if (is_fused(part)) name.forms.push_back(stacked(dialect::gguf, "ffn_gate_up_exps.weight", expert, part, 2));
        return name;
    }

    /// A table with a row for each expert.
    [[nodiscard]] nn::tensor_name biases(expert_part part) const {
        nn::tensor_name name(message("experts.", role_of(part), "_proj_bias"),
                             message("ffn_", role_of(part), "_exps.bias"));
        name.forms.back().in_f32 = true;
        nn::stored_form& in_folder = name.forms.front();
        in_folder.name = message(stack_name(names, part), "_bias");
        if (!is_fused(part)) return name;
        const bool alternates = names.layout == nn::expert_layout::alternating;
        in_folder.all_columns = 2 * hidden;
        in_folder.column_step = alternates ? 2 : 1;
        if (part == expert_part::up) in_folder.first_column = alternates ? 1 : hidden;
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

    [[nodiscard]] bool is_fused(expert_part part) const { return gated && part != expert_part::down; }

    /// In a tensor that has one matrix for each expert, or as 2 `parts` its gate and then its other one.
    [[nodiscard]] nn::stored_form stacked(nn::dialect in, std::string_view name, std::size_t expert, expert_part part,
                                          std::size_t parts) const {
        const std::size_t index = parts * expert + (part == expert_part::up ? parts - 1 : 0);
        return {.in = in,
                .name = std::string(name),
                .first_row = index * rows_of(part),
                .all_rows = count * parts * rows_of(part),
                .stack = count};
    }

    void add_folder_stacks(std::string_view name, std::size_t expert, expert_part part,
                           std::vector<nn::stored_form>& forms) const {
        nn::stored_form form = stacked(nn::dialect::transformers, name, expert, part, is_fused(part) ? 2 : 1);
        if (names.layout != nn::expert_layout::alternating) forms.push_back(form);
        if (names.layout == nn::expert_layout::usual) return;
        form.transposed = true;
        if (names.layout == nn::expert_layout::alternating && is_fused(part)) {
            form.first_row = 2 * expert * hidden + (part == expert_part::up ? 1 : 0);
            form.row_step = 2;
        }
        forms.push_back(std::move(form));
    }
};

}  // namespace weft::detail
