// weft prompt: a conversation as the model reads it.
#pragma once

#include "input.hpp"
#include "output.hpp"
#include "tokenize.hpp"

#include <weft/text/chat_format.hpp>

namespace cli {

inline exit_code prompt(const arguments& given) {
    const weft::tokenizer words = open_tokenizer_alone(given);
    weft::chat_request request;
    try {
        request = weft::read_chat_request(read_text(given.messages_file));
    } catch (const weft::value_error& problem) {
        fail<weft::value_error>(given.messages_file == "-" ? "stdin" : given.messages_file, ": ", problem.what());
    }
    request.options.format = given.chat_format;
    request.options.adapt_messages = false;
    if (given.no_thinking) request.options.thinking = false;
    const weft::chat_format format(words, request.options);
    if (given.prompt_as_text)
        print(format.render(request.messages));
    else
        print_json(format.encode(request.messages));
    return success;
}

}  // namespace cli
