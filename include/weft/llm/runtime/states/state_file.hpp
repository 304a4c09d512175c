// Saves a model's state to a safetensors file, and loads it again. docs/states.md defines the format.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/llm/runtime/states/moved_state.hpp>
#include <weft/llm/runtime/states/state_notes.hpp>

#include <concepts>
#include <filesystem>

namespace weft {
namespace detail::inline WEFT_ISA {

WEFT_API void write_state(const std::filesystem::path& path, const model_identity& model, const model_state& state,
                          const state_notes& notes = {});

/// `save_state`, with more metadata.
WEFT_API void write_any_state(const any_model& model, const any_state& state, const std::filesystem::path& path,
                              const state_notes& notes);

/// Throws value_error if the model was read from `path`.
WEFT_API void check_not_model_file(const any_model& model, const std::filesystem::path& path);

/// A state with these slots, which were made with `options`. Its keys and values are in their dtype, or else the
/// file's.
WEFT_API model_state read_state(const std::filesystem::path& path, const model_identity& model, state_layout slots,
                                const state_options& options);

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Writes `state`, which `model` has made, to a file that appears whole or not at all. Throws file_error, or
/// shape_error if the state does not fit the model.
template <language_model Model>
void save_state(const Model& model, const typename Model::state_type& state, const std::filesystem::path& path) {
    using memory = typename Model::state_type::memory;
    if constexpr (requires { model.check_state(state); }) model.check_state(state);
    if constexpr (std::same_as<memory, host_memory>)
        detail::write_state(path, detail::identity_of(model), state);
    else
        detail::write_state(path, detail::identity_of(model),
                            detail::moved_state<host_memory>(state, memory::download));
}

/// The state in a file, from which `model` goes on with the same bits as from the one that was saved. A KV cache keeps
/// the file's dtype unless `options.kv` is set. `options.adapter` must be the one that it was saved with. Throws
/// file_error for a damaged file or another model's state, unsupported_error for an unknown version of the format, and
/// context_error for more tokens than the context holds.
template <language_model Model>
[[nodiscard]] typename Model::state_type load_state(const Model& model, const std::filesystem::path& path,
                                                    const state_options& options = {}) {
    using memory = typename Model::state_type::memory;
    model_state loaded =
        detail::read_state(path, detail::identity_of(model), model.make_state(options).layout(), options);
    if constexpr (std::same_as<memory, host_memory>)
        return loaded;
    else
        return detail::moved_state<memory>(loaded, memory::upload);
}

/// The same for a model from `open_model`. A state that is no model_state throws unsupported_error, and
/// a path that the model was read from throws value_error.
WEFT_API void save_state(const any_model& model, const any_state& state, const std::filesystem::path& path);

/// The same for a model from `open_model`.
[[nodiscard]] WEFT_API any_state load_state(const any_model& model, const std::filesystem::path& path,
                                            const state_options& options = {});

}  // namespace WEFT_ISA
}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/llm/runtime/states/definitions/state_file.hpp>
#endif
