// Learns what guesses cost on this machine and how often they are right, and so which are worth making.
#pragma once

#include <weft/llm/generate/guessing/repeats.hpp>
#include <weft/text/token.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

namespace weft::detail {

/// Up to so many rows, a pass waits on memory more than on arithmetic.
inline constexpr std::size_t most_decoding_rows = 8;

/// A guess's kind is all that is known of its odds: the length of a repeat, or how sure a draft model was.
inline constexpr std::size_t repeat_kinds = longest_repeat - shortest_repeat + 1, draft_kinds = 6;

struct guess_list {
    std::array<token, most_decoding_rows - 1> ids{};
    std::array<std::size_t, most_decoding_rows - 1> kinds{};
    std::size_t size = 0;

    void add(token id, std::size_t kind) {
        ids.at(size) = id;
        kinds.at(size++) = kind;
    }
};

/// Costs are in plain passes, of one row. Whatever it estimates, guessing keeps an account, and stops while that is
/// overdrawn. So in the long run it loses no more than the allowance.
class pacer {
public:
    pacer() {
        for (std::size_t rows = 1; rows <= most_decoding_rows; ++rows) costs_[rows] = hoped_cost(rows);
        for (std::size_t kind = 0; kind < odds_.size(); ++kind) odds_[kind] = {hoped_chance(kind)};
    }

    [[nodiscard]] bool may_guess() const { return credit_ > 0; }
    /// Whether a plain pass has been timed, without which nothing else can be.
    [[nodiscard]] bool knows_time() const { return plain_seconds_ > 0; }

    /// That a guess is right, if all before it were.
    [[nodiscard]] double chance(std::size_t kind) const { return odds_[kind].chance; }
    /// The same for a draft model's next guess, before it is made.
    [[nodiscard]] double draft_chance() const { return odds_.back().chance; }

    /// Whether to run the draft model once more, if the pass has `rows` so far, which are all right with `chance`.
    [[nodiscard]] bool is_worth_drafting(double chance, std::size_t rows) const {
        const double row = (costs_.back() - costs_[rows]) / static_cast<double>(most_decoding_rows - rows);
        return chance * draft_chance() > draft_cost_ + row;
    }

    /// How many of the guesses to add to a pass of `rows`. A state that cannot be cut back must be fed `refed` of those
    /// rows again after a wrong guess, with the guesses before that.
    [[nodiscard]] std::size_t best_count(const guess_list& guesses, std::size_t rows, std::size_t refed) const {
        const double row = (costs_.back() - 1) / (most_decoding_rows - 1);
        std::size_t best = 0;
        double best_gain = 0;
        double all_right = 1;
        double expected = 0;
        for (std::size_t count = 1; count <= guesses.size; ++count) {
            const double first_wrong = all_right * (1 - chance(guesses.kinds[count - 1]));
            all_right -= first_wrong;
            expected += all_right;
            if (refed > 0) expected -= first_wrong * row * static_cast<double>(refed + count - 1);
            const double gain = expected - (costs_[rows + count] - costs_[rows]);
            if (gain <= best_gain) continue;
            best = count;
            best_gain = gain;
        }
        return best;
    }

    /// The first `right` of the guesses were right, and the next, if there is one, was not.
    void note_outcome(const guess_list& guesses, std::size_t right) {
        for (std::size_t i = 0; i < std::min(right + 1, guesses.size); ++i) {
            odds_[guesses.kinds[i]].add(i < right);
            if (guesses.kinds[i] >= repeat_kinds) odds_.back().add(i < right);
        }
        credit_ += static_cast<double>(right);
    }

    /// A pass of `rows`, which without guessing would have had `plain_rows`.
    void note_pass(std::size_t rows, std::size_t plain_rows, double seconds) {
        double cost = costs_[rows];
        if (rows == 1) {
            plain_seconds_ = knows_time() ? moved(plain_seconds_, seconds) : seconds;
        } else if (knows_time() && plain_rows == 1) {
            cost = std::min(seconds / plain_seconds_, static_cast<double>(rows));
            learn_cost(rows, cost);
        }
        credit_ = std::min(credit_ + allowance - (cost - costs_[plain_rows]), most_credit);
        if (rows == plain_rows) regain_hope();
    }

    /// A draft model has run `passes` times. With none, it has read tokens that it had fallen behind on.
    void note_drafting(std::size_t passes, double seconds) {
        credit_ -= std::min(seconds / plain_seconds_, most_credit);
        if (passes > 0) draft_cost_ = moved(draft_cost_, seconds / plain_seconds_ / static_cast<double>(passes));
    }

private:
    static constexpr double allowance = 0.02;  // for each pass
    static constexpr double first_credit = 4, most_credit = 32;
    static constexpr double hoped_draft_cost = 0.3;

    struct odds {
        double chance = 0;
        double trials = 4;  // as which the hope counts at first

        void add(bool right) {
            trials = std::min(trials + 1, 32.0);
            chance += ((right ? 1 : 0) - chance) / trials;
        }
    };

    static double hoped_cost(std::size_t rows) { return 1 + 0.15 * static_cast<double>(rows - 1); }

    /// About what SmolLM2 gives on prose and on code: for each length of repeat, each margin of a draft, and any draft.
    static double hoped_chance(std::size_t kind) {
        constexpr std::array<double, repeat_kinds + draft_kinds + 1> chances{0.3, 0.45, 0.55, 0.65, 0.7,  0.8,  0.9,
                                                                             0.4, 0.5,  0.7,  0.85, 0.95, 0.98, 0.75};
        return chances[kind];
    }

    /// A quarter of the way to a sample. One that another process has delayed counts for little.
    static double moved(double estimate, double sample) {
        return estimate + (std::min(sample, 1.5 * estimate) - estimate) / 4;
    }

    /// Other numbers of rows move most of the way with it, or each would have to be found out in turn.
    void learn_cost(std::size_t rows, double cost) {
        const double for_each_row = (moved(costs_[rows], cost) - costs_[rows]) / static_cast<double>(rows - 1);
        for (std::size_t other = 2; other <= most_decoding_rows; ++other) {
            const auto extra = static_cast<double>(other - 1);
            costs_[other] += (other == rows ? 1 : 0.75) * for_each_row * extra;
            costs_[other] = std::clamp(costs_[other], 1.0, 1 + extra);
        }
    }

    /// What is never tried is never corrected, so while nothing is, the estimates drift back.
    void regain_hope() {
        constexpr double pace = 1.0 / 512;
        for (std::size_t rows = 2; rows <= most_decoding_rows; ++rows)
            costs_[rows] += pace * (hoped_cost(rows) - costs_[rows]);
        for (std::size_t kind = 0; kind < odds_.size(); ++kind)
            odds_[kind].chance += pace * (hoped_chance(kind) - odds_[kind].chance);
        draft_cost_ += pace * (hoped_draft_cost - draft_cost_);
    }

    std::array<double, 1 + most_decoding_rows> costs_{};  // by rows
    std::array<odds, repeat_kinds + draft_kinds + 1> odds_{};
    double draft_cost_ = hoped_draft_cost;
    double plain_seconds_ = 0;
    double credit_ = first_credit;
};

}  // namespace weft::detail
