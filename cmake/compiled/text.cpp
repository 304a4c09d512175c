// Part of weft::compiled: tokenizers, chat formats and generation.
#include <weft/text/definitions/chat_format.hpp>
#include <weft/text/definitions/open_tokenizer.hpp>
#include <weft/text/definitions/tokenizer.hpp>
