// Several schemas that one value must fit at once, which is what `$ref`, `allOf` and a branch of `anyOf` give.
#pragma once

#include <weft/text/grammar/json/document.hpp>
#include <weft/text/grammar/json/types.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace weft::detail::grammar {

inline unsigned json_type_of(const json& value) {
    if (!value.is_number()) return json_types::named(value.type_name());
    return value.get<double>() == std::floor(value.get<double>()) ? json_types::whole : json_types::fraction;
}

inline bool is_in(const json_list& list, const json* one) {
    return std::find(list.begin(), list.end(), one) != list.end();
}

class conjunction {
public:
    /// `work` counts the parts of all conjunctions, whose number can grow as a power of a schema's size.
    conjunction(const schema_document& document, const json_list& schemas, std::size_t& work)
        : document_(&document), work_(&work) {
        for (const json* schema : schemas) add(*schema);
    }

    /// Adds a schema, and all that it takes in.
    void add(const json& schema) {
        json_list pending{&schema};
        while (!pending.empty()) {
            const json* part = pending.back();
            pending.pop_back();
            spend(1 + parts_.size() + part->size());
            if (is_in(parts_, part)) continue;
            document_->check(*part);
            parts_.push_back(part);
            if (const json* list = member_of(*part, "allOf"))
                for (std::size_t i = list->size(); i-- > 0;) pending.push_back(&(*list)[i]);
            if (const json* reference = member_of(*part, "$ref")) pending.push_back(&document_->target(*reference));
        }
    }

    void spend(std::size_t steps) const {
        *work_ += steps;
        if (*work_ > 8 * most_nodes) fail_too_large();
    }

    [[nodiscard]] const json_list& parts() const { return parts_; }
    [[nodiscard]] conjunction of(const json_list& schemas) const { return {*document_, schemas, *work_}; }

    /// The values of a keyword, from each part that has it.
    [[nodiscard]] json_list all(const std::string& keyword) const {
        json_list found;
        for (const json* part : parts_)
            if (const json* value = member_of(*part, keyword)) found.push_back(value);
        return found;
    }

    [[nodiscard]] bool has_branches() const { return !all("anyOf").empty() || !all("oneOf").empty(); }

    [[nodiscard]] count at_least(const std::string& keyword) const {
        count least = 0;
        for (const json* value : all(keyword)) least = std::max(least, count_of(*value));
        return least;
    }
    [[nodiscard]] count at_most(const std::string& keyword) const {
        count most = unbounded;
        for (const json* value : all(keyword)) most = std::min(most, count_of(*value));
        return most;
    }

    [[nodiscard]] unsigned types() const {
        unsigned common = json_types::all;
        for (const json* part : parts_)
            if (part->is_boolean() && !part->get<bool>()) return 0;
        for (const json* type : all("type")) {
            unsigned listed = 0;
            document_->require(!type->is_null() && !type->is_object(), *type, "a type's name, or a list of them");
            for (const json& name : *type) {  // a lone value is a range of itself
                const unsigned bits = name.is_string() ? json_types::named(name.get_ref<const std::string&>()) : 0;
                document_->require(bits != 0, name,
                                   "null, boolean, integer, number, string, array or object, in quotes");
                listed |= bits;
            }
            common &= listed;
        }
        return common;
    }

    /// The values that `const`, `enum` and `type` leave, if either of the first two is there.
    [[nodiscard]] std::optional<json_list> values() const {
        std::optional<json_list> common;
        const unsigned allowed = types();
        const auto keep = [&](json_list listed) {
            spend(listed.size());
            std::erase_if(listed, [&](const json* value) {
                return (json_type_of(*value) & allowed) == 0 || (common && !has_equal(*common, *value));
            });
            common = std::move(listed);
        };
        for (const json* value : all("const")) keep({value});
        for (const json* list : all("enum")) {
            json_list listed;
            for (const json& value : *list) listed.push_back(&value);
            keep(std::move(listed));
        }
        return common;
    }

    [[nodiscard]] std::vector<std::string> required() const {
        std::vector<std::string> names;
        for (const json* list : all("required")) {
            spend(list->size());
            for (const json& name : *list) {
                document_->require(name.is_string(), name, "a string");
                names.push_back(name.get<std::string>());
            }
        }
        // Pydantic cannot read a tagged union without its tag, though a tag with a default is not listed as required.
        for (const json* union_of : all("discriminator"))
            if (const json* tag = member_of(*union_of, "propertyName"); tag != nullptr && tag->is_string())
                names.push_back(tag->get<std::string>());
        return names;
    }

    /// The schemas of the property of that name, or of one that no part names.
    [[nodiscard]] json_list property(const std::string* name) const {
        json_list found;
        for (const json* part : parts_) {
            const json* listed = member_of(*part, "properties");
            const json* own = listed != nullptr && name != nullptr ? member_of(*listed, *name) : nullptr;
            if (own == nullptr && member_of(*part, "patternProperties") == nullptr)
                own = member_of(*part, "additionalProperties");
            if (own != nullptr) found.push_back(own);
        }
        return found;
    }

    /// Whether no value that is written for this can fit `other`. False if that is not plain to see.
    [[nodiscard]] bool excludes(const conjunction& other) const {
        if (differs_from(other)) return true;
        if ((types() & other.types()) != json_types::object) return false;
        for (const std::string& name : required())
            if (of(property(&name)).differs_from(of(other.property(&name)))) return true;
        for (const std::string& name : other.required())
            if (of(property(&name)).types() == 0) return true;
        return false;
    }

private:
    static count count_of(const json& value) { return static_cast<count>(std::min(value.get<double>(), 0x1p53)); }

    [[nodiscard]] bool has_equal(const json_list& list, const json& value) const {
        spend(list.size());
        return std::any_of(list.begin(), list.end(), [&](const json* one) { return *one == value; });
    }

    [[nodiscard]] unsigned types_of_values() const {
        const std::optional<json_list> listed = values();
        if (!listed) return types();
        unsigned found = 0;
        for (const json* value : *listed) found |= json_type_of(*value);
        return found;
    }

    [[nodiscard]] bool differs_from(const conjunction& other) const {
        if ((types_of_values() & other.types_of_values()) == 0) return true;
        const std::optional<json_list> mine = values();
        const std::optional<json_list> theirs = other.values();
        return mine && theirs &&
               std::none_of(mine->begin(), mine->end(), [&](const json* one) { return has_equal(*theirs, *one); });
    }

    const schema_document* document_;
    std::size_t* work_;
    json_list parts_;
};

}  // namespace weft::detail::grammar
