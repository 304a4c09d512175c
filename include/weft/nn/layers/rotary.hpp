// Rotary position embedding as a layer, and the order in which some files hold the rows that it turns.
#pragma once

#include <weft/expr/rope.hpp>
#include <weft/nn/rope_config.hpp>
#include <weft/nn/spec.hpp>

namespace weft::nn {

struct rotary_options {
    bool interleaved = false;
};

/// Turns the first `size` elements of each head, pairing i with i + size / 2. It has no parameters.
template <class Spec>
class rotary {
public:
    /// The config's `rotated`, if it has one, stands for `size`. With `interleaved`, 2i is paired with 2i + 1. Throws
    /// value_error for an odd size, or a setting out of range.
    rotary(const rope_config& config, std::size_t size, std::size_t head_size, const rotary_options& options = {})
        : frequencies_(config.rotated_of(size) / 2),
          short_frequencies_(config.scaling == rope_scaling::longrope ? frequencies_.size() : 0),
          options_{options.interleaved, config.scale(), config.rotated_of(size) < head_size} {
        size = config.rotated_of(size);
        if (size % 2 != 0 || size > head_size)
            detail::fail<value_error>(size == head_size ? "head_size" : "the rotated size", " is ", size,
                                      ", but RoPE needs an even one, within a head");
        if constexpr (!std::same_as<typename Spec::memory, detail::no_memory>) {
            Spec::memory::upload(frequencies_.data(), config.long_frequencies(size).data(), frequencies_.bytes());
            if (short_frequencies_.size() > 0)
                Spec::memory::upload(short_frequencies_.data(), config.frequencies(size).data(), frequencies_.bytes());
        }
    }

    [[nodiscard]] std::size_t size() const { return 2 * frequencies_.size(); }

    /// x is [rows, heads, head size]. LongRoPE chooses its frequencies by the states' context and not by their length,
    /// so that no later token can change the keys of an earlier one.
    template <expression X>
    [[nodiscard]] auto operator()(X&& x, const auto& step) const {
        const bool is_short = short_frequencies_.size() > 0 && step.is_short();
        return rope(std::forward<X>(x), step.positions, is_short ? short_frequencies_ : frequencies_, options_);
    }

private:
    vector_of<Spec, dyn> frequencies_, short_frequencies_;
    rope_options options_;
};

/// The order of files whose RoPE turns neighbours together. Of the first `size` rows of each head, their row 2i + j is
/// transformers' row i + j * size / 2.
inline row_order interleaved_rows(std::size_t size, std::size_t head_size) {
    const auto stored = [=](std::size_t row) {
        const std::size_t within = row % head_size;
        return within < size ? row - within + within % (size / 2) * 2 + within / (size / 2) : row;
    };
    const auto own = [=](std::size_t row) {
        const std::size_t within = row % head_size;
        return within < size ? row - within + within / 2 + within % 2 * (size / 2) : row;
    };
    return {stored, own};
}

}  // namespace weft::nn
