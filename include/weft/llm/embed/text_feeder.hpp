// What an embedder and a reranker share: prompts, cutting, and the loop that gives a model texts in bounded batches.
#pragma once

#include <weft/llm/checkpoint/embedding_settings.hpp>
#include <weft/llm/embed/embed_options.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/text/tokenizer/normalize.hpp>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The settings of a model that `user`, "embedder" or "reranker", can run. Throws unsupported_error for any other.
inline const embedding_settings& usable_settings(const any_model& model, std::string_view user) {
    const model_info& info = model.info();
    if (!model.reads_texts())
        fail<unsupported_error>(user, ": the model is a decoder, which generates text, and its files describe no ",
                                user);
    if (!info.embedding.unsupported.empty()) fail<unsupported_error>(info.embedding.unsupported);
    return info.embedding;
}

class text_feeder {
public:
    /// encode(text) gives a text's tokens. run(first, batch, tokens) takes the texts from index `first` on.
    using encode_function = std::function<encoded_text(std::string_view text)>;
    using run_function = std::function<void(std::size_t first, std::span<const encoder_input>, std::size_t tokens)>;

    struct tally {
        std::vector<std::size_t> cut;
        std::size_t tokens = 0;
    };

    any_model model;
    embedding_settings settings;
    tokenizer words;
    std::shared_ptr<cpu_executor> executor;
    std::size_t context;

    /// `options` are an embedder's or a reranker's. A text needs room for one token beside `special_tokens`.
    text_feeder(const any_model& source, embedding_settings chosen, const auto& options, std::size_t special_tokens)
        : model(source),
          settings(std::move(chosen)),
          words(source.tokenizer()),
          executor(options.executor ? options.executor : std::make_shared<cpu_executor>()),
          context(choose_context(options.context, special_tokens + 1)),
          batch_tokens_(options.batch_tokens) {
        if (batch_tokens_ == 0) fail<value_error>("batch_tokens is 0, but must be at least 1");
    }

    /// Throws value_error for a name that the model lacks.
    [[nodiscard]] std::string prompt(const embed_options& options) const {
        if (options.prompt && options.prompt_name)
            fail<value_error>("the `prompt` option cannot go with the `prompt_name` option");
        if (options.prompt) {
            require_utf8(*options.prompt, "the `prompt` option");
            return *options.prompt;
        }
        const auto& name = options.prompt_name ? options.prompt_name : settings.default_prompt;
        if (!name) return "";
        if (const auto found = settings.prompts.find(*name); found != settings.prompts.end()) return found->second;
        if (*name == "query" || *name == "document") return "";  // so that one program suits models with and without
        std::string names;
        for (const auto& known : settings.prompts) names += message(names.empty() ? "" : ", ", excerpt(known.first));
        fail<value_error>("the `prompt_name` option is ", excerpt(*name), ", but the model's files have ",
                          names.empty() ? "no prompts" : "only ", names);
    }

    /// What the tokenizer is to see of valid UTF-8.
    [[nodiscard]] std::string prepared(std::string_view prompt, std::string_view text) const {
        const std::string whole = message(prompt, text);
        return settings.lower_case ? to_lower_case(whole) : whole;
    }

    /// Only one batch's tokens are held at a time.
    tally feed(std::span<const std::string> texts, const embed_options& options, const encode_function& encode,
               const run_function& run) const {
        for (std::size_t index = 0; index < texts.size(); ++index)
            if (valid_utf8_size(texts[index]) < texts[index].size())
                require_utf8(texts[index], message("text ", index + 1, " of ", texts.size()));

        tally counted;
        std::vector<encoded_text> waiting;
        std::size_t done = 0, tokens = 0;
        const auto run_waiting = [&] {
            if (options.progress) options.progress(done, texts.size());
            if (options.stop.stop_requested())
                fail<cancelled_error>("stopped after ", done, " of ", texts.size(), " texts");
            std::vector<encoder_input> batch;
            batch.reserve(waiting.size());
            for (const encoded_text& text : waiting) batch.push_back({text.tokens, text.types});
            run(done, batch, tokens);
            done += waiting.size();
            counted.tokens += std::exchange(tokens, 0);
            waiting.clear();
        };
        for (std::size_t index = 0; index < texts.size(); ++index) {
            encoded_text next = encode(texts[index]);
            if (next.tokens.empty())
                fail<value_error>("text ", index + 1, " of ", texts.size(), " has no tokens, and the model adds none");
            if (next.cut) counted.cut.push_back(index);
            if (!waiting.empty() && tokens + next.tokens.size() > batch_tokens_) run_waiting();
            tokens += next.tokens.size();
            waiting.push_back(std::move(next));
        }
        if (!waiting.empty()) run_waiting();
        return counted;
    }

private:
    [[nodiscard]] std::size_t choose_context(std::size_t asked, std::size_t least) const {
        const std::size_t most = model.info().encoder->context;
        if (asked != 0 && (asked < least || asked > most))
            fail<value_error>("the `context` option is ", asked, ", but must be from ", least, " to ", most);
        if (asked != 0) return asked;
        const std::size_t own =
            std::min(most, settings.context > 0 ? settings.context : words.max_length().value_or(most));
        if (own < least)
            fail<file_error>(model.info().path, ": its settings cut a text to ", own, " tokens, but ", least,
                             " are the least that hold any of it");
        return own;
    }

    std::size_t batch_tokens_;
};

}  // namespace weft::detail::inline WEFT_ISA
