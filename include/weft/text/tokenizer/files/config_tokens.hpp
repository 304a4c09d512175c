// Reads the tokens that tokenizer_config.json, special_tokens_map.json and added_tokens.json add, rename and name.
#pragma once

#include <weft/io/json.hpp>
#include <weft/text/tokenizer/files/token_editor.hpp>
#include <weft/text/tokenizer/files/tokenizer_class.hpp>
#include <weft/text/tokenizer/files/tokenizer_json.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// The special tokens that the configs name. The views last as long as the documents.
class special_names {
public:
    /// `older` is special_tokens_map.json, whose keys replace those of `config`. `opener` may be null.
    special_names(json_field config, json_field older, const tokenizer_class* opener)
        : config_(std::move(config)), older_(std::move(older)), opener_(opener) {}

    /// Each is empty if there is none.
    [[nodiscard]] std::string_view bos() const { return role("bos_token", opener_ ? opener_->bos : ""); }
    [[nodiscard]] std::string_view eos() const { return role("eos_token", opener_ ? opener_->eos : ""); }

    /// The token that a key such as "cls_token" names, or `usual` if no config has the key.
    [[nodiscard]] std::string_view role(std::string_view key, std::string_view usual) const {
        return setting(key).exists() ? spelling_of(setting(key)) : usual;
    }

    /// Those that are written down, in the order in which transformers numbers any that the vocabulary lacks.
    [[nodiscard]] std::vector<std::string_view> written() const {
        std::vector<std::string_view> names;
        for (const char* key :
             {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"})
            names.push_back(spelling_of(setting(key)));
        for (const auto& [key, value] : config_.members())  // a model's own roles, such as image_token
            if (key.ends_with("_token") && value.raw().is_string()) names.push_back(spelling_of(setting(key)));
        json_field more = setting("extra_special_tokens");
        if (more.raw().is_object()) {
            for (const auto& member : more.members()) names.push_back(spelling_of(member.second));
        }
        if (more.raw().is_object() || more.raw().empty()) more = setting("additional_special_tokens");
        for (const json_field& name : more.elements()) names.push_back(spelling_of(name));
        std::erase(names, "");
        return names;
    }

private:
    /// A token is named by a string, or by an object with "content".
    static std::string_view spelling_of(const json_field& name) {
        return (name.raw().is_object() ? name["content"] : name).value_or<std::string_view>("");
    }

    [[nodiscard]] json_field setting(std::string_view key) const {
        return older_[key].exists() ? older_[key] : config_[key];
    }

    json_field config_, older_;
    const tokenizer_class* opener_;
};

/// Applies the configs' tokens to a vocabulary. Each step throws file_error.
class config_token_reader {
public:
    /// `opener` may be null.
    config_token_reader(vocabulary& vocab, const tokenizer_class* opener)
        : vocab_(vocab), editor_(vocab), scored_(follows_sentencepiece(vocab)), opener_(opener) {}

    /// tokenizer_config.json's `added_tokens_decoder`, whose flags replace the tokenizer's.
    void read_decoder(const json_field& decoder) {
        std::map<token, listed> all;
        for (const auto& [key, entry] : decoder.members()) {
            const auto number = parse_digits(key, 10);
            if (!number) entry.refuse("is not named by a token id");
            const token id = checked_id(entry, *number);
            all[id] = {entry["content"].as<std::string_view>(), read_matching(entry, id),
                       entry["special"].value_or(false)};
        }
        place(all);
    }

    /// added_tokens.json, which has no flags and yields to the tokenizer's own list.
    void read_older_list(const json_field& list, const special_names& names) {
        const std::vector<std::string_view> written = names.written();
        const std::set<std::string_view> special(written.begin(), written.end());
        std::map<token, listed> all;
        for (const auto& [content, number] : list.members()) {
            const token id = checked_id(number, number.as<std::size_t>());
            const bool known = editor_.matching(id) != nullptr && (!scored_ || piece_of(vocab_, id) == content);
            if (!known) all[id] = {content, {.id = id}, special.contains(content) || is_barred_marker(content)};
        }
        place(all);
    }

    /// Makes the named tokens special. This is the last step, and gives the start and end tokens.
    std::pair<std::optional<token>, std::optional<token>> read_names(const special_names& names) {
        for (const std::string_view name : names.written())
            if (!editor_.find(name)) editor_.mark({.id = editor_.append(name)}, special_type(name));
        for (const std::string_view name : names.written()) protect(name);
        const std::pair roles{protect(names.bos()), protect(names.eos())};
        editor_.finish();
        return roles;
    }

private:
    struct listed {
        std::string_view content;
        vocabulary::added_token matching;
        bool special = false;
    };

    /// A tokenizer.model's pieces can all be renamed. Elsewhere only added tokens can, by a class that renumbers them.
    [[nodiscard]] bool can_rename(token id) const {
        return scored_ ? type_of(vocab_, id) != token_type::byte
                       : opener_ != nullptr && editor_.matching(id) != nullptr;
    }

    /// A spelling that the vocabulary has keeps its id. A new one takes the id that is listed if it can, or else the
    /// next.
    void place(const std::map<token, listed>& all) {
        std::vector<listed> displaced;
        for (const auto& [id, one] : all) {
            if (one.content.empty()) continue;
            if (const auto known = editor_.find(one.content)) {
                mark(one, *known);
            } else if (editor_.is_free(id) || can_rename(id)) {
                editor_.spell(id, one.content);
                mark(one, id);
            } else {
                displaced.push_back(one);
            }
        }
        for (const listed& one : displaced)
            if (!editor_.find(one.content)) mark(one, editor_.append(one.content));
    }

    void mark(listed one, token id) {
        one.matching.id = id;
        // SentencePiece looks for its own user-defined pieces once spaces are marked. All others are found before.
        const vocabulary::added_token* own = editor_.matching(id);
        if (scored_) one.matching.normalized = own != nullptr && own->normalized && !one.special;
        editor_.mark(one.matching, one.special ? special_type(one.content) : token_type::user_defined);
    }

    /// An ordinary piece becomes a control token only if it looks like one: a padding token may be a plain word.
    std::optional<token> protect(std::string_view name) {
        const std::optional<token> id = name.empty() ? std::nullopt : editor_.find(name);
        if (id && editor_.matching(*id) == nullptr && is_bracketed(name))
            editor_.mark({.id = *id}, token_type::control);
        return id;
    }

    vocabulary& vocab_;
    token_editor editor_;
    bool scored_;
    const tokenizer_class* opener_;
};

}  // namespace weft::detail
