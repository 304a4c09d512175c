// How a token is drawn from logits.
#pragma once

#include <weft/core/defaulted.hpp>

#include <cstddef>
#include <cstdint>

namespace weft {

/// They apply in this order: penalties, temperature, top-k, top-p, min-p. In a generation, one that is not
/// named takes the model's own setting, if it has one, in place of the default here.
struct sampling_options {
    /// Divides the logits; 0 always takes the highest.
    defaulted<float> temperature = defaulted<float>::unnamed(0.7f);
    /// Keeps this many of the likeliest tokens; 0 keeps all.
    defaulted<std::size_t> top_k = defaulted<std::size_t>::unnamed(40);
    /// Keeps the fewest tokens whose probabilities add up to this; 1 keeps all.
    defaulted<float> top_p = defaulted<float>::unnamed(0.95f);
    /// Drops tokens less likely than this share of the likeliest; 0 keeps all.
    defaulted<float> min_p = defaulted<float>::unnamed(0.05f);
    /// Divides a recent token's logit, or multiplies a negative one; 1 is none.
    defaulted<float> repeat_penalty = defaulted<float>::unnamed(1);
    /// Is then taken from a recent token's logit.
    defaulted<float> presence_penalty = defaulted<float>::unnamed(0);
    /// How many of the last tokens are recent.
    defaulted<std::size_t> penalty_window = defaulted<std::size_t>::unnamed(64);
    /// The same seed and logits give the same tokens. Unless it is named, each text gets a random one.
    defaulted<std::uint64_t> seed = defaulted<std::uint64_t>::unnamed(0);
    /// Is taken from a token's logit once for each time that it is among the recent ones.
    defaulted<float> frequency_penalty = defaulted<float>::unnamed(0);
};

}  // namespace weft
