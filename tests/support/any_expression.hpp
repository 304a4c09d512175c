// An expression with its type forgotten, so that a test can nest operations as it runs, and compile each only once.
#pragma once

#include <weft/weft.hpp>

namespace weft::test {

/// The evaluator binds it as it would the expression within, to the same frame and buffers.
template <std::size_t Rank>
class any_expression {
public:
    using is_expression = void;
    using value_type = f32;
    using memory = host_memory;
    static constexpr weft::shape<Rank> extents = detail::all_dyn<Rank>();

    /// A cut is a preference, so every expression must be right with any. With none, it is stored in its own way.
    template <class X>
    any_expression(const X& x, std::optional<detail::frame::cut> cut)
        : held_(std::make_shared<const X>(x)), sizes_(x.shape()), own_(detail::erase(held<X>(held_.get()))), cut_(cut) {
        store_ = [](detail::engine& cpu, const detail::strided& to, const void* node) {
            detail::store(cpu, to, held<X>(node));
        };
        conflicts_ = [](const void* node, const detail::footprint& to, bool in_step) {
            return detail::conflicts(held<X>(node), to, in_step);
        };
    }

    [[nodiscard]] const weft::shape<Rank>& shape() const { return sizes_; }

    // What the evaluator calls.

    friend const detail::source& bind(const any_expression& x, detail::frame& in) {
        return x.own_.bind(x.own_.node, in);
    }
    friend void store(detail::engine& cpu, const detail::strided& to, const any_expression& x) {
        if (x.cut_)
            detail::store_all(cpu, std::array{detail::assignment{to, erase(x)}});
        else
            x.store_(cpu, to, x.own_.node);
    }
    friend detail::unbound erase(const any_expression& x) {
        return {x.own_.node, x.own_.bind, x.cut_.value_or(x.own_.cut)};
    }
    friend bool conflicts(const any_expression& x, const detail::footprint& to, bool in_step) {
        return x.conflicts_(x.own_.node, to, in_step);
    }
    friend bool same_values(const any_expression& a, const any_expression& b) { return a.held_ == b.held_; }

private:
    template <class X>
    static const X& held(const void* node) {
        return *static_cast<const X*>(node);
    }

    std::shared_ptr<const void> held_;
    weft::shape<Rank> sizes_;
    detail::unbound own_;
    std::optional<detail::frame::cut> cut_;
    void (*store_)(detail::engine& cpu, const detail::strided& to, const void* node);
    bool (*conflicts_)(const void* node, const detail::footprint& to, bool in_step);
};

}  // namespace weft::test
