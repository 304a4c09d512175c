// Jinja's tests, as in `x is defined`.
#pragma once

#include <weft/text/template/jinja/members.hpp>

#include <string_view>

namespace weft::detail::jinja {

inline bool apply_test(std::string_view name, const value& v, const value& other) {
    if (name == "defined") return !v.is(kind::undefined);
    if (name == "undefined") return v.is(kind::undefined);
    if (name == "none") return v.is(kind::none);
    if (name == "string") return v.is(kind::string);
    if (name == "mapping") return v.is(kind::dict);
    if (name == "iterable") return is_iterable(v);
    if (name == "sequence") return is_iterable(v) && !v.is(kind::generator);
    if (name == "boolean") return v.is(kind::boolean);
    if (name == "true" || name == "false") return v.is(kind::boolean) && truth(v) == (name == "true");
    if (name == "number") return v.is_number();
    if (name == "integer") return v.is(kind::integer);
    if (name == "float") return v.is(kind::real);
    if (name == "callable") return v.is(kind::undefined) || v.type >= kind::loop;
    if (name == "escaped") return v.safe;
    if (name == "sameas")
        return v.type == other.type && (v.is_given() && v.data ? v.data == other.data : equal(v, other));
    if (name == "lower" || name == "upper") return string_is(to_string(v), name == "lower" ? "islower" : "isupper");
    if (name == "odd" || name == "even") return equal(arithmetic("%", v, integer(2)), integer(name == "odd" ? 1 : 0));
    if (name == "divisibleby") return !truth(arithmetic("%", v, other));
    if (is_among(name, " == != < <= > >= in ")) return compare(name, v, other);
    if (name == "eq" || name == "equalto") return equal(v, other);
    if (name == "ne") return !equal(v, other);
    if (name == "lt" || name == "lessthan") return less(v, other);
    if (name == "gt" || name == "greaterthan") return less(other, v);
    if (name == "le" || name == "ge") return compare(name == "le" ? "<=" : ">=", v, other);
    fail<unsupported_error>("it uses the test ", excerpt(name), ", which weft lacks");
}

}  // namespace weft::detail::jinja
