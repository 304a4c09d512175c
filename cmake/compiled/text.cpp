// Part of weft::compiled: tokenizers, chat formats and generation, on one rank or several.
#include <weft/llm/definitions/generation.hpp>
#include <weft/llm/definitions/generator.hpp>
#include <weft/llm/definitions/lead.hpp>
#include <weft/llm/definitions/session.hpp>
#include <weft/text/definitions/chat_format.hpp>
#include <weft/text/definitions/open_tokenizer.hpp>
#include <weft/text/definitions/tokenizer.hpp>
