// Defines `lead` and `follow`.
#pragma once

#include <weft/llm/runtime/ranks/follower.hpp>
#include <weft/llm/runtime/ranks/lead.hpp>
#include <weft/llm/runtime/ranks/led_model.hpp>

#include <bit>
#include <optional>
#include <string>
#include <vector>

namespace weft {
namespace detail::inline WEFT_ISA {

/// Ranks on different hosts may find different files under one name. So each compares its settings, and the parameters
/// that all hold in full, with rank 0's. It returns when all have loaded and agree.
inline void agree_on_model(const any_model& share, rank_group& ranks) {
    const model_info& info = share.info();
    if (info.place.rank != ranks.rank() || info.place.size != ranks.size())
        fail<value_error>("the model was loaded for rank ", info.place.rank, " of ", info.place.size,
                          ", but this is rank ", ranks.rank(), " of ", ranks.size(), "; set load_options::ranks");
    std::vector<std::pair<std::string, sketch>> facts;
    const auto add_number = [&](std::string name, std::size_t value) {
        facts.emplace_back(std::move(name), sketch{static_cast<double>(value), 0});
    };
    for (const auto& [name, value] : info.settings) add_number(name, value);
    add_number("the dtypes' block size", info.place.block);
    for (const auto& [name, values] : internals_of(share).fingerprint())
        if (name.starts_with("config.") || std::ranges::find(info.unsplit, name) != info.unsplit.end())
            facts.emplace_back(name, values);

    std::vector<std::uint64_t> words;
    for (const auto& [name, values] : facts)
        words.insert(words.end(),
                     {std::bit_cast<std::uint64_t>(values.sum), std::bit_cast<std::uint64_t>(values.norm)});
    ranks.barrier();
    broadcast_words(ranks, words);
    const auto refuse = [&](std::string_view what) {
        fail<rank_error>(info.path, ": is not the model that rank 0 has: they differ in ", what);
    };
    for (std::size_t i = 0; i < std::min(facts.size(), words.size() / 2); ++i)
        if (!facts[i].second.matches({std::bit_cast<double>(words[2 * i]), std::bit_cast<double>(words[2 * i + 1])}))
            refuse(facts[i].first);
    if (words.size() != 2 * facts.size()) refuse("their parameters");
    ranks.barrier();
}

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

WEFT_API any_model lead(const any_model& share, rank_group& ranks) {
    if (ranks.rank() != 0) detail::fail<value_error>("lead: this is rank ", ranks.rank(), ", which must call follow");
    if (ranks.size() == 1) return share;
    detail::agree_on_model(share, ranks);
    std::optional<tokenizer> words;
    std::exception_ptr why_none;
    try {
        words = share.tokenizer();
    } catch (const error&) {
        why_none = std::current_exception();
    }
    return any_model(detail::led_model(share, ranks), std::move(words), share.info(), why_none);
}

WEFT_API void follow(const any_model& share, rank_group& ranks, cpu_executor& cpu) {
    if (ranks.rank() == 0) detail::fail<value_error>("follow: this is rank 0, which must call lead");
    detail::agree_on_model(share, ranks);
    detail::follower self(share, ranks, cpu);
    std::vector<std::uint64_t> words;
    do detail::broadcast_words(ranks, words);
    while (self.obey(words));
}

}  // namespace WEFT_ISA
}  // namespace weft
