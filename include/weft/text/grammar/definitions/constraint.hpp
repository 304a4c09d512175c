// Defines `constraint` and `constraint_matcher`.
#pragma once

#include <weft/text/grammar/compiled.hpp>
#include <weft/text/grammar/constraint.hpp>
#include <weft/text/grammar/gbnf.hpp>
#include <weft/text/grammar/json/schema.hpp>
#include <weft/text/grammar/reasoning.hpp>
#include <weft/text/grammar/regex.hpp>
#include <weft/text/tokenizer/encoder.hpp>

#include <algorithm>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {
namespace detail::grammar {

/// `what` names the source in errors.
inline std::shared_ptr<compiled> compile(std::string_view source, std::string_view what,
                                         expr (*read)(builder&, std::string_view)) {
    if (source.size() > most_source_bytes)
        fail<value_error>(what, " has ", source.size(), " bytes, but the limit is ", most_source_bytes);
    require_utf8(source, what);
    builder made;
    const expr root = read(made, source);
    auto whole = std::make_shared<compiled>(made, root, what);
    whole->write = [read, kept = std::string(source)](builder& out) { return read(out, kept); };
    return whole;
}

inline std::shared_ptr<const token_trie> trie_of(const tokenizer& words) {
    encoder::lazy_trie& kept = encoder_of(words).trie;
    const std::lock_guard mine(kept.turn);
    if (!kept.made) kept.made = std::make_shared<const token_trie>(vocabulary_of(words));
    return kept.made;
}

}  // namespace detail::grammar

WEFT_API constraint constraint::json_schema(std::string_view schema) {
    using namespace detail::grammar;
    return constraint(compile(schema, "the JSON schema", read_schema));
}

WEFT_API constraint constraint::regex(std::string_view pattern) {
    using namespace detail::grammar;
    return constraint(compile(pattern, "the regular expression", read_regex));
}

WEFT_API constraint constraint::grammar(std::string_view gbnf) {
    using namespace detail::grammar;
    return constraint(compile(gbnf, "the grammar", read_gbnf));
}

WEFT_API bool constraint::allows(std::string_view text) const {
    return !compiled_ || detail::grammar::automaton(compiled_->code).matches(text);
}

struct constraint_matcher::parts {
    using automaton = detail::grammar::automaton;

    parts(detail::grammar::compiled& shape, const tokenizer& source, const matcher_options& options)
        : words(source),
          masks(shape.masks_for(detail::grammar::trie_of(source))),
          stops(options.stop_tokens),
          thought(shape.has_reasoning ? detail::grammar::reasoning()
                                      : detail::grammar::reasoning_after(source, options.prompt, options.may_reason)),
          after_thought(automaton::start_at(shape.code->start_after_gap())) {
        for (const token id : words.stop_tokens()) stops.push_back(id);
        const detail::vocabulary& vocab = detail::vocabulary_of(words);
        const bool decoder_drops = !options.continuation && detail::adds_first_space(vocab);
        drops_all_spaces = decoder_drops && vocab.collapse_spaces;
        const std::lock_guard mine(masks->turn);
        move_to(masks->resume(automaton::start_at(shape.code->start(), decoder_drops || options.drops_space)));
        if (thought.open) find_closers();
    }

    [[nodiscard]] bool is_stop(token id) const { return std::find(stops.begin(), stops.end(), id) != stops.end(); }
    [[nodiscard]] bool is_answering() const { return !thought.open && !thought.lead_in; }
    [[nodiscard]] std::string_view bytes(token id) const { return masks->trie->bytes(detail::index_of(id)); }

    [[noreturn]] static void refuse(token id) {
        detail::fail<value_error>("the constraint does not allow token ", id, " here");
    }

    void move_to(automaton::state at) {
        accepts = masks->states.accepts(at);
        goes_on = masks->states.goes_on(at);
        place = masks->states.items_of(at);
    }

    /// Lists the tokens that could end the reasoning and go on into the answer.
    void find_closers() {
        const std::string_view closing = thought.closing;
        for (token id = 0; detail::index_of(id) < words.size(); ++id) {
            const std::string_view text = bytes(id).substr(0, bytes(id).size() - 1);
            for (std::size_t size = 1; size <= closing.size(); ++size) {
                if (!text.starts_with(closing.substr(closing.size() - size)) &&
                    (size > 1 || text.find(closing) == text.npos))
                    continue;
                closers.push_back(id);
                break;
            }
        }
    }

    /// The state of the answer if `text` ends the reasoning.
    std::optional<automaton::state> closed_by(std::string_view text) {
        joined.assign(tail).append(text);
        const std::size_t at = joined.find(thought.closing);
        if (at == joined.npos) return std::nullopt;
        const std::string_view rest = std::string_view(joined).substr(at + thought.closing.size());
        if (thought.lead_in && !rest.empty()) return automaton::dead;
        return masks->states.next(masks->resume(after_thought), rest);
    }

    void mask_reasoning(std::span<float> logits) {
        const auto ban = [&](token id) {
            if (detail::index_of(id) < logits.size()) logits[detail::index_of(id)] = detail::grammar::banned;
        };
        for (const token id : stops) ban(id);
        for (const token id : closers)
            if (closed_by(bytes(id)) == automaton::dead) ban(id);
        for (std::size_t id = words.size(); id < logits.size(); ++id) logits[id] = detail::grammar::banned;
    }

    void mask_answer(std::span<float> logits) {
        const auto set = [&](token id, bool on) {
            const std::size_t bit = detail::index_of(id);
            if (bit >= words.size()) return;
            allowed[bit / 64] = (allowed[bit / 64] & ~(std::uint64_t{1} << bit % 64)) | std::uint64_t{on} << bit % 64;
        };
        {
            const std::lock_guard mine(masks->turn);
            allowed = thought.lead_in ? masks->trie->no_tokens() : masks->allowed(masks->resume(place));
        }
        for (const token id : stops) set(id, accepts && is_answering());
        if (drops_all_spaces && has_dropped_space)  // another would add nothing, and a model could go on for ever
            for (token id = 0; detail::index_of(id) < words.size(); ++id)
                if (bytes(id) == " ") set(id, false);
        if (thought.opener) set(*thought.opener, true);
        if (thought.lead_in) set(*thought.lead_in, true);
        if (std::all_of(allowed.begin(), allowed.end(), [](std::uint64_t word) { return word == 0; }))
            detail::fail<value_error>("the vocabulary has no token for what the constraint needs next");
        detail::grammar::apply_mask(allowed, logits);
    }

    void accept_reasoning(token id) {
        const auto answer = closed_by(bytes(id).empty() ? words.piece(id) : bytes(id));
        if (answer == automaton::dead) refuse(id);
        tail = joined.substr(joined.size() - std::min(joined.size(), thought.closing.size() - 1));
        if (!answer) return;
        move_to(*answer);
        thought.open = false;
    }

    void accept_answer(token id) {
        const automaton::state to = masks->states.next(masks->resume(place), bytes(id));
        if (to == automaton::dead || bytes(id).empty()) refuse(id);
        drops_all_spaces = drops_all_spaces && bytes(id) == " ";
        if (!drops_all_spaces) return move_to(to);
        if (std::exchange(has_dropped_space, true)) refuse(id);
    }

    tokenizer words;
    std::shared_ptr<detail::grammar::mask_cache> masks;
    std::vector<token> stops, closers;
    detail::grammar::reasoning thought;
    automaton::items after_thought, place;
    detail::grammar::token_bits allowed;
    std::string tail, joined;  // the end of the reasoning so far, and that with one more token
    bool accepts = false, goes_on = false;
    bool drops_all_spaces = false;  // as stream_decoder does, while each token is one space
    bool has_dropped_space = false;
};

WEFT_API constraint_matcher::constraint_matcher(const constraint& shape, const tokenizer& words,
                                                const matcher_options& options) {
    if (!shape) detail::fail<value_error>("constraint_matcher: the constraint is empty");
    self_ = std::make_unique<parts>(*shape.compiled_, words, options);
}
WEFT_API constraint_matcher::constraint_matcher(constraint_matcher&&) noexcept = default;
WEFT_API constraint_matcher& constraint_matcher::operator=(constraint_matcher&&) noexcept = default;
WEFT_API constraint_matcher::~constraint_matcher() = default;

WEFT_API void constraint_matcher::mask(std::span<float> logits) {
    if (!self_->thought.open) return self_->mask_answer(logits);
    const std::lock_guard mine(self_->masks->turn);
    self_->mask_reasoning(logits);
}

WEFT_API void constraint_matcher::accept(token id) {
    parts& self = *self_;
    const std::lock_guard mine(self.masks->turn);
    if (self.is_stop(id)) {
        if (!complete()) parts::refuse(id);
        self.goes_on = false;
    } else if (self.thought.open) {
        self.accept_reasoning(id);
    } else if (self.thought.lead_in) {
        if (id != self.thought.lead_in) parts::refuse(id);
        self.thought.lead_in.reset();
    } else if (id == self.thought.opener) {
        self.thought.open = true;
        self.drops_all_spaces = false;
        self.find_closers();
    } else {
        self.accept_answer(id);
    }
    self.thought.opener.reset();
}

WEFT_API bool constraint_matcher::complete() const { return self_->accepts && self_->is_answering(); }
WEFT_API bool constraint_matcher::finished() const { return complete() && !self_->goes_on; }

}  // namespace weft
