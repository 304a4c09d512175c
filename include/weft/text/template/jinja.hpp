// Runs the part of Jinja that chat templates use for plain conversations, only to learn which format a template writes.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>
#include <weft/text/template/jinja_expression.hpp>
#include <weft/text/template/jinja_lexer.hpp>
#include <weft/text/template/jinja_value.hpp>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::jinja {

/// A branch that is not taken, such as one for tools, may hold any syntax. Each rendering has a budget, as have all.
/// Throws unsupported_error, with a message that calls the template "it".
class program {
public:
    explicit program(const std::string& source) {
        if (source.size() > limits::template_bytes)
            fail<unsupported_error>("it has ", source.size(), " bytes, but the limit is ", limits::template_bytes);
        if (valid_utf8_size(source) != source.size()) fail<unsupported_error>("it is not valid UTF-8");
        tags_ = lex_jinja(source);
    }

    /// Every string that the template's expressions hold.
    [[nodiscard]] std::set<std::string> strings() const {
        std::set<std::string> found;
        for (const jinja_tag& tag : tags_)
            for (const jinja_word& word : tag.words)
                if (word.is == jinja_word::kind::string) found.insert(word.text);
        return found;
    }

    /// `variables` is an object. Throws `raised` if the template does.
    std::string render(value variables, std::string today) {
        variables["strftime_now"] = true;  // templates ask whether it is defined
        env_.scopes.assign(1, variables);
        env_.today = std::move(today);
        out_.clear();
        env_.call_macro = std::bind_front(&program::call_macro, this);
        macros_.clear();
        at_ = depth_ = calls_ = env_.spent = 0;
        if (const std::string_view stray = run_block(true); !stray.empty()) lacks("a stray ", excerpt(stray));
        return out_;
    }

private:
    /// Runs tags, or steps over them if not `live`, until one ends the block. Returns that tag's first word.
    std::string_view run_block(bool live) {
        if (++depth_ > limits::nesting) lacks("blocks nested more than ", limits::nesting, " deep");
        std::string_view ending;
        while (ending.empty() && at_ < tags_.size()) {
            const jinja_tag& tag = tags_[at_++];
            env_.spend(4 + tag.words.size());
            if (tag.is == jinja_tag::kind::statement) {
                ending = run_statement(tag, live);
            } else if (live) {
                const std::string text =
                    tag.is == jinja_tag::kind::text ? tag.text : printed(expression(tag.words, env_).rest());
                env_.spend(text.size());
                out_ += text;
            }
        }
        --depth_;
        return ending;
    }

    void run_until(std::string_view ending, bool live) {
        if (run_block(live) != ending) lacks("a block that does not end with ", ending);
    }

    std::string_view run_statement(const jinja_tag& tag, bool live) {
        expression words(tag.words, env_);
        const std::string& keyword = words.name();
        if (keyword == "elif" || keyword == "else" || keyword.starts_with("end")) return keyword;
        const auto is_equals = [](const jinja_word& word) {
            return word.is == jinja_word::kind::sign && word.text == "=";
        };
        const bool assigns = keyword == "set" && std::any_of(tag.words.begin(), tag.words.end(), is_equals);
        if (keyword == "if")
            run_if(words, live);
        else if (keyword == "for" && live)
            run_for(words);
        else if (assigns && live)
            run_set(words);
        else if (keyword == "generation")
            run_until("endgeneration", live);
        else if (keyword == "macro" && live)
            define_macro(words.name());
        else if (live)
            lacks("the statement ", excerpt(keyword));
        else if (!assigns && keyword != "break" && keyword != "continue")
            run_until("end" + keyword, false);
        return {};
    }

    void run_if(expression test, bool live) {
        for (std::string_view branch = "if"; branch != "endif";) {
            if (branch != "if" && branch != "elif" && branch != "else") lacks("an if with no endif");
            const bool taken = live && (branch == "else" || truth(test.rest()));
            live = live && !taken;
            branch = run_block(taken);
            test = expression(tags_[at_ - 1].words, env_);
            test.accept("elif");
        }
    }

    /// What a pass sets lasts only for that pass, unless it is a member of a namespace.
    void run_for(expression words) {
        const std::string& name = words.name();
        words.expect("in");
        const values items = items_of(words.rest());
        const std::size_t body = at_;
        if (items.empty()) run_until("endfor", false);
        for (std::size_t i = 0; i < items.size(); ++i) {
            value loop = {{"index0", i},
                          {"index", i + 1},
                          {"revindex0", items.size() - i - 1},
                          {"revindex", items.size() - i},
                          {"first", i == 0},
                          {"last", i + 1 == items.size()},
                          {"length", items.size()}};
            if (i > 0) loop["previtem"] = items[i - 1];
            if (i + 1 < items.size()) loop["nextitem"] = items[i + 1];
            env_.spend_on(loop);
            env_.scopes.push_back(value::object({{name, items[i]}, {"loop", std::move(loop)}}));
            at_ = body;
            run_until("endfor", true);
            env_.scopes.pop_back();
        }
    }

    /// Only the first rendering steps over its body, which is most of some templates.
    void define_macro(const std::string& name) {
        const std::size_t body = macros_[name] = at_;
        if (!macro_ends_.contains(body)) {
            run_until("endmacro", false);
            macro_ends_[body] = at_;
        }
        at_ = macro_ends_[body];
    }

    /// A macro sees its parameters and the outermost variables.
    std::optional<std::string> call_macro(const std::string& name, const values& args, value named) {
        constexpr std::size_t most_calls = 3;  // each has expressions of its own on the stack
        const auto found = macros_.find(name);
        if (found == macros_.end()) return std::nullopt;
        if (++calls_ > most_calls) lacks("macros nested more than ", most_calls, " deep");
        values inner(std::make_move_iterator(env_.scopes.begin() + 1), std::make_move_iterator(env_.scopes.end()));
        env_.scopes.resize(1);
        value parameters =
            expression(std::span(tags_[found->second - 1].words).subspan(2), env_).bind(args, std::move(named));
        env_.scopes.push_back(std::move(parameters));
        std::string earlier = std::exchange(out_, {});
        const std::size_t back = std::exchange(at_, found->second);
        run_until("endmacro", true);
        at_ = back;
        env_.scopes.pop_back();
        std::ranges::move(inner, std::back_inserter(env_.scopes));
        --calls_;
        return std::exchange(out_, std::move(earlier));
    }

    void run_set(expression words) {
        const std::string& name = words.name();
        const std::string* member = words.accept(".") ? &words.name() : nullptr;
        words.expect("=");
        value result = words.rest();
        value* owner = member != nullptr ? env_.find(name) : &env_.scopes.back();
        if (owner == nullptr || !owner->is_object()) lacks(excerpt(name), " as a namespace");
        (*owner)[member != nullptr ? *member : name] = std::move(result);
    }

    std::vector<jinja_tag> tags_;
    environment env_;
    std::string out_;
    std::map<std::string, std::size_t> macros_;      // the tags at which their bodies start
    std::map<std::size_t, std::size_t> macro_ends_;  // by those
    std::size_t at_ = 0, depth_ = 0, calls_ = 0;
};

}  // namespace weft::detail::jinja
