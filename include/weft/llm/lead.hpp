// Lets rank 0 use a model that is split among ranks as if it were whole, while the others follow.
#pragma once

#include <weft/llm/any_model.hpp>
#include <weft/llm/rank_orders.hpp>

#include <bit>
#include <map>
#include <memory>
#include <string>

namespace weft {
namespace detail::inline WEFT_ISA {

/// The number of a state or a mark that the other ranks hold, until this is destroyed.
class remote_object {
public:
    template <class... Words>
    remote_object(std::shared_ptr<order_queue> queue, order what, Words... rest)
        : orders(std::move(queue)), number(orders->make(what, rest...)) {}
    remote_object(const remote_object&) = delete;
    remote_object& operator=(const remote_object&) = delete;
    ~remote_object() { orders->add(order::drop, number); }

    const std::shared_ptr<order_queue> orders;
    const std::uint64_t number;
};

/// Rank 0's share of a state. Whatever is done to it is first tried here, and then ordered of the other ranks.
class led_state {
public:
    using memory = host_memory;

    struct mark_type {
        any_state::mark_type own;
        std::shared_ptr<const remote_object> others;
    };

    led_state(any_state state, std::shared_ptr<order_queue> orders, const state_options& options)
        : own(std::move(state)),
          others(std::make_unique<remote_object>(
              std::move(orders), order::make, options.kv ? static_cast<int>(*options.kv) + 1 : 0, options.context)) {}
    led_state(const led_state& from)
        : own(from.own),
          others(std::make_unique<remote_object>(from.others->orders, order::copy, from.others->number)) {}
    led_state(led_state&&) noexcept = default;

    [[nodiscard]] std::size_t length() const { return own.length(); }
    [[nodiscard]] std::size_t context() const { return own.context(); }
    [[nodiscard]] std::size_t bytes() const { return own.bytes(); }

    [[nodiscard]] mark_type mark() const {
        return {own.mark(), std::make_shared<remote_object>(others->orders, order::mark, others->number)};
    }
    [[nodiscard]] std::optional<mark_type> mark_at(std::size_t earlier) const {
        const auto found = own.mark_at(earlier);
        if (!found) return std::nullopt;
        return mark_type{*found,
                         std::make_shared<remote_object>(others->orders, order::mark_at, others->number, earlier)};
    }
    void rewind(const mark_type& to) {
        if (to.others->orders != others->orders) fail<value_error>("rewind: the mark is from another model's state");
        own.rewind(to.own);
        others->orders->add(order::rewind, others->number, to.others->number);
    }
    void reset() {
        own.reset();
        others->orders->add(order::reset, others->number);
    }

    any_state own;
    std::unique_ptr<const remote_object> others;
};

class led_model {
public:
    using state_type = led_state;

    led_model(any_model share, rank_group& ranks)
        : own_(std::move(share)), orders_(std::make_shared<order_queue>(ranks)) {}

    [[nodiscard]] std::size_t vocab_size() const { return own_.vocab_size(); }
    [[nodiscard]] led_state make_state(const state_options& options) const {
        return {own_.make_state(options), orders_, options};
    }

    /// A caller's mistake is found before the other ranks hear of the pass, so all can go on after it.
    void forward(cpu_executor& cpu, std::span<const sequence<led_state>> batch) const {
        check_batch(batch, vocab_size());
        for (const auto& [tokens, state, logits] : batch) {
            if (state->others->orders != orders_) fail<value_error>("forward: a sequence has another model's state");
            if (tokens.size() > state->context() - state->length())
                fail<context_error>("the context is full: it holds ", state->length(), " of at most ", state->context(),
                                    " tokens, and ", tokens.size(), " more do not fit");
        }
        const auto write = [&](std::vector<std::uint64_t>& words) {
            words.insert(words.end(), {static_cast<std::uint64_t>(order::forward), batch.size()});
            own_batch_.clear();
            for (const auto& [tokens, state, logits] : batch) {
                words.insert(words.end(), {state->others->number, logits.extent(0), tokens.size()});
                for (const token id : tokens) words.push_back(static_cast<std::uint64_t>(id));
                own_batch_.push_back({tokens, &state->own, logits});
            }
        };
        orders_->send_and_run(write, [&] { own_.forward(cpu, own_batch_); });
    }

private:
    any_model own_;
    std::shared_ptr<order_queue> orders_;
    mutable std::vector<sequence<any_state>> own_batch_;  // used only in the queue's turn
};

/// The other end of an order_queue.
class follower {
public:
    follower(const any_model& share, cpu_executor& cpu) : model_(share), cpu_(cpu) {}

    /// Returns false once it has been dismissed.
    bool obey(std::span<const std::uint64_t> words) {
        for (words_ = words; !words_.empty();) {
            const auto what = static_cast<order>(next());
            if (what == order::end) return false;
            obey(what, next());
        }
        return true;
    }

private:
    std::uint64_t next() {
        if (words_.empty()) fail<rank_error>("an order from rank 0 is cut short; do all ranks run the same program?");
        return std::exchange(words_, words_.subspan(1)).front();
    }

    void obey(order what, std::uint64_t subject) {
        switch (what) {
            case order::make: {
                state_options options;
                if (const std::uint64_t kv = next(); kv > 0) options.kv = static_cast<kv_dtype>(kv - 1);
                options.context = next();
                states_.emplace(subject, model_.make_state(options));
                break;
            }
            case order::copy: states_.emplace(subject, states_.at(next())); break;
            case order::mark: marks_.emplace(subject, states_.at(next()).mark()); break;
            case order::mark_at: {
                const any_state& state = states_.at(next());
                if (auto found = state.mark_at(next())) marks_.emplace(subject, *std::move(found));
                break;
            }
            case order::rewind: states_.at(subject).rewind(marks_.at(next())); break;
            case order::reset: states_.at(subject).reset(); break;
            case order::drop: states_.erase(subject), marks_.erase(subject); break;
            case order::forward: forward(subject); break;
            default: fail<rank_error>("an order from rank 0 is unknown; do all ranks run the same program?");
        }
    }

    void forward(std::size_t sequences) {
        const std::size_t vocab = model_.vocab_size();
        tokens_.clear();
        tokens_.reserve(words_.size());  // so that the spans below stay good
        batch_.clear();
        for (std::size_t i = 0; i < sequences; ++i) {
            any_state& state = states_.at(next());
            const std::size_t rows = next();
            const std::size_t count = next();
            for (std::size_t t = 0; t < count; ++t) tokens_.push_back(static_cast<token>(next()));
            // Nobody reads these logits, so all their rows lie on one.
            logits_.resize(vocab);
            batch_.push_back({std::span(tokens_).last(count), &state,
                              view<f32, dyn, dyn>(logits_.data(), shape<2>{rows, vocab}, shape<2>{0, 1})});
        }
        model_.forward(cpu_, batch_);
    }

    const any_model& model_;
    cpu_executor& cpu_;
    std::span<const std::uint64_t> words_;
    std::map<std::uint64_t, any_state> states_;
    std::map<std::uint64_t, any_state::mark_type> marks_;
    std::vector<token> tokens_;
    std::vector<float> logits_;
    std::vector<sequence<any_state>> batch_;
};

/// Ranks on different hosts may find different files under one name. So each compares its settings, and the parameters
/// that all hold in full, with rank 0's. It returns when all have loaded and agree.
inline void agree_on_model(const any_model& share, rank_group& ranks) {
    const model_info& info = share.info();
    if (info.place.rank != ranks.rank() || info.place.size != ranks.size())
        fail<value_error>("the model was loaded for rank ", info.place.rank, " of ", info.place.size,
                          ", but this is rank ", ranks.rank(), " of ", ranks.size(), "; set load_options::ranks");
    std::vector<std::pair<std::string, sketch>> facts;
    const auto add_number = [&](std::string name, std::size_t value) {
        facts.emplace_back(std::move(name), sketch{static_cast<double>(value), 0});
    };
    for (const auto& [name, value] : info.settings) add_number(name, value);
    add_number("the dtypes' block size", info.place.block);
    for (const auto& [name, values] : share.fingerprint())
        if (name.starts_with("config.") || std::ranges::find(info.unsplit, name) != info.unsplit.end())
            facts.emplace_back(name, values);

    std::vector<std::uint64_t> words;
    for (const auto& [name, values] : facts)
        words.insert(words.end(),
                     {std::bit_cast<std::uint64_t>(values.sum), std::bit_cast<std::uint64_t>(values.norm)});
    ranks.barrier();
    broadcast_words(ranks, words);
    const auto refuse = [&](std::string_view what) {
        fail<rank_error>(info.path, ": is not the model that rank 0 has: they differ in ", what);
    };
    for (std::size_t i = 0; i < std::min(facts.size(), words.size() / 2); ++i)
        if (!facts[i].second.matches({std::bit_cast<double>(words[2 * i]), std::bit_cast<double>(words[2 * i + 1])}))
            refuse(facts[i].first);
    if (words.size() != 2 * facts.size()) refuse("their parameters");
    ranks.barrier();
}

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// On rank 0: the whole model, for sessions, generators and `forward`, given this rank's share from `open_model`. Every
/// other rank must call `follow`, and is dismissed when the result, its states and their marks are all gone. The group
/// must outlive them. Throws value_error if the share is another rank's, and rank_error if another rank fails.
[[nodiscard]] inline any_model lead(const any_model& share, rank_group& ranks) {
    if (ranks.rank() != 0) detail::fail<value_error>("lead: this is rank ", ranks.rank(), ", which must call follow");
    if (ranks.size() == 1) return share;
    detail::agree_on_model(share, ranks);
    std::optional<tokenizer> words;
    std::exception_ptr why_none;
    try {
        words = share.tokenizer();
    } catch (const error&) {
        why_none = std::current_exception();
    }
    return any_model(detail::led_model(share, ranks), std::move(words), share.info(), why_none);
}

/// On every other rank: takes part in each of rank 0's passes until it is dismissed. Throws rank_error if its model
/// is not the one that rank 0 has.
inline void follow(const any_model& share, rank_group& ranks, cpu_executor& cpu) {
    if (ranks.rank() == 0) detail::fail<value_error>("follow: this is rank 0, which must call lead");
    detail::agree_on_model(share, ranks);
    detail::follower self(share, cpu);
    std::vector<std::uint64_t> words;
    do detail::broadcast_words(ranks, words);
    while (self.obey(words));
}

}  // namespace WEFT_ISA
}  // namespace weft
