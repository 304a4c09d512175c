// The state of a model whose architecture is known only at run time.
#pragma once

#include <weft/nn/state.hpp>

#include <algorithm>
#include <any>
#include <memory>
#include <optional>
#include <utility>

namespace weft {

/// The state of an any_model. It is a value: copy it to fork a sequence. One that was moved from may only be assigned
/// to or destroyed.
class any_state {
public:
    /// Where its logits arrive, wherever the model runs.
    using memory = host_memory;

    /// A point to rewind to. It stays good until the state is rewound to before it, or reset.
    class mark_type {
        friend any_state;
        explicit mark_type(std::any held) : held_(std::move(held)) {}
        std::any held_;
    };

    /// Holds the state of a `language_model`.
    template <class State>
    requires(!std::same_as<State, any_state>) explicit any_state(State state)
        : self_(std::make_unique<holder<State>>(std::move(state))) {}

    any_state(const any_state& other) : self_(other.self_->copy()) {}
    any_state(any_state&&) noexcept = default;
    any_state& operator=(any_state other) noexcept {
        self_ = std::move(other.self_);
        return *this;
    }
    ~any_state() = default;

    /// The tokens that it holds, and the most that it can.
    [[nodiscard]] std::size_t length() const { return self_->length(); }
    [[nodiscard]] std::size_t context() const { return self_->context(); }
    /// The memory that it takes now.
    [[nodiscard]] std::size_t bytes() const { return self_->bytes(); }
    /// The memory that it would take if it held so many tokens.
    [[nodiscard]] std::size_t bytes_at(std::size_t tokens) const { return self_->bytes_at(tokens); }
    /// Internal: for a scheduler's budget.
    [[nodiscard]] detail::state_footprint footprint(std::size_t more_tokens) const {
        return self_->footprint(more_tokens);
    }

    /// What its tokens run with. Forks keep it, and so does `reset`.
    [[nodiscard]] weft::adapter adapter() const { return self_->adapter(); }
    /// Throws value_error if it holds tokens, since those were computed with the adapter that it has, and
    /// unsupported_error if the state inside cannot have one.
    void set_adapter(const weft::adapter& chosen) { self_->set_adapter(chosen); }

    /// False if the tokens of one `forward` call see each other, so that a prompt must not be fed in parts. A model
    /// that does not declare it shows it in its first call.
    [[nodiscard]] bool is_causal() const { return self_->is_causal(); }

    /// Where it is now, for `rewind`.
    [[nodiscard]] mark_type mark() const { return mark_type(self_->mark()); }
    /// The mark that it had at an earlier length. A KV cache knows each of them until a window has moved on, and
    /// a recurrent state none.
    [[nodiscard]] std::optional<mark_type> mark_at(std::size_t earlier_length) const {
        if (earlier_length > length()) return std::nullopt;
        std::any held = self_->mark_at(earlier_length);
        if (!held.has_value()) return std::nullopt;
        return mark_type(std::move(held));
    }
    /// How many of the tokens since it was last rewound or loaded are sure to be within reach of `mark_at`.
    [[nodiscard]] std::size_t rewind_reach() const { return self_->rewind_reach(); }
    /// Takes back the tokens after `earlier_length` if `mark_at` has that length, and says whether it did.
    bool rewind_to(std::size_t earlier_length) {
        return earlier_length <= length() && self_->rewind_to(earlier_length);
    }
    /// Takes back the tokens since `to`. Throws value_error if that is in the future, or another kind of state's.
    void rewind(const mark_type& to) { self_->rewind(to.held_); }
    /// Takes back every token.
    void reset() { self_->reset(); }

    /// The state inside, or null if it is of another type.
    template <class State>
    [[nodiscard]] State* get_if() {
        auto* found = dynamic_cast<holder<State>*>(self_.get());
        return found != nullptr ? &found->state : nullptr;
    }
    template <class State>
    [[nodiscard]] const State* get_if() const {
        return const_cast<any_state*>(this)->get_if<State>();
    }

private:
    struct erased {
        virtual ~erased() = default;
        [[nodiscard]] virtual std::unique_ptr<erased> copy() const = 0;
        [[nodiscard]] virtual std::size_t length() const = 0;
        [[nodiscard]] virtual std::size_t context() const = 0;
        [[nodiscard]] virtual std::size_t bytes() const = 0;
        [[nodiscard]] virtual std::size_t bytes_at(std::size_t tokens) const = 0;
        [[nodiscard]] virtual detail::state_footprint footprint(std::size_t more_tokens) const = 0;
        [[nodiscard]] virtual std::any mark() const = 0;
        [[nodiscard]] virtual std::any mark_at(std::size_t length) const = 0;
        [[nodiscard]] virtual bool is_causal() const = 0;
        [[nodiscard]] virtual std::size_t rewind_reach() const = 0;
        virtual bool rewind_to(std::size_t length) = 0;
        virtual void rewind(const std::any& to) = 0;
        virtual void reset() = 0;
        [[nodiscard]] virtual weft::adapter adapter() const = 0;
        virtual void set_adapter(const weft::adapter& chosen) = 0;
    };

    template <class State>
    struct holder final : erased {
        explicit holder(State held) : state(std::move(held)) {}
        [[nodiscard]] std::unique_ptr<erased> copy() const override { return std::make_unique<holder>(state); }
        [[nodiscard]] std::size_t length() const override { return state.length(); }
        [[nodiscard]] std::size_t context() const override { return state.context(); }
        [[nodiscard]] std::size_t bytes() const override { return state.bytes(); }
        [[nodiscard]] std::size_t bytes_at(std::size_t tokens) const override {
            if constexpr (requires { state.bytes_at(tokens); })
                return state.bytes_at(tokens);
            else
                return state.bytes();
        }
        [[nodiscard]] detail::state_footprint footprint(std::size_t more_tokens) const override {
            if constexpr (requires { state.footprint(more_tokens); })
                return state.footprint(more_tokens);
            else
                return {.own = bytes(), .growth = std::max(bytes_at(length() + more_tokens), bytes()) - bytes()};
        }
        [[nodiscard]] std::any mark() const override { return state.mark(); }
        [[nodiscard]] std::any mark_at(std::size_t earlier) const override {
            if constexpr (requires { state.mark_at(earlier); }) {
                if (auto found = state.mark_at(earlier)) return *std::move(found);
            }
            return {};
        }
        [[nodiscard]] bool is_causal() const override {
            if constexpr (requires { state.is_causal(); })
                return state.is_causal();
            else
                return true;
        }
        [[nodiscard]] std::size_t rewind_reach() const override {
            if constexpr (requires { state.rewind_reach(); })
                return state.rewind_reach();
            else
                return mark_at(0).has_value() ? detail::any_length : 0;
        }
        bool rewind_to(std::size_t earlier) override {
            if constexpr (requires { state.rewind_to(earlier); }) {
                return state.rewind_to(earlier);
            } else {
                const std::any found = mark_at(earlier);
                if (found.has_value()) rewind(found);
                return found.has_value();
            }
        }
        void rewind(const std::any& to) override {
            const auto* own = std::any_cast<decltype(state.mark())>(&to);
            if (own == nullptr) detail::fail<value_error>("rewind: the mark is from another kind of state");
            state.rewind(*own);
        }
        void reset() override { state.reset(); }
        [[nodiscard]] weft::adapter adapter() const override {
            if constexpr (requires { state.adapter(); })
                return state.adapter();
            else
                return {};
        }
        void set_adapter(const weft::adapter& chosen) override {
            if constexpr (requires { state.set_adapter(chosen); })
                state.set_adapter(chosen);
            else if (chosen)
                detail::fail<unsupported_error>("set_adapter: this kind of state cannot have an adapter");
        }

        State state;
    };

    std::unique_ptr<erased> self_;
};

}  // namespace weft
