// What an architecture says of itself, so that it can be opened, converted, split and saved.
#pragma once

#include <weft/nn/family/setting_table.hpp>
#include <weft/nn/tensor_name.hpp>
#include <weft/nn/transformer_settings.hpp>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace weft {

namespace nn {

/// What transformers and GGUF call one part of a frame.
struct name_pair {
    std::string_view transformers, gguf;

    operator tensor_name() const { return {transformers, gguf}; }
};

/// The names of a frame's own parts.
struct frame_names {
    std::string_view base = "model";  ///< the module of all but the head; files may leave it out, or have it twice
    name_pair embedding{"model.embed_tokens", "token_embd"};
    name_pair layers{"model.layers", "blk"};
    name_pair norm{"model.norm", "output_norm"};
    name_pair head{"lm_head", "output"};
};

/// A parameter of a whole model, for a family's `store` to change.
struct listed_parameter {
    tensor_name name;
    std::vector<std::size_t> shape;
    bool is_matrix;  ///< weights, and not a tensor of floats
};

/// The tokenizer that a family's authors publish apart from their models.
struct usual_tokenizer {
    std::string_view file{};            ///< looked for beside the model
    std::string_view source{};          ///< where to get it, for messages
    std::string_view chat_format{};     ///< for one that has no template
    std::optional<std::int32_t> end{};  ///< the end token, for one that names none
};

}  // namespace nn

/// An architecture. docs/extending.md describes its members, of which these are needed:
///
///     names                     a std::array of nn::family_name
///     settings                  a plain struct
///     table(settings, f)        reads and writes the settings, through an nn::setting_table
///     model<Spec>               usually nn::decoder<Family, Spec> or nn::encoder<Family, Spec>, on a block<Spec>
template <class F>
concept model_family = requires(typename F::settings& settings, nn::setting_table& rows) {
    { F::names.front() } -> std::convertible_to<nn::family_name>;
    F::table(settings, rows);
    typename F::template model<nn::transformer_spec>;
};

/// The families that `open_model`, `convert` or `cuda_accelerator` is compiled for. The first that knows a file wins.
template <model_family... Families>
struct family_list {
    /// This list, after some more.
    template <model_family... More>
    using with = family_list<More..., Families...>;
};

namespace detail {

template <class Family>
struct spec_in {
    using type = nn::transformer_spec;
};
template <class Family>
requires requires { typename Family::spec; }
struct spec_in<Family> {
    using type = typename Family::spec;
};

/// The spec that leaves all to run time.
template <class Family>
using spec_of = typename spec_in<Family>::type;

template <class Family>
constexpr nn::frame_names frame_names_of() {
    if constexpr (requires { Family::frame; })
        return Family::frame;
    else
        return {};
}

}  // namespace detail

}  // namespace weft
