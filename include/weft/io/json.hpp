// JSON within limits, read through typed accessors whose errors name the file and the field.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/file_format.hpp>
#include <weft/io/files/input_file.hpp>
#include <weft/io/files/text_file.hpp>

#include <nlohmann/json.hpp>

#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

/// One value of a JSON document, which it keeps alive. A missing member is a value too, and reads as null:
///
///     config["rope_scaling"]["factor"].as<float>()  // config.json: rope_scaling.factor is missing
///     config["rms_norm_eps"].value_or(1e-6f)
class json_field {
public:
    /// The whole of `document`, which came from `path`.
    json_field(nlohmann::json document, std::string path)
        : source_(std::make_shared<const source>(source{std::move(path), std::move(document)})),
          node_(&source_->document) {}

    /// Whether the member is written at all, even as null.
    [[nodiscard]] bool exists() const { return node_ != nullptr; }
    /// Whether it is neither missing nor null.
    explicit operator bool() const { return exists() && !node_->is_null(); }

    /// The value itself, for asking its type and for loops over very many elements. Null if it is missing.
    [[nodiscard]] const nlohmann::json& raw() const {
        static const nlohmann::json null;
        return exists() ? *node_ : null;
    }
    /// The file that it came from.
    [[nodiscard]] const std::string& path() const { return source_->path; }
    /// Where the value is in its document, as in "model.merges[3]".
    [[nodiscard]] const std::string& name() const { return name_; }

    /// A member of an object. Every member of null is missing.
    json_field operator[](std::string_view key) const {
        if (*this && !node_->is_object()) mismatch("an object");
        const auto found = raw().find(std::string(key));
        return member(key, found == raw().end() ? nullptr : &*found);
    }

    /// One element of an array.
    [[nodiscard]] json_field at(std::size_t index) const {
        const bool within = index < size();
        return {source_, within ? &(*node_)[index] : nullptr, detail::message(name_, '[', index, ']')};
    }

    /// The length of an array.
    [[nodiscard]] std::size_t size() const {
        if (!raw().is_array()) mismatch("an array");
        return node_->size();
    }

    /// The elements of an array; none if it is missing or null.
    [[nodiscard]] std::vector<json_field> elements() const {
        std::vector<json_field> result;
        for (std::size_t i = 0; *this && i < size(); ++i) result.push_back(at(i));
        return result;
    }

    /// The members of an object, sorted by key; none if it is missing or null.
    [[nodiscard]] std::vector<std::pair<std::string_view, json_field>> members() const {
        std::vector<std::pair<std::string_view, json_field>> result;
        if (!*this) return result;
        if (!node_->is_object()) mismatch("an object");
        for (const auto& [key, value] : node_->get_ref<const nlohmann::json::object_t&>())
            result.emplace_back(key, member(key, &value));
        return result;
    }

    /// The value as a bool, an integer, a float, a std::string, a std::string_view or a std::vector of those.
    /// Throws file_error if it is missing, of another type or outside T's range.
    template <class T>
    [[nodiscard]] T as() const {
        const nlohmann::json& value = raw();
        if constexpr (std::same_as<T, bool>) {
            if (!value.is_boolean()) mismatch("true or false");
            return value.get<bool>();
        } else if constexpr (std::integral<T>) {
            const bool fits = value.is_number_unsigned()
                                  ? std::in_range<T>(value.get<std::uint64_t>())
                                  : value.is_number_integer() && std::in_range<T>(value.get<std::int64_t>());
            if (!fits)
                mismatch(detail::message("a whole number from ", std::numeric_limits<T>::min(), " to ",
                                         std::numeric_limits<T>::max()));
            return value.get<T>();
        } else if constexpr (std::floating_point<T>) {
            if (!value.is_number() || std::isnan(value.get<double>()) ||
                std::abs(value.get<double>()) > std::numeric_limits<T>::max())
                mismatch("a finite number");
            return value.get<T>();
        } else if constexpr (std::constructible_from<T, std::string_view>) {
            if (!value.is_string()) mismatch("a string");
            return T(value.get_ref<const std::string&>());
        } else {
            T result;
            for (std::size_t i = 0; i < size(); ++i) result.push_back(at(i).as<typename T::value_type>());
            return result;
        }
    }

    /// As as(), but `fallback` if the value is missing or null.
    template <class T>
    [[nodiscard]] T value_or(T fallback) const {
        return *this ? as<T>() : std::move(fallback);
    }

    /// Throws an Error that reads "PATH: NAME " and then the parts.
    template <class Error = file_error, class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        detail::fail<Error>(path(), ": ", name_.empty() ? std::string("the document") : name_, ' ', parts...);
    }

private:
    struct source {
        std::string path;
        nlohmann::json document;
    };

    json_field(std::shared_ptr<const source> from, const nlohmann::json* node, std::string name)
        : source_(std::move(from)), node_(node), name_(std::move(name)) {}

    [[nodiscard]] json_field member(std::string_view key, const nlohmann::json* node) const {
        return {source_, node, detail::message(name_, name_.empty() ? "" : ".", detail::printable(key))};
    }

    [[noreturn]] void mismatch(std::string_view needed) const {
        if (!exists()) refuse("is missing");
        if (const double number = node_->is_number_float() ? node_->get<double>() : 0; !std::isfinite(number))
            refuse("is ", std::isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity", ", but must be ", needed);
        const std::string found = node_->is_structured()
                                      ? detail::message("an ", node_->type_name())
                                      : node_->dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
        refuse("is ", detail::printable(found), ", but must be ", needed);
    }

    std::shared_ptr<const source> source_;
    const nlohmann::json* node_;
    std::string name_;
};

namespace detail {

/// What Python's json module writes for the numbers that JSON lacks.
inline constexpr std::array<std::string_view, 3> python_words{"NaN", "Infinity", "-Infinity"};

/// Where a text has one of `python_words`, and which.
struct python_word_place {
    std::size_t at, word;
};

/// Bounds the depth and the memory of the tree before the parser builds it. Returns where Python's words are.
inline std::vector<python_word_place> check_json_limits(std::string_view text, std::string_view path) {
    const auto at_most = [&](std::size_t limit, std::size_t value, std::string_view unit) {
        if (value > limit) fail<file_error>(path, ": its JSON is above the limit of ", limit, ' ', unit);
    };
    at_most(limits::json_bytes, text.size(), "bytes");
    if (const std::size_t zero = text.find('\0'); zero != text.npos)  // the parser would stop there, and be content
        fail<file_error>(path, ": its JSON has a zero at byte ", zero, half_finished);
    std::size_t depth = 0;
    std::size_t values = 0;
    bool in_string = false;
    std::vector<python_word_place> places;
    for (std::size_t i = 0; i < text.size(); ++i) {
        const char c = text[i];
        if (c == '"') {
            in_string = !in_string;
        } else if (in_string) {
            if (c == '\\') ++i;
        } else if (c == ',') {
            at_most(limits::json_values, ++values, "values");
        } else if (c == '[' || c == '{') {
            at_most(limits::json_values, ++values, "values");
            at_most(limits::nesting, ++depth, "levels of nesting");
        } else if ((c == ']' || c == '}') && depth > 0) {
            --depth;
        } else if (c == 'N' || c == 'I' || c == '-') {
            for (std::size_t word = 0; word < python_words.size(); ++word) {
                if (!text.substr(i).starts_with(python_words[word])) continue;
                at_most(limits::json_values, places.size() + 1, "values");
                places.push_back({i, word});
                i += python_words[word].size() - 1;
                break;
            }
        }
    }
    return places;
}

/// `text` with a number for each of Python's words, between spaces. One digit moves nothing that follows it.
inline std::string with_stand_ins(std::string_view text, const std::vector<python_word_place>& places,
                                  const std::array<std::string_view, 3>& numbers) {
    std::string result;
    std::size_t done = 0;
    for (const python_word_place& place : places) {
        const std::size_t size = python_words[place.word].size();
        result += message(text.substr(done, place.at - done), ' ', numbers[place.word], std::string(size - 2, ' '));
        done = place.at + size;
    }
    return result.append(text.substr(done));
}

/// The trees are of one text, with 0 for Python's words in `tree`, and their places in the list from 1 in `marked`.
inline void restore_python_numbers(nlohmann::json& tree, const nlohmann::json& marked) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    constexpr std::array numbers{std::numeric_limits<double>::quiet_NaN(), infinity, -infinity};
    if (tree.is_structured()) {
        auto twin = marked.begin();
        for (nlohmann::json& part : tree) restore_python_numbers(part, *twin++);
    } else if (tree != marked) {
        tree = numbers.at(marked.get<std::size_t>() - 1);
    }
}

/// Parses `text`, which may hold NaN and Infinity as Python writes them; `path` names its source in errors.
/// Throws file_error.
inline json_field parse_json(std::string_view text, const std::string& path) {
    const std::vector<python_word_place> places = check_json_limits(text, path);
    const auto parse = [](std::string_view plain) { return nlohmann::json::parse(plain.begin(), plain.end()); };
    try {
        if (places.empty()) return {parse(text), path};
        // Any one stand-in could be a value of the text's own. Two parses differ exactly where the words are.
        nlohmann::json tree = parse(with_stand_ins(text, places, {"0", "0", "0"}));
        restore_python_numbers(tree, parse(with_stand_ins(text, places, {"1", "2", "3"})));
        return {std::move(tree), path};
    } catch (const nlohmann::json::exception& failure) {
        const std::string_view cause = failure.what();  // "[json.exception.parse_error.101] parse error at line ..."
        const auto* syntax = dynamic_cast<const nlohmann::json::parse_error*>(&failure);
        const bool cut_short = syntax != nullptr && syntax->byte > text.size();  // it counts from 1
        fail<file_error>(path, ": its JSON is not valid: ", printable(cause.substr(cause.find(' ') + 1)),
                         cut_short ? half_finished : "");
    }
}

/// As parse_json, for a handler of nlohmann::json::sax_parse that stops only by throwing. Python's words reach it as
/// numbers that no float or integer holds.
template <class Handler>
void scan_json(std::string_view text, const std::string& path, Handler& handler) {
    const std::vector<python_word_place> places = check_json_limits(text, path);
    const std::string copy = places.empty() ? "" : with_stand_ins(text, places, {"1e99", "1e99", "-1e99"});
    const std::string_view plain = places.empty() ? text : copy;
    if (!nlohmann::json::sax_parse(plain.begin(), plain.end(), &handler)) parse_json(text, path);  // words the error
}

}  // namespace detail

/// Reads a JSON file, such as a model's config.json, in UTF-8 or in UTF-16 with a BOM. Throws file_error.
inline json_field read_json(const std::filesystem::path& path) {
    const auto file = detail::open_input(path);
    file->at_most(detail::limits::json_bytes, file->mapping.bytes().size(), "its size in bytes");
    return detail::parse_json(detail::decode_text(detail::as_text(file->mapping.bytes()), file->path), file->path);
}

}  // namespace weft
