// The long names of Unicode's general categories, which Oniguruma knows and PCRE2 does not.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

namespace weft::detail {

/// In lower case, and without the spaces, hyphens and underscores that do not count in a property's name.
inline std::string loose_property_name(std::string_view name) {
    std::string loose;
    for (const char c : name)
        if (c != ' ' && c != '-' && c != '_') loose += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    return loose;
}

/// The short name of the category with this loose long name, or "".
inline std::string_view general_category(std::string_view loose) {
    struct names {
        std::string_view brief, full;
    };
    // clang-format off
    static constexpr auto categories = std::to_array<names>({
        {"L", "letter"}, {"Lc", "casedletter"}, {"Lu", "uppercaseletter"}, {"Ll", "lowercaseletter"},
        {"Lt", "titlecaseletter"}, {"Lm", "modifierletter"}, {"Lo", "otherletter"}, {"M", "mark"},
        {"M", "combiningmark"}, {"Mn", "nonspacingmark"}, {"Mc", "spacingmark"}, {"Me", "enclosingmark"},
        {"N", "number"}, {"Nd", "decimalnumber"}, {"Nd", "digit"}, {"Nl", "letternumber"}, {"No", "othernumber"},
        {"P", "punctuation"}, {"P", "punct"}, {"Pc", "connectorpunctuation"}, {"Pd", "dashpunctuation"},
        {"Ps", "openpunctuation"}, {"Pe", "closepunctuation"}, {"Pi", "initialpunctuation"},
        {"Pf", "finalpunctuation"}, {"Po", "otherpunctuation"}, {"S", "symbol"}, {"Sm", "mathsymbol"},
        {"Sc", "currencysymbol"}, {"Sk", "modifiersymbol"}, {"So", "othersymbol"}, {"Z", "separator"},
        {"Zs", "spaceseparator"}, {"Zl", "lineseparator"}, {"Zp", "paragraphseparator"}, {"C", "other"},
        {"Cc", "control"}, {"Cc", "cntrl"}, {"Cf", "format"}, {"Cs", "surrogate"}, {"Co", "privateuse"},
        {"Cn", "unassigned"},
    });
    // clang-format on
    const auto found =
        std::find_if(categories.begin(), categories.end(), [&](const names& one) { return one.full == loose; });
    return found == categories.end() ? "" : found->brief;
}

}  // namespace weft::detail
