// A model as a conversion sees it: its settings, its vocabulary, and where each parameter lies in its files.
#pragma once

#include <weft/llm/checkpoint/llama_architecture.hpp>
#include <weft/llm/checkpoint/model_vocabulary.hpp>
#include <weft/llm/checkpoint/rwkv_architecture.hpp>
#include <weft/llm/checkpoint/zeroed_tail.hpp>
#include <weft/llm/convert/options.hpp>
#include <weft/text/open_tokenizer.hpp>
#include <weft/text/tokenizer/vocabulary_check.hpp>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// One member that `visit` lists.
struct source_parameter {
    std::string name;
    std::size_t rows, columns;  // a vector is one row
    bool is_matrix;
    parameter_source source;
    const dtype_entry* stored;

    [[nodiscard]] std::vector<std::size_t> shape() const {
        return is_matrix ? std::vector{rows, columns} : std::vector{columns};
    }
};

/// Reads only headers, and checks them as a load does. It has one of the two configs.
class source_model {
public:
    checkpoint file;
    std::optional<llama_config> llama_settings;
    std::optional<rwkv_config> rwkv_settings;
    std::vector<source_parameter> parameters;
    std::string_view embedding, head;  // the same name if they are tied
    std::size_t vocab = 0, layers = 0;
    std::vector<std::string> notes;  // what a load would tell `notify`

    explicit source_model(const std::filesystem::path& path) : file(open_checkpoint(path)) {
        if (architecture<llama<>>::recognises(file))
            llama_settings = list_parameters<llama<>>();
        else if (architecture<rwkv<>>::recognises(file))
            rwkv_settings = list_parameters<rwkv<>>();
        else
            refuse_architecture(file, message(architecture<llama<>>::names, ", ", architecture<rwkv<>>::names));
        if (find(head) == nullptr) head = embedding;
    }

    [[nodiscard]] const source_parameter* find(std::string_view name) const {
        const auto found = std::ranges::find(parameters, name, &source_parameter::name);
        return found == parameters.end() ? nullptr : &*found;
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
        std::optional<vocabulary> words;
        if (llama_settings || (chosen.empty() && embeds_vocabulary())) {
            words = read_model_vocabulary(file, vocab, chosen);
        } else {
            try {
                words = read_rwkv_vocabulary(file, vocab, chosen);
            } catch (const file_error& problem) {
                // Only the lack of one is laid at the model's door; a damaged one is named by its own path.
                if (!chosen.empty() || !std::string_view(problem.what()).starts_with(file.path + ": ")) throw;
            }
        }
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
        for (std::size_t layer = 0; llama_settings && !llama_settings->cache_scales.empty() && layer < layers;
             ++layer) {
            const std::size_t heads = llama_settings->kv_heads;
            const kv_head_scales cover =
                covering_scales(std::span(llama_settings->cache_scales).subspan(layer * heads, heads));
            scales.keys.push_back(cover.keys.scale);
            scales.values.push_back(cover.values.scale);
        }
        return scales;
    }

private:
    /// The model is made for its names and shapes alone, so none of its kernels is compiled.
    template <class Model>
    typename Model::config_type list_parameters() {
        const auto plan = architecture<Model>::plan(file);
        Model shapes = naming_file(file.settings_path(), [&] { return Model(plan.config); });
        shapes.visit([&]<class Member>(std::string_view name, Member& member, split /*axis*/) {
            add(name, member.shape(), is_weights<Member>, plan.parameters);
        });
        refuse_unused(plan.parameters);
        embedding = architecture<Model>::embedding;
        head = architecture<Model>::head;
        vocab = plan.config.vocab;
        layers = plan.config.layers;
        notes = check_zeroed_tails(file.tensors, plan.vital);
        notes.insert(notes.begin(), plan.notes.begin(), plan.notes.end());
        return plan.config;
    }

    [[gnu::noinline]] void add(std::string_view name, std::span<const std::size_t> extents, bool is_matrix,
                               const parameter_map& map) {
        parameter_source source = map.find(file.tensors, name);
        std::vector<std::size_t> needed(extents.begin(), extents.end());
        if (source.transposed) std::reverse(needed.begin(), needed.end());
        check_stored_shape(source.tensor, source.stored_shape.value_or(needed));
        const dtype_entry& stored = stored_dtype_entry(source.tensor);
        const std::size_t rows = is_matrix ? extents.front() : 1;
        parameters.push_back(
            {std::string(name), rows, element_count(extents) / rows, is_matrix, std::move(source), &stored});
    }

    void refuse_unused(const parameter_map& map) const {
        std::set<std::string, std::less<>> used;
        for (const source_parameter& parameter : parameters) list_tensors(parameter.source, used);
        for (const stored_tensor& tensor : file.tensors.tensors())
            if (!used.contains(tensor.name) && !map.ignore(tensor.name))
                fail<unsupported_error>(tensor.path(), ": ", tensor_field(tensor.name),
                                        " is no part of this model, and leaving it out could change the output");
    }
};

}  // namespace weft::detail::inline WEFT_ISA
