// The kinds of JSON value.
#pragma once

#include <string_view>

namespace weft::detail::grammar {

/// As bits.
struct json_types {
    static constexpr unsigned null = 1, boolean = 2, whole = 4, fraction = 8, string = 16, array = 32, object = 64;
    static constexpr unsigned number = whole | fraction, all = 127;

    static unsigned named(std::string_view name) {
        if (name == "null") return null;
        if (name == "boolean") return boolean;
        if (name == "integer") return whole;
        if (name == "number") return number;
        if (name == "string") return string;
        if (name == "array") return array;
        return name == "object" ? object : 0;
    }

    /// The kind of a value, other than a string, that starts so in JSON or in Python. 0 if there is none.
    static unsigned starting_with(char first) {
        if (first == 'n' || first == 'N') return null;
        if (first == 't' || first == 'T' || first == 'f' || first == 'F') return boolean;
        if (first == '-' || (first >= '0' && first <= '9')) return number;
        return first == '[' ? array : first == '{' ? object : 0;
    }
};

}  // namespace weft::detail::grammar
