// Ids for tool calls that every template accepts.
#pragma once

#include <weft/text/chat_message.hpp>
#include <weft/text/reply/formats.hpp>

#include <cstdint>
#include <random>
#include <set>
#include <span>
#include <string>
#include <string_view>

namespace weft::detail {

class call_ids {
public:
    call_ids(std::span<const chat_message> messages, std::uint64_t seed) : seed_(seed) {
        for (const chat_message& turn : messages)
            for (const tool_call& call : turn.tool_calls) used_.insert(call.id);
    }

    /// An id that the model wrote is kept if it will do, so that the template writes the same tokens again.
    void give(tool_call& call) {
        constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
        std::mt19937_64 random(seed_ + 0x9e3779b97f4a7c15 * used_.size());
        while (call.id.size() != call_id_size || call.id.find_first_not_of(letters) != std::string::npos ||
               !used_.insert(call.id).second) {
            call.id.resize(call_id_size);
            for (char& letter : call.id) letter = letters[random() % letters.size()];
        }
    }

private:
    std::uint64_t seed_;
    std::set<std::string> used_;
};

}  // namespace weft::detail
