// What the command line said, and the commands that act on it.
#pragma once

#include <weft/llm/generate/generation_options.hpp>
#include <weft/quant/error_limits.hpp>

#include <cstddef>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {
class rank_group;
}  // namespace weft

namespace cli {

inline constexpr std::string_view default_model = "HuggingFaceTB/SmolLM2-135M-Instruct";

enum exit_code : int { success = 0, failed_comparison = 1, bad_input = 2, interrupted = 130 };

struct arguments {
    // Shared by the commands.
    std::string model{default_model};
    std::string weights, tokenizer, kv, activations = "int8", device = "cpu";
    std::size_t threads = 0, context = 0;
    bool json = false, preload = false;
    std::optional<std::size_t> expert_mebibytes;
    std::vector<std::string> adapters;  // each is ADAPTER[:SCALE]

    // Under mpirun. The last two are not from the command line: run_on_ranks sets them.
    std::size_t rank_timeout = 120;
    weft::rank_group* ranks = nullptr;
    std::function<void()> check_other_ranks = [] {};

    // run and chat
    std::optional<std::string> prompt, system;
    std::string prompt_file, prompts_file, messages_file, tools_file, tool_choice, chat_format;
    bool raw = false, no_thinking = false;
    std::optional<std::string> regex;
    std::string schema_file, grammar_file;
    std::string draft;  // a model, or "self"
    weft::generation_options generation;
    std::vector<std::string> logit_bias;  // each is TOKEN=BIAS
    std::size_t prompts_at_once = 16;

    // prompt, which shares the chat format and the messages
    bool prompt_as_text = false;

    // info, tokenize and logits; compare and convert share some
    bool list_tensors = false;
    std::string text_file, tokens, output, load_state, save_state;
    std::size_t chunk = 256;

    // embed and rerank
    std::optional<std::string> text_prompt, prompt_name;
    std::vector<std::string> pooling;
    std::optional<bool> normalize;
    std::string query, score;
    std::optional<std::size_t> label;
    std::size_t width = 0, top = std::numeric_limits<std::size_t>::max();

    // compare
    std::string against, reference_weights, reference_kv, reference_activations, report;
    weft::error_limits limits;
    std::size_t max_tokens = std::numeric_limits<std::size_t>::max(), compare_chunk = 64;

    // convert
    std::string format, embedding_weights, head_weights;
    std::vector<std::string> tensor_weights;
    bool dry_run = false, force = false;
    std::string calibration_text;
    bool no_kv_scales = false;
    std::size_t calibration_tokens = 8192, output_ranks = 1;

    // bench
    std::size_t prompt_tokens = 512, decode_tokens = 128, depth = 0, repetitions = 5, batch = 1;
};

/// Throws for bad input.
using command = exit_code (*)(const arguments& given);

command find_command(std::string_view name);

}  // namespace cli
