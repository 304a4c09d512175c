// Rank 0's share of a model, which has the other ranks repeat all that is done to it.
#pragma once

#include <weft/llm/runtime/adapters/open_adapter.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/llm/runtime/ranks/rank_orders.hpp>

#include <bit>
#include <memory>
#include <optional>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The number of a state, a mark or an adapter that the other ranks hold, until this is destroyed.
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

/// Throws value_error unless the ranks at the other end of `orders` hold their shares of the part.
inline const remote_object& remote_of(const adapter_part& part, const std::shared_ptr<order_queue>& orders) {
    const auto* remote = static_cast<const remote_object*>(part.weights->remote.get());
    if (remote == nullptr || remote->orders != orders)
        fail<value_error>("the adapter ", part.weights->path, " was not opened for the model that `lead` gave");
    return *remote;
}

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
    [[nodiscard]] std::size_t bytes_at(std::size_t tokens) const { return own.bytes_at(tokens); }
    [[nodiscard]] state_footprint footprint(std::size_t more_tokens) const { return own.footprint(more_tokens); }
    [[nodiscard]] bool is_causal() const { return own.is_causal(); }
    [[nodiscard]] std::size_t rewind_reach() const { return own.rewind_reach(); }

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

    [[nodiscard]] weft::adapter adapter() const { return own.adapter(); }
    void set_adapter(const weft::adapter& chosen) {
        std::vector<std::uint64_t> words{chosen.parts().size()};
        for (const adapter_part& part : chosen.parts())
            words.insert(words.end(),
                         {remote_of(part, others->orders).number, std::bit_cast<std::uint32_t>(part.scale)});
        own.set_adapter(chosen);
        others->orders->add(order::adapt, others->number, words);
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
        return {own_.make_state({.kv = options.kv, .context = options.context}), orders_, options};
    }

    /// Every rank reads its own share from `path`, once rank 0 has found no fault in it.
    [[nodiscard]] std::shared_ptr<adapter_weights> open_own_adapter(const std::string& path) const {
        std::shared_ptr<adapter_weights> opened = read_adapter(internals_of(own_).adaptable(), own_.info(), path);
        std::vector<std::uint64_t> words{opened->digest, path.size()};
        for (const char byte : path) words.push_back(static_cast<unsigned char>(byte));
        orders_->send_and_wait(
            [&] { opened->remote = std::make_shared<const remote_object>(orders_, order::open, words); });
        return opened;
    }

    void check_adapter(const adapter& given) const {
        for (const adapter_part& part : given.parts()) remote_of(part, orders_);
    }

    /// A caller's mistake is found before the other ranks hear of the pass, so all can go on after it.
    void forward(cpu_executor& cpu, std::span<const sequence<led_state>> batch) const {
        check_batch(batch, vocab_size());
        for (const auto& [tokens, state, logits] : batch) {
            if (state->others->orders != orders_) fail<value_error>("forward: a sequence has another model's state");
            check_room(state->length(), state->context(), tokens.size());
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

    void run(cpu_executor& cpu, std::span<const encoder_input> batch, encoder_output what,
             const view<f32, dyn, dyn>& out) const {
        check_encoder_batch(batch, what, own_.info().encoder.value(), vocab_size(), out.shape());
        const auto write = [&](std::vector<std::uint64_t>& words) {
            words.insert(words.end(),
                         {static_cast<std::uint64_t>(order::encode), static_cast<std::uint64_t>(what), batch.size()});
            for (const encoder_input& text : batch) {
                words.insert(words.end(), {text.tokens.size(), text.types.size()});
                for (const std::span<const token> list : {text.tokens, text.types})
                    for (const token id : list) words.push_back(static_cast<std::uint64_t>(id));
            }
        };
        orders_->send_and_run(write, [&] { internals_of(own_).encode(cpu, batch, what, out); });
    }

private:
    any_model own_;
    std::shared_ptr<order_queue> orders_;
    mutable std::vector<sequence<any_state>> own_batch_;  // used only in the queue's turn
};

}  // namespace weft::detail::inline WEFT_ISA
