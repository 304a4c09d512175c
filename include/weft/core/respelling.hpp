// Turns a parameter's name into another format's.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace weft::detail {

using respelling = std::pair<std::string_view, std::string_view>;

/// Replaces the first match of each pair in turn.
inline std::string respelled(std::string_view original, std::span<const respelling> in_turn) {
    std::string name(original);
    for (const auto& [ours, theirs] : in_turn)
        if (const std::size_t at = name.find(ours); at != std::string::npos) name.replace(at, ours.size(), theirs);
    return name;
}

}  // namespace weft::detail
