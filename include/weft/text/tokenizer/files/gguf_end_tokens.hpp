// The tokens at which llama.cpp ends a text because of how they are spelled. A GGUF file has keys for only a few.
#pragma once

#include <weft/text/tokenizer/vocabulary.hpp>

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace weft::detail {

inline constexpr auto text_end_spellings = std::to_array<std::string_view>({"<|endoftext|>",
                                                                            "<|end_of_text|>",
                                                                            "</s>",
                                                                            "<eos>",
                                                                            "[EOS]",
                                                                            "<\uff5cend\u2581of\u2581sentence\uff5c>",
                                                                            "<|im_end|>",
                                                                            "<|ifm|im_end|>",
                                                                            "<|eot_id|>",
                                                                            "<|eom_id|>",
                                                                            "<|eot|>",
                                                                            "<EOT>",
                                                                            "_<EOT>",
                                                                            "[EOT]",
                                                                            "<|end|>",
                                                                            "<end_of_turn>",
                                                                            "<end_of_utterance>",
                                                                            "<turn|>",
                                                                            "[e~[",
                                                                            "<|return|>",
                                                                            "<|call|>",
                                                                            "<|calls|>",
                                                                            "<|flush|>",
                                                                            "<|tool_response>"});

/// A token of code infilling that ends a text too. Its spellings count only where the file has no key for it.
struct infill_end {
    std::string_view name;
    std::array<std::string_view, 5> spellings;
};

inline constexpr auto infill_ends = std::to_array<infill_end>({
    {"fim_pad", {"<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"}},
    {"fim_rep", {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"}},
    {"fim_sep", {"<|file_sep|>", "<|plamo:file_separator|>"}},
});

/// Looks those spellings up in a vocabulary, which it borrows.
class spelled_ends {
public:
    explicit spelled_ends(const vocabulary& vocab) {
        for (token id = 0; has_id(vocab, id); ++id)
            if (const std::string_view piece = piece_of(vocab, id); piece.ends_with('>') || piece.starts_with('['))
                ids_.emplace(piece, id);
    }

    [[nodiscard]] std::optional<token> first_of(std::span<const std::string_view> spellings) const {
        for (const std::string_view spelling : spellings)
            if (const auto found = ids_.find(spelling); found != ids_.end()) return found->second;
        return std::nullopt;
    }

    /// Those with one of text_end_spellings.
    [[nodiscard]] std::vector<token> of_text() const {
        std::vector<token> ends;
        for (const std::string_view spelling : text_end_spellings)
            if (has(spelling) && !means_something_else(spelling)) ends.push_back(ids_.at(spelling));
        return ends;
    }

    /// All that end a text in a file with no keys for infilling.
    [[nodiscard]] std::vector<token> without_keys() const {
        std::vector<token> ends = of_text();
        for (const infill_end& role : infill_ends)
            if (const auto id = first_of(role.spellings)) ends.push_back(*id);
        return ends;
    }

private:
    [[nodiscard]] bool has(std::string_view spelling) const { return ids_.contains(spelling); }

    /// In gpt-oss and Solar, <|end|> closes one part of a reply. Beside the tokens below, </s> is HTML.
    [[nodiscard]] bool means_something_else(std::string_view spelling) const {
        if (spelling == "<|end|>")
            return (has("<|call|>") || has("<|calls|>")) && (has("<|return|>") || has("<|flush|>"));
        return spelling == "</s>" && (has("<end_of_turn>") || has("<|tool_response>") || has("<|plamo:eos|>"));
    }

    std::map<std::string_view, token> ids_;  // of the pieces that could be among them
};

}  // namespace weft::detail
