// All of weft for the CPU: <weft/weft.hpp>, and model files, text, generation and sessions. Link weft::llm.
#pragma once

#include <weft/llm/convert.hpp>
#include <weft/llm/generator.hpp>
#include <weft/llm/lead.hpp>
#include <weft/llm/open_model.hpp>
#include <weft/llm/open_on_device.hpp>
#include <weft/llm/session.hpp>
#include <weft/llm/state_file.hpp>
#include <weft/weft.hpp>
