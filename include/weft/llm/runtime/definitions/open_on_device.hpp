// Defines `open_model` for an accelerator.
#pragma once

#include <weft/llm/runtime/open_on_device.hpp>
#include <weft/llm/runtime/opening.hpp>

namespace weft::detail::inline WEFT_ISA {

/// A model on a device, as any_model holds it. Of the CPU executor it uses only the choice of activations.
template <class Staged>
class accelerated_model {
public:
    using state_type = any_state;

    accelerated_model(Staged model, const accelerator& device)
        : staged_(std::move(model)), running_(accelerator_access::adopt(device, staged_)) {}

    [[nodiscard]] std::size_t vocab_size() const { return staged_.vocab_size(); }
    [[nodiscard]] any_state make_state(const state_options& options) const { return running_->make_state(options); }
    void forward(cpu_executor& cpu, std::span<const sequence<any_state>> batch) const {
        running_->forward(cpu.activations(), batch);
    }

    [[nodiscard]] const device_model& on_device() const { return *running_; }
    [[nodiscard]] detail::fingerprint fingerprint() const {
        return fingerprint_of(staged_, [&](const auto& matrix) {
            return sketch::of(running_->rows_of(matrix.storage(), sampled_rows(matrix.rows())));
        });
    }
    [[nodiscard]] model_identity identity() const {
        return identity_of(staged_, fingerprint(),
                           [&](const auto& matrix) { return running_->probe(matrix.storage()); });
    }

private:
    Staged staged_;
    std::unique_ptr<const device_model> running_;
};

template <class>
any_model open_on_device(const std::filesystem::path& path, const accelerator& device, const load_options& options,
                         dtype_table dtypes) {
    input_set inputs;
    const checkpoint file = open_checkpoint(path);
    const matrix_packer pack = accelerator_access::packer(device);
    const auto open = [&]<class Model>(std::type_identity<Model>) {
        return open_as<Model>(file, inputs, options, dtypes, pack, [&](Model model, model_info& info) {
            info.device = device.name();
            return accelerated_model<Model>(std::move(model), device);
        });
    };
    return open_first_known<llama<staged<llama_spec>>, rwkv<staged<rwkv_spec>>>(file, open);
}

}  // namespace weft::detail::inline WEFT_ISA
