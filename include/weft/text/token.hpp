// The type of a token's id.
#pragma once

#include <cstdint>

namespace weft {

/// A token's id: its row in a model's embedding, and its column in the logits.
using token = std::int32_t;

namespace detail {
inline constexpr token no_token = -1;
}  // namespace detail

}  // namespace weft
