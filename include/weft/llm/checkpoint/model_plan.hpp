// A checkpoint as a family's settings and parameters, checked against each other before anything is allocated.
#pragma once

#include <weft/llm/checkpoint/decoder_task.hpp>
#include <weft/llm/checkpoint/family_choice.hpp>
#include <weft/llm/checkpoint/settings/cache_scales.hpp>
#include <weft/llm/checkpoint/settings/reading.hpp>
#include <weft/llm/checkpoint/tensor_finder.hpp>
#include <weft/llm/checkpoint/unused_tensors.hpp>
#include <weft/llm/checkpoint/zeroed_tail.hpp>

#include <cstring>
#include <memory>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// Calls `work`, and puts `path` before the message of an error in a config, which knows nothing of files.
template <class Work>
auto naming_file(const std::string& path, const Work& work) {
    try {
        return work();
    } catch (const value_error& problem) {
        fail<file_error>(path, ": ", problem.what());
    } catch (const shape_error& problem) {
        fail<shape_error>(path, ": ", problem.what());
    }
}

/// Compares a piece at a time, so that neither tensor stays in memory.
inline bool same_values(const stored_tensor& a, const stored_tensor& b) {
    constexpr std::size_t piece_bytes = std::size_t{2} << 20;
    if (a.dtype != b.dtype || a.shape != b.shape) return false;
    for (std::size_t at = 0; at < a.bytes.size(); at += piece_bytes) {
        const std::size_t size = std::min(piece_bytes, a.bytes.size() - at);
        if (std::memcmp(a.bytes.data() + at, b.bytes.data() + at, size) != 0) return false;
        a.release(a.bytes.first(at + size));
        b.release(b.bytes.first(at + size));
    }
    return true;
}

struct planned_parameter {
    nn::listed_parameter listed;  // before the family's `store`, which depends on the files' name
    parameter_source source;
    nn::stored_form form;
};

/// It reads only headers. Throws file_error or unsupported_error.
class model_plan {
public:
    family_choice choice;
    family_entry family;
    std::unique_ptr<family_settings> settings;
    std::vector<planned_parameter> parameters;  // in the order of `visit`
    std::string embedding, head;                // their names, which are the same if there is no separate head
    std::vector<std::string> notes;             // what a user should know of the files
    std::vector<std::string> skipped;           // the tensors that the family expects, and does not run

    model_plan(const checkpoint& file, std::span<const family_entry> families)
        : choice(choose_family(file, families)),
          family(families[choice.index]),
          settings(family.make_settings()),
          embedding(weight_of(family.frame.embedding)),
          head(weight_of(family.frame.head)) {
        tensor_finder finder(file, family.frame, choice);
        const std::unique_ptr<settings_reader> reader = reader_for(finder, choice);
        naming_file(file.settings_path(), [&] { settings->read(*reader); });
        reader->finish(family.is_encoder);
        for (const std::string& sentence : reader->notes) notes.push_back(message(file.path, ": ", sentence));

        reads_texts_ = !family.is_encoder && decoder_reads_texts(file);
        if (const stored_tensor* rows = reads_texts_ ? decoder_classifier(file) : nullptr)
            reader->tensors_read.insert(rows->name);
        unused_tensors others(finder, family, choice, std::move(reader->tensors_read), std::move(reader->unread));
        find_parameters(finder, others);
        others.check(notes, skipped);
        for (std::string& doubt : check_zeroed_tails(file.tensors, vital_)) notes.push_back(std::move(doubt));
        // Only now, since they take memory for each head of each layer that the settings claim.
        if (nn::transformer_settings* own = settings->transformer()) {
            own->cache_scales = file.turbomind ? turbomind_cache_scales(file.tensors, *file.turbomind)
                                               : recorded_cache_scales(file, *own);
            own->int8_cache = file.turbomind && file.turbomind->int8_kv;
        }
    }

    /// What reports call the model.
    [[nodiscard]] std::string architecture(const checkpoint& file) const {
        const std::string variant = settings->variant();
        return variant.empty() ? std::string(name_in(file.dialect(), choice.name)) : variant;
    }

private:
    static std::string weight_of(const nn::name_pair& part) { return message(part.transformers, ".weight"); }

    void find_parameters(tensor_finder& finder, unused_tensors& others) {
        bool* tied = settings->tied();
        const bool may_tie = tied != nullptr && (std::exchange(*tied, false) || reads_texts_);
        const std::vector<nn::listed_parameter> listed =
            naming_file(finder.file().settings_path(), [&] { return settings->parameters(); });
        for (const nn::listed_parameter& one : listed) finder.claim(one.name);
        const auto look_up = [&](const nn::listed_parameter& one) {
            const nn::listed_parameter stored = settings->stored(choice.name, one);
            std::optional<found_parameter> found = finder.find(stored);
            const bool at_an_end = one.name.text == embedding || one.name.text == head;
            if (!found && !(may_tie && at_an_end)) finder.refuse_missing(stored.name);
            others.add(stored.name, found ? &found->source : nullptr);
            if (found && (at_an_end || one.name.text == weight_of(family.frame.norm)))
                vital_.push_back(found->source.tensor.name);
            return found;
        };

        std::optional<found_parameter> found_embedding, found_head;
        for (const nn::listed_parameter& one : listed) {
            if (one.name.text == embedding) found_embedding = look_up(one);
            if (one.name.text == head) found_head = look_up(one);
        }
        if (may_tie) *tied = tie(found_embedding, found_head);
        for (const nn::listed_parameter& one : listed) {
            if (one.name.text == head && !found_head) continue;
            const auto found = one.name.text == embedding ? found_embedding
                               : one.name.text == head    ? found_head
                                                          : look_up(one);
            if (!found) finder.refuse_missing(settings->stored(choice.name, one).name);
            parameters.push_back({one, found->source, found->form});
        }
        if (!found_head) head = embedding;
    }

    /// A tied file may hold either matrix or both. As in transformers, a head that differs is used.
    static bool tie(std::optional<found_parameter>& table, std::optional<found_parameter>& output) {
        if (output && (output->source.pieces || output->source.assembled)) return false;
        if (table && output && !same_values(table->source.tensor, output->source.tensor)) return false;
        if (!table) table = output;
        output.reset();
        return true;
    }

    bool reads_texts_ = false;        // a decoder that embeds or reranks, and so may lack a head
    std::vector<std::string> vital_;  // the stored embedding, last norm and head, which every logit passes through
};

}  // namespace weft::detail::inline WEFT_ISA
