// Cutting text into words with a regular expression.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>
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

// The patterns that files imply or name without spelling them out.
inline constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view qwen2_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view tekken_pattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view digit_pattern = R"(\p{N})";
inline constexpr std::string_view digits_pattern = R"(\p{N}+)";
inline constexpr std::string_view space_mark_pattern = R"(\x{2581}[^\x{2581}]*)";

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
        if (at("\\p{", "\\P{", "\\x{")) {
            size = std::min(pattern.find('}'), pattern.size() - 1) + 1;
            if (!at("\\x") && size > 6) {  // a bare script name means the script's extensions in PCRE2
                out.append(pattern.substr(0, 3)).append("sc:");
                pattern.remove_prefix(3);
                size -= 3;
            }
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
    splitter(std::string_view pattern, const std::string& source)
        : where_(message(source, ": split pattern ", excerpt(pattern))) {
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

    /// Calls `visit` with each match in valid UTF-8 `text`, and with each gap between matches. `visit` may use the
    /// workspace. Throws unsupported_error if the pattern backtracks far more than the text is long.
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
            if (begin > done) visit(text.substr(done, begin - done));
            if (end > begin) visit(text.substr(begin, end - begin));
            done = from = end;
            if (end == begin && end < text.size()) from += first_char(text.substr(end)).size;
        }
        if (done < text.size()) visit(text.substr(done));
    }

private:
    static PCRE2_SPTR8 units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR8>(text.data()); }

    static std::string describe(int status) {
        std::array<PCRE2_UCHAR8, 256> text{};
        pcre2_get_error_message_8(status, text.data(), text.size());
        return reinterpret_cast<const char*>(text.data());
    }

    std::string where_;
    std::unique_ptr<pcre2_code_8, void (*)(pcre2_code_8*)> code_{nullptr, pcre2_code_free_8};
};

}  // namespace weft::detail
