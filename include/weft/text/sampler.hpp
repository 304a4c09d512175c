// Choosing the next token from logits.
#pragma once

#include <weft/core/error.hpp>
#include <weft/text/sampling_options.hpp>
#include <weft/text/token.hpp>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <numbers>
#include <span>
#include <string_view>
#include <vector>

namespace weft {
namespace detail {

/// 2^(30 + i / 256), rounded down.
inline constexpr auto fractional_powers = [] {
    std::array<std::uint32_t, 257> powers{};
    double power = 0x1p30;
    for (std::uint32_t& entry : powers) {
        entry = static_cast<std::uint32_t>(power);
        power *= 1.0027112750502025;  // 2^(1/256)
    }
    return powers;
}();

/// The seed that `options` names, or else a random one. At temperature 0 nothing is drawn, and so it stays 0.
inline std::uint64_t choose_seed(const sampling_options& options) {
    if (options.seed.named() || options.temperature == 0) return options.seed;
    std::uint64_t bits = 0;
    if (::getentropy(&bits, sizeof bits) != 0) fail<error>("the system gives no random numbers; set the `seed` option");
    return bits >> 11;  // 53 bits survive a reader of JSON that holds numbers as doubles
}

}  // namespace detail

/// A seeded stream of choices; a copy repeats it. It uses no generator, distribution or maths function of the standard
/// library, and sums integers, so a seed draws the same tokens everywhere. Of equal logits, the lower id ranks higher.
class sampler {
public:
    /// Ids from `token_count` on, which is usually tokenizer::size(), are padding and never chosen.
    /// Throws value_error for an option outside its range.
    explicit sampler(const sampling_options& options = {}, std::size_t token_count = std::numeric_limits<token>::max())
        : options_(options),
          token_count_(std::min<std::size_t>(token_count, std::numeric_limits<token>::max())),
          seed_(detail::choose_seed(options)),
          state_(seed_) {
        const auto require = [](bool holds, std::string_view name, float value, std::string_view range) {
            if (!holds || !std::isfinite(value))
                detail::fail<value_error>(name, " is ", value, ", but must be ", range);
        };
        require(options.temperature >= 0, "temperature", options.temperature, "finite and at least 0");
        require(options.top_p >= 0 && options.top_p <= 1, "top_p", options.top_p, "from 0 to 1");
        require(options.min_p >= 0 && options.min_p <= 1, "min_p", options.min_p, "from 0 to 1");
        require(options.repeat_penalty > 0, "repeat_penalty", options.repeat_penalty, "finite and above 0");
        require(true, "presence_penalty", options.presence_penalty, "finite");
        require(true, "frequency_penalty", options.frequency_penalty, "finite");
    }

    /// The seed of the options, or the random one that took its place.
    [[nodiscard]] std::uint64_t seed() const { return seed_; }

    /// Applies the penalties to `logits`, in place, for the last tokens of `history`, and chooses a token. A logit of
    /// -inf bans a token, and +inf forces it. Only the first call for a number of logits allocates.
    /// Throws value_error if a logit is NaN, or if none is above -inf.
    token sample(std::span<float> logits, std::span<const token> history = {}) {
        logits = logits.first(std::min(logits.size(), token_count_));
        penalize(logits, history.last(std::min(history.size(), options_.penalty_window.value())));
        const std::size_t best = find_best(logits);
        if (options_.temperature == 0 || logits[best] == infinity) return static_cast<token>(best);
        // A probability is 2^((logit - best) * scale), up to a factor.
        const float scale = std::min(std::numbers::log2e_v<float> / options_.temperature, largest);
        const auto least = static_cast<std::uint64_t>(options_.min_p * static_cast<float>(weight_of(0)));
        // Top-p needs the sum of all weights. Without it, tokens far below min-p are never gathered.
        const float spared_bits = options_.top_p == 1 ? static_cast<float>(std::bit_width(least / 4)) : 0;
        gather(logits, std::max(logits[best] - (weight_bits - spared_bits) / scale, -largest));
        keep_top_k();
        for (candidate& c : kept_) c.weight = weight_of((c.logit - logits[best]) * scale);
        keep_top_p();
        if (least > 0) std::erase_if(kept_, [&](const candidate& c) { return c.weight < least; });
        return draw();
    }

private:
    struct candidate {
        float logit;
        token id;
        std::uint64_t weight;
    };

    static constexpr float infinity = std::numeric_limits<float>::infinity();
    static constexpr float largest = std::numeric_limits<float>::max();
    static constexpr float weight_bits = 32;  // the best token weighs 2^32, and any that would weigh under 1 is dropped
    static constexpr std::size_t block = 64;  // logits that share one maximum, by which most are skipped unread

    static bool outranks(const candidate& a, const candidate& b) {
        return a.logit != b.logit ? a.logit > b.logit : a.id < b.id;
    }

    /// 2^(32 + x) for x <= 0, rounded down, with a relative error under 3e-6. It is exactly 2^32 at 0.
    /// It interpolates a table in integers, which leaves a compiler nothing to fuse.
    static std::uint64_t weight_of(float x) {
        const auto fixed = static_cast<std::uint32_t>((weight_bits + std::max(x, -weight_bits)) * 0x1p24f);
        const std::uint64_t low = detail::fractional_powers[(fixed >> 16) & 0xff];
        const std::uint64_t high = detail::fractional_powers[((fixed >> 16) & 0xff) + 1];
        return (low + ((high - low) * (fixed & 0xffff) >> 16)) << (fixed >> 24) >> 30;
    }

    void penalize(std::span<float> logits, std::span<const token> recent) {
        if (options_.repeat_penalty == 1 && options_.presence_penalty == 0 && options_.frequency_penalty == 0) return;
        penalized_.assign(logits.size(), false);
        for (const token id : recent) {
            const auto i = static_cast<std::size_t>(id);
            if (i >= logits.size()) continue;
            if (!penalized_[i]) {
                penalized_[i] = true;
                logits[i] = logits[i] > 0 ? logits[i] / options_.repeat_penalty : logits[i] * options_.repeat_penalty;
                logits[i] -= options_.presence_penalty;
            }
            logits[i] -= options_.frequency_penalty;
        }
    }

    /// The highest of a block, or NaN if it has one. Compares floats as integers, which compilers vectorise.
    static float block_peak(std::span<const float, block> logits) {
        const auto reorder = [](std::int32_t bits) { return bits ^ ((bits >> 31) & 0x7fffffff); };  // its own inverse
        std::int32_t peak = std::numeric_limits<std::int32_t>::min();
        std::int32_t magnitude = 0;
        for (const float logit : logits) {
            const auto bits = std::bit_cast<std::int32_t>(logit);
            peak = std::max(peak, reorder(bits));
            magnitude = std::max(magnitude, bits & 0x7fffffff);
        }
        return std::bit_cast<float>(magnitude > std::bit_cast<std::int32_t>(infinity) ? magnitude : reorder(peak));
    }

    /// Fills peaks_, and returns the first id with the highest logit.
    std::size_t find_best(std::span<const float> logits) {
        peaks_.resize((logits.size() + block - 1) / block);
        for (std::size_t b = 0; b < logits.size() / block; ++b)
            peaks_[b] = block_peak(logits.subspan(b * block).first<block>());
        if (const std::size_t rest = logits.size() % block; rest > 0) {
            std::array<float, block> padded{};
            padded.fill(-infinity);
            std::copy_n(logits.last(rest).begin(), rest, padded.begin());
            peaks_.back() = block_peak(padded);
        }
        const auto is_nan = [](float logit) { return std::isnan(logit); };
        if (std::any_of(peaks_.begin(), peaks_.end(), is_nan))
            detail::fail<value_error>("sample: the logit of token ",
                                      std::find_if(logits.begin(), logits.end(), is_nan) - logits.begin(), " is NaN");
        const auto top = std::max_element(peaks_.begin(), peaks_.end());
        if (top == peaks_.end() || *top == -infinity)
            detail::fail<value_error>("sample: none of the ", logits.size(), " logits is above -inf");
        std::size_t best = static_cast<std::size_t>(top - peaks_.begin()) * block;
        while (logits[best] != *top) ++best;
        return best;
    }

    /// Fills kept_, in order of id, with the tokens that reach `floor` and may be among the top k.
    void gather(std::span<const float> logits, float floor) {
        if (options_.top_k > 0 && options_.top_k <= peaks_.size()) {  // k blocks have a logit as high as the kth peak
            sorted_peaks_ = peaks_;
            const auto kth = sorted_peaks_.begin() + static_cast<std::ptrdiff_t>(options_.top_k - 1);
            std::nth_element(sorted_peaks_.begin(), kth, sorted_peaks_.end(), std::greater{});
            floor = std::max(floor, *kth);
        }
        kept_.clear();
        kept_.reserve(logits.size());
        scratch_.reserve(logits.size());
        for (std::size_t b = 0; b < peaks_.size(); ++b) {
            if (peaks_[b] < floor) continue;
            std::size_t count = kept_.size();
            const std::size_t end = std::min((b + 1) * block, logits.size());
            kept_.resize(count + end - b * block);
            for (std::size_t i = b * block; i < end; ++i) {  // with no branch, as the test is unpredictable
                kept_[count].logit = logits[i];
                kept_[count].id = static_cast<token>(i);
                count += logits[i] >= floor ? 1U : 0U;
            }
            kept_.resize(count);
        }
    }

    void drop_below(const candidate& last) {
        std::erase_if(kept_, [&](const candidate& c) { return outranks(last, c); });
    }

    void keep_top_k() {
        if (options_.top_k == 0 || options_.top_k >= kept_.size()) return;
        scratch_.assign(kept_.begin(), kept_.end());
        const auto kth = scratch_.begin() + static_cast<std::ptrdiff_t>(options_.top_k - 1);
        std::nth_element(scratch_.begin(), kth, scratch_.end(), outranks);
        drop_below(*kth);
    }

    /// Sums the weights in bands, 16 to each halving, and sorts only the band in which the total reaches top_p.
    void keep_top_p() {
        if (options_.top_p == 1) return;
        const auto band_of = [](const candidate& c) {
            const auto as_float = static_cast<float>(static_cast<std::int64_t>(c.weight | 1));
            return (std::bit_cast<std::uint32_t>(0x1p32f) >> 19) - (std::bit_cast<std::uint32_t>(as_float) >> 19);
        };
        std::array<std::uint64_t, 32 * 16 + 1> bands{};
        for (const candidate& c : kept_) bands[band_of(c)] += c.weight;
        const std::uint64_t needed = share_of(total_weight(), options_.top_p.value());
        std::uint64_t sum = 0;
        std::size_t band = 0;
        while (sum + bands[band] < needed) sum += bands[band++];
        scratch_.clear();
        for (const candidate& c : kept_)
            if (band_of(c) == band) scratch_.push_back(c);
        std::sort(scratch_.begin(), scratch_.end(), outranks);
        for (const candidate& c : scratch_) {
            sum += c.weight;
            if (sum >= needed) return drop_below(c);
        }
    }

    /// A share, under 1, of a total, rounded down.
    static std::uint64_t share_of(std::uint64_t total, double share) {
        return std::min(total - 1, static_cast<std::uint64_t>(share * static_cast<double>(total)));
    }

    [[nodiscard]] std::uint64_t total_weight() const {
        std::uint64_t total = 0;
        for (const candidate& c : kept_) total += c.weight;
        return total;
    }

    /// SplitMix64, as a number in [0, 1).
    double next_uniform() {
        std::uint64_t z = state_ += 0x9e3779b97f4a7c15U;
        z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
        z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
        return static_cast<double>((z ^ (z >> 31)) >> 11) * 0x1p-53;
    }

    token draw() {
        std::uint64_t rest = share_of(total_weight(), next_uniform());
        auto chosen = kept_.begin();
        for (; rest >= chosen->weight; ++chosen) rest -= chosen->weight;
        return chosen->id;
    }

    sampling_options options_;
    std::size_t token_count_;
    std::uint64_t seed_, state_;
    std::vector<bool> penalized_;
    std::vector<float> peaks_, sorted_peaks_;
    std::vector<candidate> kept_, scratch_;
};

}  // namespace weft
