// BERT and XLM-RoBERTa: learned positions, a layer norm after each sum, and perhaps a classifier on the first token.
#pragma once

#include <weft/nn.hpp>

#include <array>

namespace weft {

struct bert_family {
    static constexpr std::array names{nn::family_name{"bert", "bert", "BertModel"},
                                      nn::family_name{"xlm-roberta", "bert", "XLMRobertaModel"}};
    static constexpr nn::frame_names frame{.base = "bert",
                                           .embedding = {"bert.embeddings.word_embeddings", "token_embd"},
                                           .layers = {"bert.encoder.layer", "blk"}};
    static constexpr auto unused = std::to_array<std::string_view>(
        {"pooler.", "roberta.pooler.", "cls.", "lm_head.", ".position_ids", ".token_type_ids"});

    struct settings : nn::transformer_settings {
        std::size_t types = 2;   ///< of tokens
        std::size_t labels = 0;  ///< 0 for no classifier
        bool pooler = true;      ///< whether the classifier has its dense layer, which llama.cpp's converter drops
        std::size_t first_position = 0;  ///< the row of a text's first position, in a folder's table
        nn::label_names label_names;
    };

    static void table(settings& s, nn::setting_table& f) {
        const bool offset = is_roberta(f.name) && f.in(nn::dialect::transformers);
        if (offset && f.writing()) s.context += s.first_position;
        nn::size_rows(s, f, {.dim = 768, .heads = 12, .ffn = 3072, .layers = 12, .vocab = 30522, .context = 512});
        if (offset) position_row(s, f);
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

    /// XLM-RoBERTa has BERT's maths under other names. Its GGUF files lack the positions that no text has.
    static void store(const settings& s, const nn::family_name& name, nn::listed_parameter& parameter) {
        if (!is_roberta(name)) return;
        std::vector<nn::stored_form>& forms = parameter.name.forms;
        nn::stored_form& form = forms.front();
        if (form.name.ends_with("position_embeddings.weight")) {
            form.first_row = s.first_position;
            form.all_rows = s.first_position + s.context;
        }
        if (form.name.starts_with("classifier.")) {
            form.name.insert(form.name.find('.'), ".out_proj");
        } else if (form.name.starts_with("bert.pooler.")) {
            form.name.replace(0, std::string_view("bert.pooler").size(), "classifier");
        } else {
            nn::stored_form alone = form;  // as a base model is saved
            alone.name.erase(0, alone.name.find('.') + 1);
            form.name = "roberta." + alone.name;
            forms.push_back(std::move(alone));
        }
    }

private:
    static bool is_roberta(const nn::family_name& name) { return name.transformers == names[1].transformers; }

    /// Positions count from one past the padding token's id.
    static void position_row(settings& s, nn::setting_table& f) {
        const nn::setting_key key{"pad_token_id"};
        std::size_t padding = f.reading() ? 1 : s.first_position - 1;
        f.aside(key, padding);
        if (padding >= s.context - 1) f.reject(key, "leaves none of max_position_embeddings for a text");
        s.first_position = padding + 1;
        s.context -= s.first_position;
    }

    /// In a folder, a classifier with no pooler is for single tokens.
    static void classifier_rows(settings& s, nn::setting_table& f) {
        const bool roberta = is_roberta(f.name);
        const nn::tensor_name bias(roberta ? "classifier.out_proj.bias" : "classifier.bias", "cls.output.bias");
        if (f.reading())
            s.pooler = f.has_tensor({roberta ? "classifier.dense.weight" : "bert.pooler.dense.weight", "cls.weight"});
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
        f.record({"architectures"}, std::vector<std::string>{roberta ? "XLMRobertaForSequenceClassification"
                                                                     : "BertForSequenceClassification"});
    }
};

}  // namespace weft
