// weft tokenize: a text's ids.
#pragma once

#include "hub.hpp"
#include "input.hpp"
#include "model.hpp"
#include "output.hpp"

#include <weft/io/files/paths.hpp>
#include <weft/text/open_tokenizer.hpp>

namespace cli {

/// Reads no weights.
inline weft::tokenizer open_tokenizer_alone(const arguments& given) {
    refuse_adapters(given);
    fs::path source =
        given.tokenizer.empty() ? resolve_model(given.model, needs::tokenizer) : fs::path(given.tokenizer);
    if (!weft::detail::is_folder(source)) {  // weights that carry no vocabulary have it beside them
        const weft::detail::file_format format = weft::detail::detect_format(source);
        const fs::path folder = weft::detail::folder_of(source);
        if (format != weft::detail::file_format::json && format != weft::detail::file_format::unknown &&
            !weft::detail::has_tokenizer(source) && weft::detail::has_tokenizer(folder))
            source = folder;
    }
    return weft::open_tokenizer(source);
}

inline exit_code tokenize(const arguments& given) {
    print_json(open_tokenizer_alone(given).encode(read_text(given.text_file)));
    return success;
}

}  // namespace cli
