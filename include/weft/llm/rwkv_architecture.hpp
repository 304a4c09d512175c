// Joins RWKV checkpoints to `rwkv`.
#pragma once

#include <weft/llm/any_model.hpp>
#include <weft/llm/architecture.hpp>
#include <weft/llm/load_share.hpp>
#include <weft/llm/rwkv_parameters.hpp>
#include <weft/llm/rwkv_settings.hpp>
#include <weft/llm/rwkv_tokenizer.hpp>
#include <weft/nn/rwkv.hpp>

#include <array>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace weft::detail {

inline load_plan<rwkv_config> plan_rwkv(const checkpoint& file) {
    const rwkv_tensors tensors{&file.tensors, rwkv_dialect_of(file).value_or(rwkv_dialect::authors)};
    const rwkv_config read = read_rwkv_config(file, tensors);
    const rwkv_config c = naming_file(file.settings_path(), [&] { return read.checked(); });
    // The layers' vectors are allocated when the model is made, and each is no longer than a side of this matrix.
    for (std::size_t layer = 0; layer < c.layers; ++layer)
        check_stored_shape(tensors.at(message("blocks.", layer, ".att.key.weight")), std::array{c.dim, c.dim});
    return {c, rwkv_parameter_map(tensors.dialect, c)};
}

template <class Spec>
struct architecture<rwkv<Spec>> {
    static constexpr std::string_view names = "rwkv, rwkv6, rwkv7";
    static constexpr std::string_view embedding = "emb.weight", head = "head.weight";

    static bool recognises(const checkpoint& file) { return rwkv_dialect_of(file).has_value(); }
    static load_plan<rwkv_config> plan(const checkpoint& file) { return plan_rwkv(file); }
    static std::string name(const checkpoint& /*file*/, const rwkv_config& c) {
        return message("rwkv", name_of(c.version));
    }
    static setting_list settings(const rwkv_config& c) {
        setting_list list{{"layers", c.layers}, {"dim", c.dim}, {"ffn", c.ffn}, {"vocab", c.vocab}};
        if (c.version != rwkv_version::v4)
            list.insert(list.begin() + 2, {{"heads", c.dim / c.head_size}, {"head_size", c.head_size}});
        return list;
    }
};

inline namespace WEFT_ISA {

/// As `open_model` opens other families, but with the tokenizer that the size of the vocabulary calls for.
template <std::same_as<rwkv<>> Model, class Dtypes>
any_model open_as(const checkpoint& file, const load_options& options) {
    using family = architecture<Model>;
    const load_plan<rwkv_config> plan = family::plan(file);
    std::optional<tokenizer> words;
    std::exception_ptr why_none;
    try {
        words = open_rwkv_tokenizer(file, plan.config.vocab, options.tokenizer);
    } catch (const error&) {
        if (!options.tokenizer.empty()) throw;
        why_none = std::current_exception();
    }
    Model model = load_share<Model, Dtypes>(file, plan, options);
    model_info info = measure_model(model, family::embedding, family::head);
    info.path = file.path;
    info.format = format_name(file.format);
    info.architecture = family::name(file, plan.config);
    info.settings = family::settings(plan.config);
    return any_model(std::move(model), std::move(words), std::move(info), why_none);
}

}  // namespace WEFT_ISA
}  // namespace weft::detail
