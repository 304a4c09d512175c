// The JSON numbers between two bounds.
#pragma once

#include <weft/text/grammar/intersection.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::grammar {

/// The shortest digits that give `value` back, with no exponent.
inline std::string fixed_text(double value) {
    std::array<char, 400> text{};
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed).ptr};
}

/// A whole number of units of the last decimal place, of any size.
struct units {
    bool negative = false;
    std::string digits;  // with no leading zeros, so none for 0

    /// The fewest units that are at least `text`, or with `above`, more than it.
    static units from_below(std::string_view text, std::size_t places, bool above) {
        const bool has_sign = text.starts_with('-');
        units value{has_sign, ""};
        if (has_sign) text.remove_prefix(1);
        const std::size_t point = std::min(text.find('.'), text.size());
        std::string fraction(text.substr(std::min(point + 1, text.size())));
        const bool exact = fraction.find_first_not_of('0', places) == fraction.npos;
        fraction.resize(places, '0');
        value.digits = std::string(text.substr(0, point)) + fraction;
        value.tidy();
        if (exact ? above : !has_sign) value.add_one();
        return value;
    }

    units operator-() const { return {!negative && !digits.empty(), digits}; }

    bool operator<(const units& other) const {
        if (negative != other.negative) return negative;
        if (negative) return -other < -*this;
        return digits.size() != other.digits.size() ? digits.size() < other.digits.size() : digits < other.digits;
    }

private:
    void tidy() {
        digits.erase(0, digits.find_first_not_of('0'));
        if (digits.empty()) negative = false;
    }

    void add_one() {
        digits.insert(0, "0");
        auto digit = digits.rbegin();
        for (; *digit == (negative ? '0' : '9'); ++digit) *digit = negative ? '9' : '0';
        *digit = static_cast<char>(*digit + (negative ? -1 : 1));
        tidy();
    }
};

/// The numbers from `low` to `high`, neither of them negative, with up to `places` decimals.
inline expr magnitudes(builder& out, const units& low, const units& high, std::size_t places) {
    if (high < low) return builder::never;
    const auto padded = [&](const std::string& digits) {
        return std::string(places + 1 - std::min(digits.size(), places + 1), '0') + digits;
    };
    const std::string least = padded(low.digits);
    const std::string most = padded(high.digits);
    // A state is the digits that are left, and whether those so far are the bounds' own.
    state_numbers states;
    states({});
    std::vector<edge> edges;
    const auto add_digit = [&](std::uint32_t from, std::size_t left, bool on_low, bool on_high, char floor) {
        const char first = on_low ? least[least.size() - left] : floor;
        const char last = on_high ? most[most.size() - left] : '9';
        const auto add = [&](int one, int other, bool stays_low, bool stays_high) {
            if (one > other) return;
            const expr digit = out.any_of({static_cast<char32_t>(one), static_cast<char32_t>(other)});
            edges.push_back({from, left == places ? out.in_turn({out.character('.'), digit}) : digit,
                             states({left - 1, stays_low, stays_high})});
        };
        if (first == last) return add(first, last, on_low, on_high);
        if (on_low) add(first, first, true, false);
        add(first + (on_low ? 1 : 0), last - (on_high ? 1 : 0), false, false);
        if (on_high) add(last, last, false, true);
    };
    for (std::size_t size = least.size(); size <= most.size(); ++size)
        add_digit(0, size, size == least.size(), size == most.size(), '1');
    for (std::uint32_t from = 1; from < states.size(); ++from) {
        const std::size_t left = states[from][0];
        const bool on_low = states[from][1] != 0;
        if (left <= places && (!on_low || least.find_first_not_of('0', least.size() - left) == least.npos))
            edges.push_back({from, builder::empty, edge::out});
        if (left > 0) add_digit(from, left, on_low, states[from][2] != 0, '0');
    }
    return out.network(std::move(edges), states.size());
}

/// A side with no bound goes up to 18 digits, which any reader's 64-bit integer holds, or one more than the other side.
inline expr numbers_between(builder& out, const std::optional<units>& low, const std::optional<units>& high,
                            std::size_t places) {
    const auto open_end = [&](const std::optional<units>& other) {
        return units{false, std::string(std::max(18 + places, other ? other->digits.size() + 1 : 0), '9')};
    };
    const units least = low ? *low : -open_end(high && high->negative ? high : std::nullopt);
    const units most = high ? *high : open_end(low && !low->negative ? low : std::nullopt);
    const expr below_zero = magnitudes(out, std::max(-most, units{false, "1"}), -least, places);
    return out.either(
        {magnitudes(out, std::max(least, units{}), most, places), out.in_turn({out.character('-'), below_zero})});
}

/// The whole numbers that `divisor` divides. A state is the remainder so far.
inline expr multiples_of(builder& out, std::uint32_t divisor) {
    std::vector<edge> edges{{0, out.character('-'), 0}, {0, builder::empty, edge::out}};
    for (std::uint32_t rest = 0; rest < divisor; ++rest)
        for (std::uint32_t digit = 0; digit < 10; ++digit)
            edges.push_back({rest, out.character('0' + digit), (10 * rest + digit) % divisor});
    return out.network(std::move(edges), divisor);
}

}  // namespace weft::detail::grammar
