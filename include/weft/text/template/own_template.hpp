// Writes conversations with a model's own template, giving it what transformers' `apply_chat_template` does.
#pragma once

#include <weft/text/template/chat_writer.hpp>
#include <weft/text/template/earlier_replies.hpp>
#include <weft/text/template/jinja/program.hpp>
#include <weft/text/template/message_values.hpp>
#include <weft/text/template/named_format.hpp>
#include <weft/text/template/template_markers.hpp>
#include <weft/text/template/turn_endings.hpp>

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

class own_template final : public chat_writer {
public:
    /// `source` is one of the tokenizer's templates. `tools` may be none. Throws as jinja::program does.
    own_template(tokenizer words, std::string_view source, const chat_options& options, const jinja::value& tools,
                 const jinja::value& arguments)
        : words_(std::move(words)),
          source_(source),
          program_(source),
          markers_(encoder_of(words_), source),
          today_(options.date),
          ending_(options.ending),
          adapts_(options.adapt_messages),
          replies_(source),
          variables_(jinja::make(jinja::kind::dict)) {
        const vocabulary& vocab = vocabulary_of(words_);
        if (!bos_spelling(vocab).empty()) set_token("bos_token", bos_spelling(vocab));
        if (!eos_spelling(vocab).empty()) set_token("eos_token", eos_spelling(vocab));
        if (vocab.unknown) set_token("unk_token", piece_of(vocab, *vocab.unknown));
        put(variables_, "tools", tools);
        put(variables_, "documents", jinja::none());
        if (options.thinking.named()) put(variables_, "enable_thinking", jinja::boolean(options.thinking));
        if (!options.date.empty()) put(variables_, "date_string", jinja::string(options.date, jinja::origin::foreign));
        jinja::fill_mapping(variables_, {{arguments}});
    }

    [[nodiscard]] std::string_view name() const override { return "template"; }

    [[nodiscard]] chat_prompt write(std::span<const chat_message> messages, wanted_prompt wanted) const override {
        const bool prefilled = is_prefilled(messages, ending_);
        jinja::values talk;
        for (const chat_message& turn : messages)
            talk.push_back(jinja::template_message(turn, message("chat: message ", talk.size())));
        const std::string& file = vocabulary_of(words_).source;
        jinja::marked_text text;
        try {
            text = render_adapted(messages, std::move(talk), prefilled ? prompt_ending::prefilled : ending_);
        } catch (const jinja::raised& problem) {
            fail<value_error>(file, ": its chat template refuses the conversation: ", problem.what());
        } catch (const jinja::fault& problem) {
            fail<value_error>(file, ": its chat template fails on the conversation: ", problem.what());
        } catch (const unsupported_error& problem) {
            fail<unsupported_error>(file, ": its chat template cannot be run: ", problem.what());
        }
        return {wanted == wanted_prompt::text ? std::vector<token>() : markers_.encode(text), std::string(text.view()),
                prefilled};
    }

    [[nodiscard]] std::vector<std::string> endings() const override {
        const chat_message question{"user", "QUESTION"};
        const chat_message reply{"assistant", "REPLY"};
        chat_message reasoned = reply;
        reasoned.json = R"({"reasoning": "REASONING"})";  // which then has all of its three names
        reasoned.reasoning = "REASONING";
        const reply_frame frame{.within = written_between({question, reasoned}, "REASONING", "REPLY"),
                                .at_end = written_between({question, reply}, "REPLY", "NEXT"),
                                .between = written_between({question, reply, {"user", "NEXT"}}, "REPLY", "NEXT")};
        return with_other_endings(turn_ending(vocabulary_of(words_), markers_, frame));
    }

    [[nodiscard]] std::string_view source() const override { return source_; }

private:
    void set_token(std::string_view name, std::string_view piece) {
        if (valid_utf8_size(piece) == piece.size()) put(variables_, name, jinja::string(piece));
    }

    [[nodiscard]] jinja::marked_text run(const jinja::values& talk, prompt_ending ending) const {
        const bool opens = ending == prompt_ending::automatic || ending == prompt_ending::new_reply;
        const jinja::value variables = with_member(variables_, "messages", jinja::sequence(talk));
        put(variables, "add_generation_prompt", jinja::boolean(opens));
        return program_.render(variables, today_);
    }

    /// A prefilled prompt is cut where the last message's text ends, which a tag shows.
    [[nodiscard]] jinja::marked_text render(jinja::values talk, prompt_ending ending) const {
        if (ending != prompt_ending::prefilled) return run(talk, ending);
        constexpr std::string_view tag = "CONTINUE_FINAL_MESSAGE_TAG ";
        talk.back() = with_member(talk.back(), "content", tagged(member(talk.back(), "content"), tag));
        const jinja::marked_text text = run(talk, ending);
        const std::size_t at = text.view().rfind(trim(tag));
        if (at == tag.npos) fail<jinja::fault>("it leaves out the message that is to be continued");
        const std::string_view kept = text.view().substr(0, at);
        return text.cut(text.view().substr(at).starts_with(tag) ? kept : trim_end(kept, is_python_space));
    }

    static jinja::value tagged(const jinja::value& content, std::string_view tag) {
        if (!content.is(jinja::kind::list))
            return concatenate(to_string(content), jinja::string(tag, jinja::origin::foreign));
        jinja::values parts = content.data->items;
        for (std::size_t i = parts.size(); i-- > 0;) {
            if (!member(parts[i], "text").is(jinja::kind::string)) continue;
            parts[i] = with_member(parts[i], "text", tagged(member(parts[i], "text"), tag));
            break;
        }
        return jinja::sequence(parts);
    }

    /// If no form of the conversation is accepted, the error is that of the one given.
    [[nodiscard]] jinja::marked_text render_adapted(std::span<const chat_message> messages, jinja::values talk,
                                                    prompt_ending ending) const {
        if (!adapts_) return render(std::move(talk), ending);
        for (std::size_t i = 0; i < talk.size(); ++i) replies_.adapt(messages[i], talk[i]);
        try {
            return render(talk, ending);
        } catch (const unsupported_error&) {
            throw;
        } catch (const error&) {
            jinja::marked_text text;
            if (flatten_contents(messages, talk) && tries(talk, ending, text)) return text;
            if (fold_system(talk) && tries(talk, ending, text)) return text;
            throw;
        }
    }

    bool tries(const jinja::values& talk, prompt_ending ending, jinja::marked_text& text) const {
        try {
            text = render(talk, ending);
            return true;
        } catch (const error&) {
            return false;
        }
    }

    /// Returns whether any content was missing or in parts.
    static bool flatten_contents(std::span<const chat_message> messages, jinja::values& talk) {
        bool changed = false;
        for (std::size_t i = 0; i < talk.size(); ++i) {
            if (member(talk[i], "content").is(jinja::kind::string) || !is_all_text(talk[i])) continue;
            put(talk[i], "content", jinja::string(messages[i].content, jinja::origin::foreign));
            changed = true;
        }
        return changed;
    }

    /// Returns whether there was a system message to put at the start of the user's first.
    static bool fold_system(jinja::values& talk) {
        const auto is_text_of = [&](std::size_t i, std::string_view role) {
            return chars_of(member(talk[i], "role")) == role && member(talk[i], "content").is(jinja::kind::string);
        };
        if (talk.size() < 2 || !is_text_of(0, "system") || !is_text_of(1, "user")) return false;
        const std::string text =
            message(chars_of(member(talk[0], "content")), "\n\n", chars_of(member(talk[1], "content")));
        if (truth(member(talk[0], "content"))) put(talk[1], "content", jinja::string(text, jinja::origin::foreign));
        talk.erase(talk.begin());
        return true;
    }

    /// What the template writes after the text `from`, up to any `to`. Nothing if it refuses the conversation.
    [[nodiscard]] std::string written_between(const std::vector<chat_message>& messages, std::string_view from,
                                              std::string_view to) const {
        jinja::values talk;
        for (const chat_message& turn : messages) talk.push_back(jinja::template_message(turn, ""));
        jinja::marked_text text;
        if (!tries(talk, prompt_ending::closed, text) || !holds(text.view(), from)) return "";
        const std::string_view rest = after_last(text.view(), from);
        return std::string(rest.substr(0, rest.find(to)));
    }

    tokenizer words_;
    std::string_view source_;
    jinja::program program_;
    template_markers markers_;
    prompt_date today_;
    prompt_ending ending_;
    bool adapts_;
    earlier_replies replies_;
    jinja::value variables_;
};

}  // namespace weft::detail
