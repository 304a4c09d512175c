// What an encoder is given, and what it can give.
#pragma once

#include <weft/nn/language_model.hpp>

#include <span>

namespace weft {

/// One text for an encoder.
struct encoder_input {
    std::span<const token> tokens;
    std::span<const token> types = {};  ///< which part of a pair each token is in; with none, all are 0
};

/// The sizes of an encoder, or of a decoder that was trained to embed or rerank.
struct encoder_info {
    std::size_t width = 0;    ///< the floats for each token
    std::size_t context = 0;  ///< the most tokens in a text
    std::size_t labels = 0;   ///< the outputs of its classifier, or 0 if it has none
    std::size_t types = 1;    ///< token types are below this
    bool generates = false;   ///< it is such a decoder, and has the head to continue text too
};

namespace detail {

template <class Model>
concept encoder_model = requires(const Model& model) {
    model.sizes().labels;
};

enum class encoder_output { states, scores };

inline void check_encoder_text(const encoder_input& text, const encoder_info& sizes, std::size_t vocab) {
    if (text.tokens.size() > sizes.context)
        fail<context_error>("a text has ", text.tokens.size(), " tokens, but the model takes at most ", sizes.context);
    if (!text.types.empty() && text.types.size() != text.tokens.size())
        fail<shape_error>("a text has ", text.tokens.size(), " tokens, but ", text.types.size(), " types");
    for (const token id : text.tokens)
        if (id < 0 || static_cast<std::size_t>(id) >= vocab)
            fail<value_error>("token ", id, " is outside the vocabulary of ", vocab);
    for (const token type : text.types)
        if (type < 0 || static_cast<std::size_t>(type) >= sizes.types)
            fail<value_error>("a token's type is ", type, ", but the model has only ", sizes.types);
}

/// The shape of the output for a batch. Throws as `encoder::encode` and `classify` say.
inline shape<2> checked_output_shape(std::span<const encoder_input> batch, encoder_output what,
                                     const encoder_info& sizes, std::size_t vocab) {
    std::size_t tokens = 0;
    for (const encoder_input& text : batch) {
        check_encoder_text(text, sizes, vocab);
        tokens += text.tokens.size();
    }
    if (what == encoder_output::states) return {tokens, sizes.width};
    if (sizes.labels == 0) fail<unsupported_error>("classify: the model has no classifier");
    for (const encoder_input& text : batch)
        if (text.tokens.empty()) fail<value_error>("classify: a text has no tokens");
    return {batch.size(), sizes.labels};
}

inline void check_encoder_batch(std::span<const encoder_input> batch, encoder_output what, const encoder_info& sizes,
                                std::size_t vocab, const shape<2>& output) {
    if (const shape<2> needed = checked_output_shape(batch, what, sizes, vocab); output != needed)
        fail<shape_error>("the encoder's output is ", output, ", but these texts need ", needed);
}

}  // namespace detail

}  // namespace weft
