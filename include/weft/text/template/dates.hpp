// Dates as chat templates write them: in English, whatever the locale.
#pragma once

#include <weft/core/error.hpp>

#include <array>
#include <clocale>
#include <cstddef>
#include <ctime>
#include <string>
#include <string_view>

namespace weft::detail {

/// The moment that a model is told. It does not move, so that a conversation's prompts keep their common start.
class prompt_date {
public:
    /// The local time if `given` is empty, or midnight of a date such as "05 Jul 2024". Other text is told as it is.
    explicit prompt_date(std::string_view given) {
        const std::time_t now = std::time(nullptr);
        ::localtime_r(&now, &time_);
        if (!given.empty() && !read(given)) verbatim_ = given;
    }

    /// As Python's strftime, of a time that has no zone.
    [[nodiscard]] std::string format(std::string_view pattern) const {
        if (!verbatim_.empty()) return verbatim_;
        static const ::locale_t english = ::newlocale(LC_ALL_MASK, "C", nullptr);
        std::string text;
        for (std::size_t at = 0; at < pattern.size(); ++at) {
            const std::size_t last = pattern[at] == '%' ? pattern.find_first_not_of("-_0^", at + 1) : pattern.npos;
            if (last == pattern.npos || static_cast<unsigned char>(pattern[last]) >= 0x80) {
                text += pattern[at];
                continue;
            }
            const std::string field(pattern.substr(at, last + 1 - at));
            std::array<char, 64> written{};
            if (field == "%f")
                text += "000000";
            else if (field != "%z" && field != "%Z")
                text.append(written.data(),
                            ::strftime_l(written.data(), written.size(), field.c_str(), &time_, english));
            at = last;
        }
        return text;
    }

private:
    bool read(std::string_view date) {
        if (date.size() != 11 || date[2] != ' ' || date[6] != ' ') return false;
        const std::string digits = message(date.substr(0, 2), date.substr(7));
        const std::size_t month = std::string_view("JanFebMarAprMayJunJulAugSepOctNovDec").find(date.substr(3, 3));
        if (month == date.npos || month % 3 != 0 || digits.find_first_not_of("0123456789") != date.npos) return false;
        time_ = {};
        time_.tm_mday = std::stoi(digits.substr(0, 2));
        time_.tm_mon = static_cast<int>(month / 3);
        time_.tm_year = std::stoi(digits.substr(2)) - 1900;
        ::timegm(&time_);  // for the day of the week
        return true;
    }

    std::tm time_{};
    std::string verbatim_;
};

}  // namespace weft::detail
