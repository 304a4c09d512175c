// A smaller model that follows one text, and says what it would write next.
#pragma once

#include <weft/llm/generate/scheduling/prefix_tree.hpp>
#include <weft/llm/runtime/any_model.hpp>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

class draft_model {
public:
    /// Throws value_error unless the two models' tokens mean the same, and what `make_state` and `tokenizer` do.
    draft_model(const any_model& draft, const any_model& target, std::size_t context)
        : model_(draft), state_(draft.make_state({.context = context})), logits_(draft.vocab_size()) {
        check_same_tokens(target.tokenizer());
    }

    /// Reads more of `tokens`, and says whether logits() now follows them all.
    bool follow(cpu_executor& cpu, const std::string& scope, std::span<const token> tokens) {
        if (scope != scope_) go_back(0);  // or its speed would tell one scope what another has asked
        scope_ = scope;
        go_back(common_length(held_, tokens.first(tokens.size() - 1)));
        feed(cpu, tokens.subspan(held_.size(), std::min(tokens.size() - held_.size(), slice_tokens)));
        if (held_.size() < tokens.size()) return false;
        if (state_.rewind_reach() == 0) {
            settled_ = state_.mark();
            settled_length_ = held_.size();
        }
        return true;
    }

    /// Goes on with a guess, which the next `follow` takes back if it must.
    void suppose(cpu_executor& cpu, token id) { feed(cpu, {&id, 1}); }

    /// What it has read and supposed.
    [[nodiscard]] std::span<const token> tokens() const { return held_; }
    [[nodiscard]] std::span<float> logits() { return {logits_.data(), logits_.size()}; }

private:
    static constexpr std::size_t slice_tokens = 64;  // so that a long prompt delays no single token by much

    /// Models of one family often differ in their last few hundred added tokens, which cost only a wrong guess.
    void check_same_tokens(const tokenizer& target) const {
        const tokenizer& own = model_.tokenizer();
        const std::size_t both = std::min(own.size(), target.size());
        std::size_t different = std::max(own.size(), target.size()) - both;
        for (token id = 0; std::cmp_less(id, both); ++id) different += own.piece(id) == target.piece(id) ? 0U : 1U;
        if (different > target.size() / 50)
            fail<value_error>(model_.info().path, model_.info().path.empty() ? "" : ": ",
                              "a draft model must have its target's tokenizer, but ", different, " of ", target.size(),
                              " tokens differ");
    }

    void go_back(std::size_t length) {
        if (settled_length_ > length) settled_.reset();
        if (length == held_.size()) return;
        if (!state_.rewind_to(length)) {
            if (settled_)
                state_.rewind(*settled_);
            else
                state_.reset();
        }
        held_.resize(state_.length());
    }

    void feed(cpu_executor& cpu, std::span<const token> tokens) {
        known_.assign(tokens.begin(), tokens.end());
        for (token& id : known_)
            if (std::cmp_greater_equal(id, model_.vocab_size())) id = 0;
        model_.forward(cpu, known_, state_, logits_.as_view());
        held_.insert(held_.end(), tokens.begin(), tokens.end());
    }

    any_model model_;
    any_state state_;
    tensor<f32, dyn> logits_;
    std::string scope_;
    std::vector<token> held_, known_;
    std::optional<any_state::mark_type> settled_;  // before the guesses, if the state cannot be cut back
    std::size_t settled_length_ = 0;
};

}  // namespace weft::detail::inline WEFT_ISA
