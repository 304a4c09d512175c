// What one chat format knows of its model's replies.
#pragma once

#include <weft/text/chat_format.hpp>
#include <weft/text/reply/formats.hpp>
#include <weft/text/reply/marks.hpp>
#include <weft/text/reply/tools.hpp>

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

namespace grammar {
class compiled;
}  // namespace grammar

/// Throws value_error unless the two options can be obeyed together.
inline void check_tool_choice(std::string_view choice, std::string_view required_tool) {
    if (choice != "auto" && choice != "none" && choice != "required")
        fail<value_error>("tool_choice is ", excerpt(choice), R"(, but must be "auto", "none" or "required")");
    if (choice == "none" && !required_tool.empty())
        fail<value_error>("tool_choice is \"none\", but required_tool is ", excerpt(required_tool));
}

/// Its markers are as_written.
struct reply_rules {
    struct reasoning {
        std::string opening, closing;
        std::string_view label;
    };

    /// `source` is the template, which is empty for a named format.
    reply_rules(tokenizer vocabulary, std::string_view source, const chat_options& options, const jinja::value& given)
        : words(std::move(vocabulary)),
          format(call_format_of(source)),
          tools(tool_schemas(given)),
          tool_choice(options.tool_choice),
          required_tool(options.required_tool),
          parallel(options.parallel_tool_calls),
          parses(options.parse_reply),
          has_id_mark(source.find("[CALL_ID]") != source.npos) {
        check_tool_choice(tool_choice, required_tool);
        const auto show = [&](std::string_view marker) {
            if (const auto id = marker.empty() ? std::nullopt : words.find(marker)) shown.push_back(*id);
            return as_written(words, marker);
        };
        for (const reasoning_marks& pair : reasoning_formats) {
            const bool is_usual = source.empty() && &pair == reasoning_formats.data();
            if (is_usual || source.find(pair.closing) != source.npos || words.find(pair.opening))
                thoughts.push_back({show(pair.opening), show(pair.closing), pair.label});
        }
        if (has_channels())
            channels = {show(harmony.start), show(harmony.channel), show(harmony.constrain), show(harmony.message),
                        show(harmony.end)};
        if (format == nullptr || tools.empty()) return;
        marks = format->marks.mapped<std::string>(show);
        other_opening = show(format->other_opening);
    }

    [[nodiscard]] bool has_channels() const { return format != nullptr && format->body == call_body::channel; }

    tokenizer words;
    const call_format* format;
    std::vector<tool_schema> tools;
    std::string tool_choice, required_tool;
    bool parallel, parses, has_id_mark;
    std::vector<reasoning> thoughts;
    harmony_marks<std::string> channels;
    call_marks<std::string> marks;
    std::string other_opening;
    std::vector<token> shown;

    /// The grammars of calls, with the masks found so far.
    struct grammar_cache {
        std::mutex turn;
        std::map<const tool_schema*, std::shared_ptr<grammar::compiled>> required;  // null stands for any tool
        std::shared_ptr<grammar::compiled> text, calls_or_text;                     // for the last constraint
    };
    mutable grammar_cache grammars;
};

}  // namespace weft::detail
