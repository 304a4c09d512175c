// All that a model remembers of a sequence: pages of keys and values, and recurrent values, in any mix.
#pragma once

#include <weft/core/memory_room.hpp>
#include <weft/expr/recurrent_state.hpp>
#include <weft/nn/adapter.hpp>
#include <weft/nn/state/page_table.hpp>
#include <weft/nn/state/state_plan.hpp>

#include <limits>
#include <memory>
#include <optional>
#include <vector>

namespace weft {

/// For `model.make_state`. A model ignores what does not apply to it.
struct state_options {
    std::optional<kv_dtype> kv = std::nullopt;  ///< by default the spec's, or int8 if the model asks for it
    std::size_t context = 0;                    ///< the most tokens to hold; 0 means the model's own limit
    weft::adapter adapter{};                    ///< that the state runs with; by default none
};

namespace detail {

/// A number of tokens with no limit.
inline constexpr std::size_t any_length = std::numeric_limits<std::size_t>::max();

/// The memory of a state, in a form that can be added up over states that share pages.
struct state_footprint {
    const void* pool = nullptr;  // the same for a state and all its forks
    std::size_t pooled = 0;      // the pages that any of those hold
    std::size_t own = 0;         // what it shares with none
    std::size_t growth = 0;      // what the tokens that were asked about would add
};

inline void check_room(std::size_t length, std::size_t context, std::size_t tokens) {
    if (tokens > context - length)
        fail<context_error>("the context is full: it holds ", length, " of at most ", context, " tokens, and ", tokens,
                            " more do not fit");
}

}  // namespace detail

/// A value: copy it to fork a sequence. A fork shares the pages of keys and values, and may go to another thread.
/// One that was moved from may only be assigned to or destroyed.
template <class Memory>
class basic_model_state {
    using table = detail::page_table<Memory>;

    /// What a mark holds of the slots that cannot be cut back.
    struct snapshot {
        std::shared_ptr<const detail::state_plan> plan;
        std::vector<table> windows;
        detail::buffer<Memory> values;
    };

public:
    using memory = Memory;

    /// A point to rewind to. It stays good until the state is rewound to before it, or reset. It keeps the pages that
    /// were within each window, and a copy of the recurrent values.
    struct mark_type {
        std::size_t length;
        std::shared_ptr<const snapshot> held = nullptr;  ///< internal
    };

    /// The state before any token. Throws value_error if a setting is out of range.
    explicit basic_model_state(const state_layout& slots)
        : plan_(std::make_shared<const detail::state_plan>(slots)),
          values_(plan_->floats * sizeof(float)),
          causal_(slots.causal) {
        tables_.reserve(plan_->pages.size());
        for (const auto& kind : plan_->pages) tables_.emplace_back(kind.bytes, kind.window, context());
        if (!plan_->scales.empty()) {
            scales_ = std::make_shared<const detail::buffer<Memory>>(plan_->scales.size() * sizeof(kv_head_scales));
            Memory::upload(scales_->data(), plan_->scales.data(), scales_->size());
        }
        upload_initial_values();
    }
    explicit basic_model_state(const kv_cache_config& config) : basic_model_state(config.layout()) {}

    basic_model_state(const basic_model_state& other)
        : plan_(other.plan_),
          scales_(other.scales_),
          tables_(other.tables_),
          values_(other.values_),
          adapter_(other.adapter_),
          length_(other.length_),
          causal_(other.causal_) {}
    basic_model_state(basic_model_state&&) noexcept = default;
    basic_model_state& operator=(const basic_model_state& other) {
        if (this != &other) *this = basic_model_state(other);
        return *this;
    }
    basic_model_state& operator=(basic_model_state&&) noexcept = default;
    ~basic_model_state() = default;

    [[nodiscard]] const state_layout& layout() const { return plan_->layout; }
    /// Throws shape_error unless it has the kind and the slots of `needs`, whatever its dtype, scales and context.
    /// A slot may keep more than its window needs.
    void check_fits(const state_layout& needs) const { detail::check_layout_fits(layout(), needs); }

    /// What its tokens run with. Forks keep it, and so does `reset`.
    [[nodiscard]] const weft::adapter& adapter() const { return adapter_; }
    /// Throws value_error if it holds tokens, since those were computed with the adapter that it has.
    void set_adapter(const weft::adapter& chosen) {
        if (length_ > 0 && chosen != adapter_)
            detail::fail<value_error>("set_adapter: the state holds ", length_, " tokens; reset it first");
        adapter_ = chosen;
    }

    /// The tokens that it has seen, and the most that it can.
    [[nodiscard]] std::size_t length() const { return length_; }
    [[nodiscard]] std::size_t context() const { return layout().context; }
    /// The memory of its pages, shared ones too, and of its recurrent values, which are held twice once it is in use.
    [[nodiscard]] std::size_t bytes() const {
        std::size_t total = values_.size() + next_values_.size();
        for (const table& pages : tables_) total += pages.bytes();
        return total;
    }

    /// What bytes() would be once it has seen `length` tokens.
    [[nodiscard]] std::size_t bytes_at(std::size_t length) const {
        std::size_t total = (length > 0 ? 2 : 1) * values_.size();
        for (const table& pages : tables_) total += pages.bytes_at(length);
        return total;
    }

    /// Internal: for a scheduler's budget. The tokens come in steps of 256.
    [[nodiscard]] detail::state_footprint footprint(std::size_t more_tokens) const {
        detail::state_footprint use{.own = values_.size() + next_values_.size()};
        if (more_tokens > 0) use.growth = values_.size() - next_values_.size();
        for (const table& pages : tables_) {
            use.pool = &pages.source();
            use.pooled += pages.source().held_bytes();
            use.growth += pages.bytes_to_hold(more_tokens, 256);
        }
        return use;
    }

    /// False if its layout says so, or once attention has let one of its rows see later ones. The tokens of one
    /// `forward` call then see each other, so a prompt must not be fed in parts.
    [[nodiscard]] bool is_causal() const { return causal_; }

    /// The floats of every recurrent slot, in the layout's order. The view is good until the state next changes.
    [[nodiscard]] basic_view<const f32, Memory, dyn> values() const {
        return basic_view<const f32, Memory, dyn>(floats_of(values_), plan_->floats);
    }

    /// Becomes the state that had these values() after `length` tokens. Throws shape_error unless there are as many as
    /// it holds, context_error if the length is beyond its context, and value_error if it has keys of another length.
    void restore(basic_view<const f32, Memory, dyn> from, std::size_t length) {
        if (from.size() != plan_->floats || !from.is_contiguous())
            detail::fail<shape_error>("restore: the state takes ", plan_->floats, " contiguous values, but was given ",
                                      from.size(), " with a stride of ", from.strides()[0]);
        if (length > context())
            detail::fail<context_error>("restore: ", length, " tokens do not fit a context of ", context());
        if (!tables_.empty() && length != length_)
            detail::fail<value_error>("restore: the length is ", length, ", but the state has the keys of ", length_,
                                      " tokens");
        if (from.data() != floats_of(values_)) Memory::copy(values_.data(), from.data(), values_.size());
        length_ = length;
    }

    /// Where it is now, for `rewind`.
    [[nodiscard]] mark_type mark() const { return mark_of(length_); }

    /// The mark that it had at an earlier length, if it still holds what that needs. With a recurrent slot it never
    /// does, and with a window only until the window's pages have been given back.
    [[nodiscard]] std::optional<mark_type> mark_at(std::size_t earlier) const {
        if (!reaches(earlier)) return std::nullopt;
        return mark_of(earlier);
    }

    /// How many of the tokens since it was last rewound or loaded are sure to be within reach of `mark_at`: none with
    /// a recurrent slot, 64 with a window, and otherwise any number.
    [[nodiscard]] std::size_t rewind_reach() const {
        if (plan_->floats > 0) return 0;
        return has_window() ? table::slack : detail::any_length;
    }

    /// Takes back the tokens after `earlier` if `mark_at` has that length, and says whether it did.
    bool rewind_to(std::size_t earlier) noexcept {
        if (!reaches(earlier)) return false;
        for (table& pages : tables_) pages.rewind(earlier);
        length_ = earlier;
        return true;
    }

    /// Takes back the tokens since `to`. Throws value_error if that is in the future, or another kind of state's.
    void rewind(const mark_type& to) {
        if (to.length > length_)
            detail::fail<value_error>("rewind: the mark is at token ", to.length, ", but the state holds only ",
                                      length_);
        if (to.held != nullptr && !is_like(*to.held->plan))
            detail::fail<value_error>("rewind: the mark is from another kind of state");
        if (rewind_to(to.length)) return;
        if (to.held == nullptr) detail::fail<value_error>("rewind: the mark is from another kind of state");
        std::vector<table> windows = to.held->windows;
        Memory::copy(values_.data(), to.held->values.data(), values_.size());
        auto next = windows.begin();
        for (table& pages : tables_) {
            if (pages.window() == 0)
                pages.rewind(to.length);
            else
                pages.become(std::move(*next++));
        }
        length_ = to.length;
    }

    /// Takes back every token.
    void reset() {
        upload_initial_values();
        for (table& pages : tables_) pages.rewind(0);
        length_ = 0;
    }

    /// Makes room for `tokens` more. If they come in steps of at most `step_rows`, a window needs no room for them
    /// all, and they must all be committed at once. Throws context_error if they do not fit the context, and
    /// memory_error if the host has no room for them.
    void prepare(std::size_t tokens, std::size_t step_rows = detail::any_length) {
        detail::check_room(length_, context(), tokens);
        std::size_t more = 0;
        for (const table& pages : tables_) more += pages.bytes_to_prepare(tokens, step_rows);
        require_room(length_ + tokens, more);
        for (table& pages : tables_) pages.prepare(tokens, step_rows);
        if (next_values_.size() != values_.size()) next_values_ = values_;
    }

    /// Counts `tokens` prepared tokens as seen. Until then, what steps write is not part of the state, so a pass that
    /// fails leaves no trace. The steps must have advanced every recurrent slot that is in use.
    void commit(std::size_t tokens) noexcept {
        if (tokens == 0) return;
        for (table& pages : tables_) pages.commit(tokens);
        std::swap(values_, next_values_);
        length_ += tokens;
    }

    /// Internal, the next four: for `step`.
    [[nodiscard]] detail::cached_sequence cached_rows(std::size_t layer, std::size_t first_row, std::size_t rows,
                                                      std::size_t position) const {
        const auto& place = plan_->kv_of(layer);
        const table& pages = tables_[place.kind];
        if (!pages.is_prepared(position + rows))
            detail::fail<value_error>("state: it has no room for ", position + rows,
                                      " positions; call prepare() first");
        const kv_head_scales* scales = nullptr;
        if (scales_ != nullptr) scales = reinterpret_cast<const kv_head_scales*>(scales_->data()) + place.first_scale;
        return {pages.slot_at(place.offset), place.elements, first_row, rows, position + rows, scales, place.window};
    }
    [[nodiscard]] std::size_t recurrent_index(std::size_t layer, std::string_view name) const {
        return static_cast<std::size_t>(&plan_->recurrent_of(layer, name) - plan_->recurrent.data());
    }
    [[nodiscard]] detail::carried_sequence carried_rows(std::size_t index, std::size_t first_row, std::size_t rows,
                                                        std::size_t position) {
        if (index >= plan_->recurrent.size())
            detail::fail<shape_error>("state: the states of a step have different recurrent slots");
        if (next_values_.size() != values_.size()) detail::fail<value_error>("state: call prepare() first");
        const auto& place = plan_->recurrent[index];
        // A long prompt takes several steps, and all but the first go on from the uncommitted copy.
        const float* before = floats_of(position == length_ ? values_ : next_values_);
        return {before + place.offset, floats_of(next_values_) + place.offset, place.size, first_row, rows};
    }
    void note_not_causal() noexcept { causal_ = false; }

    /// Internal, the next three: for state files and devices. A new state takes on a length, with zeroed pages for just
    /// the positions that it needs there, and page_of() says where a layer's part of each lies.
    void skip_to(std::size_t length) {
        detail::check_room(0, context(), length);
        std::size_t more = 0;
        for (table& pages : tables_) {
            pages.start_at(pages.needed_from(length));
            more += pages.bytes_to_prepare(length - pages.needed_from(length), detail::any_length);
        }
        require_room(length, more);
        for (table& pages : tables_) {
            pages.prepare(length - pages.needed_from(length), detail::any_length);
            pages.commit(length - pages.needed_from(length));
        }
        length_ = length;
    }
    [[nodiscard]] std::size_t first_needed(std::size_t layer) const {
        return tables_[plan_->kv_of(layer).kind].needed_from(length_);
    }
    [[nodiscard]] std::byte* page_of(std::size_t layer, std::size_t position) const {
        const auto& place = plan_->kv_of(layer);
        return tables_[place.kind].page_of(position) + place.offset;
    }

private:
    static float* floats_of(const detail::buffer<Memory>& bytes) { return reinterpret_cast<float*>(bytes.data()); }

    /// A device refuses an allocation that it has no room for, but the host may not.
    static void require_room(std::size_t length, std::size_t more) {
        if (std::same_as<Memory, host_memory> && more >= detail::least_checked_bytes)
            detail::require_memory(
                detail::message("a KV cache of ", length, " tokens needs another"), more,
                "a shorter text takes less, as does a smaller `context` option or a `kv` option of q8_0");
    }

    [[nodiscard]] bool has_window() const {
        return std::ranges::any_of(tables_, [](const table& pages) { return pages.window() != 0; });
    }

    [[nodiscard]] bool reaches(std::size_t earlier) const {
        return earlier <= length_ && plan_->floats == 0 &&
               std::ranges::all_of(tables_, [&](const table& pages) { return pages.reaches(earlier); });
    }

    [[nodiscard]] bool is_like(const detail::state_plan& other) const {
        return &other == plan_.get() ||
               (other.layout.is_short() == layout().is_short() && other.pages == plan_->pages &&
                other.layout.kv == layout().kv && other.layout.recurrent == layout().recurrent);
    }

    [[nodiscard]] mark_type mark_of(std::size_t length) const {
        if (plan_->floats == 0 && !has_window()) return {length};
        snapshot held{plan_, {}, values_};
        for (const table& pages : tables_)
            if (pages.window() != 0) held.windows.emplace_back(pages, length);
        return {length, std::make_shared<const snapshot>(std::move(held))};
    }

    void upload_initial_values() {
        if (plan_->floats == 0) return;
        std::vector<float> initial(plan_->floats);
        for (const auto& place : plan_->recurrent) std::ranges::copy(place.slot->initial, &initial[place.offset]);
        Memory::upload(values_.data(), initial.data(), values_.size());
    }

    std::shared_ptr<const detail::state_plan> plan_;
    std::shared_ptr<const detail::buffer<Memory>> scales_;
    std::vector<table> tables_;  // one for each of the plan's kinds of page
    detail::buffer<Memory> values_;
    detail::buffer<Memory> next_values_;  // what steps write, and commit() swaps in; a fork has no need of it
    weft::adapter adapter_;
    std::size_t length_ = 0;
    bool causal_;
};

/// A state in host memory.
using model_state = basic_model_state<host_memory>;

/// The same types, by the names that suit a state made from a kv_cache_config.
template <class Memory>
using basic_kv_cache = basic_model_state<Memory>;
using kv_cache = model_state;

}  // namespace weft
