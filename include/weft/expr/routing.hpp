// The steps of a router that are not plain operations. Each is a few sums a row, and one loop serves all back ends.
#pragma once

#include <weft/dtype/integer.hpp>
#include <weft/expr/kernel.hpp>

#include <limits>

namespace weft {
namespace detail {

/// Argument: scores, [rows, experts]. Those outside a row's `kept` best groups become -infinity.
struct best_groups_op : dense_op {
    std::size_t groups, kept;
    bool operator==(const best_groups_op&) const = default;
};

/// Arguments: scores, [rows, experts]; choices, [rows, k]; and a factor for each expert, or none.
struct chosen_shares_op : dense_op {
    bool normalise;
    float eps, scale;
    bool operator==(const chosen_shares_op&) const = default;
};

/// Writes one group of one row. A group stands by the sum of its two best scores, and of equals the first is ahead.
struct best_groups_body {
    const float* scores;
    float* out;
    std::size_t groups, kept, members;

    static constexpr float lowest = -std::numeric_limits<float>::infinity();

    constexpr void operator()(std::size_t group) const {
        const std::size_t first = group - group % groups;
        const float own = standing_of(group);
        std::size_t ahead = 0;
        for (std::size_t other = first; other < first + groups; ++other) {
            const float theirs = standing_of(other);
            if (theirs > own || (theirs == own && other < group)) ++ahead;
        }
        for (std::size_t i = group * members; i < (group + 1) * members; ++i) {
            out[i] = lowest;
            if (ahead < kept) out[i] = scores[i];
        }
    }

    [[nodiscard]] constexpr float standing_of(std::size_t group) const {
        float best = lowest;
        float second = lowest;
        for (std::size_t i = group * members; i < (group + 1) * members; ++i) {
            const float lesser = scores[i] > best ? best : scores[i];
            if (scores[i] > best) best = scores[i];
            if (lesser > second) second = lesser;
        }
        return best + second;
    }
};

/// Writes one row's shares. The sum runs over the choices in their order.
struct chosen_shares_body {
    const float* scores;
    const i32* choices;
    const float* factors;  // may be null
    float* out;
    std::size_t experts, k, normalise;
    float eps, scale;

    constexpr void operator()(std::size_t row) const {
        float total = 0;
        for (std::size_t pick = row * k; pick < (row + 1) * k; ++pick) total += scores[row * experts + expert_of(pick)];
        const float divisor = normalise != 0 ? total + eps : 1;
        for (std::size_t pick = row * k; pick < (row + 1) * k; ++pick) {
            const float factor = factors != nullptr ? factors[expert_of(pick)] : 1;
            out[pick] = scores[row * experts + expert_of(pick)] / divisor * scale * factor;
        }
    }

    [[nodiscard]] constexpr std::size_t expert_of(std::size_t pick) const {
        return static_cast<std::size_t>(choices[pick]);
    }
};

/// A CPU's workers want to know what a call costs, and a GPU's do not.
template <class Workers, class Body>
void for_each_on(Workers& workers, std::size_t count, [[maybe_unused]] std::size_t cost, const Body& body) {
    if constexpr (std::same_as<typename Workers::memory, host_memory>)
        workers.for_each(count, cost, body);
    else
        workers.for_each(count, body);
}

/// `groups` divides the experts into groups of two or more.
template <expression X>
auto best_groups(const X& scores, std::size_t groups, std::size_t kept) {
    return make_node<extents_of<X>>(best_groups_op{{}, groups, kept}, scores.shape(), hold(scores));
}

/// Every choice must be an expert.
template <expression X, expression Choices, expression Factors>
auto chosen_shares(const X& scores, const Choices& choices, const Factors& factors, const chosen_shares_op& how) {
    return make_node<extents_of<Choices>>(how, choices.shape(), hold(scores), hold(choices), hold(factors));
}

}  // namespace detail

template <class Memory>
struct kernel<detail::best_groups_op, Memory> {
    static void run(const detail::best_groups_op& op, auto& workers, const auto& out, const auto& scores) {
        const std::size_t experts = out.extent(1);
        const detail::best_groups_body body{scores.data(), out.data(), op.groups, op.kept, experts / op.groups};
        detail::for_each_on(workers, out.extent(0) * op.groups, experts, body);
    }
};

template <class Memory>
struct kernel<detail::chosen_shares_op, Memory> {
    static void run(const detail::chosen_shares_op& op, auto& workers, const auto& out, const auto& scores,
                    const auto& choices, const auto& factors) {
        const detail::chosen_shares_body body{.scores = scores.data(),
                                              .choices = choices.data(),
                                              .factors = factors.empty() ? nullptr : factors.data(),
                                              .out = out.data(),
                                              .experts = scores.extent(1),
                                              .k = out.extent(1),
                                              .normalise = op.normalise ? 1U : 0U,
                                              .eps = op.eps,
                                              .scale = op.scale};
        detail::for_each_on(workers, out.extent(0), 2 * body.k, body);
    }
};

}  // namespace weft
