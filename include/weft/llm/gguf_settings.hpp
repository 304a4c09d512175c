// The keys under a GGUF file's architecture. It notes which were read, so that an unknown one can be refused.
#pragma once

#include <weft/llm/checkpoint.hpp>

#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace weft::detail {

/// Keys are named without the architecture's prefix. The checkpoint must be GGUF, and outlive this.
class gguf_settings {
public:
    explicit gguf_settings(const checkpoint& file) : file_(file), prefix_(file.architecture() + '.') {}

    void ignore(std::string_view key) { read_.insert(full(key)); }

    template <class T>
    std::optional<T> find(std::string_view key) {
        ignore(key);
        return file_.gguf->find<T>(full(key));
    }
    template <class T>
    T get(std::string_view key) {
        ignore(key);
        return file_.gguf->get<T>(full(key));
    }
    template <class T>
    T value_or(std::string_view key, T fallback) {
        return find<T>(key).value_or(fallback);
    }

    /// A size from 1 to `most`. A `fallback` of 0 means that the key must be there.
    std::size_t size(std::string_view key, std::size_t most, std::size_t fallback = 0) {
        const std::size_t value = fallback > 0 ? value_or(key, fallback) : get<std::size_t>(key);
        if (value < 1 || value > most) refuse<file_error>(key, "is ", value, ", but must be from 1 to ", most);
        return value;
    }

    /// Refuses a key that is there with another value than the only one that weft runs.
    template <class T>
    void require(std::string_view key, T only) {
        if (const T value = value_or(key, only); value != only)
            refuse<unsupported_error>(key, "is ", +value, ", but only ", +only, " is supported");
    }

    void refuse_unread() const {
        for (const std::string_view key : file_.gguf->keys())
            if (key.starts_with(prefix_) && !read_.contains(key))
                refuse<unsupported_error>(key.substr(prefix_.size()), "is not supported, and could change the output");
    }

    template <class Error, class... Parts>
    [[noreturn]] void refuse(std::string_view key, const Parts&... parts) const {
        fail<Error>(file_.settings_path(), ": key ", printable(full(key)), ' ', parts...);
    }

private:
    [[nodiscard]] std::string full(std::string_view key) const { return message(prefix_, key); }

    const checkpoint& file_;
    std::string prefix_;
    std::set<std::string, std::less<>> read_;
};

}  // namespace weft::detail
