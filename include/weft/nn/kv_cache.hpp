// The state of an attention model: every earlier position's keys and values.
#pragma once

#include <weft/core/memory_room.hpp>
#include <weft/nn/spec.hpp>
#include <weft/nn/state.hpp>

#include <vector>

namespace weft {

/// The shape of a cache, for a model of your own to make one.
struct kv_cache_config {
    std::size_t layers = 0, heads = 0, head_size = 0;
    std::size_t context = 0;
    kv_dtype type = kv_dtype::float16;
    std::vector<kv_head_scales> scales{};  ///< [layer][head]; int8 needs them, and other dtypes drop them

    bool operator==(const kv_cache_config&) const = default;
};

/// A value: copy it to fork a sequence. It starts empty, and its memory grows with use.
template <class Memory>
class basic_kv_cache {
public:
    using memory = Memory;

    /// A point to rewind to. It stays good until the cache is rewound to before it.
    struct mark_type {
        std::size_t length;
    };

    /// Throws value_error if a setting is out of range.
    explicit basic_kv_cache(const kv_cache_config& config) : config_(config) {
        detail::check_setting("kv_cache: layers", config.layers, detail::most_layers);
        detail::check_setting("kv_cache: heads", config.heads, detail::most_width);
        detail::check_setting("kv_cache: head_size", config.head_size, detail::most_width);
        detail::check_setting("kv_cache: context", config.context, detail::most_context);
        layers_.resize(config.layers);
        if (config.type == kv_dtype::int8)
            upload_scales();
        else
            config_.scales.clear();
    }

    [[nodiscard]] const kv_cache_config& config() const { return config_; }
    /// The tokens that it holds, and the most that it can.
    [[nodiscard]] std::size_t length() const { return length_; }
    [[nodiscard]] std::size_t context() const { return config_.context; }
    /// The memory that it takes now.
    [[nodiscard]] std::size_t bytes() const {
        std::size_t total = 0;
        for (const auto& layer : layers_) total += layer.size();
        return total;
    }

    [[nodiscard]] mark_type mark() const { return {length_}; }
    /// Takes back the tokens since `to`. Throws value_error if that is in the future.
    void rewind(const mark_type& to) {
        detail::check_mark(to.length, length_);
        length_ = to.length;
    }
    void reset() { length_ = 0; }

    /// Makes room for `tokens` more. Throws context_error if they do not fit the context, and memory_error if the
    /// host has no room for them.
    void prepare(std::size_t tokens) {
        detail::check_room(length_, context(), tokens);
        const std::size_t needed = layout().bytes(length_ + tokens);
        // Growing by a quarter, one layer at a time, keeps both the copying and the peak of memory small.
        const std::size_t roomy =
            layout().bytes(std::min(context(), std::max(length_ + tokens, length_ + length_ / 4 + 128)));
        if (std::same_as<Memory, host_memory> && layers_.back().size() < needed) {
            // A layer is held twice while it is copied.
            const std::size_t all = detail::checked_product(roomy, layers_.size()) + layers_.back().size();
            if (const std::size_t more = all - std::min(all, bytes()); more >= detail::least_checked_bytes)
                detail::require_memory(
                    detail::message("a KV cache of ", length_ + tokens, " tokens needs another"), more,
                    "a shorter text takes less, as does a smaller `context` option or a `kv` option of q8_0");
        }
        for (auto& layer : layers_) {
            if (layer.size() >= needed) continue;
            detail::buffer<Memory> larger(roomy);
            Memory::copy(larger.data(), layer.data(), layout().bytes(length_));
            layer = std::move(larger);
        }
    }

    /// Counts `tokens` prepared tokens as held. Until then, what steps append is not part of the state.
    void commit(std::size_t tokens) noexcept { length_ += tokens; }

    /// Internal: for `step::cache`.
    [[nodiscard]] detail::cached_sequence rows_in_layer(std::size_t layer, std::size_t first_row, std::size_t rows,
                                                        std::size_t position) {
        if (layer >= layers_.size())
            detail::fail<shape_error>("kv_cache: there is no layer ", layer, " among its ", layers_.size());
        if (layout().bytes(position + rows) > layers_[layer].size())
            detail::fail<value_error>("kv_cache: it has no room for position ", position + rows - 1,
                                      "; call prepare() first");
        const auto* scales = reinterpret_cast<const kv_head_scales*>(scales_.data());
        return {layers_[layer].data(),
                layout(),
                first_row,
                rows,
                position + rows,
                scales != nullptr ? scales + layer * config_.heads : nullptr};
    }

    /// Internal, both: where the elements of a layer lie.
    [[nodiscard]] detail::kv_layout layout() const {
        return {config_.type, config_.heads, config_.head_size, config_.head_size};
    }
    [[nodiscard]] const std::byte* layer_data(std::size_t layer) const { return layers_.at(layer).data(); }

private:
    void upload_scales() {
        const std::vector<kv_head_scales>& scales = config_.scales;
        if (scales.empty())
            detail::fail<value_error>("an i8 KV cache needs calibrated scales, and this model has none; ",
                                      "converting it with a calibration text records them, and q8_0 needs none");
        if (scales.size() != config_.layers * config_.heads)
            detail::fail<value_error>("kv_cache: there are ", scales.size(), " scales for ", config_.layers,
                                      " layers of ", config_.heads, " heads");
        for (const kv_head_scales& head : scales)
            for (const kv_scale& one : {head.keys, head.values})
                if (!one.is_valid())
                    detail::fail<value_error>("kv_cache: a scale is ", one.scale, " with a zero of ", one.zero,
                                              ", but both must be finite, and the scale above 0");
        scales_ = detail::buffer<Memory>(scales.size() * sizeof(kv_head_scales));
        Memory::upload(scales_.data(), scales.data(), scales_.size());
    }

    kv_cache_config config_;
    std::vector<detail::buffer<Memory>> layers_;
    detail::buffer<Memory> scales_;
    std::size_t length_ = 0;
};

/// A cache in host memory.
using kv_cache = basic_kv_cache<host_memory>;

}  // namespace weft
