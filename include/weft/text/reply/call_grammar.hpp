// The grammar of calls that fit their tools' schemas, in a model's own format.
#pragma once

#include <weft/text/grammar/json/schema.hpp>
#include <weft/text/reply/rules.hpp>
#include <weft/text/reply/value_reader.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::grammar {

/// call_reader reads each of its texts as calls whose arguments are valid.
class call_grammar {
public:
    call_grammar(builder& out, const reply_rules& rules)
        : out_(out),
          rules_(rules),
          format_(*rules.format),
          marks_(rules.marks.mapped<expr>([&](const std::string& mark) { return out.text(mark); })),
          line_(out.optional(out.text("\n"))) {}

    /// One call of `only` or, if that is null, calls of any tools. `text` is what the reply may be instead.
    expr reply(const tool_schema* only, expr text = builder::never) {
        std::vector<expr> ways;
        for (const tool_schema& tool : rules_.tools)
            if (only == nullptr || only == &tool) ways.push_back(call(tool));
        const expr one = out_.shared(out_.either(std::move(ways)));
        if (rules_.has_channels()) return messages(one, text);
        const count more = only == nullptr && rules_.parallel && !format_.single ? unbounded : 0;
        const auto several = [&](expr item, expr between) {
            return out_.in_turn({item, out_.repeated(out_.in_turn({between, item}), 0, more)});
        };
        if (!format_.listed)
            return out_.either({several(out_.in_turn({marks_.opening, one, marks_.closing}), line_), text});
        const expr list = out_.in_turn({marks_.opening, out_.optional(out_.text(" ")), out_.text("["),
                                        several(one, out_.text(", ")), out_.text("]"), marks_.closing});
        return out_.either({list, text});
    }

private:
    /// Harmony's reasoning is a message like the others, so it is a part of the grammar.
    expr messages(expr one_call, expr text) {
        const harmony_marks<std::string>& marks = rules_.channels;
        const expr thought = out_.in_turn({out_.text(marks.channel + "analysis" + marks.message),
                                           text_without(out_, marks.end[0] == control_start ? marks.end : "<|"),
                                           out_.text(marks.end + marks.start + "assistant")});
        const expr answer = out_.in_turn({out_.text(marks.channel + "final" + marks.message), text});
        return out_.in_turn({out_.optional(thought), out_.either({one_call, answer})});
    }

    expr header(const std::string& name) {
        const harmony_marks<std::string>& marks = rules_.channels;
        const std::string to = message(' ', harmony_recipient, name);
        const std::string channel = marks.channel + "commentary";
        const expr type = out_.in_turn({out_.text(" "), out_.optional(out_.text(marks.constrain)),
                                        out_.optional(out_.text(" ")), out_.text("json")});
        return out_.in_turn({out_.either({out_.text(to + channel), out_.text(channel + to)}), out_.optional(type),
                             out_.text(marks.message)});
    }

    expr id(expr before, expr after) {
        const expr letters = out_.repeated(read_regex(out_, "[a-zA-Z0-9]"), call_id_size, call_id_size);
        return out_.optional(out_.in_turn({before, letters, after}));
    }

    expr object(const tool_schema& tool, expr arguments) {
        std::string start = R"({"name": )";
        append_json_string(start, tool.name);
        start += message(", \"", format_.arguments_key, "\": ");
        const expr own_id = format_.has_ids ? id(out_.text(R"(, "id": ")"), out_.text("\"")) : builder::empty;
        const expr around = format_.listed || format_.marks.opening.empty() ? builder::empty : line_;
        return out_.in_turn({around, out_.text(start), arguments, own_id, out_.text("}"), around});
    }

    expr call(const tool_schema& tool) {
        const expr arguments = arguments_of(tool);
        if (format_.body == call_body::object) return object(tool, arguments);
        constexpr std::size_t longest_name = 128;
        if (tool.name.empty() || tool.name.size() > longest_name ||
            value_reader(tool.name, false).take_word(name_stops) != tool.name)
            fail<unsupported_error>("the tool ", excerpt(tool.name), " has a name that the ", format_.name,
                                    " format cannot write");
        if (rules_.has_channels()) return out_.in_turn({header(tool.name), arguments});
        const expr name = out_.in_turn({marks_.before_name, out_.text(tool.name), marks_.after_name});
        if (format_.body == call_body::python) return out_.in_turn({name, out_.text("("), arguments, out_.text(")")});
        if (format_.body == call_body::tagged) {
            const expr around = format_.marks.before_name.empty() ? builder::empty : line_;
            return out_.in_turn({around, name, line_, arguments, marks_.after_arguments, around});
        }
        const expr own_id = rules_.has_id_mark ? id(marks_.before_id, builder::empty) : builder::empty;
        return out_.in_turn({name, own_id, marks_.before_arguments, arguments});
    }

    notation notation_of(const tool_schema& tool) {
        notation style{.is_arguments = true};
        if (format_.body == call_body::braced) {
            style.has_python_constants = true;
            style.quote = rules_.marks.quote;
            style.key_stops = bare_key_stops;
        } else if (format_.body == call_body::python) {
            style.has_python_constants = true;
            style.key_stops = bare_key_stops;
            style.spread = {.after_key = out_.text("="), .between = out_.text(", ")};
        } else if (format_.body == call_body::tagged) {
            const expr pad = out_.text(format_.padded ? "\n" : "");
            const expr gap = format_.marks.before_value.empty() ? builder::empty : line_;
            style.has_python_constants = true;
            style.key_stops = tagged_key_stops;
            style.spread = {.before_key = marks_.before_key,
                            .after_key = out_.in_turn({marks_.after_key, gap, marks_.before_value, pad}),
                            .after_value = out_.in_turn({pad, marks_.after_value, line_})};
            style.value_end = rules_.marks.after_value;
            style.types_of = [&tool](std::string_view key) { return argument_types::of(tool, key); };
        }
        return style;
    }

    expr arguments_of(const tool_schema& tool) {
        try {
            const std::string schema = json_text(tool.parameters);
            if (schema.size() > most_source_bytes)
                fail<value_error>("its schema has ", schema.size(), " bytes, but the limit is ", most_source_bytes);
            return schema_reader(out_, schema, notation_of(tool)).read();
        } catch (const unsupported_error& problem) {
            fail<unsupported_error>("the tool ", excerpt(tool.name), ": ", problem.what());
        } catch (const value_error& problem) {
            fail<value_error>("the tool ", excerpt(tool.name), ": ", problem.what());
        }
    }

    builder& out_;
    const reply_rules& rules_;
    const call_format& format_;
    call_marks<expr> marks_;
    expr line_;  // a line end, or nothing
};

}  // namespace weft::detail::grammar
