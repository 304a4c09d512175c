// The keys under a GGUF file's architecture.
#pragma once

#include <weft/llm/checkpoint/checkpoint.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// The tokenizer's keys have no architecture's prefix.
inline std::string gguf_key_under(std::string_view architecture, std::string_view key) {
    return key.starts_with("tokenizer.") ? std::string(key) : message(architecture, '.', key);
}

/// Keys are named without the architecture's prefix. The checkpoint must be GGUF, and outlive this.
class gguf_settings {
public:
    explicit gguf_settings(const checkpoint& file) : file_(file), architecture_(file.architecture()) {}

    template <class T>
    [[nodiscard]] std::optional<T> find(std::string_view key) const {
        return file_.gguf->find<T>(full(key));
    }
    template <class T>
    [[nodiscard]] T get(std::string_view key) const {
        return file_.gguf->get<T>(full(key));
    }
    template <class T>
    [[nodiscard]] T value_or(std::string_view key, T fallback) const {
        return find<T>(key).value_or(fallback);
    }

    /// Whether the file has both keys, in this order.
    [[nodiscard]] bool precedes(std::string_view first, std::string_view second) const {
        return file_.gguf->precedes(full(first), full(second));
    }

    /// A size from 1 to `most`. A `fallback` of 0 means that the key must be there.
    [[nodiscard]] std::size_t size(std::string_view key, std::size_t most, std::size_t fallback = 0) const {
        return in_range(key, fallback > 0 ? value_or(key, fallback) : get<std::size_t>(key), most);
    }

    /// The same for a size that may also be listed for each layer.
    [[nodiscard]] std::size_t size_of_layers(std::string_view key, std::size_t most, std::size_t fallback = 0) const {
        if (!file_.gguf->is_array(full(key))) return size(key, most, fallback);
        const auto sizes = get<std::vector<std::size_t>>(key);
        const auto layers = get<std::size_t>("block_count");
        if (sizes.empty() || sizes.size() != layers)
            refuse<file_error>(key, "has ", sizes.size(), " entries for ", layers, " layers");
        if (std::ranges::count(sizes, sizes.front()) != std::ssize(sizes))
            refuse<unsupported_error>(key, "differs from layer to layer, which is not supported");
        return in_range(key, sizes.front(), most);
    }

    /// Refuses a key that is there with another value than the only one that weft runs.
    template <class T>
    void require(std::string_view key, T only) const {
        if (const T value = value_or(key, only); value != only)
            refuse<unsupported_error>(key, "is ", +value, ", but only ", +only, " is supported");
    }

    template <class Error, class... Parts>
    [[noreturn]] void refuse(std::string_view key, const Parts&... parts) const {
        fail<Error>(file_.settings_path(), ": key ", printable(full(key)), ' ', parts...);
    }

    [[nodiscard]] std::string full(std::string_view key) const { return gguf_key_under(architecture_, key); }

private:
    [[nodiscard]] std::size_t in_range(std::string_view key, std::size_t value, std::size_t most) const {
        if (value < 1 || value > most) refuse<file_error>(key, "is ", value, ", but must be from 1 to ", most);
        return value;
    }

    const checkpoint& file_;
    std::string architecture_;
};

}  // namespace weft::detail
