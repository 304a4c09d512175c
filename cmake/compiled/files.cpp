// Part of weft::compiled: reading and writing model files, adapters and state files.
#include <weft/io/definitions/read_tensors.hpp>
#include <weft/llm/convert/definitions/convert.hpp>
#include <weft/llm/runtime/adapters/definitions/open_adapter.hpp>
#include <weft/llm/runtime/definitions/opening.hpp>
#include <weft/llm/runtime/loading/definitions/load.hpp>
#include <weft/llm/runtime/loading/definitions/load_parameters.hpp>
#include <weft/llm/runtime/states/definitions/session_file.hpp>
#include <weft/llm/runtime/states/definitions/state_file.hpp>
