// What an accelerator makes of a model, with its type erased.
#pragma once

#include <weft/llm/runtime/any_state.hpp>
#include <weft/nn/encoder_input.hpp>

namespace weft::detail {

/// A model on a device. Its states are there too, and its logits arrive on the host.
class device_model {
public:
    virtual ~device_model() = default;
    [[nodiscard]] virtual any_state make_state(const state_options& options) const = 0;
    virtual void forward(activation_dtype activations, std::span<const sequence<any_state>> batch) const = 0;
    virtual void encode(activation_dtype activations, std::span<const encoder_input> batch, encoder_output what,
                        const view<f32, dyn, dyn>& out) const = 0;
    /// The same state as a model_state, and back.
    [[nodiscard]] virtual any_state state_to_host(const any_state& state) const = 0;
    [[nodiscard]] virtual any_state state_from_host(const any_state& state) const = 0;
    /// Some rows of one of its matrices.
    [[nodiscard]] virtual std::vector<float> rows_of(const weight_storage& matrix, std::span<const i32> rows) const = 0;
    /// See `probe_rows`.
    [[nodiscard]] virtual std::vector<float> probe(const weight_storage& matrix) const = 0;
};

}  // namespace weft::detail
