// RWKV, of any version from 4 to 7. Its blocks, and the conventions of its four kinds of file, are in rwkv/.
#pragma once

#include <weft/models/rwkv/forms.hpp>
#include <weft/models/rwkv/layer.hpp>
#include <weft/models/rwkv/table.hpp>
#include <weft/nn/decoder.hpp>

#include <array>
#include <string>

namespace weft {

struct rwkv_family {
    static constexpr std::array names{nn::family_name{"rwkv", "", "RwkvForCausalLM"},
                                      nn::family_name{"rwkv5", "", "", "", detail::rwkv_authors_marker},
                                      nn::family_name{"rwkv6", "rwkv6", "", "", detail::rwkv_authors_marker},
                                      nn::family_name{"rwkv7", "rwkv7", "", "", detail::rwkv_authors_marker},
                                      nn::family_name{.marker = "rwkv.blocks."}};
    static constexpr std::array dialects{nn::dialect::transformers, nn::dialect::gguf, nn::dialect::rwkv_cpp};
    static constexpr nn::frame_names frame{"rwkv", {"emb", ""}, {"blocks", ""}, {"ln_out", ""}, {"head", ""}};
    /// In version 7, layer 0 makes the values that the others blend in, but many files give it the means to blend.
    static constexpr std::array<std::string_view, 3> unused{"blocks.0.att.v0", "blocks.0.att.v1", "blocks.0.att.v2"};

    using spec = rwkv_spec;
    using settings = rwkv_config;

    static void table(settings& s, nn::setting_table& f) { detail::rwkv_table(s, f).run(); }

    static void store(const settings& s, const nn::family_name& name, nn::listed_parameter& parameter) {
        detail::store_rwkv(s, name, parameter);
    }

    static std::string variant(const settings& s) { return detail::message("rwkv", name_of(s.version)); }

    /// The World vocabulary, whose template in GGUF has extras for reasoning, and the Pile's, with or without padding.
    static nn::usual_tokenizer tokenizer(std::size_t tokens) {
        constexpr std::string_view source = "RWKV-LM, rwkv.cpp and the rwkv package";
        if (tokens >= 65529 && tokens <= 65536) return {"rwkv_vocab_v20230424.txt", source, "rwkv-world"};
        if (tokens >= 50277 && tokens <= 50432) return {"20B_tokenizer.json", source, "rwkv-raven", 0};
        return {};
    }

    template <class Spec>
    struct input : nn::layer_norm<Spec> {
        using nn::layer_norm<Spec>::layer_norm;
        void visit(const auto& f) { f("blocks.0.ln0", static_cast<nn::layer_norm<Spec>&>(*this)); }
    };
    template <class Spec>
    using block = detail::rwkv_layer<Spec>;
    template <class Spec>
    using final_norm = nn::layer_norm<Spec>;
    template <class Spec>
    using model = nn::decoder<rwkv_family, Spec>;
};

/// A whole model. It has no limit of its own on the context, and no use for the `kv` option.
template <class Spec = rwkv_spec>
using rwkv = nn::decoder<rwkv_family, Spec>;

}  // namespace weft
