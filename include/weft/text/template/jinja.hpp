// Runs a template for callers that need only its text, and should not compile the engine.
#pragma once

#include <weft/core/linkage.hpp>

#include <string>
#include <string_view>

namespace weft::detail {

/// `variables` is a JSON object. Throws an error that calls the template "it".
WEFT_API std::string render_template(std::string_view source, std::string_view variables);

}  // namespace weft::detail

#ifndef WEFT_COMPILED
#include <weft/text/definitions/jinja.hpp>
#endif
