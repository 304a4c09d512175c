// A conversation and its state as one file. docs/states.md defines the format.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/llm/runtime/any_model.hpp>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

struct saved_session {
    std::string messages;  // as JSON
    std::vector<token> tokens{};
    std::optional<any_state> state{};  // of just those tokens
};

/// `options` are those that the state was made with. A state that no state file can hold is left out.
WEFT_API void write_session(const any_model& model, const state_options& options, const saved_session& saved,
                            const std::filesystem::path& path);

/// A state that `model` would not have made with `options` is left out.
WEFT_API saved_session read_session(const any_model& model, const state_options& options,
                                    const std::filesystem::path& path);

}  // namespace weft::detail::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/runtime/states/definitions/session_file.hpp>
#endif
