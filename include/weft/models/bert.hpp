// BERT: an encoder with learned positions, a layer norm after each sum, and perhaps a classifier on its first token.
#pragma once

#include <weft/nn.hpp>

#include <array>

namespace weft {

struct bert_family {
    static constexpr std::array names{nn::family_name{"bert", "bert", "BertModel"}};
    static constexpr nn::frame_names frame{.base = "bert",
                                           .embedding = {"bert.embeddings.word_embeddings", "token_embd"},
                                           .layers = {"bert.encoder.layer", "blk"}};
    static constexpr std::array<std::string_view, 4> unused{"pooler.", "cls.", ".position_ids", ".token_type_ids"};

    struct settings : nn::transformer_settings {
        std::size_t types = 2;   ///< of tokens
        std::size_t labels = 0;  ///< 0 for no classifier
        bool pooler = true;      ///< whether the classifier has its dense layer, which llama.cpp's converter drops
        nn::label_names label_names;
    };

    static void table(settings& s, nn::setting_table& f) {
        nn::size_rows(s, f, {.dim = 768, .heads = 12, .ffn = 3072, .layers = 12, .vocab = 30522, .context = 512});
        if (f.reading()) {
            s.eps = 1e-12F;
            s.qkv_bias = s.out_bias = s.ffn_bias = true;
        }
        f({"layer_norm_eps", "attention.layer_norm_epsilon", "eps"}, s.eps);
        f.size({"type_vocab_size", "tokenizer.ggml.token_type_count", "types"}, s.types);
        f.one_of({"hidden_act"}, {"gelu", "gelu_python"});
        f.require({"is_decoder", "attention.causal"}, false);
        classifier_rows(s, f);
    }

    template <class Spec>
    struct input {
        basic_tensor<f32, typename Spec::memory, dyn, Spec::dim> positions, types;
        nn::layer_norm<Spec> norm;

        explicit input(const settings& s) : positions(s.context, s.dim), types(s.types, s.dim), norm(s) {}

        auto operator()(const auto& words, const auto& position_ids, const auto& type_ids) const {
            return norm(words + embedding(type_ids, types) + embedding(position_ids, positions));
        }

        void visit(auto&& f) {
            f({"bert.embeddings.position_embeddings.weight", "position_embd.weight"}, positions);
            f({"bert.embeddings.token_type_embeddings.weight", "token_types.weight"}, types);
            f({"bert.embeddings.LayerNorm", "token_embd_norm"}, norm);
        }
    };

    template <class Spec>
    struct block {
        nn::self_attention<Spec, nn::attends::both_ways> attention;
        nn::plain_ffn<Spec, nn::gelu_fn> ffn;
        nn::layer_norm<Spec> after_attention, after_ffn;

        block(const settings& s, const nn::layer_place& layer)
            : attention(s, layer, {.rotated = 0, .names = {"self.query", "self.key", "self.value", "output.dense"}}),
              ffn(s, layer, {.up = "intermediate.dense", .down = "output.dense"}),
              after_attention(s),
              after_ffn(s) {}

        void attend(executor auto& exec, const auto& step, rows_of<Spec, Spec::dim> x) const {
            const auto mixed = attention(exec, step, x);
            x.on(exec) += mixed;
            x.on(exec) = after_attention(x);
        }

        void feed_forward(executor auto& exec, const auto& step, rows_of<Spec, Spec::dim> x) const {
            const auto fed = ffn(exec, step, x);
            x.on(exec) += fed;
            x.on(exec) = after_ffn(x);
        }

        void visit(auto&& f) {
            f({"attention", ""}, attention);
            f({"attention.output.LayerNorm", "attn_output_norm"}, after_attention);
            f("", ffn);
            f({"output.LayerNorm", "layer_output_norm"}, after_ffn);
        }
    };

    template <class Spec>
    struct classifier {
        std::optional<nn::dense<Spec>> pooler;
        nn::dense<Spec> output;

        explicit classifier(const settings& s) : output(s.labels, s.dim, {.bias = true}) {
            if (s.pooler) pooler.emplace(s.dim, s.dim, nn::dense_options{.bias = true});
        }

        void operator()(executor auto& exec, const auto& first_tokens, const auto& scores) const {
            auto pooled = exec.template scratch<f32, dyn, dyn>(scores.extent(0), output.inputs());
            pooled.on(exec) = first_tokens;
            if (pooler) pooled.on(exec) = tanh((*pooler)(pooled));
            scores.on(exec) = output(pooled);
        }

        void visit(auto&& f) {
            f(nn::tensor_name("bert.pooler.dense", "cls").kept(), pooler);
            f(nn::tensor_name("classifier", "cls.output").kept(), output);
        }
    };

    template <class Spec>
    using model = nn::encoder<bert_family, Spec>;

private:
    /// In a folder, a classifier with no pooler is for single tokens.
    static void classifier_rows(settings& s, nn::setting_table& f) {
        const nn::tensor_name bias("classifier.bias", "cls.output.bias");
        if (f.reading()) s.pooler = f.has_tensor({"bert.pooler.dense.weight", "cls.weight"});
        if (f.has_tensor(bias) && (s.pooler || f.in(nn::dialect::gguf))) s.labels = f.extent_of(bias, 1, 0, 1 << 20);
        if (s.labels == 0) return;
        if (f.reading() && !s.pooler)
            f.note(
                "lacks the pooler, so its scores are not those that it was trained to give; convert its folder with "
                "weft");
        if (f.in(nn::dialect::transformers)) f.fixed("classifier without a pooler", s.pooler, true);
        for (std::size_t i = s.label_names.names.size(); i < s.labels; ++i)
            s.label_names.names.push_back("LABEL_" + std::to_string(i));
        f.aside({"id2label", "classifier.output_labels", "", true}, s.label_names);
        f.record({"architectures"}, std::vector<std::string>{"BertForSequenceClassification"});
    }
};

}  // namespace weft
