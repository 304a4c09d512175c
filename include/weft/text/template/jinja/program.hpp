// A Jinja template, run as transformers runs chat templates.
#pragma once

#include <weft/text/template/jinja/interpreter.hpp>
#include <weft/text/template/jinja/parser.hpp>

#include <cstddef>
#include <string_view>

namespace weft::detail::jinja {

/// About the size of a value as JSON.
inline std::size_t input_bytes(const value& v) {
    if (!v.data) return 4;
    std::size_t bytes = 4 + v.data->text.size();
    for (const value& key : v.data->keys) bytes += input_bytes(key);
    for (const value& item : v.data->items) bytes += input_bytes(item);
    return bytes;
}

/// Immutable, so threads may share it. Its errors call the template "it".
class program {
public:
    /// Throws unsupported_error.
    explicit program(std::string_view source) {
        if (source.size() > limits::template_bytes)
            fail<unsupported_error>("it has ", source.size(), " bytes, but the limit is ", limits::template_bytes);
        if (valid_utf8_size(source) != source.size()) fail<unsupported_error>("it is not valid UTF-8");
        std::size_t line = 1;
        try {
            root_ = parser(source, line).run();
        } catch (const error& problem) {
            fail<unsupported_error>("line ", line, ": ", problem.what());
        }
    }

    /// `variables` is a mapping. Throws raised, fault, or unsupported_error for a limit or for what weft lacks.
    [[nodiscard]] marked_text render(const value& variables, const prompt_date& today) const {
        const budget allowed(input_bytes(variables));
        std::size_t line = 1;
        try {
            return interpreter(today, line).run(root_, variables);
        } catch (const fault& problem) {
            fail<fault>("line ", line, ": ", problem.what());
        } catch (const unsupported_error& problem) {
            fail<unsupported_error>("line ", line, ": ", problem.what());
        }
    }

private:
    node root_;
};

}  // namespace weft::detail::jinja
