// Parses a tokenizer.json without building a tree for its two long lists, which would take ten times the file's size.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/json.hpp>
#include <weft/text/tokenizer/files/loading.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// A handler for nlohmann::json::sax_parse. In `rest`, model.vocab and model.merges are left empty.
class tokenizer_json_scan {
public:
    using json = nlohmann::json;

    json rest = json::object();
    piece_draft pieces;
    vocabulary::piece_list merge_sides;  // left, right, left, right...
    std::vector<float> scores;           // by id, if model.vocab lists pieces with their scores

    /// Throws file_error.
    tokenizer_json_scan(std::string_view text, std::string path) : path_(std::move(path)) {
        scan_json(text, path_, *this);
    }

    bool null() { return add(nullptr); }
    bool boolean(bool value) { return add(value); }
    bool number_integer(std::int64_t value) { return take_score(static_cast<double>(value)) || add(value); }
    bool number_float(double value, const std::string& /*text*/) { return take_score(value) || add(value); }
    static bool binary(json::binary_t& /*bytes*/) { return false; }
    static bool parse_error(std::size_t /*at*/, const std::string& /*text*/, const json::exception& /*why*/) {
        return false;
    }

    bool number_unsigned(std::uint64_t id) {
        if (take_score(static_cast<double>(id))) return true;
        if (inside_ != list::vocab || id >= limits::tokens) return add(id);
        if (const auto other = pieces.at(id))
            fail<file_error>(path_, ": model.vocab gives the id ", id, " to ", excerpt(*other), " and ", excerpt(key_));
        pieces.set(id, key_, token_type::normal);
        return true;
    }

    bool string(std::string& text) {
        if (inside_ == list::scored_piece && sides_ == 0 && scored_ < limits::tokens) {
            pieces.set(scored_, text, token_type::normal);
            ++sides_;
            return true;
        }
        if (inside_ == list::merge_pair && ++sides_ <= 2) {
            merge_sides.push_back(text);
            return true;
        }
        const auto sides = inside_ == list::merges ? split_merge(text) : std::nullopt;
        if (!sides) return add(text);
        merge_sides.push_back(sides->first);
        merge_sides.push_back(sides->second);
        return true;
    }

    bool key(std::string& text) {
        key_ = text;
        if (open_.size() == 1) in_model_ = text == "model";
        return true;
    }

    bool start_object(std::size_t /*size*/) { return open(json::object(), "vocab", list::vocab); }
    bool end_object() { return close(); }

    bool start_array(std::size_t /*size*/) {
        if (inside_ != list::merges && inside_ != list::scored)
            return key_ == "vocab" ? open(json::array(), "vocab", list::scored)
                                   : open(json::array(), "merges", list::merges);
        inside_ = inside_ == list::merges ? list::merge_pair : list::scored_piece;
        sides_ = 0;
        return true;
    }

    bool end_array() {
        if (inside_ != list::merge_pair && inside_ != list::scored_piece) return close();
        if (sides_ != 2) refuse_entry();
        if (inside_ == list::scored_piece) ++scored_;
        inside_ = inside_ == list::merge_pair ? list::merges : list::scored;
        return true;
    }

private:
    enum class list : std::uint8_t { none, vocab, merges, merge_pair, scored, scored_piece };

    bool take_score(double score) {
        if (inside_ != list::scored_piece || sides_ != 1) return false;
        constexpr double most = std::numeric_limits<float>::max();
        scores.push_back(static_cast<float>(std::clamp(score, -most, most)));
        ++sides_;
        return true;
    }

    [[noreturn]] void refuse_entry() const {
        if (inside_ == list::scored || inside_ == list::scored_piece)
            fail<file_error>(path_, ": model.vocab[", scored_, R"(] must be a piece and its score, as ["a", -1.5])",
                             scored_ == limits::tokens ? ", and is past the limit of tokens" : "");
        if (inside_ == list::vocab)
            fail<file_error>(path_, ": model.vocab[", excerpt(key_), "] must be an id from 0 to ", limits::tokens - 1);
        const std::size_t index = merge_sides.size() / 2 - (inside_ == list::merge_pair && sides_ >= 2 ? 1 : 0);
        fail<file_error>(path_, ": model.merges[", index, R"(] must be two pieces, as "a b" or ["a", "b"])");
    }

    json& place(json value) {
        if (inside_ != list::none) refuse_entry();
        if (open_.empty()) return rest = std::move(value);
        if (open_.back()->is_object()) return (*open_.back())[key_] = std::move(value);
        return open_.back()->emplace_back(std::move(value));
    }

    bool add(json value) {
        place(std::move(value));
        return true;
    }

    bool open(json container, std::string_view list_key, list kind) {
        open_.push_back(&place(std::move(container)));
        if (in_model_ && open_.size() == 3 && key_ == list_key) inside_ = kind;
        return true;
    }

    bool close() {
        open_.pop_back();
        inside_ = list::none;
        return true;
    }

    std::string path_;
    std::string key_;
    std::vector<json*> open_;
    list inside_ = list::none;
    std::size_t sides_ = 0, scored_ = 0;
    bool in_model_ = false;
};

}  // namespace weft::detail
