// The families that weft runs.
#pragma once

#include <weft/models/bert.hpp>
#include <weft/models/gemma3.hpp>
#include <weft/models/granite_moe.hpp>
#include <weft/models/llama.hpp>
#include <weft/models/rwkv.hpp>

namespace weft {

/// What `open_model`, `convert` and `cuda_accelerator` are compiled for, unless they are given another list.
using default_families = family_list<llama_family,        //
                                     rwkv_family,         //
                                     gemma3_family,       //
                                     granite_moe_family,  //
                                     bert_family>;

}  // namespace weft
