// Changes to a bundle that keep its syntax, and so get further than libFuzzer's changes to bytes.
#pragma once

#include <algorithm>
#include <array>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace weft::test {

class bundle_mutator {
public:
    bundle_mutator(std::string& input, unsigned seed) : text_(input), random_(seed) {}

    /// Makes one change, or none if the input has no place for the one that it draws.
    void mutate(const std::vector<std::string>& dictionary) {
        if (text_.empty()) return;
        switch (below(8)) {
            case 0:
            case 1: return replace(run_of(digits), number());
            case 2:
            case 3: return replace_every(text_of(run_of(digits)), number());  // shapes still agree
            case 4: return replace(run_of(letters), word(dictionary));
            case 5: return replace_every(text_of(run_of(letters)), word(dictionary));
            case 6: return replace(item(), "");
            default: return replace({item().start, 0}, text_of(item()));
        }
    }

private:
    static constexpr std::string_view digits = "0123456789";
    static constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    struct place {
        std::size_t start, size;
    };

    std::size_t below(std::size_t end) { return random_() % end; }

    std::string number() {
        constexpr std::array<const char*, 12> edges{"-1",      "255",      "256",        "1024",       "65536", "1e38",
                                                    "1048576", "16777216", "2147483648", "4294967296", "1e-45", "0.5"};
        if (below(4) == 0) return below(8) == 0 ? "18446744073709551615" : edges[below(edges.size())];
        return std::to_string(below(2) == 0 ? below(10) : below(17) * 8 + below(4) / 3);
    }

    std::string word(const std::vector<std::string>& dictionary) {
        return dictionary.empty() || below(3) == 0 ? text_of(run_of(letters)) : dictionary[below(dictionary.size())];
    }

    /// The first run of these characters from a random place on, that is no part of a longer word.
    place run_of(std::string_view set) {
        std::size_t start = below(text_.size());
        while ((start = text_.find_first_of(set, start)) != text_.npos) {
            const std::size_t size = std::min(text_.find_first_not_of(set, start), text_.size()) - start;
            if (stands_alone({start, size})) return {start, size};
            start += size;
        }
        return {text_.size(), 0};
    }

    /// A line, or a member of a JSON object.
    place item() {
        const std::size_t start = std::min(text_.find_first_of("\n,", below(text_.size())), text_.size());
        return {start, std::min(text_.find_first_of("\n,", start + 1), text_.size()) - start};
    }

    [[nodiscard]] bool stands_alone(place at) const {
        const auto is_letter = [&](std::size_t i) {
            return i < text_.size() && letters.find(text_[i]) != letters.npos;
        };
        return !is_letter(at.start - 1) && !is_letter(at.start + at.size);
    }

    [[nodiscard]] std::string text_of(place at) const { return text_.substr(at.start, at.size); }
    void replace(place at, const std::string& with) { text_.replace(at.start, at.size, with); }

    void replace_every(const std::string& old, const std::string& with) {
        for (std::size_t at = 0; !old.empty() && (at = text_.find(old, at)) != text_.npos;) {
            const bool whole = stands_alone({at, old.size()});
            if (whole) replace({at, old.size()}, with);
            at += whole ? with.size() : old.size();
        }
    }

    std::string& text_;
    std::minstd_rand random_;
};

}  // namespace weft::test
