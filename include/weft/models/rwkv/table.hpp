// RWKV's table of settings, most of which its files leave to be read from the tensors.
#pragma once

#include <weft/models/rwkv/config.hpp>
#include <weft/models/rwkv/forms.hpp>
#include <weft/models/rwkv/names.hpp>

#include <string_view>

namespace weft::detail {

class rwkv_table {
    using enum rwkv_version;

public:
    rwkv_table(rwkv_config& config, nn::setting_table& rows) : c_(config), f_(rows) {}

    void run() {
        if (f_.reading()) read_tensors();
        if (f_.writing()) check_fit();
        size_rows();
        if (f_.in(nn::dialect::gguf))
            gguf_rows();
        else
            config_rows();
        if (f_.reading()) read_ranks();
    }

private:
    /// By the authors' name.
    [[nodiscard]] nn::tensor_name tensor(std::string_view name) const {
        return {name, std::vector<nn::stored_form>{{f_.files, rwkv_stored_name(f_.files, f_.name, name)}}};
    }
    [[nodiscard]] bool has(std::string_view name) const { return f_.has_tensor(tensor(name)); }

    [[nodiscard]] rwkv_version read_version() const {
        if (f_.in(nn::dialect::gguf)) return f_.name.gguf == "rwkv6" ? v6 : v7;
        if (has("blocks.0.att.r_k")) return v7;
        if (has("blocks.0.att.time_maa_x")) return v6;
        if (!has("blocks.0.att.gate.weight")) return has("blocks.0.att.ln_x.weight") ? v5_1 : v4;
        // Version 6 shows by its time_mix_x. In 5.2, only a time_first for each channel gives the renaming away.
        const auto bonus = f_.shape_of(tensor("blocks.0.att.time_first"));
        if (bonus && (has("blocks.0.att.time_mix_x") || (bonus->size() > 1 && (*bonus)[1] > 1)))
            f_.refuse({},
                      "tensor blocks.0.att.time_first shows web-rwkv's names and layout; open the .pth that it was "
                      "made from");
        return v5_2;
    }

    void read_tensors() {
        c_.vocab = f_.extent_of(tensor("emb.weight"), 2, 0, most_vocab);
        c_.version = read_version();
        c_.group_eps = rwkv_group_eps(f_.files, c_.version);
        if (f_.in(nn::dialect::gguf)) return;
        c_.dim = f_.extent_of(tensor("emb.weight"), 2, 1, most_width);
        c_.ffn = f_.extent_of(tensor("blocks.0.ffn.key.weight"), 2, 0, most_width);
        while (has(message("blocks.", c_.layers, ".ln1.weight")) ||
               has(message("blocks.", c_.layers, ".att.key.weight")))
            ++c_.layers;
        if (c_.version == v4) return;
        const char* by_head = c_.version == v7 ? "r_k" : c_.version == v6 ? "time_faaaa" : "time_decay";
        const nn::tensor_name named = tensor(message("blocks.0.att.", by_head));
        const std::size_t heads = f_.extent_of(named, 0, 0, c_.dim);
        if (c_.dim % heads != 0)
            f_.reject({},
                      message("tensor ", named.forms[0].name, " has the shape ", *f_.shape_of(named),
                              ", but its first extent is the number of heads, and must divide the width, ", c_.dim));
        c_.head_size = c_.dim / heads;
    }

    void read_ranks() {
        const auto rank_of_path = [&](std::string_view down) {
            return f_.extent_of(tensor(down), 2, f_.in(nn::dialect::transformers) ? 1 : 0, most_width);
        };
        if (c_.version == v6) {
            c_.mix_rank = divide_up(rank_of_path("blocks.0.att.time_maa_w1"), 5);
            c_.decay_rank = rank_of_path("blocks.0.att.time_decay_w1");
        } else if (c_.version == v7) {
            c_.decay_rank = rank_of_path("blocks.0.att.w1");
            c_.rate_rank = rank_of_path("blocks.0.att.a1");
            c_.gate_rank = rank_of_path("blocks.0.att.g1");
            if (c_.layers > 1) c_.value_rank = rank_of_path("blocks.1.att.v1");
        }
    }

    void check_fit() {
        const std::string_view version = name_of(c_.version);
        if (f_.in(nn::dialect::gguf) && c_.version < v6)
            f_.refuse({}, message("llama.cpp runs RWKV 6 and 7, and this is version ", version,
                                  "; rwkv.cpp's format and safetensors hold it"));
        if (!f_.in(nn::dialect::gguf) && c_.eps != rwkv_config{}.eps)
            f_.refuse({}, message("its layer norms have an epsilon of ", c_.eps, ", which only GGUF records"));
        if (f_.name.transformers != (c_.version == v4 ? "rwkv" : message("rwkv", version.front())))
            f_.lacks(message("version ", version));
        if (f_.in(nn::dialect::transformers) && c_.version != v4)
            f_.note(message("transformers has no RWKV ", version, ", so the tensors keep their authors' names"));
        if (f_.in(nn::dialect::gguf) && c_.version == v7 && c_.head_size % 64 != 0)
            f_.note(message("llama.cpp's vector kernel for RWKV 7 can crash unless heads are a multiple of 64 wide, ",
                            "and these are ", c_.head_size));
        if (const float factor = rwkv_receptance_factor(c_, f_.files); factor != 1)
            f_.note(message("att.receptance.weight is multiplied by ", factor, ", which keeps the logits: rwkv.cpp ",
                            "runs version 5 with another epsilon than its authors do"));
    }

    void size_rows() {
        f_.size({"num_hidden_layers", "block_count", "layers"}, c_.layers, most_layers);
        f_.size({"hidden_size", "embedding_length", "dim"}, c_.dim);
        if (c_.version != v4) {
            std::size_t heads = divide_up(c_.dim, c_.head_size);
            f_.size({.label = "heads"}, heads);
            f_.size({"head_size", "wkv.head_size"}, c_.head_size, c_.dim);
        }
        f_.size({"intermediate_size", "feed_forward_length", "ffn"}, c_.ffn);
        f_.size({"vocab_size", "", "vocab"}, c_.vocab, most_vocab);
    }

    void gguf_rows() {
        f_({"", "attention.layer_norm_epsilon", "eps", true}, c_.eps);
        if (f_.reading()) f_.require({.gguf = "token_shift_count"}, std::size_t{2});
        f_.record({.gguf = "vocab_size"}, c_.vocab);
        f_.record({.gguf = "context_length"}, std::size_t{1} << 20);  // llama.cpp needs these two, which mean nothing
        f_.record({.gguf = "attention.head_count"}, std::size_t{0});
        if (c_.version == v6) {
            f_.aside({.gguf = "rescale_every_n_layers", .optional = true}, c_.rescale_every);
            f_.record({.gguf = "time_mix_extra_dim"}, c_.mix_rank);
            f_.record({.gguf = "time_decay_extra_dim"}, c_.decay_rank);
        } else {
            f_.record({.gguf = "attention.decay_lora_rank"}, c_.decay_rank);
            f_.record({.gguf = "attention.iclr_lora_rank"}, c_.rate_rank);
            f_.record({.gguf = "attention.value_residual_mix_lora_rank"}, c_.value_rank);
            f_.record({.gguf = "attention.gate_lora_rank"}, c_.gate_rank);
        }
    }

    void config_rows() {
        if (f_.has({"quantization_config"})) f_.refuse({"quantization_config"}, "is not supported");
        f_.require({"layer_norm_epsilon"}, rwkv_config{}.eps);  // transformers' last norm ignores any other
        if (!has("head.weight")) f_.aside({"tie_word_embeddings"}, c_.tied_embeddings);
        f_.record({"attention_hidden_size"}, c_.dim);
        // It changes only what transformers holds in memory: it keeps f16 in range, but moves the logits a little.
        if (c_.version == v4) f_.record({"rescale_every"}, std::size_t{f_.dtype == "f16" ? 6U : 0U});
    }

    rwkv_config& c_;
    nn::setting_table& f_;
};

}  // namespace weft::detail
