// Saves a model's state to a safetensors file, and loads it again. docs/states.md defines the format.
#pragma once

#include <weft/llm/any_model.hpp>
#include <weft/llm/state_tensors.hpp>

namespace weft {
namespace detail {

/// Calls `f` with the state inside.
template <class Result>
Result with_savable_state(const any_state& state, const auto& f) {
    if (const auto* cache = state.get_if<kv_cache>()) return f(*cache);
    if (const auto* recurrent = state.get_if<rwkv_state>()) return f(*recurrent);
    fail<unsupported_error>("a state file holds a KV cache or an RWKV state, but this state is neither");
}

inline namespace WEFT_ISA {

inline any_state fresh_host_state(const any_model& model, const state_options& options) {
    if (internals_of(model).on_device() != nullptr)
        return internals_of(model).on_device()->state_to_host(model.make_state(options));
    return model.make_state(options);
}

}  // namespace WEFT_ISA
}  // namespace detail

inline namespace WEFT_ISA {

/// Writes `state`, which `model` has made, to a file that appears whole or not at all. Throws file_error, or
/// shape_error if the state does not fit the model.
template <language_model Model>
void save_state(const Model& model, const typename Model::state_type& state, const std::filesystem::path& path) {
    if constexpr (requires { model.check_state(state); }) model.check_state(state);
    detail::write_state(path, detail::fingerprint_of(model), state);
}

/// The state in a file, from which `model` goes on with the same bits as from the one that was saved. A KV cache keeps
/// the file's dtype unless `options.kv` is set. Throws file_error for a damaged file or another model's state,
/// unsupported_error for an unknown version of the format, and context_error for more tokens than the context holds.
template <language_model Model>
[[nodiscard]] typename Model::state_type load_state(const Model& model, const std::filesystem::path& path,
                                                    const state_options& options = {}) {
    return detail::read_state(path, detail::fingerprint_of(model), model.make_state(options), options.kv);
}

/// The same for a model from `open_model`. A state that is no KV cache and no RWKV state throws unsupported_error.
inline void save_state(const any_model& model, const any_state& state, const std::filesystem::path& path) {
    const detail::device_model* device = internals_of(model).on_device();
    const auto write = [&]<class State>(const State& held) {
        state_options options{.context = held.context()};
        if constexpr (std::same_as<State, kv_cache>) options.kv = held.config().type;
        const any_state fresh = detail::fresh_host_state(model, options);
        if (fresh.get_if<State>() == nullptr || fresh.get_if<State>()->config() != held.config())
            detail::fail<shape_error>("save_state: the state is of another kind or shape than the model's");
        detail::write_state(path, internals_of(model).fingerprint(), held);
    };
    if (device == nullptr) return detail::with_savable_state<void>(state, write);
    detail::with_savable_state<void>(device->state_to_host(state), write);
}

/// The same for a model from `open_model`.
[[nodiscard]] inline any_state load_state(const any_model& model, const std::filesystem::path& path,
                                          const state_options& options = {}) {
    any_state loaded =
        detail::with_savable_state<any_state>(detail::fresh_host_state(model, options), [&](const auto& fresh) {
            return any_state(detail::read_state(path, internals_of(model).fingerprint(), fresh, options.kv));
        });
    if (internals_of(model).on_device() != nullptr) return internals_of(model).on_device()->state_from_host(loaded);
    return loaded;
}

}  // namespace WEFT_ISA
}  // namespace weft
