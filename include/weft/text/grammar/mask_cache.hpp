// The tokens that each state of a grammar allows, found once and kept.
#pragma once

#include <weft/text/grammar/automaton.hpp>
#include <weft/text/grammar/token_trie.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

namespace weft::detail::grammar {

inline constexpr float banned = -std::numeric_limits<float>::infinity();

/// Bans each token that has no bit.
inline void apply_mask(const token_bits& allowed, std::span<float> logits) {
    const std::size_t words = std::min(allowed.size(), logits.size() / 64);
    for (std::size_t w = 0; w < words; ++w) {
        float* const block = logits.data() + 64 * w;
        if (allowed[w] == 0) {
            std::fill_n(block, 64, banned);
        } else if (std::popcount(allowed[w]) >= 48) {
            for (std::uint64_t rest = ~allowed[w]; rest != 0; rest &= rest - 1) block[std::countr_zero(rest)] = banned;
        } else {
            std::array<float, 64> kept;
            std::copy_n(block, 64, kept.begin());
            std::fill_n(block, 64, banned);
            for (std::uint64_t rest = allowed[w]; rest != 0; rest &= rest - 1)
                block[std::countr_zero(rest)] = kept[static_cast<std::size_t>(std::countr_zero(rest))];
        }
    }
    for (std::size_t id = 64 * words; id < logits.size(); ++id)
        if (id / 64 >= allowed.size() || (allowed[id / 64] >> (id % 64) & 1) == 0) logits[id] = banned;
}

/// One grammar with one vocabulary. Those who share it hold `turn` while they use it.
class mask_cache {
public:
    using state = automaton::state;
    static constexpr std::size_t budget_bytes = std::size_t{32} << 20;

    mask_cache(std::shared_ptr<const program> code, std::shared_ptr<const token_trie> tokens)
        : trie(std::move(tokens)), states(std::move(code)), path_(token_trie::longest_token + 1) {}

    /// The state for `place`. It and the results of `allowed` are good until the next call.
    state resume(const automaton::items& place) {
        if (states.state_bytes() + mask_bytes_ > budget_bytes) {
            states.forget_states();
            known_.clear();
            mask_bytes_ = 0;
        }
        states.begin_work();
        return states.state_of(place);
    }

    const token_bits& allowed(state from) {
        if (!about(from).mask.empty()) return known_[from].mask;
        token_bits mask = trie->no_tokens();
        const std::size_t free_length = plain_reach(from);
        for (std::size_t s = 0; s < trie->slices().size(); ++s) {
            const token_trie::slice& part = trie->slices()[s];
            if (s < token_trie::plain_lengths.size() && token_trie::plain_lengths[s] <= free_length)
                for (std::size_t w = 0; w < mask.size(); ++w) mask[w] |= part.tokens[w];
            else
                walk(part, from, mask);
        }
        mask.back() &= (std::uint64_t{1} << (trie->size() % 64)) - 1;
        mask_bytes_ += 8 * mask.size();
        return known_[from].mask = std::move(mask);
    }

    const std::shared_ptr<const token_trie> trie;
    automaton states;
    std::mutex turn;

private:
    using state_list = std::vector<state>;

    struct knowledge {
        token_bits mask;
        std::optional<unsigned> loops;
        state_list after_plain;  // where plain characters lead; just `dead` if any of them leads there
    };

    knowledge& about(state at) {
        if (at >= known_.size()) known_.resize(at + 1);
        return known_[at];
    }

    /// The bits of the common ranges whose bytes all lead from `at` back to it.
    unsigned loops_of(state at) {
        if (about(at).loops) return *known_[at].loops;
        unsigned loops = 0;
        for (const std::string_view range : common_ranges) {
            std::uint8_t byte = byte_at(range, 0);
            while (byte <= byte_at(range, 1) && states.next(at, byte) == at) ++byte;
            if (byte > byte_at(range, 1)) loops |= range_bit(range[0]);
        }
        known_[at].loops = loops;
        return loops;
    }

    void walk(const token_trie::slice& part, state from, token_bits& mask) {
        constexpr std::size_t worth_asking = 8;  // nodes
        const std::span<const token_trie::branch> branches = part.branches;
        path_[0] = from;
        for (std::size_t i = 0; i < branches.size();) {
            const token_trie::branch& at = branches[i];
            const state to = states.next(path_[at.depth], at.byte);
            if (to == automaton::dead) {
                i = at.end;
            } else if (at.end - i > worth_asking && (at.below & ~loops_of(to)) == 0) {  // as inside [a-z]+
                for (std::size_t t = part.firsts[i]; t < part.firsts[at.end]; ++t) set_bit(mask, part.ids[t]);
                i = at.end;
            } else {
                path_[at.depth + 1U] = to;
                set_bit(mask, at.id);
                ++i;
            }
        }
    }

    static void add_once(state_list& list, state one) {
        if (std::find(list.begin(), list.end(), one) == list.end()) list.push_back(one);
    }

    /// Adds to `out` where the bytes in `ranges`, given as pairs, lead. False if any leads nowhere.
    bool follow(state from, std::string_view ranges, state_list& out) {
        if (ranges.empty()) {
            add_once(out, from);
            return true;
        }
        state last = automaton::dead;
        for (unsigned byte = byte_at(ranges, 0); byte <= byte_at(ranges, 1); ++byte) {
            const state to = states.next(from, static_cast<std::uint8_t>(byte));
            if (to == automaton::dead || (to != last && !follow(to, ranges.substr(2), out))) return false;
            last = to;
        }
        return true;
    }

    const state_list& after_plain(state from) {
        static constexpr std::array<std::string_view, 11> plain{" !",
                                                                "#[",
                                                                "]~",
                                                                "\xc2\xdf\x80\xbf",
                                                                "\xe0\xe0\xa0\xbf\x80\xbf",
                                                                "\xe1\xec\x80\xbf\x80\xbf",
                                                                "\xed\xed\x80\x9f\x80\xbf",
                                                                "\xee\xef\x80\xbf\x80\xbf",
                                                                "\xf0\xf0\x90\xbf\x80\xbf\x80\xbf",
                                                                "\xf1\xf3\x80\xbf\x80\xbf\x80\xbf",
                                                                "\xf4\xf4\x80\x8f\x80\xbf\x80\xbf"};
        if (!about(from).after_plain.empty()) return known_[from].after_plain;
        state_list reached;
        for (const std::string_view ranges : plain) {
            if (follow(from, ranges, reached)) continue;
            reached = {automaton::dead};
            break;
        }
        return known_[from].after_plain = std::move(reached);
    }

    /// How many plain characters, whichever they are, can surely follow.
    std::size_t plain_reach(state from) {
        constexpr std::size_t widest = 16;  // past this many states, walking the tries is the cheaper way
        state_list now{from};
        state_list then;
        for (std::size_t length = 0; length < token_trie::plain_lengths.back(); ++length) {
            then.clear();
            for (const state one : now)
                for (const state to : after_plain(one)) {
                    if (to == automaton::dead || then.size() > widest) return length;
                    add_once(then, to);
                }
            now.swap(then);
        }
        return token_trie::plain_lengths.back();
    }

    std::vector<knowledge> known_;
    state_list path_;
    std::size_t mask_bytes_ = 0;
};

}  // namespace weft::detail::grammar
