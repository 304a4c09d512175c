// Finds a download that reserved a file's whole size and stopped early: a sound header, and then zeros for weights.
#pragma once

#include <weft/io/tensor_file.hpp>

#include <algorithm>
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

/// What the zeros that end a file cover.
struct zeroed_tail {
    std::size_t bytes = 0;
    std::vector<const stored_tensor*> weights{};  // those that it reaches into
    bool is_large = false;                        // it covers a sixteenth of one of them
    bool starts_within_row = false;
    bool wipes_gain = false;
    bool wipes_vital = false;

    void add(const stored_tensor& weight, bool vital) {
        constexpr std::size_t by_chance = 16;  // the most zero bytes that a run of trained values is taken to end in
        const std::span<const std::byte> whole = weight.source.file->mapping.bytes();
        const auto after = static_cast<std::size_t>(std::to_address(whole.end()) - std::to_address(weight.bytes.end()));
        const std::size_t size = weight.bytes.size();
        const std::size_t zeros = std::min(size, bytes - std::min(bytes, after));
        if (zeros <= by_chance) return;
        const std::size_t row_bytes = weight.shape.size() > 1 ? size / weight.shape.front() : size;
        const auto has = [&](std::string_view part) { return weight.name.find(part) != std::string::npos; };
        weights.push_back(&weight);
        is_large = is_large || zeros >= size / 16;
        starts_within_row = starts_within_row || zeros % row_bytes > by_chance;
        wipes_gain = wipes_gain || (zeros == size && (has("norm") || has(".ln")));
        wipes_vital = wipes_vital || (zeros == size && vital);
    }
};

/// A sound model may end in any amount of zeros: padded rows, pruned matrices, whole layers that were added blank. So
/// this throws file_error only for zeros that run on from one weight through all of a `vital` one, which leaves logits
/// that depend on no token, or that break off within a row and run on through a norm's gains.
/// Returns a sentence for each other large tail, which could be either.
inline std::vector<std::string> check_zeroed_tails(const tensor_file& tensors, std::span<const std::string> vital) {
    std::map<std::string_view, zeroed_tail> tails;
    for (const stored_tensor& tensor : tensors.tensors()) {
        const bool weight = tensor.name.ends_with("weight") || tensor.name.ends_with(".scales") ||
                            tensor.name.ends_with("_packed") || tensor.name.ends_with("_blocks");
        if (!weight || tensor.source.copy || tensor.bytes.empty()) continue;
        const auto [entry, is_new] = tails.try_emplace(tensor.path());
        if (is_new) {
            const auto& mapping = tensor.source.file->mapping;
            entry->second.bytes = zeros_at_end(mapping.bytes());
            mapping.release(mapping.bytes().last(entry->second.bytes));
        }
        entry->second.add(tensor, std::ranges::find(vital, tensor.name) != vital.end());
    }
    std::vector<std::string> doubts;
    for (const auto& [path, tail] : tails) {
        if (!tail.is_large) continue;
        const std::string found = message(path, ": its last ", tail.bytes, " bytes are zeros, and they reach into ",
                                          tensor_field(tail.weights.front()->name));
        if (tail.weights.size() > 1 && (tail.wipes_vital || (tail.starts_within_row && tail.wipes_gain)))
            fail<file_error>(found, half_finished);
        doubts.push_back(found + "; it may be a half-finished download");
    }
    return doubts;
}

}  // namespace weft::detail
