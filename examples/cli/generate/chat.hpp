// weft chat: a conversation, and the commands that a person can give in it.
#pragma once

#include "../input.hpp"
#include "reply.hpp"
#include "request.hpp"

#include <weft/io/files/paths.hpp>
#include <weft/io/safetensors.hpp>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

namespace cli {

/// A line such as "/save my chat".
struct chat_command {
    std::string name, rest;

    /// None for several lines, and for a first word with more slashes, as a path or a comment has.
    static std::optional<chat_command> in(std::string_view text) {
        if (!text.starts_with('/')) return std::nullopt;
        text = weft::detail::trim(text);
        const std::string_view word = text.substr(0, text.find_first_of(" \t"));
        if (text.find('\n') != text.npos || word.rfind('/') > 0) return std::nullopt;
        return chat_command{std::string(word), std::string(weft::detail::trim(text.substr(word.size())))};
    }

    /// The rest as a file's name. No shell has seen it, so this undoes its quotes and its "~/".
    [[nodiscard]] std::string path() const {
        const bool quoted = rest.size() >= 2 && (rest[0] == '"' || rest[0] == '\'') && rest.back() == rest[0];
        const std::string file = quoted ? rest.substr(1, rest.size() - 2) : rest;
        if (file.empty()) fail<weft::value_error>(name, " needs the name of a file, as in ", name, " notes.chat");
        const char* home = std::getenv("HOME");
        return file.starts_with("~/") && home != nullptr ? home + file.substr(1) : file;
    }
};

inline bool is_saved_session(const std::string& path) {
    try {
        return weft::read_safetensors(path).metadata.contains("session");
    } catch (const weft::error&) {
        return false;
    }
}

class conversation {
public:
    /// It takes the terminal before the model loads, so that nothing that is pasted meanwhile is cut.
    explicit conversation(const arguments& typed)
        : given_(checked(typed)),
          system_(system_message(given_)),
          lines_(given_),
          model_(open_model(given_)),
          talk_(open_session(model_, chat_options(given_), system_, given_)) {
        add_bias(given_.generation, logit_bias(given_, model_.tokenizer()));
    }

    exit_code hold() {
        if (at_terminal_) tell("Ctrl-C stops a reply, and Ctrl-D ends the chat. /help lists the commands.");
        for (;;) {
            try {
                if (const auto ending = take_turn()) return *ending;
            } catch (const weft::context_error& problem) {
                if (!at_terminal_) throw;
                tell("weft: ", problem.what(), "; /reset starts afresh");
            } catch (const weft::value_error& problem) {  // such as a line that is not UTF-8
                if (!at_terminal_) throw;
                tell("weft: ", problem.what());
            }
        }
    }

private:
    /// Reads a message or a command, and acts on it. Gives the exit code if the chat is over.
    std::optional<exit_code> take_turn() {
        std::string text;
        if (!lines_.next_message(text, "> ") || text == "/exit") return success;
        if (takes_commands_) {
            if (const auto order = chat_command::in(text)) return try_to_obey(*order);
            if (text.starts_with(' ') && chat_command::in(text.substr(1))) text.erase(0, 1);
        } else if (text == "/reset") {
            talk_.reset();
            return std::nullopt;
        }
        return is_blank(text) ? std::nullopt : answer(text);
    }

    std::optional<exit_code> answer(const std::string& text) {
        const interruptible ctrl_c;
        const auto start = [&](weft::generation_options options) {
            // A conversation keeps its first reply's seed, so that --seed can repeat all of it.
            if (const auto last = talk_.last_reply(); last.prompt_tokens > 0) options.sampling.seed = last.seed;
            return talk_.reply(text, options);
        };
        stream(given_, model_.tokenizer(), ctrl_c.token(), start, [&] { lines_.gather(); });
        if (!at_terminal_) return ctrl_c.stopped() ? std::optional(interrupted) : std::nullopt;
        const weft::generation_result reply = talk_.last_reply();
        const std::optional<std::size_t> left = tokens_left();
        if (left && *left < (reply.prompt_tokens + reply.generated_tokens) / 3)  // a quarter of the context
            tell('[', *left, " tokens of the context are left; /reset starts afresh]");
        return std::nullopt;
    }

    std::optional<exit_code> try_to_obey(const chat_command& order) {
        try {
            return obey(order);
        } catch (const weft::rank_error&) {
            throw;
        } catch (const weft::error& problem) {
            tell("weft: ", problem.what());
        }
        return std::nullopt;
    }

    std::optional<exit_code> obey(const chat_command& order) {
        const auto is = [&](std::string_view name) {
            if (order.name == name && !order.rest.empty()) fail<weft::value_error>(name, " takes nothing after it");
            return order.name == name;
        };
        if (is("/quit") || is("/exit")) return success;
        if (is("/help")) {
            tell_help();
        } else if (is("/reset")) {
            talk_.reset();
            tell("The conversation is forgotten.");
        } else if (order.name == "/save") {
            save(order.path());
        } else if (order.name == "/load") {
            load(order.path());
        } else {
            fail<weft::value_error>(weft::detail::excerpt(order.name), " is no command, and nothing was sent; ",
                                    "/help lists them, and a space before the slash sends it as a message");
        }
        return std::nullopt;
    }

    void tell_help() const {
        tell(
            "/help        shows this\n"
            "/reset       forgets the conversation\n"
            "/save FILE   writes it to a new file, or over one that /save wrote\n"
            "/load FILE   goes on from a saved one\n"
            "/quit        ends the chat, as /exit and Ctrl-D do\n"
            "Ctrl-C stops a reply. To send a message that starts with a slash, type a space first.");
        if (lines_.edits())
            tell("Up and Ctrl-R find earlier messages. A paste is one message, and Alt-Enter starts another line.");
        tell_tokens_left();
    }

    void save(const std::string& path) const {
        if (weft::detail::is_present(path) && !is_saved_session(path))
            fail<weft::file_error>(path, ": exists and is no saved conversation, so it is left as it is");
        talk_.save(path);
        tell("Saved ", count_messages(), " to ", path, '.');
    }

    void load(const std::string& path) {
        const std::size_t computed = talk_.load(path);
        const bool has_turns = std::ranges::count(talk_.messages(), "user", &weft::chat_message::role) > 0;
        tell("Loaded ", count_messages(), '.', computed == 0 && has_turns ? " The next reply reads them first." : "");
        tell_tokens_left();
    }

    [[nodiscard]] std::string count_messages() const {
        const std::size_t count = talk_.messages().size();
        return message(count, count == 1 ? " message" : " messages");
    }

    /// None for a model with no limit, and for a template that refuses the empty message that this counts with.
    [[nodiscard]] std::optional<std::size_t> tokens_left() const {
        constexpr std::size_t beyond_any_limit = std::size_t{1} << 30;
        try {
            if (const std::size_t left = talk_.tokens_left(); left < beyond_any_limit) return left;
        } catch (const weft::error&) {  // the next reply reports what matters
        }
        return std::nullopt;
    }

    void tell_tokens_left() const {
        if (const auto left = tokens_left()) tell("The context has ", *left, " tokens left.");
    }

    arguments given_;
    std::optional<std::string> system_;
    line_reader lines_;
    weft::any_model model_;
    weft::session talk_;
    bool at_terminal_ = is_terminal(stdin);
    /// Piped text may be anyone's, so it must not write or read files.
    bool takes_commands_ = at_terminal_ || mpirun_reads_a_terminal(given_);
};

inline exit_code chat(const arguments& given) { return conversation(given).hold(); }

}  // namespace cli
