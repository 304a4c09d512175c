// What the writers of RWKV share: which parameters form one tensor, and what must be rescaled.
#pragma once

#include <weft/llm/convert/job.hpp>

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// A tensor under the authors' name, with a matrix as [outputs, inputs], a vector flat, and a stack's count first.
struct rwkv_output {
    std::string name;
    std::vector<std::size_t> shape;
    std::vector<output_part> parts;

    [[nodiscard]] const source_parameter& first() const { return *parts.front().parameter; }
    [[nodiscard]] bool is_low_rank() const { return first().source.keep_dtype; }
};

/// What a format says of a model beyond its tensors.
struct rwkv_conventions {
    std::string_view
        fused_mixes{};  // the name under "att." of the token shifts as one tensor, or "" to keep them apart
    float group_eps = rwkv_config{}.group_eps;
    bool rescales = false;  // whether it records `rescale_every`
};

/// What a matrix must be multiplied by to give the same logits under these conventions. It is a power of two.
inline float rwkv_factor(const rwkv_config& c, const rwkv_conventions& to, std::string_view name) {
    // Each head's output is linear in the receptance, and a norm of s * y with s^2 * eps is that of y with eps.
    if (name.ends_with(".att.receptance.weight"))
        return std::exp2(std::round(std::log2(to.group_eps / c.group_eps) / 2));
    if (c.rescale_every == 0 || to.rescales ||
        !(name.ends_with(".att.output.weight") || name.ends_with(".ffn.value.weight")))
        return 1;
    const std::size_t halvings = std::stoul(std::string(name.substr(name.find('.') + 1))) / c.rescale_every;
    return std::exp2(static_cast<float>(halvings));
}

inline std::vector<rwkv_output> rwkv_outputs(conversion& job, const rwkv_conventions& to) {
    const rwkv_config& c = *job.model.rwkv_settings;
    if (c.eps != rwkv_config{}.eps && job.report.format != "gguf")
        job.refuse("its layer norms have an epsilon of ", c.eps, ", which only GGUF records");
    if (const float factor = rwkv_factor(c, to, ".att.receptance.weight"); factor != 1)
        job.note("att.receptance.weight is multiplied by ", factor,
                 ", which keeps the logits: rwkv.cpp runs version 5 ", "with another epsilon than its authors do");

    const std::string_view mix = c.version == rwkv_version::v7 ? "x_" : "time_maa_";
    const std::string_view letters = c.version == rwkv_version::v7 ? "rwkvag" : "wkvrg";
    std::vector<rwkv_output> outputs;
    for (const source_parameter& p : job.model.parameters) {
        const std::string stem = p.name.substr(0, p.name.size() - 1);
        const auto stack = [&](std::string name, std::string_view endings, std::vector<std::size_t> extents) {
            if (p.name.back() != endings.front()) return;
            rwkv_output& all = outputs.emplace_back(rwkv_output{std::move(name), std::move(extents), {}});
            for (const char ending : endings) all.parts.push_back({job.model.find(stem + ending)});
        };
        if (stem.ends_with(".time_maa_w2.")) {
            stack(stem.substr(0, stem.size() - 1), "01234", {5, p.rows, p.columns});
        } else if (!to.fused_mixes.empty() && stem.ends_with(message(".att.", mix)) && p.name.back() != 'x') {
            stack(message(stem.substr(0, stem.size() - mix.size()), to.fused_mixes), letters,
                  {letters.size(), p.columns});
        } else {
            outputs.push_back({p.name, p.shape(), {{&p}}});
            if (const float factor = rwkv_factor(c, to, p.name); factor != 1)
                outputs.back().parts.front().change = [factor](float value) { return value * factor; };
        }
    }
    return outputs;
}

}  // namespace weft::detail::inline WEFT_ISA
