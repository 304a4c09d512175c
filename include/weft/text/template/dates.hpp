// Dates as chat templates write them: in English, whatever the locale.
#pragma once

#include <weft/core/error.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>

namespace weft::detail {

inline constexpr auto month_names =
    std::to_array<std::string_view>({"January", "February", "March", "April", "May", "June", "July", "August",
                                     "September", "October", "November", "December"});

/// The local date, as in "05 Jul 2024".
inline std::string today_in_english() {
    const std::time_t now = std::time(nullptr);
    std::tm day{};
    ::localtime_r(&now, &day);
    return message(day.tm_mday < 10 ? "0" : "", day.tm_mday, ' ',
                   month_names[static_cast<std::size_t>(day.tm_mon)].substr(0, 3), ' ', day.tm_year + 1900);
}

/// A date such as "05 Jul 2024" in a format of strftime's, or nothing if that has a field other than %d, %m, %b, %B and
/// %Y. A date that is written in any other way stays as it is.
inline std::optional<std::string> format_date(std::string_view date, std::string_view format) {
    const auto month = std::ranges::find_if(month_names, [&](std::string_view name) {
        return date.size() == 11 && date.substr(2, 5) == message(' ', name.substr(0, 3), ' ');
    });
    if (month == month_names.end()) return std::string(date);
    const auto number = month - month_names.begin() + 1;
    std::string text;
    for (std::size_t at = 0; at < format.size(); ++at) {
        if (format[at] != '%') {
            text += format[at];
            continue;
        }
        switch (++at < format.size() ? format[at] : '%') {
            case 'd': text += date.substr(0, 2); break;
            case 'm': text += message(number < 10 ? "0" : "", number); break;
            case 'b': text += month->substr(0, 3); break;
            case 'B': text += *month; break;
            case 'Y': text += date.substr(7); break;
            default: return std::nullopt;
        }
    }
    return text;
}

}  // namespace weft::detail
