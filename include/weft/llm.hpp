// All of weft for the CPU: <weft/weft.hpp>, and model files, text, generation and sessions. Link weft::llm, or
// weft::compiled, with which the reader of one format, such as read_json, needs its own header.
#pragma once

#include <weft/io/read_tensors.hpp>
#include <weft/llm/convert.hpp>
#include <weft/llm/embed/embedder.hpp>
#include <weft/llm/embed/reranker.hpp>
#include <weft/llm/generate/generator.hpp>
#include <weft/llm/generate/scheduler.hpp>
#include <weft/llm/generate/session.hpp>
#include <weft/llm/runtime/adapters/open_adapter.hpp>
#include <weft/llm/runtime/open_model.hpp>
#include <weft/llm/runtime/open_on_device.hpp>
#include <weft/llm/runtime/ranks/lead.hpp>
#include <weft/llm/runtime/states/state_file.hpp>
#include <weft/text/reply_parser.hpp>
#include <weft/text/sampler.hpp>
#include <weft/text/stop_filter.hpp>
#include <weft/weft.hpp>
