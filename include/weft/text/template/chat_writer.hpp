// What a model's own template and a named format have in common.
#pragma once

#include <weft/text/chat_format.hpp>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

enum class wanted_prompt : std::uint8_t { text, text_and_tokens };

class chat_writer {
public:
    chat_writer() = default;
    chat_writer(const chat_writer&) = delete;
    chat_writer& operator=(const chat_writer&) = delete;
    virtual ~chat_writer() = default;

    [[nodiscard]] virtual std::string_view name() const = 0;

    /// `messages` is not empty.
    [[nodiscard]] virtual chat_prompt write(std::span<const chat_message> messages, wanted_prompt wanted) const = 0;

    /// The texts that end a reply. Those that are tokens stop it, and the first does even if it is none.
    [[nodiscard]] virtual std::vector<std::string> endings() const = 0;

    /// The template's text, or "" for a named format.
    [[nodiscard]] virtual std::string_view source() const = 0;
};

}  // namespace weft::detail
