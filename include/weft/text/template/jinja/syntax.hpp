// The tree of a parsed template.
#pragma once

#include <weft/text/template/jinja/value.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail::jinja {

/// Beside each are its parts.
enum class op : std::uint8_t {
    constant,
    name,
    list,         // elements
    tuple,        // elements
    dict,         // keys and values in turn
    attribute,    // object
    subscript,    // object, key
    slice,        // object, start, stop, step
    call,         // function, arguments
    filter,       // value, arguments
    test,         // value, arguments
    keyword,      // value: an argument with a name, or a parameter with its default
    spread,       // value: *list or **mapping
    negation,     // value
    arithmetic,   // left, right
    concatenate,  // values
    compare,      // first value, then a keyword for each operator and its right side
    both,         // left, right
    either,       // left, right
    choice,       // condition, value, other value
    captured,     // block: its output as a string
    macro,        // block, parameters
    block,        // statements
    print,        // value
    branch,       // conditions and blocks in turn
    loop,         // target, sequence, condition, block, else block; named "recursive" if it is
    assign,       // target, value
    scoped,       // block, then targets and values in turn
    leave,        // break
    next,         // continue
};

struct node {
    op is = op::constant;
    std::size_t line = 0;
    std::string name{};
    value constant{};  // for a name, an attribute or a keyword: its name as a string
    std::vector<node> parts{};
    std::size_t depth = 0;

    void add(node part) {
        depth = std::max(depth, part.depth + 1);
        check_depth(depth, limits::template_calls);
        parts.push_back(std::move(part));
    }
};

}  // namespace weft::detail::jinja
