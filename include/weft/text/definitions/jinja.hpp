// Defines `render_template`.
#pragma once

#include <weft/text/template/jinja.hpp>
#include <weft/text/template/jinja/json_reader.hpp>
#include <weft/text/template/jinja/program.hpp>

#include <string>
#include <string_view>

namespace weft::detail {

WEFT_API std::string render_template(std::string_view source, std::string_view variables) {
    const jinja::value given = jinja::read_json(variables, jinja::kind::dict, "a template's variables");
    return std::string(jinja::program(source).render(given, prompt_date("")).view());
}

}  // namespace weft::detail
