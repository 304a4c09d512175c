// Ending streamed text at a stop string, without ever showing a part of one.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

/// Passes text on up to the first stop string, holding back any end that could be the start of one. The first is the
/// one that is complete soonest (the longest, on a tie), so the result does not depend on how the text is cut up.
class stop_filter {
public:
    /// Throws value_error unless each string is valid UTF-8 of 1 to 1024 bytes.
    explicit stop_filter(std::vector<std::string> stops) : stops_(std::move(stops)) {
        constexpr std::size_t max_bytes = detail::limits::stop_string_bytes;
        for (const std::string& stop : stops_) {
            if (stop.empty() || stop.size() > max_bytes)
                detail::fail<value_error>("a stop string has ", stop.size(), " bytes, but needs 1 to ", max_bytes);
            detail::require_utf8(stop, "a stop string");
        }
    }

    /// The text that is now safe to show: whole characters, if `piece` is. The view lasts until the next call.
    std::string_view push(std::string_view piece) {
        text_.erase(0, std::exchange(shown_, 0));
        if (stopped_) return {};
        for (const char byte : piece) {
            text_ += byte;
            std::size_t found = 0;
            for (const std::string& stop : stops_)
                if (text_.ends_with(stop)) found = std::max(found, stop.size());
            if (found == 0) continue;
            stopped_ = true;
            text_.resize(text_.size() - found);
            return show(text_.size());
        }
        return show(text_.size() - longest_start());
    }

    /// Ends the text, and returns what was held back for a stop string that never came.
    std::string_view finish() {
        text_.erase(0, shown_);
        return show(text_.size());
    }

    /// Whether a stop string has appeared. From then on, push() returns nothing.
    [[nodiscard]] bool stopped() const { return stopped_; }

private:
    std::string_view show(std::size_t bytes) {
        shown_ = bytes;
        return std::string_view(text_).substr(0, bytes);
    }

    /// The size of the longest end of the text that starts a stop string.
    [[nodiscard]] std::size_t longest_start() const {
        std::size_t longest = 0;
        for (const std::string_view stop : stops_)
            for (std::size_t size = std::min(stop.size() - 1, text_.size()); size > longest; --size)
                if (text_.ends_with(stop.substr(0, size))) longest = size;
        return longest;
    }

    std::vector<std::string> stops_;
    std::string text_;  // what the last call returned, then what it held back
    std::size_t shown_ = 0;
    bool stopped_ = false;
};

}  // namespace weft
