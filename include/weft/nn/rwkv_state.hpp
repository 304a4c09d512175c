// The state of an RWKV model, whose size does not depend on how many tokens it has seen.
#pragma once

#include <weft/expr/wkv.hpp>
#include <weft/models/rwkv/config.hpp>
#include <weft/nn/state.hpp>

#include <vector>

namespace weft {

/// The shape of a state, for a model of your own to make one.
struct rwkv_state_config {
    rwkv_version version = rwkv_version::any;
    std::size_t layers = 0, dim = 0;
    std::size_t heads = 0, head_size = 0;        ///< version 4 counts each channel as a head of 1
    std::size_t context = detail::most_context;  ///< the most tokens to accept

    bool operator==(const rwkv_state_config&) const = default;

    /// The state of a model or of its blocks. Throws as rwkv_config::checked does.
    static rwkv_state_config of(const rwkv_config& model) {
        const rwkv_config c = model.checked();
        return {c.version, c.layers, c.dim, c.dim / c.head_size, c.head_size};
    }
};

/// A value: copy it to fork a sequence. Its floats are in rwkv.cpp's order. Each layer has, in turn:
///     the channel mix's last input  [dim]
///     the time mix's last input     [dim]
///     the state of its WKV          [3, dim] in version 4, and otherwise [heads, head size, head size]
/// Steps write a second copy, which commit() swaps in, so a pass that fails leaves no trace.
template <class Memory>
class basic_rwkv_state {
public:
    using memory = Memory;

    /// A point to rewind to. It holds a copy of the values, since a recurrence cannot be run backwards.
    struct mark_type {
        std::size_t length;
        basic_tensor<f32, Memory, dyn> values;
    };

    /// The state before any token. Throws value_error if a setting is out of range.
    explicit basic_rwkv_state(const rwkv_state_config& config) : config_(config) {
        detail::check_setting("rwkv_state: layers", config.layers, detail::most_layers);
        detail::check_setting("rwkv_state: dim", config.dim, detail::most_width);
        detail::check_setting("rwkv_state: heads", config.heads, config.dim);
        detail::check_setting("rwkv_state: head_size", config.head_size, config.dim / config.heads);
        detail::check_setting("rwkv_state: context", config.context, detail::most_context);
        values_ = basic_tensor<f32, Memory, dyn>(detail::checked_product(config.layers, layer_size()));
        reset();
    }

    [[nodiscard]] const rwkv_state_config& config() const { return config_; }
    /// The tokens that it has seen, and the most that it accepts.
    [[nodiscard]] std::size_t length() const { return length_; }
    [[nodiscard]] std::size_t context() const { return config_.context; }
    /// The memory that it takes: one copy of the values until it is first used, and two from then on.
    [[nodiscard]] std::size_t bytes() const { return values_.bytes() + next_.values.bytes(); }

    /// All the floats. The view is good until the state next changes.
    [[nodiscard]] basic_view<const f32, Memory, dyn> values() const { return values_; }

    /// Becomes the state that had these values() after `length` tokens. Throws shape_error unless there are as many as
    /// it holds, and context_error if the length is beyond its context.
    void restore(basic_view<const f32, Memory, dyn> from, std::size_t length) {
        if (from.size() != values_.size() || !from.is_contiguous())
            detail::fail<shape_error>("rwkv_state: it takes ", values_.size(), " contiguous values, but was given ",
                                      from.size(), " with a stride of ", from.strides()[0]);
        if (length > context())
            detail::fail<context_error>("rwkv_state: ", length, " tokens do not fit a context of ", context());
        if (from.data() != values_.data()) Memory::copy(values_.data(), from.data(), values_.bytes());
        length_ = length;
    }

    [[nodiscard]] mark_type mark() const { return {length_, values_}; }
    /// Takes back the tokens since `to`. Throws value_error if that is in the future.
    void rewind(const mark_type& to) {
        detail::check_mark(to.length, length_);
        restore(to.values, to.length);
    }

    void reset() {
        std::vector<float> layer(layer_size());
        if (config_.version == rwkv_version::v4)
            std::fill_n(layer.rbegin(), config_.heads * config_.head_size, wkv4_empty_exponent);
        for (std::size_t i = 0; i < config_.layers; ++i)
            Memory::upload(values_.data() + i * layer.size(), layer.data(), layer.size() * sizeof(float));
        length_ = 0;
    }

    /// Gets ready for `tokens` more. Throws context_error if they do not fit the context.
    void prepare(std::size_t tokens) {
        detail::check_room(length_, context(), tokens);
        if (next_.values.size() != values_.size()) next_.values = values_;
    }

    /// Takes on what the steps since prepare() have left. They must have advanced every part that is in use.
    void commit(std::size_t tokens) noexcept {
        if (tokens > 0) std::swap(values_, next_.values);
        length_ += tokens;
    }

    /// Internal: for `step::recurrent`.
    [[nodiscard]] detail::carried_sequence rows_in_layer(std::size_t layer, recurrent_part part, std::size_t first_row,
                                                         std::size_t rows, std::size_t position) {
        if (layer >= config_.layers)
            detail::fail<shape_error>("rwkv_state: there is no layer ", layer, " among its ", config_.layers);
        if (next_.values.size() != values_.size()) detail::fail<value_error>("rwkv_state: call prepare() first");
        const std::size_t offset = layer * layer_size() + static_cast<std::size_t>(part) * config_.dim;
        // A long prompt takes several steps, and all but the first go on from the uncommitted copy.
        const float* before = (position == length_ ? values_ : next_.values).data();
        return {before + offset, next_.values.data() + offset, part == recurrent_part::wkv ? wkv_size() : config_.dim,
                first_row, rows};
    }

private:
    /// Working space, which a copy of the state has no need of.
    struct spare {
        spare() = default;
        spare(const spare& /*other*/) {}
        spare(spare&&) noexcept = default;
        // NOLINTNEXTLINE(*-unhandled-self-assignment, cert-oop54-cpp): nothing is copied
        spare& operator=(const spare& /*other*/) { return *this; }
        spare& operator=(spare&&) noexcept = default;
        ~spare() = default;

        basic_tensor<f32, Memory, dyn> values;
    };

    [[nodiscard]] std::size_t wkv_size() const {
        return config_.heads * config_.head_size * (config_.version == rwkv_version::v4 ? 3 : config_.head_size);
    }
    [[nodiscard]] std::size_t layer_size() const { return 2 * config_.dim + wkv_size(); }

    basic_tensor<f32, Memory, dyn> values_;  // first, so that an assignment that runs out of memory changes nothing
    spare next_;
    rwkv_state_config config_;
    std::size_t length_ = 0;
};

/// A state in host memory.
using rwkv_state = basic_rwkv_state<host_memory>;

}  // namespace weft
