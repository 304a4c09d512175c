// The families that weft runs.
#pragma once

#include <weft/models/bert.hpp>
#include <weft/models/gemma3.hpp>
#include <weft/models/gemma4.hpp>
#include <weft/models/glm4_moe_lite.hpp>
#include <weft/models/gpt_oss.hpp>
#include <weft/models/granite_moe.hpp>
#include <weft/models/lfm2.hpp>
#include <weft/models/llama.hpp>
#include <weft/models/ministral3.hpp>
#include <weft/models/nemotron_h.hpp>
#include <weft/models/phi3.hpp>
#include <weft/models/qwen3_5.hpp>
#include <weft/models/qwen3_moe.hpp>
#include <weft/models/rwkv.hpp>

namespace weft {

/// What `open_model`, `convert` and `cuda_accelerator` are compiled for, unless they are given another list.
/// The first that knows a file wins, so dense Qwen3 is LLaMA's.
using default_families = family_list<llama_family,          //
                                     rwkv_family,           //
                                     gemma3_family,         //
                                     granite_moe_family,    //
                                     bert_family,           //
                                     gemma4_family,         //
                                     glm4_moe_lite_family,  //
                                     gpt_oss_family,        //
                                     lfm2_family,           //
                                     ministral3_family,     //
                                     nemotron_h_family,     //
                                     phi3_family,           //
                                     qwen3_5_family,        //
                                     qwen3_moe_family>;

}  // namespace weft
