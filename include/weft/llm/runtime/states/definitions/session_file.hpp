// Defines the reading and writing of session files, which are state files with more metadata.
#pragma once

#include <weft/io/crc32.hpp>
#include <weft/io/safetensors.hpp>
#include <weft/llm/runtime/states/session_file.hpp>
#include <weft/llm/runtime/states/state_file.hpp>

#include <array>
#include <cstdint>
#include <sstream>
#include <string>

namespace weft::detail::inline WEFT_ISA {

inline constexpr const char* session_version = "1";

inline std::string session_checksum(const state_notes& notes) {
    std::uint32_t sum = 0;
    for (const char* key : {"messages", "tokens", "cache"}) sum = crc32(std::as_bytes(std::span(notes.at(key))), sum);
    return message(sum);
}

inline std::string cache_note(const state_options& options) {
    return std::string(options.kv ? name_of(*options.kv) : "default");
}

/// Ranks each hold a share of a state, and a user's own type is unknown.
inline bool has_state_files(const any_model& model, const any_state& state) {
    return internals_of(model).on_device() != nullptr || state.get_if<model_state>() != nullptr;
}

WEFT_API void write_session(const any_model& model, const state_options& options, const saved_session& saved,
                            const std::filesystem::path& path) {
    const bool has_state = saved.state && has_state_files(model, *saved.state);
    std::string tokens;
    if (has_state)
        for (const token id : saved.tokens) tokens += message(tokens.empty() ? "" : " ", id);
    state_notes notes{
        {"session", session_version}, {"messages", saved.messages}, {"tokens", tokens}, {"cache", cache_note(options)}};
    notes["session_checksum"] = session_checksum(notes);
    if (has_state) return write_any_state(model, *saved.state, path, notes);
    check_not_model_file(model, path);
    safetensors_writer(path, {}, notes).finish();
}

inline state_notes read_session_notes(const std::filesystem::path& path) {
    const safetensors_file file = read_safetensors(path);
    state_notes notes(file.metadata.begin(), file.metadata.end());
    if (!notes.contains("session"))
        fail<file_error>(path.string(), ": is no saved session: the metadata's session is missing");
    if (notes["session"] != session_version)
        fail<unsupported_error>(path.string(), ": the session's version is ", printable(notes["session"]),
                                ", but only ", session_version, " is supported; a newer weft may open it");
    for (const char* key : {"messages", "tokens", "cache", "session_checksum"})
        if (!notes.contains(key)) fail<file_error>(path.string(), ": the metadata's ", key, " is missing");
    if (notes["session_checksum"] != session_checksum(notes))
        fail<file_error>(path.string(),
                         ": the metadata's messages, tokens and cache do not match its session_checksum");
    return notes;
}

inline std::optional<any_state> fitting_state(const any_model& model, const state_options& options,
                                              const std::filesystem::path& path) {
    const any_state blank = model.make_state(options);
    if (!has_state_files(model, blank)) return std::nullopt;
    try {
        any_state state = load_state(model, path, options);
        if (state.context() == blank.context()) return state;  // LongRoPE's short frequencies would shorten it
    } catch (const foreign_state_error&) {                     // the messages suit any model
    } catch (const context_error&) {                           // and may yet be shortened
    }
    return std::nullopt;
}

WEFT_API saved_session read_session(const any_model& model, const state_options& options,
                                    const std::filesystem::path& path) {
    state_notes notes = read_session_notes(path);
    saved_session saved{std::move(notes["messages"])};
    if (!notes["tokens"].empty() && notes["cache"] == cache_note(options))
        saved.state = fitting_state(model, options, path);
    if (!saved.state) return saved;
    std::istringstream ids(notes["tokens"]);
    for (token id = 0; ids >> id;) saved.tokens.push_back(id);
    if (!ids.eof() || saved.tokens.size() != saved.state->length())
        fail<file_error>(path.string(), ": the metadata's tokens are not the ", saved.state->length(),
                         " ids that its length says");
    return saved;
}

}  // namespace weft::detail::inline WEFT_ISA
