// A model as a conversion sees it: its settings, its vocabulary, and where each parameter lies in its files.
#pragma once

#include <weft/llm/checkpoint/adapters/adapter_plan.hpp>
#include <weft/llm/checkpoint/embedding_model.hpp>
#include <weft/llm/checkpoint/model_plan.hpp>
#include <weft/llm/checkpoint/model_vocabulary.hpp>
#include <weft/llm/convert/options.hpp>
#include <weft/text/open_tokenizer.hpp>
#include <weft/text/tokenizer/vocabulary_check.hpp>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// One member that `visit` lists.
struct source_parameter {
    std::string name;
    std::size_t rows, columns;  // a vector is one row
    bool is_matrix;
    parameter_source source;
    const dtype_entry* stored;
    const nn::listed_parameter* listed;
    nn::stored_form form;                // that it was found in
    std::vector<matrix_delta> deltas{};  // of adapters, which are added to what `source` gives

    [[nodiscard]] const std::vector<std::size_t>& shape() const { return listed->shape; }
};

/// Reads only headers, and checks them as a load does.
class source_model {
public:
    checkpoint file;
    model_plan plan;
    model_sizes sizes;
    const nn::transformer_settings* transformer;  // null unless it is a decoder with such settings
    std::vector<source_parameter> parameters;
    std::string_view embedding, head;                 // the same name if they are tied
    std::optional<embedding_settings> text_settings;  // an embedder's or a reranker's

    source_model(const std::filesystem::path& path, std::span<const family_entry> families)
        : file(open_checkpoint(path)),
          plan(file, families),
          sizes(plan.settings->sizes()),
          transformer(plan.settings->transformer()),
          embedding(plan.embedding),
          head(plan.head) {
        for (const planned_parameter& one : plan.parameters) {
            const std::vector<std::size_t>& extents = one.listed.shape;
            const std::size_t rows = extents.size() > 1 ? extents.front() : 1;
            parameters.push_back({one.listed.name.text, rows, element_count(extents) / rows, one.listed.is_matrix,
                                  one.source, &stored_dtype_entry(one.source.tensor), &one.listed, one.form});
        }
        text_settings = read_text_settings(file, plan);
    }
    source_model(const source_model&) = delete;
    source_model& operator=(const source_model&) = delete;

    [[nodiscard]] const source_parameter* find(std::string_view name) const {
        const auto found = std::ranges::find(parameters, name, &source_parameter::name);
        return found == parameters.end() ? nullptr : &*found;
    }

    [[nodiscard]] source_parameter* find(std::string_view name) {
        return const_cast<source_parameter*>(std::as_const(*this).find(name));
    }

    /// Gives a decoder whose head is its embeddings a head of its own, with the same values.
    void untie() {
        if (head != embedding) return;
        *plan.settings->tied() = false;
        plan.head = message(plan.family.frame.head.transformers, ".weight");
        plan.notes.push_back(message(file.path, ": an adapter changes the embeddings or the head, so they are written ",
                                     "as two matrices"));
        head = plan.head;
        own_head_ = {prefixed(as_prefix(plan.family.frame.head), "weight"), find(embedding)->shape(), true};
        source_parameter copy = *find(embedding);
        copy.name = plan.head;
        copy.listed = &*own_head_;
        parameters.insert(parameters.begin() + (find(embedding) - parameters.data()) + 1, std::move(copy));
    }

    /// The folder that the model is, or lies in.
    [[nodiscard]] std::filesystem::path folder() const {
        return is_folder(file.path) ? std::filesystem::path(file.path)
                                    : std::filesystem::absolute(file.path).parent_path();
    }

    [[nodiscard]] bool embeds_vocabulary() const {
        return file.gguf && has_tokenizer(gguf_file{file.tensors, *file.gguf});
    }

    /// The vocabulary that `open_model` would use, or nothing if there is none. One that is damaged throws.
    [[nodiscard]] std::optional<vocabulary> read_words(const std::filesystem::path& chosen) const {
        const std::size_t vocab = sizes.vocab;
        std::optional<vocabulary> words = read_model_vocabulary(file, plan.family, vocab, chosen);
        if (!words) return words;
        check_vocabulary(*words);
        if (words->pieces.size() > vocab)
            fail<file_error>(words->source, ": has ", words->pieces.size(), " tokens, but ", file.path, " has only ",
                             vocab, "; name the model's own tokenizer in the `tokenizer` option");
        return words;
    }

    /// The model's own KV scales, if any, as one pair for each layer.
    [[nodiscard]] kv_layer_scales read_kv_scales() const {
        kv_layer_scales scales;
        if (transformer == nullptr || transformer->cache_scales.empty()) return scales;
        for (std::size_t layer = 0; layer < sizes.layers; ++layer) {
            const std::size_t heads = transformer->kv_heads;
            const kv_head_scales cover =
                covering_scales(std::span(transformer->cache_scales).subspan(layer * heads, heads));
            scales.keys.push_back(cover.keys.scale);
            scales.values.push_back(cover.values.scale);
        }
        return scales;
    }

private:
    std::optional<nn::listed_parameter> own_head_;
};

}  // namespace weft::detail::inline WEFT_ISA
