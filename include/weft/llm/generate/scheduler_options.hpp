// What a scheduler takes, and what it tells of its work.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/llm/runtime/any_model.hpp>

#include <cstddef>
#include <memory>
#include <optional>

namespace weft::inline WEFT_ISA {

/// What a scheduler keeps for its whole life.
struct scheduler_options {
    state_options state{};                     ///< each request's context and KV dtype, and its usual adapter
    std::shared_ptr<cpu_executor> executor{};  ///< may be shared with others; by default it makes its own
    std::size_t batch_size = 16;               ///< the most requests that run at once; the others wait in order
    /// The most tokens of prompts in a step in which some request decodes. Other steps take at least 256.
    std::size_t prompt_slice = 64;
    /// The bytes that all states may take, running or cached. With 0 it is half of what the process has left, and a
    /// request that runs alone may take more.
    std::size_t memory = 0;
    /// The most texts whose states are kept for later prompts.
    std::size_t cached_texts = 256;
    /// A quicker model with the same tokenizer, which guesses for a request that runs alone. It changes only the speed.
    std::optional<any_model> draft{};
};

/// A scheduler between two steps.
struct scheduler_counts {
    std::size_t running = 0;
    std::size_t waiting = 0;
    std::size_t cached_states = 0;
    std::size_t bytes = 0;        ///< of all states, with each shared page counted once
    std::size_t passes = 0;       ///< over the weights, so far
    std::size_t fed_tokens = 0;   ///< in those passes
    std::size_t suspensions = 0;  ///< how often a running request has had to give up its state and wait
};

}  // namespace weft::inline WEFT_ISA
