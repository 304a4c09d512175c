// Turns a JSON schema into a grammar. Every text of the grammar is valid, but not every valid text is in the grammar.
#pragma once

#include <weft/io/file_format.hpp>
#include <weft/text/grammar/automaton.hpp>
#include <weft/text/grammar/json/notation.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <deque>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::grammar {

class schema_reader {
public:
    schema_reader(builder& out, std::string_view text, notation style = {})
        : out_(out),
          document_(text),
          scalars_(out, document_),
          writer_(out, scalars_, std::move(style)),
          space_(writer_.is_quoted() ? builder::empty : out.shared(read_regex(out, R"(( |\n[ \t]{0,20})?)"))),
          comma_(out.in_turn({out.character(','), space_})),
          colon_(read_regex(out, writer_.is_quoted() ? ":" : ": ?")) {}

    expr read() {
        const expr root = value({&document_.root()}, {writer_.style.is_arguments ? where::arguments : where::inner});
        for (; !pending_.empty(); pending_.pop_front()) out_.define(pending_.front().rule, body(pending_.front()));
        return root;
    }

private:
    using where = value_place::kind;

    struct task {
        conjunction schema;
        json_list chosen;  // the anyOf and oneOf of which `schema` has a branch already
        value_place place;
        expr rule;
    };

    expr value(const json_list& schemas, value_place place = {}) {
        return rule_for({document_, schemas, work_}, {}, place);
    }

    /// One rule for each conjunction, which is what lets a schema refer to itself.
    expr rule_for(conjunction schema, json_list chosen, value_place place) {
        state_numbers::key parts;
        for (const json* part : schema.parts())
            if (part->size() != 1 || member_of(*part, "$ref") == nullptr) parts.push_back(2 * document_.offset(*part));
        for (const json* list : chosen) parts.push_back(2 * document_.offset(*list) + 1);
        std::sort(parts.begin(), parts.end());
        parts.push_back(place.rivals << 8 | static_cast<unsigned>(place.is));
        const std::uint32_t number = conjunctions_(parts);
        if (number == rules_.size()) {
            schema.spend(64);
            rules_.push_back(out_.declare());
            pending_.push_back({std::move(schema), std::move(chosen), place, rules_.back()});
        }
        return rules_[number];
    }

    expr body(const task& job) {
        const conjunction& schema = job.schema;
        for (const json* list : schema.all("oneOf"))
            if (!is_in(job.chosen, list)) return branches(job, *list, true);
        for (const json* list : schema.all("anyOf"))
            if (!is_in(job.chosen, list)) return branches(job, *list, false);
        const bool is_arguments = job.place.is == where::arguments;
        for (const char* keyword : {"enum", "const"})
            if (const json_list found = schema.all(keyword); is_arguments && !found.empty())
                document_.lack(*found[0], "for the whole of a call's arguments");
        if (const std::optional<json_list> listed = schema.values()) return literals(schema, *listed, job.place);
        const unsigned types = schema.types() & (is_arguments ? json_types::object : json_types::all);
        const auto has = [&](unsigned type) { return (types & type) != 0; };
        std::vector<expr> ways;
        if (has(json_types::null)) ways.push_back(writer_.constant("null", "None"));
        if (has(json_types::boolean))
            ways.push_back(out_.either({writer_.constant("true", "True"), writer_.constant("false", "False")}));
        if (has(json_types::whole)) ways.push_back(scalars_.number(schema, !has(json_types::fraction)));
        if (has(json_types::string)) ways.push_back(writer_.string(schema, job.place));
        if (has(json_types::array)) ways.push_back(array(schema));
        if (has(json_types::object)) ways.push_back(object(schema, is_arguments && writer_.style.spread));
        return out_.either(std::move(ways));
    }

    expr branches(const task& job, const json& list, bool exclusive) {
        json_list chosen = job.chosen;
        chosen.push_back(&list);
        std::vector<conjunction> options;
        std::vector<expr> ways;
        for (const json& branch : list) {
            conjunction option = job.schema;
            option.add(branch);
            ways.push_back(rule_for(option, chosen, job.place));
            if (!exclusive) continue;
            for (const conjunction& earlier : options) {
                option.spend(option.parts().size() + earlier.parts().size());
                if (!option.excludes(earlier) && !earlier.excludes(option))
                    document_.lack(list,
                                   "unless its branches differ in type, in value, or in a required property; anyOf is");
            }
            options.push_back(std::move(option));
        }
        return out_.either(std::move(ways));
    }

    /// The values of an enum that also fit the keywords beside it.
    expr literals(const conjunction& schema, const json_list& listed, value_place place = {}) {
        const auto first_of = [&](std::initializer_list<const char*> keywords) -> const json* {
            for (const char* keyword : keywords)
                if (const json_list found = schema.all(keyword); !found.empty()) return found[0];
            return nullptr;
        };
        const auto matcher = [&](expr shape) {
            const auto code = std::make_shared<const program>(out_, shape);
            schema.spend(code->size());
            return automaton(code);
        };
        std::optional<automaton> strings, numbers;
        if (first_of({"pattern", "format", "minLength", "maxLength"}) != nullptr)
            strings = matcher(scalars_.string(schema));
        if (first_of({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}) != nullptr)
            numbers = matcher(scalars_.number(schema, false));
        const json* inner =
            first_of({"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "properties", "required",
                      "additionalProperties", "patternProperties", "propertyNames", "minProperties", "maxProperties"});
        std::vector<expr> ways;
        for (const json* one : listed) {
            if (one->is_structured() && inner != nullptr)
                document_.lack(*inner, "beside an enum or a const of arrays or objects");
            document_.require(!one->is_number() || std::isfinite(one->get<double>()), *one, "finite");
            const std::string text = one->dump();
            schema.spend(text.size());
            if (one->is_string() && strings && !strings->matches(text)) continue;
            if (one->is_number() && numbers && !numbers->matches(text)) continue;
            const std::optional<std::string> spelled = writer_.spelling(*one, place);
            if (!spelled) document_.lack(*one, "in this format of calls, which would read it as something else");
            ways.push_back(out_.text(*spelled));
        }
        return out_.either(std::move(ways));
    }

    expr enclosed(char32_t opening, expr members, bool may_be_empty, char32_t closing) {
        const expr inside = out_.in_turn({members, space_});
        return out_.in_turn(
            {out_.character(opening), space_, may_be_empty ? out_.optional(inside) : inside, out_.character(closing)});
    }

    /// Items from a short enum, none of them twice. A state has a bit for each value that is used up.
    expr distinct_items(const conjunction& schema, const json& keyword, count least, count most) {
        constexpr std::size_t most_values = 12;
        const auto refuse = [&] {
            document_.lack(keyword, message("unless the items are an enum of up to ", most_values));
        };
        const json_list items = schema.all("items");
        for (const json* one : items)
            if (one->is_array()) refuse();
        const conjunction item = schema.of(items);
        const std::optional<json_list> listed = item.values();
        if (!listed || listed->size() > most_values || item.has_branches() || !schema.all("prefixItems").empty())
            refuse();
        std::vector<std::array<expr, 2>> texts;  // as the first item, and as a later one
        for (auto one = listed->begin(); one != listed->end(); ++one) {
            if (std::any_of(listed->begin(), one, [&](const json* earlier) { return *earlier == **one; })) continue;
            const expr text = literals(item, {*one});
            texts.push_back({text, out_.shared(out_.in_turn({comma_, text}))});
        }
        std::vector<edge> edges;
        const std::uint32_t states = 1U << texts.size();
        for (std::uint32_t used = 0; used < states; ++used) {
            const auto size = static_cast<count>(std::popcount(used));
            if (size > 0 && size >= least) edges.push_back({used, builder::empty, edge::out});
            for (std::size_t i = 0; i < texts.size() && size < most; ++i)
                if ((used >> i & 1) == 0) edges.push_back({used, texts[i][size == 0 ? 0 : 1], used | 1U << i});
        }
        return enclosed('[', out_.network(std::move(edges), states), least == 0, ']');
    }

    expr array(const conjunction& schema) {
        const count least = schema.at_least("minItems");
        const count most = schema.at_most("maxItems");
        if (least > most) return builder::never;
        for (const json* unique : schema.all("uniqueItems"))
            if (unique->get<bool>() && most > 1) return distinct_items(schema, *unique, least, most);
        // Before 2020, a list in `items` was the prefix, and `additionalItems` the rest.
        const auto prefix_of = [](const json& part) {
            const json* items = member_of(part, "items");
            return items != nullptr && items->is_array() ? items : member_of(part, "prefixItems");
        };
        const auto item = [&](std::size_t index) {
            json_list schemas;
            for (const json* part : schema.parts()) {
                const json* prefix = prefix_of(*part);
                const json* rest = member_of(*part, "items");
                if (rest != nullptr && rest == prefix) rest = member_of(*part, "additionalItems");
                if (prefix != nullptr && index < prefix->size()) rest = &(*prefix)[index];
                if (rest != nullptr) schemas.push_back(rest);
            }
            return out_.in_turn({index == 0 ? builder::empty : comma_, value(schemas)});
        };
        std::size_t distinct = 1;  // the items that are not like the rest, if only in having no comma
        for (const json* part : schema.parts())
            if (const json* prefix = prefix_of(*part)) distinct = std::max(distinct, prefix->size());
        std::vector<edge> edges;
        std::uint32_t size = 0;
        for (; size < std::min<count>(distinct, most); ++size) {
            edges.push_back({size, item(size), size + 1});
            if (size > 0 && size >= least) edges.push_back({size, builder::empty, edge::out});
        }
        if (size > 0) {
            const count more = most == unbounded ? most : most - size;
            edges.push_back({size, out_.repeated(item(size), least - std::min<count>(least, size), more), edge::out});
        }
        return enclosed('[', out_.network(std::move(edges), size + 1), least == 0, ']');
    }

    /// The properties in the order that the schema lists them, and then any others that it requires.
    std::vector<std::string> names_of(const conjunction& schema) {
        std::vector<std::string> names;
        std::set<std::string> seen;
        for (const json* listed : schema.all("properties")) {
            std::map<std::size_t, const std::string*> in_order;
            for (const auto& [name, one] : listed->get_ref<const json::object_t&>())
                in_order[document_.offset(one)] = &name;
            for (const auto& entry : in_order)
                if (seen.insert(*entry.second).second) names.push_back(*entry.second);
        }
        for (const std::string& name : schema.required())
            if (seen.insert(name).second) names.push_back(name);
        for (const std::string& name : names) schema.spend(1 + name.size());
        const auto precedes = [](const std::string& a, const std::string& b) { return lower_case(a) < lower_case(b); };
        if (writer_.is_quoted()) std::stable_sort(names.begin(), names.end(), precedes);
        return names;
    }

    /// Here and below, `spread` says that the object is a call's arguments with no braces.
    [[nodiscard]] value_place key_place(bool spread) const {
        return {spread || writer_.is_quoted() ? where::bare_key : where::inner};
    }

    /// `name` is null for a key that the schema does not name.
    expr member(expr key, const std::string* name, const json_list& schemas, bool spread) {
        const notation& style = writer_.style;
        if (!spread) return out_.in_turn({key, colon_, value(schemas)});
        value_place place;
        if (style.types_of)
            place = {where::bare_value,
                     (name != nullptr ? style.types_of(*name) : json_types::all) & ~json_types::string};
        return out_.in_turn(
            {style.spread->before_key, key, style.spread->after_key, value(schemas, place), style.spread->after_value});
    }

    expr named_member(const conjunction& schema, const std::string& name, bool spread) {
        const std::optional<std::string> key = writer_.spelling_of_text(name, key_place(spread));
        if (!key) fail<unsupported_error>("this format of calls cannot write the property ", excerpt(name));
        return out_.shared(member(out_.text(*key), &name, schema.property(&name), spread));
    }

    /// A property that the schema does not name. Where it lists properties, there is none unless it asks for them.
    expr other_member(const conjunction& schema, const std::vector<std::string>& names, bool spread) {
        json_list values = schema.property(nullptr);
        const json_list by_pattern = schema.all("patternProperties");
        json_list keys = schema.all("propertyNames");
        if (!names.empty() && !keys.empty()) document_.lack(*keys[0], "beside named properties");
        std::vector<expr> patterns;
        for (const json* listed : by_pattern) {
            if (!names.empty() || listed->size() != 1)
                document_.lack(*listed, "beside other patterns or named properties");
            scalars_.add_pattern(patterns, listed->begin().key(), listed->front());
            values.push_back(&listed->front());
        }
        if ((values.empty() && !schema.all("properties").empty()) || schema.of(values).types() == 0)
            return builder::never;
        if (!names.empty()) patterns.push_back(scalars_.strings.other_than(names));
        if (patterns.empty()) {
            keys.push_back(&document_.string_type());
            return member(value(keys, key_place(spread)), nullptr, values, spread);
        }
        const conjunction key = schema.of(keys);
        if (key.values() || key.has_branches() || (key.types() & json_types::string) == 0)
            document_.lack(*keys[0], "beside patternProperties, but for a length, a format or a pattern");
        return member(writer_.string(key, key_place(spread), patterns), nullptr, values, spread);
    }

    expr object(const conjunction& schema, bool spread) {
        const std::vector<std::string> names = names_of(schema);
        std::set<std::string> required;
        for (const std::string& name : schema.required()) required.insert(name);
        const count least = schema.at_least("minProperties");
        const count most = schema.at_most("maxProperties");
        if (least > most) return builder::never;
        const expr other = other_member(schema, names, spread);
        // A name may come twice among the others, so only one of them surely counts.
        if (other != builder::never && least > names.size() + 1)
            document_.lack(*schema.all("minProperties")[0],
                           "where it needs two properties that the schema does not name");
        std::vector<expr> members;
        members.reserve(names.size());
        for (const std::string& name : names) members.push_back(named_member(schema, name, spread));
        const expr comma = spread ? writer_.style.spread->between : comma_;

        // A state is how many names are settled, and how many members were written, as far as that matters.
        const bool is_capped = most != unbounded && (most < names.size() || other != builder::never);
        const count counted = is_capped ? most : std::max<count>(least, 1);
        state_numbers states;
        states({0, 0});
        std::vector<edge> edges;
        for (std::uint32_t from = 0; from < states.size(); ++from) {
            schema.spend(16);
            const std::size_t index = states[from][0];
            const count size = states[from][1];
            const auto next = [&](expr one) { return size == 0 ? one : out_.in_turn({comma, one}); };
            if (index < names.size()) {
                if (size < most || !is_capped)
                    edges.push_back({from, next(members[index]), states({index + 1, std::min(size + 1, counted)})});
                if (!required.contains(names[index]))
                    edges.push_back({from, builder::empty, states({index + 1, size})});
                continue;
            }
            if (size > 0 && size >= least) edges.push_back({from, builder::empty, edge::out});
            if (other == builder::never || size + 1 < least || size >= most) continue;
            const expr more = out_.repeated(out_.in_turn({comma, other}), 0, is_capped ? most - size - 1 : unbounded);
            edges.push_back({from, out_.in_turn({next(other), more}), edge::out});
        }
        const expr all = out_.network(std::move(edges), states.size());
        const bool may_be_empty = least == 0 && required.empty();
        if (spread) return may_be_empty ? out_.optional(all) : all;
        return enclosed('{', all, may_be_empty, '}');
    }

    builder& out_;
    schema_document document_;
    schema_scalars scalars_;
    notation_writer writer_;
    expr space_, comma_, colon_;
    state_numbers conjunctions_;
    std::vector<expr> rules_;
    std::deque<task> pending_;
    std::size_t work_ = 0;
};

inline expr read_schema(builder& out, std::string_view text) { return schema_reader(out, text).read(); }

}  // namespace weft::detail::grammar
