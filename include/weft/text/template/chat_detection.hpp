// Tells which layout a chat template writes, by running both on the same conversations.
#pragma once

#include <weft/text/template/chat_layouts.hpp>
#include <weft/text/template/jinja.hpp>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// Throws unsupported_error, with a message that calls the template "it", if the template cannot be run.
class template_prober {
public:
    template_prober(const std::string& source, mark bos, mark eos)
        : program_(source), settings_{bos, eos, "", "09 Mar 2031"} {}

    /// The choices under which `layout` writes what the template does, if there are any. A default system message
    /// that tells the date tells `today`.
    std::optional<chat_style> match(const chat_layout& layout, std::string_view today) {
        prompt_settings now = settings_;
        now.today = today;
        for (const bool bos : {false, true}) {
            if (layout.bos == (bos ? chat_layout::bos_use::never : chat_layout::bos_use::always)) continue;
            chat_style style{&layout, bos, std::nullopt};
            if (!fit_default_system(style, settings_) || !agrees_on_plain_talk(style)) continue;
            if ((layout.tidies || agrees_on_edges(style)) && fit_default_system(style, now)) return style;
        }
        return std::nullopt;
    }

private:
    using messages = std::vector<chat_message>;

    /// The template's text, or nothing if it refuses the conversation. It is told a date only if one is set.
    std::optional<std::string> render(const chat_style& style, const messages& talk, const prompt_settings& settings) {
        jinja::value variables = {{"add_generation_prompt", true}, {"tools", nullptr}, {"documents", nullptr}};
        variables["bos_token"] = style.layout->bos == chat_layout::bos_use::never ? "" : settings.bos.text;
        variables["eos_token"] = settings.eos.text;
        variables["enable_thinking"] = settings.thinking;
        if (!settings.date.empty()) variables["date_string"] = settings.date;
        for (const auto& [role, content] : talk)
            variables["messages"].push_back({{"role", role}, {"content", content}});
        try {
            return program_.render(std::move(variables), std::string(settings.today));
        } catch (const jinja::raised&) {
            return std::nullopt;
        }
    }

    /// A conversation that the template refuses shows no difference.
    bool agrees(const chat_style& style, const messages& talk, const prompt_settings& settings) {
        const auto text = render(style, talk, settings);
        return !text || *text == style.write(talk, settings).text;
    }

    /// Whether the two agree on one question, once any text that stands where a system message would is taken for one.
    bool fit_default_system(chat_style& style, const prompt_settings& settings) {
        style.default_system.reset();
        const messages question{{"user", "Question"}};
        const auto text = render(style, question, settings);
        if (!text) return false;
        if (*text == style.write(question, settings).text) return true;
        style.default_system = "\1";
        const std::string frame = style.write(question, settings).text;
        const std::size_t hole = frame.find('\1');
        if (hole == std::string::npos || text->size() + 1 < frame.size()) return false;
        style.default_system = text->substr(hole, text->size() + 1 - frame.size());
        return *text == style.write(question, settings).text;
    }

    bool agrees_on_plain_talk(const chat_style& style) {
        messages talk{
            {"user", "One"}, {"assistant", "Two"}, {"user", "Three"}, {"assistant", "Four"}, {"user", "Five"}};
        if (render(style, talk, settings_) != style.write(talk, settings_).text) return false;
        talk.insert(talk.begin(), {"system", "Zero"});
        return agrees(style, talk, settings_) && agrees(style, {talk[0], talk[1]}, settings_);
    }

    /// Tries other dates, thinking on and off, odd orders, and as messages: white space, reasoning, and each of the
    /// template's own strings, since those are what it can look for in a message.
    bool agrees_on_edges(const chat_style& style) {
        prompt_settings other = settings_;
        other.today = "27 Nov 2032";
        chat_style later = style;
        if (!fit_default_system(later, other)) return false;
        other.date = "01 Feb 2030";
        for (const bool thinking : {true, false}) {
            other.thinking = thinking;
            if (!agrees(later, {{"user", "One"}}, other)) return false;
        }
        const messages unordered{{"assistant", "A"}, {"assistant", "B"}, {"user", "C"},
                                 {"system", "D"},    {"user", "E"},      {"user", "F"}};
        if (!style.layout->alternates && !agrees(style, unordered, settings_)) return false;

        const std::string reasoned = "<think>\nWhy\n</think>\n\nBecause";
        const messages twice{
            {"user", "A"}, {"assistant", reasoned}, {"user", "B"}, {"assistant", reasoned}, {"user", "C"}};
        const messages tool{{"user", "A"}, {"assistant", "B"}, {"user", "<tool_response>C</tool_response>"}};
        if (!agrees(style, twice, settings_) || !agrees(style, tool, settings_)) return false;

        auto texts = program_.strings();
        texts.insert({"", " \n Padded\r\n\n\nand spaced \t\n", reasoned});
        return std::all_of(texts.begin(), texts.end(), [&](const std::string& text) {
            const messages talk{{"user", text}, {"assistant", text}, {"user", text}};
            const messages instructed{{"system", text}, {"user", "One"}};
            return agrees(style, talk, settings_) && agrees(style, instructed, settings_);
        });
    }

    jinja::program program_;
    prompt_settings settings_;
};

}  // namespace weft::detail
