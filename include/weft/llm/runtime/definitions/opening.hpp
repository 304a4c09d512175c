// Defines the part of `open_model` that is the same for every family.
#pragma once

#include <weft/io/files/input_set.hpp>
#include <weft/llm/checkpoint/embedding_model.hpp>
#include <weft/llm/checkpoint/model_vocabulary.hpp>
#include <weft/llm/runtime/loading/load_share.hpp>
#include <weft/llm/runtime/opening.hpp>

#include <exception>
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
    std::optional<tokenizer> words;
    std::exception_ptr why_none;
    model_info info;
    try {
        words = open_model_tokenizer(file, plan.family, plan.settings->sizes().vocab, options.tokenizer);
    } catch (const error&) {
        if (!options.tokenizer.empty()) throw;
        why_none = std::current_exception();
    }
    describe_text_settings(file, plan, info.embedding, info.encoder);
    load_share(file, plan, options, opener.maker);
    inputs.check_unchanged();

    info.path = file.path;
    info.files = inputs.opened();
    info.format = format_name(file.format);
    info.architecture = plan.architecture(file);
    info.settings = plan.settings->list().sizes;
    std::shared_ptr<erased_model> held = opener.finish(info);
    return {std::move(held), std::move(words), std::move(info), why_none};
}

}  // namespace weft::detail::inline WEFT_ISA
