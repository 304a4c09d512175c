// Tensors as text, laid out as NumPy prints them.
#pragma once

#include <weft/tensor/tensor.hpp>

#include <charconv>
#include <cmath>
#include <iosfwd>
#include <string>

namespace weft {

struct print_options {
    int precision = 6;             ///< the most digits after the point, 0 to 17
    std::size_t threshold = 1000;  ///< a tensor with more elements shows only the ends of its long axes
    std::size_t edge_items = 3;    ///< how many entries each end shows
    std::size_t line_width = 75;
};

namespace detail {

/// Prints dense values in two passes: the first finds a format that lines them all up.
template <class Value>
class printer {
public:
    printer(const Value* values, std::span<const std::size_t> sizes, const print_options& options)
        : values_(values), sizes_(sizes), options_(options), shortened_(element_count(sizes) > options.threshold) {}

    std::string print() {
        if (element_count(sizes_) == 0) return "[]";
        double least = HUGE_VAL;
        double greatest = 0;
        walk(0, 0, [&](Value value) {
            const double size = std::abs(static_cast<double>(value));
            if (size > 0 && std::isfinite(size)) least = std::min(least, size), greatest = std::max(greatest, size);
            return std::string();
        });
        scientific_ = greatest >= 1e8 || least < 1e-4 || greatest > 1e3 * least;
        walk(0, 0, [&](Value value) {
            const std::string text = digits(value);
            const std::size_t point = std::min(text.find('.'), text.size());
            if (std::isfinite(static_cast<double>(value)))
                before_ = std::max(before_, point);
            else
                special_ = std::max(special_, text.size());
            after_ = std::max(after_, std::min(text.find('e'), text.size()) - point);
            return std::string();
        });
        return walk(0, 0, [&](Value value) { return aligned(value); });
    }

private:
    /// The fewest digits that identify the value, or `precision` of them, with no zeros at the end: "1.", "2.5e-07".
    [[nodiscard]] std::string digits(Value value) const {
        if constexpr (std::same_as<Value, bool>) {
            if (!value) return "False";
            return sizes_.empty() ? "True" : " True";
        } else if constexpr (std::is_integral_v<Value>) {
            return message(value);
        } else {
            if (!std::isfinite(value)) return std::isnan(value) ? "nan" : message(value);
            const auto format = scientific_ ? std::chars_format::scientific : std::chars_format::fixed;
            const int precision = std::clamp(options_.precision, 0, 17);
            std::array<char, 64> all{};
            std::string text(all.data(), std::to_chars(all.begin(), all.end(), value, format).ptr);
            const auto end = [&] { return std::min(text.find('e'), text.size()); };
            if (text.find('.') < end() && end() - text.find('.') > static_cast<std::size_t>(precision) + 1)
                text.assign(all.data(), std::to_chars(all.begin(), all.end(), value, format, precision).ptr);
            if (text.find('.') == std::string::npos) text.insert(end(), ".");
            while (text[end() - 1] == '0') text.erase(end() - 1, 1);
            return text;
        }
    }

    [[nodiscard]] std::string aligned(Value value) const {
        std::string text = digits(value);
        if (const std::size_t point = text.find('.'); point != std::string::npos) {
            const std::size_t end = std::min(text.find('e'), text.size());
            text.insert(end, after_ - (end - point), scientific_ ? '0' : ' ');
        }
        const std::size_t width = std::max(special_, before_ + after_ + (scientific_ && after_ > 0 ? 4 : 0));
        return std::string(width - std::min(width, text.size()), ' ') + text;
    }

    template <class Format>
    std::string walk(std::size_t axis, std::size_t index, const Format& format) const {
        if (axis == sizes_.size()) return format(values_[index]);
        const std::size_t count = sizes_[axis];
        const bool skips = shortened_ && count > 2 * options_.edge_items;
        std::string text = "[";
        std::size_t column = axis + 1;
        for (std::size_t i = 0; i < count; ++i) {
            const bool gap = skips && i == options_.edge_items;
            const std::string entry = gap ? "..." : walk(axis + 1, index * count + i, format);
            const std::size_t depth = sizes_.size() - 1 - axis;
            if (i > 0 && (depth > 0 || column + 1 + entry.size() + sizes_.size() > options_.line_width)) {
                text.erase(text.find_last_not_of(' ') + 1);
                text.append(std::max<std::size_t>(depth, 1), '\n').append(axis + 1, ' ');
                column = axis + 1;
            } else if (i > 0) {
                text += ' ';
                ++column;
            }
            text += entry;
            column += entry.size();
            if (gap) i = count - options_.edge_items - 1;
        }
        return text + ']';
    }

    const Value* values_;
    std::span<const std::size_t> sizes_;
    print_options options_;
    bool shortened_;
    bool scientific_ = false;
    std::size_t before_ = 0, after_ = 0, special_ = 0;  // widths: before the point, from it on, and of "nan" or "-inf"
};

}  // namespace detail

/// An expression's values as NumPy prints them.
template <expression X>
std::string to_string(const X& x, const print_options& options = {}) {
    using value = std::conditional_t<std::is_integral_v<typename X::value_type>, typename X::value_type, f32>;
    detail::tensor_for<value, detail::home_of<X>, X::extents> dense(x.shape());
    dense.as_view() = x;
    const detail::buffer<host_memory> values(dense.bytes());
    detail::home_of<X>::download(values.data(), dense.data(), dense.bytes());
    return detail::printer<value>(reinterpret_cast<const value*>(values.data()), dense.shape(), options).print();
}

template <class Traits, expression X>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const X& x) {
    return out << to_string(x);
}

}  // namespace weft
