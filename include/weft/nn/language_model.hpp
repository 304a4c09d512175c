// What all language models share: turning sequences of tokens into steps, and steps into logits.
#pragma once

#include <weft/expr/gather.hpp>
#include <weft/nn/kv_cache.hpp>
#include <weft/nn/step.hpp>
#include <weft/tensor/slicing.hpp>

#include <array>
#include <span>

namespace weft {

/// A token's id.
using token = std::int32_t;

/// One sequence of a batch.
template <class State>
struct sequence {
    std::span<const token> tokens;
    State* state;
    /// [n, vocab], for the last n tokens. By default there are none.
    basic_view<f32, typename State::memory, dyn, dyn> logits{nullptr, 0, 0};
};

/// A model that continues sequences of tokens. It is immutable, so threads may share it; all that changes is its
/// state, a value with `length()`, `context()`, `bytes()`, `mark()`, `rewind(mark)` and `reset()`.
template <class M>
concept language_model = requires(const M& model, typename M::state_type& state) {
    { model.make_state(state_options{}) } -> std::same_as<typename M::state_type>;
    { model.vocab_size() } -> std::convertible_to<std::size_t>;
    { state.length() } -> std::convertible_to<std::size_t>;
    state.rewind(state.mark());
    state.reset();
};

namespace detail {

/// Throws unless each sequence has a state of its own, ids within the vocabulary, and room for logits that exist.
template <class State>
void check_batch(std::span<const sequence<State>> batch, std::size_t vocab) {
    for (const auto& one : batch) {
        if (one.state == nullptr) fail<value_error>("forward: a sequence has no state");
        for (const auto* other = batch.data(); other != &one; ++other)
            if (other->state == one.state) fail<value_error>("forward: two sequences of a batch have the same state");
        for (const token id : one.tokens)
            if (id < 0 || static_cast<std::size_t>(id) >= vocab)
                fail<value_error>("forward: token ", id, " is outside the vocabulary of ", vocab);
        if (one.logits.extent(0) > one.tokens.size() || (one.logits.extent(0) > 0 && one.logits.extent(1) != vocab))
            fail<shape_error>("forward: the logits are ", one.logits.shape(), ", but there are ", one.tokens.size(),
                              " tokens and a vocabulary of ", vocab);
    }
}

/// The ranks that a model's steps run on.
template <class Model>
auto ranks_of(const Model& model) {
    if constexpr (requires { model.ranks(); })
        return model.ranks();
    else
        return single_rank{};
}

}  // namespace detail

/// Gives a model its `forward`. The model provides:
///   vocab_size(), width(), make_state(options)
///   hidden_states(exec, step, ids, x)       sets x, [rows, width], to the last layer's output
///   logits(x)                               an expression for the logits of some of those rows
///   check_state(state), if it likes         throws before any work if the state is another model's
///   ranks(), if it can be split             its communicator; logits(x) then covers share_of(vocab_size(), place)
/// and its state provides `prepare(tokens)` and `commit(tokens)`, and changes only in the latter.
template <class Model, class State>
class language_model_base {
    using memory = typename State::memory;

public:
    using state_type = State;

    /// Feeds each sequence its tokens, all in the same passes over the weights. Each gets the bits that it would get
    /// alone. If this throws, no state has changed: context_error, or value_error for an id outside the vocabulary, or
    /// for a key or value that is too large for the cache's dtype.
    /// Ranks that share the model must all make the same call, and all get the same logits.
    template <executor Executor>
    void forward(Executor& exec, std::span<const sequence<State>> batch) const {
        detail::check_batch(batch, model().vocab_size());
        if constexpr (requires(const State& state) { model().check_state(state); })
            for (const auto& one : batch) model().check_state(*one.state);
        for (const auto& one : batch) one.state->prepare(one.tokens.size());
        pending_step next;
        for (const auto& one : batch) {
            for (std::size_t done = 0; done < one.tokens.size();) {
                done += next.add(one, done);
                if (next.full()) run(exec, std::exchange(next.count, 0), std::exchange(next.rows, 0), next);
            }
        }
        if (next.rows > 0) run(exec, next.count, next.rows, next);
        if constexpr (requires { exec.check_appends(); }) exec.check_appends();
        for (const auto& one : batch) one.state->commit(one.tokens.size());
    }

    /// One sequence, with no logits.
    template <executor Executor>
    void forward(Executor& exec, std::span<const token> tokens, State& state) const {
        forward(exec, std::array{sequence<State>{tokens, &state}});
    }

    /// One sequence. Logits of [vocab] are the last token's, and logits of [tokens, vocab] are every token's; a view
    /// with fewer rows gets the last tokens'. A tensor's dyn extents are resized to fit.
    template <executor Executor, detail::assignable Logits>
    void forward(Executor& exec, std::span<const token> tokens, State& state, Logits&& logits) const {
        constexpr std::size_t rank = detail::rank_of<Logits>;
        static_assert((rank == 1 || rank == 2) && std::same_as<typename std::remove_cvref_t<Logits>::value_type, f32>,
                      "weft: logits must be f32, of [vocab] for the last token or [tokens, vocab] for all");
        if constexpr (!requires { logits.strides(); }) {
            auto sizes = detail::extents_of<Logits>;
            if (sizes.back() == dyn) sizes.back() = model().vocab_size();
            if (sizes.front() == dyn) sizes.front() = tokens.size();
            if (logits.shape() != sizes) logits = std::remove_cvref_t<Logits>(sizes);
        }
        const auto to = logits.as_view();
        if constexpr (rank == 1)
            forward(exec, std::array{sequence<State>{tokens, &state, reshape(to, 1, to.size())}});
        else
            forward(exec, std::array{sequence<State>{tokens, &state, to}});
    }

private:
    // Enough rows to share out the weights' cost, and few enough for the activations to stay in cache.
    static constexpr std::size_t most_rows = []() -> std::size_t {
        if constexpr (requires { memory::step_rows; })
            return memory::step_rows;
        else
            return 256;
    }();
    static constexpr std::size_t most_sequences = 64, most_logit_rows = most_rows / 4;

    struct pending_step {
        std::array<sequence_rows<State>, most_sequences> sequences;
        std::array<const sequence<State>*, most_sequences> origins;
        std::array<i32, most_rows> ids, positions;
        std::size_t count = 0, rows = 0;

        [[nodiscard]] bool full() const { return rows == most_rows || count == most_sequences; }

        /// Takes as many tokens from `first` on as fit, and says how many.
        std::size_t add(const sequence<State>& one, std::size_t first) {
            const std::size_t taken = std::min(most_rows - rows, one.tokens.size() - first);
            const std::size_t position = one.state->length() + first;
            origins[count] = &one;
            sequences[count++] = {one.state, rows, taken, position};
            for (std::size_t i = 0; i < taken; ++i, ++rows) {
                ids[rows] = one.tokens[first + i];
                positions[rows] = static_cast<i32>(position + i);
            }
            return taken;
        }
    };

    struct wanted_row {
        const sequence<State>* origin;
        std::size_t logits_row;
    };

    [[nodiscard]] const Model& model() const { return static_cast<const Model&>(*this); }

    template <class Executor>
    void run(Executor& exec, std::size_t count, std::size_t rows, const pending_step& next) const {
        const auto body = [&] { run_step(exec, count, rows, next); };
        if constexpr (requires { exec.as_graph(body); })
            exec.as_graph(body);
        else
            body();
    }

    template <class Executor>
    void run_step(Executor& exec, std::size_t count, std::size_t rows, const pending_step& next) const {
        auto ids = exec.template scratch<i32, dyn>(rows);
        auto positions = exec.template scratch<i32, dyn>(rows);
        auto x = exec.template scratch<f32, dyn, dyn>(rows, model().width());
        memory::upload(ids.data(), next.ids.data(), rows * sizeof(i32));
        memory::upload(positions.data(), next.positions.data(), rows * sizeof(i32));

        std::array<i32, most_rows> wanted;
        std::array<wanted_row, most_rows> targets;
        std::size_t found = 0;
        for (std::size_t s = 0; s < count; ++s) {
            const sequence<State>& one = *next.origins[s];
            const std::size_t skipped = one.tokens.size() - one.logits.extent(0);
            for (std::size_t row = 0; row < next.sequences[s].rows; ++row) {
                const std::size_t index = next.sequences[s].position - one.state->length() + row;
                if (index < skipped) continue;
                wanted[found] = static_cast<i32>(next.sequences[s].first_row + row);
                targets[found++] = {&one, index - skipped};
            }
        }
        auto ranks = detail::ranks_of(model());
        step<State, decltype(ranks)> now{.sequences = {next.sequences.data(), count},
                                         .positions = positions,
                                         .ranks = ranks,
                                         .first_read_row = found > 0 ? static_cast<std::size_t>(wanted[0]) : rows};
        if constexpr (requires { exec.is_observed(); })
            if (exec.is_observed()) now.first_read_row = 0;
        model().hidden_states(exec, now, ids.as_view(), x.as_view());
        for (std::size_t first = 0; first < found; first += most_logit_rows) {
            const std::size_t size = std::min(most_logit_rows, found - first);
            memory::upload(ids.data(), &wanted[first], size * sizeof(i32));
            const auto logits = model().logits(embedding(slice(ids, 0, size), x));
            if constexpr (!std::same_as<decltype(ranks), single_rank>) {
                if (ranks.size() > 1) {
                    gather_logits(exec, ranks, logits, std::span(targets).subspan(first, size));
                    continue;
                }
            }
            write_logits(exec, logits, std::span(targets).subspan(first, size));
        }
    }

    template <class Executor, class Logits>
    static void write_logits(Executor& exec, const Logits& logits, std::span<const wanted_row> targets) {
        if (targets.front().origin == targets.back().origin) {
            slice(targets.front().origin->logits, targets.front().logits_row, targets.back().logits_row + 1).on(exec) =
                logits;
            return;
        }
        auto all = exec.template scratch<f32, dyn, dyn>(targets.size(), logits.shape()[1]);
        all.on(exec) = logits;
        for (std::size_t i = 0; i < targets.size(); ++i)
            targets[i].origin->logits[targets[i].logits_row].on(exec) = all[i];
    }

    /// Shares of the vocabulary may differ by one, so each rank sends rows as wide as the widest.
    template <class Executor, class Ranks, class Logits>
    void gather_logits(Executor& exec, const Ranks& ranks, const Logits& logits,
                       std::span<const wanted_row> targets) const {
        const std::size_t rows = targets.size();
        const std::size_t vocab = model().vocab_size();
        const std::size_t widest = detail::divide_up(vocab, ranks.size());
        auto own = exec.template scratch<f32, dyn, dyn>(rows, widest);
        auto all = exec.template scratch<f32, dyn, dyn>(ranks.size() * rows, widest);
        slice<1>(own, 0, logits.shape()[1]).on(exec) = logits;
        all.on(exec) = ranks.all_gather(own);
        for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
            const share part = share_of(vocab, {rank, ranks.size()});
            for (std::size_t i = 0; i < rows; ++i)
                slice(targets[i].origin->logits[targets[i].logits_row], part.first, part.end()).on(exec) =
                    slice(all[rank * rows + i], 0, part.count);
        }
    }
};

}  // namespace weft
