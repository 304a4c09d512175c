// Defines the members of `tokenizer` that need its lookup tables.
#pragma once

#include <weft/text/tokenizer.hpp>
#include <weft/text/tokenizer/cutting.hpp>
#include <weft/text/tokenizer/encoder.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {
namespace detail {

inline encoded_text lay_out(const vocabulary& vocab, std::span<const vocabulary::input_part> layout,
                            const fitted_texts& texts) {
    using enum vocabulary::input_part::content;
    encoded_text input;
    input.cut = texts.cut;
    for (const vocabulary::input_part& part : layout) {
        if (part.is_text()) {
            const std::vector<token>& text = texts.ids[part.is == first_text ? 0 : 1];
            input.tokens.insert(input.tokens.end(), text.begin(), text.end());
        } else if (const std::optional<token> special = part.is == bos ? vocab.bos : vocab.eos) {
            input.tokens.push_back(*special);
        }
        input.types.resize(input.tokens.size(), part.type);
    }
    return input;
}

}  // namespace detail

WEFT_API tokenizer::tokenizer(detail::vocabulary vocab)
    : encoder_(std::make_shared<const detail::encoder>(std::move(vocab))),
      vocab_(&encoder_->vocab()),
      size_(detail::used_tokens(*vocab_)) {}

WEFT_API std::optional<token> tokenizer::find(std::string_view piece) const {
    const token id = encoder_->index().find(piece);
    return id == detail::no_token ? std::nullopt : std::optional(id);
}

WEFT_API std::vector<token> tokenizer::encode(std::string_view text, const encode_options& options) const {
    std::vector<token> ids;
    encoder_->encode(text, {.parse_control = options.parse_control}, ids);
    if (!options.add_special) return ids;
    const detail::vocabulary& v = *vocab_;
    if (v.add_eos && v.eos && (ids.empty() || ids.back() != *v.eos)) ids.push_back(*v.eos);
    if (v.add_bos && v.bos && (text.empty() || ids.empty() || ids.front() != *v.bos)) ids.insert(ids.begin(), *v.bos);
    return ids;
}

WEFT_API encoded_text tokenizer::encode_cut(std::string_view text, std::size_t most) const {
    const auto layout = detail::single_layout(*vocab_);
    const std::size_t room = detail::room_for_text(layout, most, "encode_cut");
    return detail::lay_out(*vocab_, layout, detail::fit_text(*encoder_, text, room));
}

WEFT_API encoded_text tokenizer::encode_pair(std::string_view first, std::string_view second, std::size_t most) const {
    const auto& layout = vocab_->pair_layout;
    if (layout.empty())
        detail::fail<unsupported_error>("encode_pair: ", vocab_->source,
                                        " has no template that joins two texts with its start and end tokens");
    const std::size_t room = detail::room_for_text(layout, most, "encode_pair");
    return detail::lay_out(*vocab_, layout, detail::fit_pair(*encoder_, first, second, room));
}

}  // namespace weft
