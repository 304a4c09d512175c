// weft prompt: a conversation as the model reads it.
#pragma once

#include "../output.hpp"
#include "../tokenize.hpp"
#include "request.hpp"

#include <weft/text/chat_format.hpp>

namespace cli {

inline exit_code prompt(const arguments& given) {
    const weft::tokenizer words = open_tokenizer_alone(given);
    weft::chat_request request = read_request(read_text(given.messages_file), given);
    request.options.adapt_messages = false;
    const weft::chat_format format(words, chat_options(given, request.options));
    if (given.prompt_as_text)
        print(format.render(request.messages));
    else
        print_json(format.encode(request.messages));
    return success;
}

}  // namespace cli
