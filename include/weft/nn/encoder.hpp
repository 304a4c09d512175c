// The frame of a model that reads whole texts: an embedding, a family's blocks, and perhaps a classifier.
#pragma once

#include <weft/nn/encoder_input.hpp>
#include <weft/nn/frame.hpp>

#include <optional>
#include <span>
#include <vector>

namespace weft::nn {

/// A whole model of a family, which has an `input<Spec>` and a `classifier<Spec>`, and whose settings have `context`,
/// `types` and `labels`. It has config(), vocab_size(), width(), ranks(), place(), `embeddings` and `blocks`.
///
/// Texts share passes over the weights, with no padding. A pass is never cut inside a text, and each text gets the bits
/// that it would get alone. Ranks must all make the same calls, and all get the whole result.
template <class Family, class Spec>
class encoder : public detail::model_frame<Family, Spec> {
    using base = detail::model_frame<Family, Spec>;
    using base::config_;
    using memory = typename Spec::memory;
    using state = basic_model_state<memory>;
    using matrix = basic_view<f32, memory, dyn, dyn>;

public:
    typename Family::template input<Spec> input;
    std::optional<typename Family::template classifier<Spec>> classifier;

    /// This rank's shapes with no weights yet, for `visit` to fill. Throws as a decoder's constructor does.
    explicit encoder(const typename Family::settings& s, const typename base::ranks_type& among = {},
                     std::size_t block = rank_place{}.block)
        : base(s, among, block), input(config_) {
        if (config_.labels > 0) classifier.emplace(config_);
    }

    [[nodiscard]] encoder_info sizes() const { return {config_.dim, config_.context, config_.labels, config_.types}; }

    /// Sets `states`, [all tokens, width], to the last layer's output for the texts, end to end. Throws context_error
    /// for a text that is too long, value_error for an id or a type out of range, and shape_error.
    void encode(executor auto& exec, std::span<const encoder_input> batch, const matrix& states) const {
        run(exec, batch, detail::encoder_output::states, states);
    }

    /// Sets `scores`, [texts, labels], to the classifier's logits for each text's first token. Throws as `encode` does,
    /// value_error for an empty text, and unsupported_error if there is no classifier.
    void classify(executor auto& exec, std::span<const encoder_input> batch, const matrix& scores) const {
        run(exec, batch, detail::encoder_output::scores, scores);
    }

    /// Internal: either of those.
    void run(executor auto& exec, std::span<const encoder_input> batch, detail::encoder_output what,
             const matrix& out) const {
        detail::check_encoder_batch(batch, what, sizes(), config_.vocab, out.shape());
        pass next;
        std::size_t done = 0;
        for (const encoder_input& text : batch) {
            if (!next.ids.empty() && next.ids.size() + text.tokens.size() > most_rows)
                done += run_pass(exec, std::exchange(next, {}), what, slice(out, done, out.extent(0)));
            next.add(text);
        }
        if (!next.ids.empty()) run_pass(exec, next, what, slice(out, done, out.extent(0)));
    }

    /// Lists the parameters.
    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f(base::matrix_name(base::names.embedding), this->embeddings, by_outputs(this->vocabulary_));
        f("", input);
        this->visit_blocks(f);
        f("", classifier);
    }

private:
    // Enough rows to share out the weights' cost, and few enough for the activations to stay in cache.
    static constexpr std::size_t most_rows = std::same_as<memory, host_memory> ? 256 : 4096;

    struct pass {
        std::vector<sequence_rows<state>> texts;
        std::vector<i32> ids, types, positions, first_rows;

        void add(const encoder_input& text) {
            if (text.tokens.empty()) return;
            texts.push_back({nullptr, ids.size(), text.tokens.size(), 0});
            first_rows.push_back(static_cast<i32>(ids.size()));
            for (std::size_t i = 0; i < text.tokens.size(); ++i) {
                ids.push_back(text.tokens[i]);
                types.push_back(text.types.empty() ? 0 : text.types[i]);
                positions.push_back(static_cast<i32>(i));
            }
        }
    };

    /// Writes the first rows of `out`, and says how many.
    template <class Executor>
    std::size_t run_pass(Executor& exec, const pass& now, detail::encoder_output what, const matrix& out) const {
        const std::size_t count = now.ids.size();
        auto numbers = exec.template scratch<i32, dyn, dyn>(4, count);
        const auto upload = [&](std::size_t row, const std::vector<i32>& values) {
            memory::upload(numbers[row].data(), values.data(), values.size() * sizeof(i32));
            return slice(numbers[row], 0, values.size());
        };
        const auto ids = upload(0, now.ids);
        const auto types = upload(1, now.types);
        const step<state, typename base::ranks_type> texts{now.texts, upload(2, now.positions), this->ranks_};

        auto x = exec.template scratch<f32, dyn, width_of<Spec>>(count, config_.dim);
        x.on(exec) = input(this->embedded(ids, texts), texts.positions, types);
        this->run_blocks(exec, texts, x.as_view());
        if (what == detail::encoder_output::states) {
            slice(out, 0, count).on(exec) = x;
            return count;
        }
        if (classifier) (*classifier)(exec, embedding(upload(3, now.first_rows), x), slice(out, 0, now.texts.size()));
        return now.texts.size();
    }
};

}  // namespace weft::nn
