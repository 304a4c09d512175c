// The tools that a model was given, and the kinds of value that their arguments may have.
#pragma once

#include <weft/text/grammar/json/types.hpp>
#include <weft/text/template/message_values.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

struct tool_schema {
    std::string name;
    jinja::value parameters;
};

/// Those of the tools that have a name. One with no `parameters` takes no argument.
inline std::vector<tool_schema> tool_schemas(const jinja::value& tools) {
    std::vector<tool_schema> all;
    if (!tools.is_given()) return all;
    for (const jinja::value& tool : tools.data->items) {
        const jinja::value function = member(tool, "function").is_given() ? member(tool, "function") : tool;
        if (!member(function, "name").is(jinja::kind::string)) continue;
        jinja::value parameters = member(function, "parameters");
        if (!truth(parameters)) parameters = jinja::read_json(R"({"properties": {}})", jinja::kind::dict, "");
        all.push_back({std::string(chars_of(member(function, "name"))), parameters});
    }
    return all;
}

inline const tool_schema* find_tool(const std::vector<tool_schema>& tools, std::string_view name) {
    for (const tool_schema& tool : tools)
        if (tool.name == name) return &tool;
    return nullptr;
}

/// Finds the json_types that an argument may have. It refuses no schema: what it cannot follow allows every type.
class argument_types {
public:
    static unsigned of(const tool_schema& tool, std::string_view key) {
        return argument_types(tool.parameters).walk(tool.parameters, &key);
    }

private:
    using types = grammar::json_types;
    using value = jinja::value;

    explicit argument_types(const value& root) : root_(root) {}

    /// The types of the schema's values or, with a key, those of that property of them.
    unsigned walk(const value& schema, const std::string_view* key) {
        constexpr std::size_t most_steps = 256;
        if (!schema.is(jinja::kind::dict) || ++steps_ > most_steps) return types::all;
        unsigned common = key != nullptr ? walk(property(schema, *key), nullptr) : own_types(schema);
        common &= walk(target(member(schema, "$ref")), key);
        for (const value& part : items(member(schema, "allOf"))) common &= walk(part, key);
        for (const std::string_view keyword : {"anyOf", "oneOf"}) {
            unsigned any = 0;
            for (const value& branch : items(member(schema, keyword))) any |= walk(branch, key);
            if (any != 0) common &= any;
        }
        return common;
    }

    static jinja::values items(const value& list) { return list.is_array() ? list.data->items : jinja::values(); }

    static value property(const value& schema, std::string_view key) {
        value named = member(member(schema, "properties"), key);
        if (named.is_given() || member(schema, "patternProperties").is_given()) return named;
        return member(schema, "additionalProperties");
    }

    static unsigned type_of_value(const value& one) {
        if (one.is(jinja::kind::boolean)) return types::boolean;
        if (one.is_number()) return types::number;
        if (one.is(jinja::kind::string)) return types::string;
        if (one.is_array()) return types::array;
        return one.is_given() ? types::object : types::null;
    }

    static unsigned own_types(const value& schema) {
        const value type = member(schema, "type");
        unsigned named = 0;
        for (const value& name : type.is_array() ? items(type) : jinja::values{type})
            if (name.is(jinja::kind::string)) named |= types::named(chars_of(name));
        if ((named & types::number) != 0) named |= types::number;
        unsigned listed = 0;
        for (const value& one : items(member(schema, "enum"))) listed |= type_of_value(one);
        if (const value* only = find(schema, "const")) listed = type_of_value(*only);
        return (named != 0 ? named : types::all) & (listed != 0 ? listed : types::all);
    }

    [[nodiscard]] value target(const value& reference) const {
        if (!reference.is(jinja::kind::string) || !chars_of(reference).starts_with('#')) return {};
        value at = root_;
        for (std::string_view path = chars_of(reference).substr(1); !path.empty();) {
            const std::string_view step = path.substr(1, path.find('/', 1) - 1);
            at = member(at, step);
            path.remove_prefix(1 + step.size());
        }
        return at;
    }

    const value& root_;
    std::size_t steps_ = 0;
};

}  // namespace weft::detail
