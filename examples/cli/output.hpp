// Results as JSON or as fields, and the checks on a file that is to be written.
#pragma once

#include "interrupt.hpp"
#include "terminal.hpp"

#include <weft/core/system.hpp>

#include <nlohmann/json.hpp>

#include <filesystem>
#include <initializer_list>
#include <string>

namespace cli {

using json = nlohmann::ordered_json;

/// One line. A path need not be UTF-8, as JSON must.
inline void print_json(const json& value) { print(value.dump(-1, ' ', false, json::error_handler_t::replace), '\n'); }

inline void print_field(std::string_view name, const json& value) {
    const std::string padded = message(name, std::string(name.size() < 26 ? 26 - name.size() : 1, ' '));
    if (name.find("bytes") != name.npos)
        print(padded, value.dump(), " (", decimal(value.get<double>() / (1 << 20)), " MiB)\n");
    else
        print(padded, value.is_string() ? value.get<std::string>() : value.dump(), '\n');
}

/// Throws, before the long part of a command, if `path` is one of its inputs or cannot be created.
inline void check_output(const std::string& path, std::initializer_list<std::string> inputs) {
    namespace fs = std::filesystem;
    std::error_code absent;
    if (fs::is_other(path, absent)) return;  // opening a pipe to try it would end its reader
    for (const std::string& input : inputs)
        if (fs::equivalent(input, path, absent))
            fail<weft::value_error>(path, ": is an input; give the output another name");
    const interruptible ctrl_c;  // so that the trial leaves no file
    const weft::detail::output_file discarded(path);
    ctrl_c.throw_if_stopped();
}

}  // namespace cli
