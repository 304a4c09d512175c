// Part of weft::compiled: tokenizers, chat formats, constraints, generation and embedding, on one rank or several.
#include <weft/llm/embed/definitions/embedder.hpp>
#include <weft/llm/embed/definitions/reranker.hpp>
#include <weft/llm/generate/definitions/generation.hpp>
#include <weft/llm/generate/definitions/generator.hpp>
#include <weft/llm/generate/definitions/scheduler.hpp>
#include <weft/llm/generate/definitions/session.hpp>
#include <weft/llm/runtime/ranks/definitions/lead.hpp>
#include <weft/text/definitions/chat_format.hpp>
#include <weft/text/definitions/jinja.hpp>
#include <weft/text/definitions/open_tokenizer.hpp>
#include <weft/text/definitions/reply_parser.hpp>
#include <weft/text/definitions/tokenizer.hpp>
#include <weft/text/grammar/definitions/constraint.hpp>
