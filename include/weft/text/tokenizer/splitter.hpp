// Cutting text into words with a regular expression.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>
#include <weft/text/tokenizer/split_patterns.hpp>
#include <weft/text/tokenizer/unicode_properties.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <string_view>

namespace weft::detail {

inline bool pcre2_accepts(const std::string& pattern) {
    int status = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code_8* code = pcre2_compile_8(reinterpret_cast<PCRE2_SPTR8>(pattern.data()), pattern.size(),
                                         PCRE2_UTF | PCRE2_UCP, &status, &offset, nullptr);
    const bool accepted = code != nullptr;
    pcre2_code_free_8(code);
    return accepted;
}

/// What PCRE2 calls the property in `\p{name}`, or "" if it has none.
inline std::string pcre2_property(std::string_view name) {
    const std::string loose = loose_property_name(name);
    if (const std::string_view category = general_category(loose); !category.empty()) return std::string(category);
    // A script's bare name would mean the script's extensions.
    for (const std::string& spelling : {"sc:" + loose, loose})
        if (pcre2_accepts(message("\\p{", spelling, "}"))) return spelling;
    return "";
}

/// Rewrites a pattern from the dialect of tokenizer files, Oniguruma's, into PCRE2's. Throws unsupported_error,
/// starting with `where`, for a construct that the two read differently.
inline std::string to_pcre2_dialect(std::string_view pattern, const std::string& where) {
    const std::string spaces = R"(\t-\r\x{85}\p{Z})";  // PCRE2's own \s takes U+180E as well
    std::string out;
    bool in_class = false;
    while (!pattern.empty()) {
        const auto at = [&](auto... starts) { return (pattern.starts_with(starts) || ...); };
        const auto require = [&](bool same_meaning) {
            if (!same_meaning)
                fail<unsupported_error>(where, ": the syntax at ", excerpt(pattern), " is not supported");
        };
        std::size_t size = 1;
        if (at("\\s", "\\S")) {
            require(!in_class || at("\\s"));
            out += in_class ? spaces : (at("\\s") ? "[" : "[^") + spaces + "]";
            pattern.remove_prefix(2);
            continue;
        }
        if (at("\\p{", "\\P{") && pattern.find('}') != std::string_view::npos) {
            const std::size_t start = pattern[3] == '^' ? 4 : 3;
            const std::size_t end = pattern.find('}');
            const std::string property = pcre2_property(pattern.substr(start, end - start));
            require(!property.empty());
            out.append(pattern.substr(0, start)).append(property).append("}");
            pattern.remove_prefix(end + 1);
            continue;
        }
        if (at("\\x{")) {
            size = std::min(pattern.find('}'), pattern.size() - 1) + 1;
        } else if (at('\\')) {
            size = 2;
            require(at("\\r", "\\n", "\\t", "\\f", "\\d", "\\D") ||
                    (pattern.size() > 1 && std::isalnum(byte_at(pattern, 1)) == 0));
        } else if (in_class) {
            require(!at('[', "&&"));
            in_class = !at(']');
        } else {
            require(!at("(*", "}+", "{,", "[]", "[^]"));
            require(!at("(?") || at("(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"));
            in_class = at('[');
        }
        out += pattern.substr(0, size);
        pattern.remove_prefix(size);
    }
    return out;
}

/// A compiled pattern, which threads may share.
class splitter {
public:
    /// What matching writes to. Each thread needs its own.
    class workspace {
    public:
        workspace() {
            if (!match_ || !context_) throw std::bad_alloc();
        }

    private:
        friend class splitter;
        std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)> match_{pcre2_match_data_create_8(1, nullptr),
                                                                                  pcre2_match_data_free_8};
        std::unique_ptr<pcre2_match_context_8, void (*)(pcre2_match_context_8*)> context_{
            pcre2_match_context_create_8(nullptr), pcre2_match_context_free_8};
    };

    /// Throws file_error or unsupported_error, starting with `source`.
    splitter(const vocabulary::split_rule& rule, const std::string& source)
        : where_(message(source, ": split pattern ", excerpt(rule.pattern))), kept_(rule.kept) {
        const std::string_view pattern = rule.pattern;
        if (pattern.size() > limits::pattern_bytes)
            fail<file_error>(where_, " has ", pattern.size(), " bytes, but the limit is ", limits::pattern_bytes);
        const std::string translated = to_pcre2_dialect(pattern, where_);
        int status = 0;
        PCRE2_SIZE offset = 0;
        code_.reset(pcre2_compile_8(units(translated), translated.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
                                    &status, &offset, nullptr));
        if (!code_) fail<file_error>(where_, ": ", describe(status));
        pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);  // where it fails, matching is interpreted
    }

    /// Calls `visit` with each match in valid UTF-8 `text`, and each gap between matches, that the rule keeps.
    /// `visit` may use the workspace. Throws unsupported_error if the pattern backtracks far more than the text is
    /// long.
    template <class Visit>
    void split(std::string_view text, workspace& work, Visit visit) const {
        // The patterns in use take a few steps for each byte of the longest run.
        const auto steps = static_cast<std::uint32_t>(
            std::min<std::size_t>(limits::match_steps + limits::match_steps_per_byte * text.size(), UINT32_MAX));
        std::size_t done = 0;
        for (std::size_t from = 0; from < text.size();) {
            pcre2_set_match_limit_8(work.context_.get(), steps);
            const int status = pcre2_match_8(code_.get(), units(text), text.size(), from, PCRE2_NO_UTF_CHECK,
                                             work.match_.get(), work.context_.get());
            if (status == PCRE2_ERROR_NOMATCH) break;
            if (status < 0) fail<unsupported_error>(where_, " is too costly on this text: ", describe(status));
            const PCRE2_SIZE* range = pcre2_get_ovector_pointer_8(work.match_.get());
            const std::size_t begin = range[0];
            const std::size_t end = range[1];
            if (begin > done && kept_ != parts::matches) visit(text.substr(done, begin - done));
            if (end > begin && kept_ != parts::gaps) visit(text.substr(begin, end - begin));
            done = from = end;
            if (end == begin && end < text.size()) from += first_char(text.substr(end)).size;
        }
        if (done < text.size() && kept_ != parts::matches) visit(text.substr(done));
    }

private:
    using parts = vocabulary::split_rule::parts;

    static PCRE2_SPTR8 units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR8>(text.data()); }

    static std::string describe(int status) {
        std::array<PCRE2_UCHAR8, 256> text{};
        pcre2_get_error_message_8(status, text.data(), text.size());
        return reinterpret_cast<const char*>(text.data());
    }

    std::string where_;
    parts kept_;
    std::unique_ptr<pcre2_code_8, void (*)(pcre2_code_8*)> code_{nullptr, pcre2_code_free_8};
};

}  // namespace weft::detail
