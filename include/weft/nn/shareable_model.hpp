// What the built-in models have in common: a checked config, and a place among the ranks.
#pragma once

#include <weft/nn/spec.hpp>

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

template <class Spec, class Config>
class shareable_model {
public:
    using spec = Spec;
    using config_type = Config;
    using ranks_type = typename ranks_in<Spec>::type;

    [[nodiscard]] const Config& config() const { return config_; }
    [[nodiscard]] std::size_t vocab_size() const { return config_.vocab; }
    [[nodiscard]] std::size_t width() const { return config_.dim; }
    [[nodiscard]] const ranks_type& ranks() const { return ranks_; }
    [[nodiscard]] const rank_place& place() const { return place_; }

protected:
    shareable_model(const Config& settings, const ranks_type& among, std::size_t block)
        : config_(settings.template checked<Spec>()),
          ranks_(among),
          place_{among.rank(), among.size(), block},
          vocabulary_(vocabulary_share(config_.vocab, place_)) {}

    Config config_;
    ranks_type ranks_;
    rank_place place_;
    share vocabulary_;
};

}  // namespace weft::detail
