// The lines of a file or a pipe, all checked and counted before any work, in little memory.
#pragma once

#include "../input.hpp"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

namespace cli {

/// Every line counts, even an empty one; the newline that ends the last starts no other. It holds 8 bytes a line, and
/// a long text goes to a temporary file that has no name.
class stored_lines {
public:
    /// Throws for a text that cannot be read, is not UTF-8 or has no line.
    stored_lines(const arguments& given, const std::string& path) : name_(source_name(path)) {
        line_reader source(given, path);
        for (std::string line; source.next(line);) {
            if (is_blank(line)) ++blank_;
            ends_.push_back(ends_.back() + line.size());
            held_ += line;
            if (held_.size() > most_held_bytes) spill();
        }
        if (size() == 0) fail<weft::file_error>(name_, ": holds no text");
        if (spilled_) spill();
    }

    [[nodiscard]] std::size_t size() const { return ends_.size() - 1; }
    /// How many have nothing but white space.
    [[nodiscard]] std::size_t blank() const { return blank_; }

    [[nodiscard]] std::string at(std::size_t index) const {
        const std::size_t start = ends_[index], bytes = ends_[index + 1] - start;
        if (!spilled_) return held_.substr(start, bytes);
        std::string line(bytes, '\0');
        if (::pread(::fileno(spilled_.get()), line.data(), bytes, static_cast<off_t>(start)) != std::ssize(line))
            fail_to_copy();
        return line;
    }

    /// The next lines from `first` on: at least one, and few enough to hold with their vectors.
    [[nodiscard]] std::vector<std::string> block(std::size_t first) const {
        constexpr std::size_t most_lines = 1024;
        std::vector<std::string> lines;
        for (std::size_t index = first; index < std::min(size(), first + most_lines); ++index)
            if (ends_[index] - ends_[first] <= most_held_bytes) lines.push_back(at(index));
        return lines;
    }

private:
    static constexpr std::size_t most_held_bytes = std::size_t{4} << 20;

    void spill() {
        if (!spilled_) spilled_.reset(std::tmpfile());
        if (!spilled_ || std::fwrite(held_.data(), 1, held_.size(), spilled_.get()) != held_.size() ||
            std::fflush(spilled_.get()) != 0)
            fail_to_copy();
        held_.clear();
    }

    [[noreturn]] void fail_to_copy() const {
        fail<weft::file_error>(name_, ": cannot keep a copy of it in /tmp: ", std::generic_category().message(errno));
    }

    std::string name_, held_;
    source_file spilled_;
    std::vector<std::size_t> ends_{0};
    std::size_t blank_ = 0;
};

}  // namespace cli
