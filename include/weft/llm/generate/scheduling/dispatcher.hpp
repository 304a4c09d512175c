// Lets any number of threads use one decoding loop. It has no thread of its own: whoever needs a step runs it.
#pragma once

#include <weft/llm/generate/scheduler_options.hpp>
#include <weft/llm/generate/scheduling/stepper.hpp>

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <utility>

namespace weft::detail::inline WEFT_ISA {

/// A scope that a user has named. None is equal to one from `unique_scope`.
inline std::string named_scope(const std::string& name) { return '=' + name; }

class dispatcher {
public:
    /// Throws what `model.tokenizer()` does, and value_error for an option that is out of range.
    dispatcher(const any_model& given_model, scheduler_options given)
        : model(given_model), words(model.tokenizer()), options(completed(std::move(given))), loop_(model, options) {}

    [[nodiscard]] std::size_t context() const { return loop_.requests.context(); }

    /// What a request with this option runs with.
    [[nodiscard]] const adapter& adapter_for(const defaulted<adapter>& option) const {
        return option.named() ? option.value() : options.state.adapter;
    }

    /// Returns the request's id. Throws memory_error if its prompt could not run even alone, and value_error for
    /// another model's adapter.
    std::uint64_t submit(const std::shared_ptr<job>& request, const std::string& scope) {
        const adapter& chosen = adapter_for(request->run().adapter());
        internals_of(model).check_adapter(chosen);
        loop_.requests.check_size(request->run().tokens().size());
        const std::lock_guard lock(mutex_);
        arrivals_.emplace_back(++last_id_, request, scope, chosen);
        jobs_.emplace(last_id_, request.get());
        return last_id_;
    }

    /// A scope that nobody else has.
    [[nodiscard]] static std::string unique_scope() {
        static std::atomic<std::uint64_t> made = 0;  // a fork takes its scope to another dispatcher
        return message(++made);
    }

    bool cancel(std::uint64_t id) {
        const std::lock_guard lock(mutex_);
        const auto found = jobs_.find(id);
        if (found != jobs_.end()) found->second->ask_to_stop();
        return found != jobs_.end();
    }

    /// Throws value_error within a callback, whose step would have to wait for itself.
    void check_outside_callback() const {
        const std::lock_guard lock(mutex_);
        if (holder_ == std::this_thread::get_id())
            fail<value_error>("a generation's callback cannot read from the scheduler that called it, or step it");
    }

    /// How many turns have ended.
    [[nodiscard]] std::uint64_t turns() const {
        const std::lock_guard lock(mutex_);
        return turns_;
    }

    /// Returns once more than `seen` turns have ended. If nobody is taking one, it runs a step.
    void advance_past(std::uint64_t seen) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return turns_ > seen || (!holder_ && visitors_ == 0); });
        if (turns_ > seen) return;
        turn own(*this, lock);
        loop_.step(own.ended);
    }

    /// Runs a step, and says whether any request is left.
    bool step() {
        visit([&](turn& own) { loop_.step(own.ended); });
        const std::lock_guard lock(mutex_);
        return !jobs_.empty();
    }

    /// The longest prefix of `tokens` that has been computed with the adapter, if there is any.
    [[nodiscard]] std::optional<any_state> copy_of(const std::string& scope, const adapter& chosen,
                                                   std::span<const token> tokens) {
        std::optional<any_state> found;
        visit([&](turn& own) {
            loop_.requests.retire(own.ended);
            found = loop_.requests.copy_of(scope_with(scope, chosen), tokens);
        });
        return found;
    }

    /// Caches `state`, which holds the first of `tokens`.
    void keep(const std::string& scope, std::span<const token> tokens, any_state state) {
        const std::string adapted = scope_with(scope, state.adapter());
        visit([&](turn& /*own*/) { loop_.requests.keep(adapted, tokens, std::move(state)); });
    }

    [[nodiscard]] scheduler_counts counts() {
        scheduler_counts now;
        visit([&](turn& /*own*/) {
            roster& requests = loop_.requests;
            now = {.running = requests.running.size(),
                   .waiting = requests.waiting.size(),
                   .cached_states = requests.cached_states(),
                   .bytes = requests.bytes_in_use(),
                   .passes = loop_.passes,
                   .fed_tokens = loop_.fed_tokens,
                   .suspensions = requests.suspensions};
        });
        return now;
    }

    /// The model's own way of writing conversations. Throws as chat_format does.
    [[nodiscard]] const chat_format& own_format() {
        const std::lock_guard lock(format_guard_);
        if (!format_) format_.emplace(words);
        return *format_;
    }

    const any_model model;
    const tokenizer words;
    const scheduler_options options;

private:
    /// The sole use of the loop, for which the mutex is not held.
    class turn {
    public:
        turn(dispatcher& owner, std::unique_lock<std::mutex>& lock) : owner_(owner) {
            owner_.holder_ = std::this_thread::get_id();
            owner_.loop_.take_in(owner_.arrivals_);
            lock.unlock();
        }
        turn(const turn&) = delete;
        turn& operator=(const turn&) = delete;
        ~turn() {
            const std::lock_guard lock(owner_.mutex_);
            for (const task& one : ended) owner_.jobs_.erase(one.id);
            owner_.holder_.reset();
            ++owner_.turns_;
            owner_.changed_.notify_all();
        }

        std::list<task> ended;  // destroyed after the lock is released, since that destroys their callbacks

    private:
        dispatcher& owner_;
    };

    static scheduler_options completed(scheduler_options given) {
        if (given.batch_size == 0) fail<value_error>("batch_size is 0, but must be at least 1");
        if (given.prompt_slice == 0) fail<value_error>("prompt_slice is 0, but must be at least 1");
        if (!given.executor) given.executor = std::make_shared<cpu_executor>();
        return given;
    }

    /// Takes a turn, ahead of any reader, since readers may never stop wanting one.
    void visit(const auto& work) {
        check_outside_callback();
        std::unique_lock lock(mutex_);
        ++visitors_;
        changed_.wait(lock, [&] { return !holder_; });
        --visitors_;
        turn own(*this, lock);
        work(own);
    }

    stepper loop_;

    mutable std::mutex mutex_;  // for the rest of this group
    std::condition_variable changed_;
    std::optional<std::thread::id> holder_;  // of the turn
    std::size_t visitors_ = 0;
    std::uint64_t turns_ = 0, last_id_ = 0;
    std::list<task> arrivals_;
    std::map<std::uint64_t, job*> jobs_;  // of all requests that have not ended

    std::mutex format_guard_;
    std::optional<chat_format> format_;
};

}  // namespace weft::detail::inline WEFT_ISA
