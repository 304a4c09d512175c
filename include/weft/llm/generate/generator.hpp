// Generates with no conversation to keep: one plain prompt as a stream, or many prompts in batches.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/llm/generate/generation.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/text/chat_format.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::inline WEFT_ISA {

/// What a generator keeps for its whole life.
struct generator_options {
    state_options state{};                     ///< for each prompt's state
    std::shared_ptr<cpu_executor> executor{};  ///< may be shared with others; by default it makes its own
    std::size_t batch_size = 16;               ///< the most prompts that share a pass over the weights
    std::optional<any_model> draft{};          ///< as `scheduler_options::draft`
};

/// Keeps its state from one prompt to the next, and feeds only the part that differs. For one thread at a time. One
/// that was moved from may only be assigned to or destroyed.
class generator {
public:
    /// Called with a prompt's index when its text ends, which is in no fixed order.
    using report_function = std::function<void(std::size_t index, const generation_result& result)>;

    /// Shares ownership of the model. Throws what `model.tokenizer()` does, and value_error for a `batch_size` of 0.
    WEFT_API explicit generator(const any_model& model, const generator_options& options = {});
    WEFT_API generator(generator&&) noexcept;
    WEFT_API generator& operator=(generator&&) noexcept;
    WEFT_API ~generator();

    /// The text that follows `prompt`. A new start token ends it too, since that opens another document.
    /// Throws context_error if the prompt does not fit, and value_error if it is empty or an option is out of range.
    [[nodiscard]] WEFT_API generation generate(std::span<const token> prompt, const generation_options& options = {});

    /// The same for text, which gets the start token that the model expects, and never becomes a control token.
    [[nodiscard]] WEFT_API generation generate(std::string_view prompt, const generation_options& options = {});

    /// Gives each prompt the text that `generate` would, in batches. Throws as that does, before any work.
    WEFT_API void generate_all(std::span<const std::string> prompts, const generation_options& options,
                               const report_function& report) const;

    /// Gives each conversation the reply that a session would, in batches. Throws as that does, before any work.
    WEFT_API void reply_all(const chat_format& format, std::span<const std::vector<chat_message>> conversations,
                            const generation_options& options, const report_function& report) const;

    /// The same two, with options for each prompt. They throw value_error unless there are as many.
    WEFT_API void generate_each(std::span<const std::string> prompts, std::span<const generation_options> options,
                                const report_function& report) const;
    WEFT_API void reply_each(const chat_format& format, std::span<const std::vector<chat_message>> conversations,
                             std::span<const generation_options> options, const report_function& report) const;

private:
    struct parts;
    std::unique_ptr<parts> self_;
};

}  // namespace weft::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/generate/definitions/generator.hpp>
#endif
