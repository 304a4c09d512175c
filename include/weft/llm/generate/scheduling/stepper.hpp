// The one decoding loop: a step plans a pass over the running requests, runs it, and draws their tokens.
#pragma once

#include <weft/core/system.hpp>
#include <weft/llm/generate/guessing/guesser.hpp>
#include <weft/llm/generate/scheduling/roster.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <list>
#include <memory>
#include <new>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// For one thread at a time.
class stepper {
public:
    stepper(const any_model& model, const scheduler_options& options)
        : requests(model, options),
          model_(model),
          cpu_(options.executor),
          prompt_slice_(options.prompt_slice),
          guesses_(model, options, requests.context()),
          logits_(0, model.vocab_size()) {}

    void take_in(std::list<task>& arrivals) {
        for (task& one : arrivals) one.arrival = seconds_;
        requests.waiting.splice(requests.waiting.end(), arrivals);
    }

    /// Moves to `ended` the requests that need no further step.
    void step(std::list<task>& ended) {
        started_ = steady_nanoseconds();
        requests.retire(ended);
        requests.admit();
        plan();
        requests.make_room();
        run_passes();
        for (task& one : requests.running)
            if (!one.fed.empty()) finish_pass(one);
        requests.retire(ended);
        seconds_ = clock();
    }

    roster requests;
    std::size_t passes = 0, fed_tokens = 0;

private:
    // With nobody decoding, enough rows to share out the weights' cost, and few enough for a stop to be seen soon.
    static constexpr std::size_t unhurried_slice = 256;

    /// The seconds that all steps have taken.
    [[nodiscard]] double clock() const {
        return seconds_ + static_cast<double>(steady_nanoseconds() - started_) * 1e-9;
    }

    void plan() {
        reading_.clear();
        std::size_t decoding = 0;
        for (task& one : requests.running) {
            const bool decodes = one.decodes() && requests.is_causal();
            one.plan(decodes ? one.unfed() : 0);
            if (decodes)
                ++decoding;
            else
                reading_.push_back(&one);
        }
        if (!requests.is_causal()) {
            for (task* one : reading_) one->plan(one->uncut_count());
        } else if (reading_.empty()) {
            guesses_.plan(requests.running);
        } else {
            share_out(decoding > 0 ? prompt_slice_ : std::max(prompt_slice_, unhurried_slice));
        }
        for (task* one : reading_)
            if (!one->fed.empty()) one->guarded([&] { one->report_progress(); });
    }

    /// The shortest prompts go first, so a long one stalls nobody. The oldest is sure of a quarter, so none starves.
    void share_out(std::size_t slice) {
        task* oldest = reading_.front();
        std::size_t kept_back = std::min(oldest->feedable(), divide_up(slice, 4));
        std::ranges::sort(reading_, {}, [](const task* one) { return std::pair(one->unfed(), one->id); });
        for (task* one : reading_) {
            if (one == oldest) kept_back = 0;
            one->plan(std::min(one->feedable(), slice - kept_back));
            slice -= one->fed.size();
        }
    }

    /// A pass that fails changes no state, so each request can then try alone, and only those that fail again end.
    void run_passes() {
        std::size_t rows = 0;
        for (task& one : requests.running) {
            if (one.finished() || one.shared->should_stop()) one.plan(0);
            one.first_row = rows;
            rows += one.rows;
        }
        if (logits_.extent(0) < requests.running.size() + most_decoding_rows)
            logits_ = tensor<f32, dyn, dyn>(requests.running.size() + most_decoding_rows, model_.vocab_size());
        batch_.clear();
        for (task& one : requests.running)
            if (!one.fed.empty()) batch_.push_back(sequence_of(one));
        if (batch_.empty()) return;
        const double start = clock();
        const failure together = try_pass(batch_);
        if (!together.thrown) return note_cost(clock() - start);
        for (auto next = requests.running.begin(); next != requests.running.end();) {
            const auto one = next++;
            if (!one->fed.empty()) recover(one, together);
        }
    }

    void note_cost(double seconds) {
        std::size_t rows = 0;
        for (const auto& one : batch_) rows += one.tokens.size();
        if (reading_.empty() && rows <= most_decoding_rows) guesses_.pace.note_pass(rows, batch_.size(), seconds);
    }

    struct failure {
        std::exception_ptr thrown{};
        bool of_memory = false, of_ranks = false;
    };

    [[nodiscard]] sequence<any_state> sequence_of(task& one) {
        return {one.fed, &*one.state, slice(logits_, one.first_row, one.first_row + one.rows)};
    }

    failure try_pass(std::span<const sequence<any_state>> batch) {
        try {
            model_.forward(*cpu_, batch);
        } catch (const memory_error&) {
            return {.thrown = std::current_exception(), .of_memory = true};
        } catch (const std::bad_alloc&) {
            return {.thrown = std::current_exception(), .of_memory = true};
        } catch (const rank_error&) {
            return {.thrown = std::current_exception(), .of_ranks = true};
        } catch (const value_error&) {
            return {.thrown = std::current_exception()};
        } catch (...) {
            if (!std::current_exception()) throw;  // the thread is being cancelled
            // A device has errors of its own, and the usual one is that it is full.
            return {.thrown = std::current_exception(), .of_memory = !model_.info().device.empty()};
        }
        ++passes;
        for (const auto& one : batch) fed_tokens += one.tokens.size();
        return {};
    }

    void recover(std::list<task>::iterator one, const failure& together) {
        const auto try_alone = [&] { return try_pass(std::array{sequence_of(*one)}); };
        const bool had_company = batch_.size() > 1 || one->rows > 1;
        if (one->rows > 1) one->plan(one->unfed());  // a guess must not fail a reply that is sound without it
        failure own = had_company ? try_alone() : together;
        while (own.of_memory && requests.evict()) own = try_alone();
        if (!own.thrown) return;
        if (own.of_memory && requests.running.size() > 1) return requests.suspend(one);
        one->plan(0);
        one->shared->end(own.of_ranks ? together.thrown : own.thrown);  // the first failure is what parted the ranks
    }

    void finish_pass(task& one) {
        one.guarded([&] {
            if (requests.settle(one)) one.sample(logits_, guesses_.pace, [&] { return clock(); });
        });
        one.guarded([&] { one.take_back_guesses(); });
    }

    any_model model_;
    std::shared_ptr<cpu_executor> cpu_;
    std::size_t prompt_slice_;
    guesser guesses_;
    tensor<f32, dyn, dyn> logits_;
    std::vector<task*> reading_;  // those that do not decode yet
    std::vector<sequence<any_state>> batch_;
    std::int64_t started_ = 0;
    double seconds_ = 0;
};

}  // namespace weft::detail::inline WEFT_ISA
