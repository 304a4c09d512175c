// Defines `embedder`.
#pragma once

#include <weft/llm/embed/embedder.hpp>
#include <weft/llm/embed/pooling.hpp>
#include <weft/llm/embed/text_feeder.hpp>

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::inline WEFT_ISA {

struct embedder::parts {
    parts(const any_model& model, embedding_settings settings, const embedder_options& options)
        : feeder(model, std::move(settings), options, special_tokens(model.tokenizer())),
          state_width(model.info().encoder->width),
          pooled_width(state_width * feeder.settings.pooling.size()),
          width(feeder.settings.width > 0 ? std::min(feeder.settings.width, pooled_width) : pooled_width) {
        if (options.width > pooled_width)
            detail::fail<value_error>("the `width` option is ", options.width, ", but the vectors have only ",
                                      pooled_width, " elements");
    }

    static std::size_t special_tokens(const tokenizer& words) { return words.encode("", {.add_special = true}).size(); }

    static embedding_settings choose_settings(const any_model& model, const embedder_options& options) {
        embedding_settings settings = detail::usable_settings(model, "embedder");
        if (settings.reranks && options.pooling.empty())
            detail::fail<unsupported_error>("embedder: the model is a reranker, which was not trained to give ",
                                            "vectors; the `pooling` option takes them from it all the same");
        if (settings.reranks) settings = {};
        if (!options.pooling.empty()) settings.pooling = options.pooling;
        settings.normalize = options.normalize.value_or(settings.normalize);
        if (options.width > 0) settings.width = options.width;
        return settings;
    }

    [[nodiscard]] encoded_text encode(std::string_view prompt, std::string_view text) const {
        return feeder.words.encode_cut(feeder.prepared(prompt, text), feeder.context);
    }

    /// How many tokens at the start of each text are left out of its pooling: the prompt's own, and any before them.
    [[nodiscard]] std::size_t unpooled_tokens(std::string_view prompt) const {
        if (feeder.settings.include_prompt || prompt.empty()) return 0;
        const std::vector<token> tokens = encode(prompt, "").tokens;
        const bool closed =
            !tokens.empty() && detail::is_control(detail::type_of(detail::vocabulary_of(feeder.words), tokens.back()));
        return tokens.size() - (closed ? 1 : 0);
    }

    /// `pooled` is room for a vector before it is shortened.
    void make_vector(std::span<const float> states, std::size_t unpooled, std::span<double> pooled, float* out) const {
        // A prompt's last word may join the text's first, and leave fewer tokens than the prompt alone has.
        const std::size_t first = std::min(unpooled, states.size() / state_width - 1);
        for (std::size_t i = 0; i < feeder.settings.pooling.size(); ++i)
            detail::pool(feeder.settings.pooling[i], states, first, pooled.subspan(i * state_width, state_width));
        if (feeder.settings.normalize) detail::normalize_vector(pooled);
        std::ranges::transform(pooled.first(width), out, [](double value) { return static_cast<float>(value); });
    }

    [[nodiscard]] embed_result embed(std::span<const std::string> texts, const embed_options& options) const {
        const std::string prompt = feeder.prompt(options);
        const std::size_t unpooled = unpooled_tokens(prompt);
        tensor<f32, dyn, dyn> vectors(texts.size(), width);
        std::vector<float> states;
        std::vector<double> pooled(pooled_width);
        const auto run = [&](std::size_t index, std::span<const encoder_input> batch, std::size_t tokens) {
            states.resize(std::max(states.size(), tokens * state_width));
            feeder.model.encode(*feeder.executor, batch, view<f32, dyn, dyn>(states.data(), tokens, state_width));
            std::span<const float> rest = states;
            for (const encoder_input& text : batch) {
                const std::size_t size = text.tokens.size() * state_width;
                make_vector(rest.first(size), unpooled, pooled, vectors.data() + index++ * width);
                rest = rest.subspan(size);
            }
        };
        auto counted = feeder.feed(
            texts, options, [&](std::string_view text) { return encode(prompt, text); }, run);
        return {std::move(vectors), std::move(counted.cut), counted.tokens};
    }

    detail::text_feeder feeder;
    std::size_t state_width, pooled_width, width;
};

WEFT_API embedder::embedder(const any_model& model, const embedder_options& options)
    : self_(std::make_shared<const parts>(model, parts::choose_settings(model, options), options)) {}

WEFT_API std::size_t embedder::width() const { return self_->width; }
WEFT_API std::size_t embedder::context() const { return self_->feeder.context; }

WEFT_API embed_result embedder::embed(std::span<const std::string> texts, const embed_options& options) const {
    return self_->embed(texts, options);
}

}  // namespace weft::inline WEFT_ISA
