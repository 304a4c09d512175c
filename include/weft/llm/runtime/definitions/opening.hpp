// Defines the part of `open_model` that is the same for every family.
#pragma once

#include <weft/io/files/input_set.hpp>
#include <weft/llm/checkpoint/embedding_model.hpp>
#include <weft/llm/checkpoint/model_vocabulary.hpp>
#include <weft/llm/runtime/loading/load_share.hpp>
#include <weft/llm/runtime/opening.hpp>

#include <vector>

namespace weft::detail::inline WEFT_ISA {

WEFT_API any_model open_with(std::span<const model_opener> openers, const std::filesystem::path& path,
                             const load_options& options) {
    const input_set inputs;
    const checkpoint file = open_checkpoint(path);
    std::vector<family_entry> families;
    for (const model_opener& opener : openers) families.push_back(opener.maker.family);
    const model_plan plan(file, families);
    const model_opener& opener = openers[plan.choice.index];

    // The tokenizer goes first, so that the memory for parsing it is not needed on top of the weights.
    model_parts parts;
    try {
        parts.words = open_model_tokenizer(file, plan.family, plan.settings->sizes().vocab, options.tokenizer);
    } catch (const error&) {
        if (!options.tokenizer.empty()) throw;
        parts.why_none = std::current_exception();
    }
    describe_text_settings(file, plan, parts.info.embedding, parts.info.encoder);
    load_share(file, plan, options, opener.maker);
    inputs.check_unchanged();

    parts.info.path = file.path;
    parts.info.files = inputs.opened();
    parts.info.format = format_name(file.format);
    parts.info.architecture = plan.architecture(file);
    parts.info.settings = plan.settings->list().sizes;
    return opener.finish(std::move(parts));
}

}  // namespace weft::detail::inline WEFT_ISA
