// One turn of a conversation.
#pragma once

#include <cstddef>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace weft {

/// The assistant's request that a tool be run.
struct tool_call {
    std::string name;
    std::string arguments = "{}";  ///< a JSON object
    std::string id{};              ///< what the result's `tool_call_id` repeats; some models need one
    bool operator==(const tool_call&) const = default;
};

/// Its texts are UTF-8, and always plain text.
struct chat_message {
    std::string role;  ///< "system", "user", "assistant", "tool", or any other that the model's template knows
    std::string content;
    std::string reasoning{};              ///< of the assistant; the template decides whether the model sees it again
    std::vector<tool_call> tool_calls{};  ///< of the assistant
    std::string tool_call_id{};           ///< of a tool's result
    std::string name{};                   ///< of the tool whose result this is, or of the speaker
    /// The JSON object that `read_messages` made this from, if it has more than a role and a text. A template gets its
    /// other members too. The fields above win where they differ from it.
    std::string json{};
    bool operator==(const chat_message&) const = default;
};

/// Lets a message be taken apart as `auto [role, content]`.
template <std::size_t Index, class Message>
requires std::is_same_v<std::remove_cvref_t<Message>, chat_message>
auto&& get(Message&& message) {
    if constexpr (Index == 0)
        return std::forward<Message>(message).role;
    else
        return std::forward<Message>(message).content;
}

}  // namespace weft

template <>
struct std::tuple_size<weft::chat_message> : std::integral_constant<std::size_t, 2> {};

template <std::size_t Index>
struct std::tuple_element<Index, weft::chat_message> : std::type_identity<std::string> {};
