// The shape that a reply must have, and the masks on logits that hold a model to it.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/text/token.hpp>

#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

class tokenizer;

namespace detail::grammar {
class compiled;
}  // namespace detail::grammar

/// A set of texts. Copies share their tables and the masks found so far, and any number of threads may use one.
/// Each maker throws value_error for a source that is malformed, passes a limit or allows no text, and
/// unsupported_error, with its name, for anything that would not be enforced.
class constraint {
public:
    /// No constraint.
    constraint() = default;

    /// JSON that is valid under `schema`, which is JSON text.
    [[nodiscard]] WEFT_API static constraint json_schema(std::string_view schema);
    /// The texts that `pattern` matches from start to end.
    [[nodiscard]] WEFT_API static constraint regex(std::string_view pattern);
    /// The texts of the rule `root` of a grammar in GBNF.
    [[nodiscard]] WEFT_API static constraint grammar(std::string_view gbnf);

    /// Whether it constrains at all.
    explicit operator bool() const { return compiled_ != nullptr; }

    /// Whether `text` could be a whole reply. Not a validator: of a schema's values, only some spellings are written.
    [[nodiscard]] WEFT_API bool allows(std::string_view text) const;

private:
    friend class constraint_matcher;
    friend class reply_parser;
    explicit constraint(std::shared_ptr<detail::grammar::compiled> made) : compiled_(std::move(made)) {}

    std::shared_ptr<detail::grammar::compiled> compiled_;
};

/// What surrounds the text that a constraint_matcher follows.
struct matcher_options {
    /// The tokens that end the text, beside the tokenizer's own. They are allowed only where the text is complete.
    std::vector<token> stop_tokens{};
    /// What the text follows. If that has opened reasoning, the text is free until it closes it. Read only at first.
    std::span<const token> prompt{};
    /// The text may open reasoning with its first token, if the model reasons and the prompt has not closed it.
    bool may_reason = false;
    /// The text follows earlier text, as in `decode_options`, so SentencePiece's first space is a part of it.
    bool continuation = false;
    /// The caller drops a first space, as after "Assistant:".
    bool drops_space = false;
};

/// Follows one text, token by token. `generation_options::constraint` runs one; this is for a loop of your own.
class constraint_matcher {
public:
    /// Throws value_error for an empty constraint, and unsupported_error for a WordPiece vocabulary.
    WEFT_API constraint_matcher(const constraint& shape, const tokenizer& words, const matcher_options& options = {});
    WEFT_API constraint_matcher(constraint_matcher&&) noexcept;
    WEFT_API constraint_matcher& operator=(constraint_matcher&&) noexcept;
    WEFT_API ~constraint_matcher();

    /// Sets to -inf the logit of each token that may not come next. Throws value_error if no token may, or if the
    /// grammar is so ambiguous that it passes a limit.
    WEFT_API void mask(std::span<float> logits);

    /// Adds a token to the text. Throws value_error if the mask would have banned it.
    WEFT_API void accept(token id);

    /// Whether the text so far fits, so that it may end here.
    [[nodiscard]] WEFT_API bool complete() const;
    /// Whether it is complete, and nothing more would fit.
    [[nodiscard]] WEFT_API bool finished() const;

private:
    struct parts;
    std::unique_ptr<parts> self_;
};

}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/text/grammar/definitions/constraint.hpp>
#endif
