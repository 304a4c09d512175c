// Arithmetic, comparison and slices.
#pragma once

#include <weft/text/template/jinja/formatting.hpp>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft::detail::jinja {

inline bool contains(const value& whole, const value& part) {
    if (whole.is(kind::dict)) return find(whole, part) != nullptr;
    if (whole.is(kind::string)) {
        spend_search(chars_of(whole), chars_of(part));
        return chars_of(whole).find(chars_of(part)) != std::string_view::npos;
    }
    const value all = elements(whole);
    for (const value& item : all.data->items)
        if (equal(item, part)) return true;
    return false;
}

inline bool compare(std::string_view op, const value& a, const value& b) {
    if (op == "==") return equal(a, b);
    if (op == "!=") return !equal(a, b);
    if (op == "in") return contains(b, a);
    if (op == "not in") return !contains(b, a);
    return (op[0] == '<' ? less(a, b) : less(b, a)) || (op.size() == 2 && equal(a, b));
}

inline std::int64_t times(std::int64_t a, std::int64_t b) {
    std::int64_t product = 0;
    if (__builtin_mul_overflow(a, b, &product)) overflow();
    return product;
}

inline std::int64_t whole_arithmetic(std::string_view op, std::int64_t a, std::int64_t b) {
    std::int64_t result = 1;
    if (op == "*") return times(a, b);
    if (op == "+" || op == "-") {
        if (op == "+" ? __builtin_add_overflow(a, b, &result) : __builtin_sub_overflow(a, b, &result)) overflow();
        return result;
    }
    if (op == "**") {
        for (; b > 0; b /= 2) {
            if (b % 2 == 1) result = times(result, a);
            if (b > 1) a = times(a, a);
        }
        return result;
    }
    if (b == -1) return op == "%" ? 0 : times(a, -1);
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    return op == "%" ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
}

inline double real_arithmetic(std::string_view op, double a, double b) {
    if (op == "+") return a + b;
    if (op == "-") return a - b;
    if (op == "*") return a * b;
    if (op == "/") return a / b;
    if (op == "**") return std::pow(a, b);
    double rest = std::fmod(a, b);
    if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
    return op == "%" ? rest : std::round((a - rest) / b);
}

inline value concatenate(const value& a, const value& b) {
    if (a.is_array()) {
        if (a.type != b.type) mismatch(b, type_name(a));
        value both = sequence(a.data->items, a.type);
        for (const value& item : b.data->items) push(both, item);
        return both;
    }
    if (!b.is(kind::string)) mismatch(b, "a string");
    const bool safe = a.safe || b.safe;
    marked_text text;
    write(text, safe ? escape_html(a) : a);
    write(text, safe ? escape_html(b) : b);
    value both = string(std::move(text));
    both.safe = safe;
    return both;
}

inline value repeat(const value& v, std::int64_t copies) {
    if (v.is(kind::string)) {
        marked_text text;
        for (; copies > 0 && truth(v); --copies) text.append(text_of(v));
        return string(std::move(text));
    }
    value all = make(v.type);
    for (; copies > 0 && truth(v); --copies)
        for (const value& item : v.data->items) push(all, item);
    return all;
}

/// `op` is one of + - * / // % **
inline value arithmetic(std::string_view op, const value& a, const value& b) {
    const auto is_run = [](const value& v) { return v.is(kind::string) || v.is_array(); };
    if (op == "+" && is_run(a)) return concatenate(a, b);
    if (op == "*" && is_run(a)) return repeat(a, integer_of(b));
    if (op == "*" && is_run(b)) return repeat(b, integer_of(a));
    if (op == "%" && a.is(kind::string)) return format_with_percent(text_of(a), b);
    const double left = real_of(a);
    const double right = real_of(b);
    if (right == 0 && (op[0] == '/' || op == "%")) fail<fault>("it divides by zero");
    if (a.is_whole() && b.is_whole() && op != "/" && (op != "**" || b.integer >= 0))
        return integer(whole_arithmetic(op, a.integer, b.integer));
    return real(real_arithmetic(op, left, right));
}

/// v[start:stop:step], where each may be none.
inline value slice(const value& v, const value& start, const value& stop, const value& step) {
    if (!v.is(kind::string) && !v.is_array()) mismatch(v, "a string or a list");
    const std::int64_t stride =
        step.is(kind::none) ? 1 : std::clamp<std::int64_t>(integer_of(step), INT32_MIN, INT32_MAX);
    if (stride == 0) fail<fault>("a slice has a step of zero");
    if (v.is(kind::string) && stride == 1) return string(text_of(v).cut(between(v, start, stop)));
    const value all = elements(v);
    const std::int64_t size = std::ssize(all.data->items);
    const std::int64_t low = stride < 0 ? -1 : 0;
    const std::int64_t last = bound_of(stop, stride < 0 ? -1 : size, size, low);
    value part = make(all.type);
    for (auto at = bound_of(start, stride < 0 ? size - 1 : 0, size, low); stride < 0 ? at > last : at < last;
         at += stride)
        push(part, all.data->items[static_cast<std::size_t>(at)]);
    return v.is(kind::string) ? join(part.data->items, {}) : part;
}

}  // namespace weft::detail::jinja
