// One turn of a conversation.
#pragma once

#include <string>

namespace weft {

/// Its content is UTF-8, and always plain text.
struct chat_message {
    std::string role;  ///< "system", "user" or "assistant"
    std::string content;
    bool operator==(const chat_message&) const = default;
};

}  // namespace weft
