// What every model's state has in common.
#pragma once

#include <weft/expr/cache_layer.hpp>

#include <optional>

namespace weft {

/// For `model.make_state`. A model ignores what does not apply to it.
struct state_options {
    std::optional<kv_dtype> kv = std::nullopt;  ///< by default the spec's, or int8 if the model asks for it
    std::size_t context = 0;                    ///< the most tokens to hold; 0 means the model's own limit
};

namespace detail {

inline void check_room(std::size_t length, std::size_t context, std::size_t tokens) {
    if (tokens > context - length)
        fail<context_error>("the context is full: it holds ", length, " of at most ", context, " tokens, and ", tokens,
                            " more do not fit");
}

inline void check_mark(std::size_t mark, std::size_t length) {
    if (mark > length) fail<value_error>("rewind: the mark is at token ", mark, ", but the state holds only ", length);
}

}  // namespace detail
}  // namespace weft
