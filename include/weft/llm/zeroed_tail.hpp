// Finds a download that reserved a file's whole size and stopped early: a sound header, and then zeros for weights.
#pragma once

#include <weft/io/tensor_file.hpp>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// The length of the run of zeros that ends `bytes`. Past its first MiB only a page in each is read, since the run may
/// be most of a huge file.
inline std::size_t zeros_at_end(std::span<const std::byte> bytes) {
    constexpr std::size_t stride = std::size_t{1} << 20, page = 4096;
    std::string_view rest = as_text(bytes);
    if (ends_in_zeros(rest, stride))
        while (rest.size() > stride && ends_in_zeros(rest.substr(0, rest.size() - stride + page), page))
            rest.remove_suffix(stride);
    return bytes.size() - (rest.find_last_not_of('\0') + 1);
}

/// A sound model may end in zeros too: a bias, one matrix of a layer that was added blank, or the rows that pad a
/// vocabulary. So this throws file_error only for zeros that reach into a second weight, or start within a row and run
/// on through others. Whole rows that make up much of one weight could be either, and `notify` is told.
inline void check_zeroed_tails(const tensor_file& tensors, const std::function<void(std::string_view)>& notify) {
    constexpr std::size_t by_chance = 16;  // the most zero bytes that a run of trained values is taken to end in
    std::map<const input_file*, std::size_t> tails, weights_reached;
    std::vector<std::string> doubts;
    for (const stored_tensor& tensor : tensors.tensors()) {
        const bool weight = tensor.name.ends_with("weight") || tensor.name.ends_with(".scales");
        if (!weight || tensor.source.copy || tensor.bytes.empty()) continue;
        const input_file& file = *tensor.source.file;
        const std::span<const std::byte> whole = file.mapping.bytes();
        const auto [entry, is_new] = tails.try_emplace(&file);
        if (is_new) {
            entry->second = zeros_at_end(whole);
            file.mapping.release(whole.last(entry->second));
        }
        const std::size_t tail = entry->second, size = tensor.bytes.size();
        const auto after = static_cast<std::size_t>(std::to_address(whole.end()) - std::to_address(tensor.bytes.end()));
        const std::size_t zeros = std::min(size, tail - std::min(tail, after));
        if (zeros <= by_chance) continue;

        const std::size_t row_bytes = tensor.shape.size() > 1 ? size / tensor.shape.front() : size;
        const std::string found = message(file.path, ": its last ", tail, " bytes are zeros, and they reach into ",
                                          tensor_field(tensor.name));
        if (++weights_reached[&file] > 1 || (zeros > row_bytes && zeros % row_bytes > by_chance))
            fail<file_error>(found, half_finished);
        if (zeros >= size / 16) doubts.push_back(found + "; it may be a half-finished download");
    }
    for (const std::string& doubt : doubts)
        if (notify) notify(doubt);
}

}  // namespace weft::detail
