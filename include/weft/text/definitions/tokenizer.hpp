// Defines the members of `tokenizer` that need its lookup tables.
#pragma once

#include <weft/text/tokenizer.hpp>
#include <weft/text/tokenizer/encoder.hpp>

#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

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

}  // namespace weft
