// What the decoder and the encoder share: checked settings, a place among the ranks, the embedding and the blocks.
#pragma once

#include <weft/expr/gather.hpp>
#include <weft/nn/family/family.hpp>
#include <weft/nn/layers/layer_place.hpp>
#include <weft/nn/spec.hpp>
#include <weft/nn/step.hpp>

#include <type_traits>
#include <vector>

namespace weft::detail {

/// The spec's `ranks`, which one that does not derive from model_spec may lack.
template <class Spec>
struct ranks_in {
    using type = single_rank;
};
template <class Spec>
requires requires { typename Spec::ranks; }
struct ranks_in<Spec> {
    using type = typename Spec::ranks;
};

/// A rank's rows of the embeddings and the head. Throws value_error if some rank would have none.
inline share vocabulary_share(std::size_t vocab, const rank_place& place) {
    if (place.size > vocab) fail<value_error>("a vocabulary of ", vocab, " cannot be shared by ", place.size, " ranks");
    return share_of(vocab, place);
}

/// `checked` may be a base's, which knows only its own members.
template <class Spec, class Settings>
Settings checked_settings(Settings settings) {
    if constexpr (requires { settings.template checked<Spec>(); }) {
        using known = decltype(settings.template checked<Spec>());
        static_cast<known&>(settings) = settings.template checked<Spec>();
    }
    check_setting("dim", settings.dim, most_width, width_of<Spec>);
    check_setting("layers", settings.layers, most_layers);
    check_setting("vocab", settings.vocab, most_vocab);
    return settings;
}

/// A step's sequences without its rows before `first`, from which the rest are then counted.
template <class State>
std::vector<sequence_rows<State>> sequences_from(std::span<const sequence_rows<State>> all, std::size_t first) {
    std::vector<sequence_rows<State>> rest;
    for (const sequence_rows<State>& one : all) {
        const std::size_t dropped = first - std::min(first, one.first_row);
        if (dropped < one.rows)
            rest.push_back(
                {one.state, one.first_row + dropped - first, one.rows - dropped, one.position + dropped, one.cut});
    }
    return rest;
}

template <class Family, class Spec>
class model_frame {
public:
    using family = Family;
    using spec = Spec;
    using config_type = typename Family::settings;
    using ranks_type = typename ranks_in<Spec>::type;
    using block_type = typename Family::template block<Spec>;

    [[nodiscard]] const config_type& config() const { return config_; }
    [[nodiscard]] std::size_t vocab_size() const { return config_.vocab; }
    [[nodiscard]] std::size_t width() const { return config_.dim; }
    [[nodiscard]] const ranks_type& ranks() const { return ranks_; }
    [[nodiscard]] const rank_place& place() const { return place_; }

protected:
    using rows = weft::rows_of<Spec, width_of<Spec>>;
    static constexpr nn::frame_names names = frame_names_of<Family>();

    model_frame(const config_type& settings, const ranks_type& among, std::size_t block)
        : config_(checked_settings<Spec>(settings)),
          ranks_(among),
          place_{among.rank(), among.size(), block},
          vocabulary_(vocabulary_share(config_.vocab, place_)),
          embeddings(vocabulary_.count, config_.dim) {
        blocks.reserve(config_.layers);
        for (std::size_t layer = 0; layer < config_.layers; ++layer)
            blocks.emplace_back(config_, place_of(layer, slots_));
    }

    [[nodiscard]] nn::layer_place place_of(std::size_t layer, state_layout& slots) const {
        return {layer, place_, std::same_as<typename Spec::memory, no_memory> ? nullptr : &slots};
    }

    [[nodiscard]] auto embedded(const auto& ids, const auto& step) const {
        return all_reduce(embedding(ids, embeddings, vocabulary_.first, vocabulary_.whole), step);
    }

    /// `own`, if given, is [rows, layers * size], and each block's `feed_forward` gets its part of that.
    void run_blocks(auto& exec, const auto& step, rows x, const auto&... own) const {
        if constexpr (requires { blocks.front().feed_forward(exec, step, x, own...); }) {
            run_halves(exec, step, x, own...);
        } else if constexpr (requires { blocks.front().forward(exec, step, x, x); }) {
            auto shared = exec.template scratch<f32, dyn, width_of<Spec>>(x.extent(0), x.extent(1));
            for (const block_type& block : blocks) block.forward(exec, step, x, shared.as_view());
        } else {
            for (const block_type& block : blocks) block.forward(exec, step, x);
        }
    }

    static nn::tensor_name matrix_name(const nn::name_pair& part) { return prefixed(as_prefix(part), "weight"); }

    void visit_blocks(const auto& f) {
        for (std::size_t i = 0; i < blocks.size(); ++i)
            f({message(names.layers.transformers, '.', i), message(names.layers.gguf, '.', i)}, blocks[i]);
    }

    config_type config_;
    ranks_type ranks_;
    rank_place place_;
    share vocabulary_;
    state_layout slots_;

public:
    weights_of<Spec, dyn, width_of<Spec>> embeddings;
    std::vector<block_type> blocks;

private:
    /// Once the last cache has the step's keys and values, only the rows that will be read go on.
    void run_halves(auto& exec, const auto& step, rows x, const auto&... own) const {
        const std::size_t end = x.extent(0);
        const auto feed = [&](std::size_t layer, const auto& now, std::size_t first) {
            blocks[layer].feed_forward(exec, now, slice(x, first, end), part_for(layer, slice(own, first, end))...);
        };
        const std::size_t first_read = step.first_read_row;
        const std::size_t whole = first_read > 0 ? blocks_that_need_all_rows() : blocks.size();
        for (std::size_t layer = 0; layer < whole; ++layer) {
            blocks[layer].attend(exec, step, x);
            const std::size_t first = layer + 1 == whole ? first_read : 0;
            if (first < end) feed(layer, step, first);
        }
        if constexpr (may_share_caches) {
            if (whole == blocks.size() || first_read >= end) return;
            const auto sequences = sequences_from(step.sequences, first_read);
            const std::remove_cvref_t<decltype(step)> rest{sequences, slice(step.positions, first_read, end),
                                                           step.ranks};
            for (std::size_t layer = whole; layer < blocks.size(); ++layer) {
                blocks[layer].attend(exec, rest, slice(x, first_read, end));
                feed(layer, rest, first_read);
            }
        }
    }

    static constexpr bool may_share_caches = requires(const block_type& block) { block.shares_cache(); };

    [[nodiscard]] std::size_t blocks_that_need_all_rows() const {
        std::size_t count = blocks.size();
        if constexpr (may_share_caches)
            while (count > 0 && blocks[count - 1].shares_cache()) --count;
        return count;
    }

    [[nodiscard]] auto part_for(std::size_t layer, const auto& all) const {
        const std::size_t size = all.extent(1) / blocks.size();
        return slice<1>(all, layer * size, (layer + 1) * size);
    }
};

}  // namespace weft::detail
