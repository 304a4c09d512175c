// JSON as a template's values, with its keys in their order and all its strings foreign.
#pragma once

#include <weft/text/template/jinja/value.hpp>

#include <nlohmann/json.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace weft::detail::jinja {

/// Takes the events of nlohmann's parser.
struct json_reader {
    values open, keys;
    value result;
    std::string problem;

    bool add(value item) {
        if (open.empty()) {
            result = std::move(item);
        } else if (open.back().is(kind::list)) {
            push(open.back(), std::move(item));
        } else {
            put(open.back(), keys.back(), std::move(item));
            keys.pop_back();
        }
        return true;
    }
    bool start(kind type) {
        open.push_back(make(type));
        if (open.size() > limits::template_nesting / 2)
            problem = message("it is nested deeper than the limit of ", limits::template_nesting / 2, " levels");
        return problem.empty();
    }
    bool end() {
        value whole = std::move(open.back());
        open.pop_back();
        return add(std::move(whole));
    }

    bool null() { return add(none()); }
    bool boolean(bool yes) { return add(jinja::boolean(yes)); }
    bool number_integer(std::int64_t number) { return add(integer(number)); }
    bool number_unsigned(std::uint64_t number) {
        return add(number > INT64_MAX ? real(static_cast<double>(number)) : count(number));
    }
    bool number_float(double number, const std::string& /*spelling*/) { return add(real(number)); }
    bool string(const std::string& text) { return add(jinja::string(text, origin::foreign)); }
    static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
    bool key(const std::string& text) {
        keys.push_back(jinja::string(text, origin::foreign));
        return true;
    }
    bool start_object(std::size_t /*size*/) { return start(kind::dict); }
    bool start_array(std::size_t /*size*/) { return start(kind::list); }
    bool end_object() { return end(); }
    bool end_array() { return end(); }
    bool parse_error(std::size_t position, const std::string& /*token*/, const std::exception& /*cause*/) {
        problem = message("it goes wrong at byte ", position);
        return false;
    }
};

/// Throws value_error, starting with `what`, unless `text` is JSON for a list or a mapping, as `wanted` says.
inline value read_json(std::string_view text, kind wanted, std::string_view what) {
    json_reader reader;
    if (nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &reader) && !reader.result.is(wanted))
        reader.problem = message("it is ", type_name(reader.result));
    if (!reader.problem.empty())
        fail<value_error>(what, " must be a JSON ", wanted == kind::list ? "array" : "object", ", but ",
                          reader.problem);
    return reader.result;
}

}  // namespace weft::detail::jinja
