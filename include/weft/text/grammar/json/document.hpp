// A JSON schema as a tree: the order and the place of its parts, its references, and which keywords it may use.
#pragma once

#include <weft/io/json.hpp>
#include <weft/text/grammar/expression.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::grammar {

using json = nlohmann::json;
using json_list = std::vector<const json*>;

/// A member of an object, or null.
inline const json* member_of(const json& parent, const std::string& name) {
    const auto found = parent.find(name);
    return found == parent.end() ? nullptr : &*found;
}

/// Whether `name` is one of `words`, which has a space before and after each.
inline bool is_among(std::string_view words, std::string_view name) {
    return name.find(' ') == name.npos && words.find(message(' ', name, ' ')) != words.npos;
}

class schema_document {
public:
    explicit schema_document(std::string_view text)
        : tree_(parsed(text)), string_type_(parsed(R"({"type": "string"})")) {
        locate(text);
        places_[&string_type()] = {text.size(), &root(), "propertyNames"};
    }

    [[nodiscard]] const json& root() const { return tree_.raw(); }
    /// A schema for any string, which a property's name must fit too.
    [[nodiscard]] const json& string_type() const { return string_type_.raw(); }

    /// Where a value starts in the text.
    [[nodiscard]] std::size_t offset(const json& value) const { return places_.at(&value).offset; }

    /// "the JSON schema's #/properties/age/minimum"
    [[nodiscard]] std::string name(const json& value) const {
        std::string path;
        for (const json* at = &value; at != &root(); at = places_.at(at).parent)
            path.insert(0, "/" + printable(places_.at(at).key));
        return path.empty() ? "the JSON schema" : "the JSON schema's #" + path;
    }
    [[noreturn]] void lack(const json& keyword, std::string_view when = "") const {
        fail<unsupported_error>(name(keyword), " is not enforced", when.empty() ? "" : " ", when);
    }
    void require(bool holds, const json& value, std::string_view needed) const {
        if (!holds) fail<value_error>(name(value), " must be ", needed);
    }

    /// Refuses a schema with a keyword that would be ignored, or whose value has the wrong type.
    void check(const json& schema) const {
        require(schema.is_object() || schema.is_boolean(), schema, "a schema: an object, true or false");
        if (!schema.is_object()) return;
        for (const auto& [key, value] : schema.get_ref<const json::object_t&>()) {
            if (is_among(" minLength maxLength minItems maxItems minProperties maxProperties ", key)) {
                const double number = value.is_number() ? value.get<double>() : -1;
                require(number >= 0 && number == std::floor(number), value, "a whole number that is not negative");
            } else if (is_among(" minimum maximum exclusiveMinimum exclusiveMaximum multipleOf ", key)) {
                const bool is_old_flag = value.is_boolean() && key.starts_with("exclusive");
                require(is_old_flag || (value.is_number() && std::isfinite(value.get<double>())), value, "a number");
            } else if (is_among(" $ref pattern format ", key)) {
                require(value.is_string(), value, "a string");
            } else if (is_among(" enum required allOf anyOf oneOf prefixItems ", key)) {
                require(value.is_array(), value, "an array");
            } else if (is_among(" properties patternProperties ", key)) {
                require(value.is_object(), value, "an object");
            } else if (key == "uniqueItems") {
                require(value.is_boolean(), value, "true or false");
            } else if (!is_among(" type const items additionalItems additionalProperties propertyNames ", key) &&
                       !is_note(key) && (key != "$id" || &schema != &root())) {
                lack(value);
            }
        }
    }

    /// What a `$ref` points to.
    [[nodiscard]] const json& target(const json& reference) const {
        const std::string& text = reference.get_ref<const std::string&>();
        if (text != "#" && !text.starts_with("#/")) lack(reference, "unless it is a pointer that starts with #/");
        const json* at = &root();
        for (std::size_t from = 1; from < text.size();) {
            const std::size_t end = std::min(text.find('/', from + 1), text.size());
            at = child(*at, unescaped(std::string_view(text).substr(from + 1, end - from - 1)));
            if (at == nullptr) fail<value_error>(name(reference), " is ", printable(text), ", but nothing is there");
            from = end;
        }
        return *at;
    }

private:
    struct place {
        std::size_t offset;
        const json* parent;
        std::string key;
    };

    /// The keywords that say nothing of which values are valid.
    static bool is_note(std::string_view key) {
        return key.starts_with("x-") ||
               is_among(
                   " $schema $comment $defs definitions $anchor title description default examples example deprecated"
                   " readOnly writeOnly discriminator nullable contentMediaType contentEncoding contentSchema"
                   " markdownDescription enumNames propertyOrdering externalDocs ",
                   key);
    }

    static json_field parsed(std::string_view text) {
        try {
            return parse_json(text, "the JSON schema");
        } catch (const file_error& problem) {
            fail<value_error>(problem.what());
        }
    }

    static const json* child(const json& parent, const std::string& key) {
        if (!parent.is_array()) return member_of(parent, key);
        std::size_t index = 0;
        const auto read = std::from_chars(key.data(), key.data() + key.size(), index);
        const bool found = read.ec == std::errc{} && read.ptr == key.data() + key.size() && index < parent.size();
        return found ? &parent[index] : nullptr;
    }

    static std::string unescaped(std::string_view step) {
        std::string key;
        for (std::size_t i = 0; i < step.size(); ++i) {
            std::uint8_t code = 0;
            const char* const next = step.data() + i + 1;
            if (step[i] == '%' && i + 2 < step.size() && std::from_chars(next, next + 2, code, 16).ptr == next + 2) {
                key += static_cast<char>(code);
                i += 2;
            } else if (step[i] == '~' && i + 1 < step.size()) {
                key += step[++i] == '1' ? '/' : '~';
            } else {
                key += step[i];
            }
        }
        return key;
    }

    /// The tree sorts its keys, but properties are written in the schema's order. So the text, which is known to be
    /// valid, is read once more beside it.
    void locate(std::string_view text) {
        struct level {
            const json* parent;  // null under a key that a later one of the same name has replaced
            std::size_t index;
        };
        std::vector<level> open;
        const json* next = &root();
        places_[next] = {0, nullptr, ""};
        const auto visit = [&](const std::string& key, std::size_t at) {
            const json* parent = open.back().parent;
            next = parent != nullptr ? child(*parent, key) : nullptr;
            if (next != nullptr) places_[next] = {at + 1, parent, key};
        };
        std::string_view last_string;
        for (std::size_t i = 0; i < text.size(); ++i) {
            const char c = text[i];
            if (c == '"') {
                const std::size_t first = i++;
                for (; text[i] != '"'; ++i)
                    if (text[i] == '\\') ++i;
                last_string = text.substr(first, i + 1 - first);
            } else if (c == ':') {
                visit(json::parse(last_string.begin(), last_string.end()).get<std::string>(), i);
            } else if (c == '{' || c == '[') {
                open.push_back({next, 0});
            } else if (c == '}' || c == ']') {
                open.pop_back();
            }
            if ((c == '[' || c == ',') && open.back().parent != nullptr && open.back().parent->is_array())
                visit(message(open.back().index++), i);
        }
    }

    json_field tree_, string_type_;
    std::map<const json*, place> places_;
};

}  // namespace weft::detail::grammar
