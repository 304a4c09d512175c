// What all language models share: turning sequences of tokens into steps, and steps into logits.
#pragma once

#include <weft/expr/gather.hpp>
#include <weft/nn/state.hpp>
#include <weft/nn/step.hpp>
#include <weft/tensor/slicing.hpp>

#include <array>
#include <span>
#include <vector>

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

template <class State>
std::span<const adapter_part> adapter_parts_of([[maybe_unused]] const State& state) {
    if constexpr (requires { state.adapter().parts(); })
        return state.adapter().parts();
    else
        return {};
}

/// While the result lives, the executor gives each of the rows its adapter. Throws unsupported_error if it cannot.
template <class Executor>
auto apply_adapters([[maybe_unused]] Executor& exec, const adapted_rows& rows) {
    if constexpr (requires { typename Executor::adaptation; }) {
        return typename Executor::adaptation(exec, rows);
    } else {
        if (rows.backend != nullptr) fail<unsupported_error>("forward: only a cpu_executor applies adapters");
        return nullptr;
    }
}

}  // namespace detail

/// Gives a model its `forward`. The model provides:
///   vocab_size(), width(), make_state(options)
///   hidden_states(exec, step, ids, x)       sets x, [rows, width], to the last layer's output
///   logits(x)                               an expression for the logits of some of those rows
///   finish_logits(exec, rows), if it likes  changes those in place, once they are whole
///   check_state(state), if it likes         throws before any work if the state is another model's
///   ranks(), if it can be split             its communicator; logits(x) then covers share_of(vocab_size(), place)
/// and its state provides `prepare(tokens)` and `commit(tokens)`, and changes only in the latter.
/// A long sequence is cut into steps, unless its state is not causal or attention turns out to look ahead.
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
        run_batch(exec, batch, result::logits);
        if constexpr (requires { model().finish_logits(exec, batch.front().logits); })
            for (const auto& one : batch)
                if (one.logits.extent(0) > 0) model().finish_logits(exec, one.logits);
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
        static_assert(
            (rank == 1 || rank == 2) && std::same_as<typename std::remove_cvref_t<Logits>::value_type, f32>,
            "weft: logits must be f32, of [vocab] for the last token or [tokens, vocab] for all" WEFT_DETAIL_DYN_NOTE);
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

    /// Internal: sets `states`, [all tokens, width], to the output of the last norm for checked texts, end to end.
    /// Their caches are f32, as an encoder's keys and values are.
    template <executor Executor, class Text>
    void final_states(Executor& exec, std::span<const Text> texts,
                      const basic_view<f32, memory, dyn, dyn>& states) const {
        std::vector<State> held;
        std::vector<sequence<State>> batch;
        held.reserve(texts.size());
        std::size_t row = 0;
        for (const Text& text : texts) {
            if (text.tokens.empty()) continue;
            state_options options;
            options.context = text.tokens.size();
            options.kv = kv_dtype::float32;
            held.push_back(model().make_state(options));
            batch.push_back({text.tokens, &held.back(), slice(states, row, row + text.tokens.size())});
            row += text.tokens.size();
        }
        run_batch(exec, batch, result::states);
    }

private:
    /// What the `logits` of a batch's sequences are to get.
    enum class result { logits, states };

    // Enough rows to share out the weights' cost, and few enough for the activations to stay in cache.
    static constexpr std::size_t most_rows = []() -> std::size_t {
        if constexpr (requires { memory::step_rows; })
            return memory::step_rows;
        else
            return 256;
    }();
    static constexpr std::size_t most_sequences = 64, most_logit_rows = most_rows / 4;
    static_assert(most_sequences <= detail::adapted_rows::most_runs);

    /// It has more than most_rows only if it is one sequence that may not be cut.
    struct pending_step {
        std::array<sequence_rows<State>, most_sequences> sequences;
        std::array<const sequence<State>*, most_sequences> origins;
        std::size_t count = 0, rows = 0;
        result wanted = result::logits;

        [[nodiscard]] bool full() const { return rows >= most_rows || count == most_sequences; }

        void add(const sequence<State>& one, std::size_t first, std::size_t taken) {
            origins[count] = &one;
            sequences[count++] = {one.state, rows, taken, one.state->length() + first,
                                  first + taken < one.tokens.size()};
            rows += taken;
        }

        /// Which of the tokens that sequence `index` was given is its first in this step.
        [[nodiscard]] std::size_t first_token(std::size_t index) const {
            return sequences[index].position - sequences[index].state->length();
        }
        /// Its first row that has logits, or else its number of rows.
        [[nodiscard]] std::size_t first_wanted(std::size_t index) const {
            return std::min(sequences[index].rows, skipped(index) - std::min(skipped(index), first_token(index)));
        }
        /// How many of its tokens have no logits.
        [[nodiscard]] std::size_t skipped(std::size_t index) const {
            return origins[index]->tokens.size() - origins[index]->logits.extent(0);
        }
    };

    struct wanted_row {
        const sequence<State>* origin;
        std::size_t logits_row;
    };

    [[nodiscard]] const Model& model() const { return static_cast<const Model&>(*this); }

    static bool is_causal(const State& state) {
        if constexpr (requires { state.is_causal(); })
            return state.is_causal();
        else
            return true;
    }

    static void prepare(const sequence<State>& one, bool whole) {
        if constexpr (requires { one.state->prepare(one.tokens.size(), most_rows); })
            one.state->prepare(one.tokens.size(), whole ? one.tokens.size() : most_rows);
        else
            one.state->prepare(one.tokens.size());
    }

    template <class Executor>
    void run_batch(Executor& exec, std::span<const sequence<State>> batch, result wanted) const {
        std::size_t finished = 0;
        try {
            run_steps(exec, batch, wanted, false, finished);
        } catch (const detail::cut_sequence_error&) {  // nothing is committed yet, so the sequences can start again
            run_steps(exec, batch, wanted, true, finished);
        }
    }

    /// Runs the sequences from `finished` on, and counts there those that need no further step.
    template <class Executor>
    void run_steps(Executor& exec, std::span<const sequence<State>> batch, result wanted, bool whole,
                   std::size_t& finished) const {
        whole = whole || std::ranges::any_of(batch, [](const auto& one) { return !is_causal(*one.state); });
        for (const auto& one : batch.subspan(finished)) prepare(one, whole);
        pending_step next;
        next.wanted = wanted;
        const auto run_next = [&] {
            run(exec, next);
            const std::size_t last = next.count - 1;
            finished = static_cast<std::size_t>(next.origins[last] - batch.data()) + (next.sequences[last].cut ? 0 : 1);
            next.count = 0;
            next.rows = 0;
        };
        for (const auto& one : batch.subspan(finished)) {
            if (whole && next.rows > 0 && next.rows + one.tokens.size() > most_rows) run_next();
            if (next.rows > 0 && detail::is_short(one.state) != detail::is_short(next.sequences[0].state)) run_next();
            for (std::size_t done = 0; done < one.tokens.size();) {
                const std::size_t left = one.tokens.size() - done;
                const std::size_t taken = whole ? left : std::min(left, most_rows - next.rows);
                next.add(one, done, taken);
                done += taken;
                if (next.full()) run_next();
            }
        }
        if (next.rows > 0) run_next();
    }

    template <class Executor>
    void run(Executor& exec, const pending_step& next) const {
        const auto body = [&] { run_step(exec, next); };
        if constexpr (requires { exec.as_graph(body); })
            exec.as_graph(body);
        else
            body();
    }

    static void upload_rows(const pending_step& next, i32* to_ids, i32* to_positions) {
        std::array<i32, most_rows> ids;
        std::array<i32, most_rows> positions;
        std::size_t sent = 0;
        std::size_t held = 0;
        for (std::size_t s = 0; s < next.count; ++s) {
            for (std::size_t row = 0; row < next.sequences[s].rows; ++row) {
                ids[held] = next.origins[s]->tokens[next.first_token(s) + row];
                positions[held++] = static_cast<i32>(next.sequences[s].position + row);
                if (held < most_rows && sent + held < next.rows) continue;
                memory::upload(to_ids + sent, ids.data(), held * sizeof(i32));
                memory::upload(to_positions + sent, positions.data(), held * sizeof(i32));
                sent += std::exchange(held, 0);
            }
        }
    }

    template <class Executor>
    void run_step(Executor& exec, const pending_step& next) const {
        auto ids = exec.template scratch<i32, dyn>(next.rows);
        auto positions = exec.template scratch<i32, dyn>(next.rows);
        auto x = exec.template scratch<f32, dyn, dyn>(next.rows, model().width());
        upload_rows(next, ids.data(), positions.data());

        auto ranks = detail::ranks_of(model());
        step<State, decltype(ranks)> now{.sequences = {next.sequences.data(), next.count},
                                         .positions = positions,
                                         .ranks = ranks,
                                         .first_read_row = next.rows};
        for (std::size_t s = next.count; s-- > 0;)
            if (next.first_wanted(s) < next.sequences[s].rows)
                now.first_read_row = next.sequences[s].first_row + next.first_wanted(s);
        if constexpr (requires { exec.is_observed(); })
            if (exec.is_observed()) now.first_read_row = 0;
        detail::adapted_rows adapted;
        for (const auto& one : now.sequences) adapted.add(detail::adapter_parts_of(*one.state), one.rows);
        adapted.first_read_row = now.first_read_row;
        [[maybe_unused]] const auto adapting = detail::apply_adapters(exec, adapted);
        model().hidden_states(exec, now, ids.as_view(), x.as_view());
        if (next.wanted == result::states) return write_states(exec, next, x.as_view());

        std::array<i32, most_logit_rows> wanted;
        std::array<wanted_row, most_logit_rows> targets;
        std::size_t found = 0;
        const auto write_found = [&] {
            const std::size_t size = std::exchange(found, 0);
            memory::upload(ids.data(), wanted.data(), size * sizeof(i32));
            adapted.clear();
            for (std::size_t i = 0; i < size; ++i) adapted.add(detail::adapter_parts_of(*targets[i].origin->state), 1);
            const auto logits = model().logits(embedding(slice(ids, 0, size), x));
            if constexpr (!std::same_as<decltype(ranks), single_rank>) {
                if (ranks.size() > 1) return gather_logits(exec, ranks, logits, std::span(targets).first(size));
            }
            write_logits(exec, logits, std::span(targets).first(size));
        };
        for (std::size_t s = 0; s < next.count; ++s) {
            for (std::size_t row = next.first_wanted(s); row < next.sequences[s].rows; ++row) {
                wanted[found] = static_cast<i32>(next.sequences[s].first_row + row);
                targets[found++] = {next.origins[s], next.first_token(s) + row - next.skipped(s)};
                if (found == most_logit_rows) write_found();
            }
        }
        if (found > 0) write_found();
    }

    template <class Executor>
    void write_states([[maybe_unused]] Executor& exec, [[maybe_unused]] const pending_step& next,
                      [[maybe_unused]] const basic_view<f32, memory, dyn, dyn>& x) const {
        if constexpr (requires { model().output_norm(x); }) {
            for (std::size_t s = 0; s < next.count; ++s) {
                const std::size_t from = next.sequences[s].first_row, to = next.first_token(s);
                const std::size_t rows = next.sequences[s].rows;
                slice(next.origins[s]->logits, to, to + rows).on(exec) =
                    model().output_norm(slice(x, from, from + rows));
            }
        } else {
            detail::fail<unsupported_error>("the model has no `output_norm`, so it cannot embed or rerank");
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
