// Results as JSON or as fields, and the inputs that no output may replace.
#pragma once

#include "terminal/interrupt.hpp"
#include "terminal/terminal.hpp"

#include <weft/io/files/input_set.hpp>
#include <weft/io/files/output_file.hpp>

#include <nlohmann/json.hpp>

#include <string>

namespace cli {

using json = nlohmann::ordered_json;

/// One line. A path need not be UTF-8, as JSON must.
inline std::string to_text(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

inline void print_json(const json& value) { print(to_text(value), '\n'); }

inline void print_field(std::string_view name, const json& value) {
    const std::string padded = message(name, std::string(name.size() < 26 ? 26 - name.size() : 1, ' '));
    if (name.find("bytes") != name.npos)
        print(padded, value.dump(), " (", decimal(value.get<double>() / (1 << 20)), " MiB)\n");
    else
        print(padded, value.is_string() ? value.get<std::string>() : to_text(value), '\n');
}

/// Adds a file of text or ids, where "-" is whatever file stdin comes from.
inline void add_text_input(weft::detail::input_set& inputs, const std::string& path) {
    inputs.add(path == "-" ? "/dev/stdin" : path);
}

}  // namespace cli
