// A model whose architecture is known only at run time, with its tokenizer.
#pragma once

#include <weft/llm/runtime/erased_model.hpp>

#include <array>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <utility>

namespace weft::inline WEFT_ISA {

/// What `open_model` gives. It is immutable: copies share the weights, and any number of threads may use one.
class any_model {
public:
    /// What `make_state` gives, as for any `language_model`.
    using state_type = any_state;

    /// Holds any model that runs on the CPU, a user's own too. Without a tokenizer, `tokenizer()` throws `why_none`.
    template <detail::holdable_model Model>
    requires(!std::same_as<Model, any_model>) explicit any_model(Model model,
                                                                 std::optional<weft::tokenizer> words = std::nullopt,
                                                                 model_info info = {},
                                                                 const std::exception_ptr& why_none = nullptr) {
        if constexpr (detail::encoder_model<Model>) info.encoder = model.sizes();
        *this = any_model(detail::erase_model(std::move(model), detail::passes_of<Model>()), std::move(words),
                          std::move(info), why_none);
    }

    /// Internal.
    any_model(std::shared_ptr<detail::erased_model> held, std::optional<weft::tokenizer> words, model_info info,
              const std::exception_ptr& why_none) {
        held->words = std::move(words);
        held->why_no_words = why_none;
        held->info = std::move(info);
        self_ = std::move(held);
    }

    /// What it is made of, and where it came from.
    [[nodiscard]] const model_info& info() const { return self_->info; }
    /// The number of logits, which may be more than the tokenizer's ids.
    [[nodiscard]] std::size_t vocab_size() const { return self_->vocab_size(); }

    /// Whether it has one; without one it still gives logits.
    [[nodiscard]] bool has_tokenizer() const { return self_->words.has_value(); }
    /// If there is none, throws the error that says why.
    [[nodiscard]] const weft::tokenizer& tokenizer() const {
        if (has_tokenizer()) return *self_->words;
        if (self_->why_no_words) std::rethrow_exception(self_->why_no_words);
        detail::fail<value_error>("the model was given no tokenizer");
    }

    /// The state before any token. Throws value_error for an option that is out of range, or another model's adapter.
    [[nodiscard]] any_state make_state(const state_options& options = {}) const {
        self_->check_adapter(options.adapter);
        any_state state = self_->make_state(options);
        state.set_adapter(options.adapter);  // a user's own make_state need not know of it
        return state;
    }

    /// Feeds each sequence its tokens, all in the same passes over the weights. Each gets the bits that it would get
    /// alone. If this throws (context_error, or value_error for an id outside the vocabulary), no state has changed.
    void forward(cpu_executor& cpu, std::span<const sequence<any_state>> batch) const { self_->forward(cpu, batch); }

    /// One sequence. The logits are [n, vocab], for the last n tokens; by default there are none.
    void forward(cpu_executor& cpu, std::span<const token> tokens, any_state& state,
                 const view<f32, dyn, dyn>& logits = view<f32, dyn, dyn>(nullptr, 0, 0)) const {
        forward(cpu, std::array{sequence<any_state>{tokens, &state, logits}});
    }

    /// One sequence, with the last token's logits: [vocab].
    void forward(cpu_executor& cpu, std::span<const token> tokens, any_state& state,
                 const view<f32, dyn>& logits) const {
        forward(cpu, std::array{sequence<any_state>{tokens, &state, reshape(logits, 1, logits.size())}});
    }

    /// Whether it has `encode` and `classify`, which otherwise throw unsupported_error. An encoder has, and so has a
    /// decoder whose files describe an embedder or a reranker.
    [[nodiscard]] bool reads_texts() const { return info().encoder.has_value(); }

    /// Whether that is all it does. Then `make_state` and `forward` throw unsupported_error.
    [[nodiscard]] bool is_encoder() const { return self_->only_encodes(); }

    /// Sets `states`, [all tokens, width], to the last layer's output for the texts, end to end. Each text gets the
    /// bits that it would get alone. Throws context_error for one that is too long, and value_error for an id out of
    /// range.
    void encode(cpu_executor& cpu, std::span<const encoder_input> batch, const view<f32, dyn, dyn>& states) const {
        self_->encode(cpu, batch, detail::encoder_output::states, states);
    }

    /// Sets `scores`, [texts, labels], to the logits of its classifier. Throws likewise.
    void classify(cpu_executor& cpu, std::span<const encoder_input> batch, const view<f32, dyn, dyn>& scores) const {
        self_->encode(cpu, batch, detail::encoder_output::scores, scores);
    }

    /// The model inside, or null if it is of another type.
    template <class Model>
    [[nodiscard]] const Model* get_if() const {
        const auto* found = dynamic_cast<const detail::model_holder<Model>*>(self_.get());
        return found != nullptr ? &found->model : nullptr;
    }

private:
    friend const detail::erased_model& internals_of(const any_model& model) { return *model.self_; }

    std::shared_ptr<const detail::erased_model> self_;
};

}  // namespace weft::inline WEFT_ISA
