// Opens any checkpoint that weft can run, onto an accelerator. This side needs no CUDA, and any compiler builds it.
#pragma once

#include <weft/llm/runtime/accelerator.hpp>
#include <weft/llm/runtime/open_model.hpp>

#include <array>
#include <filesystem>
#include <memory>
#include <utility>

namespace weft {

namespace detail::inline WEFT_ISA {

/// A model on a device, as any_model holds it. Of the CPU executor it uses only the choice of activations.
class accelerated_model {
public:
    using state_type = any_state;

    template <class Model>
    accelerated_model(const std::shared_ptr<const Model>& model, const accelerator& device)
        : staged_(model),
          description_(describe_model(*model)),
          vocab_(model->vocab_size()),
          running_(accelerator_access::adopt(
              device, {typeid(typename Model::family), &model->config(), model->place(), description_.members})) {}

    [[nodiscard]] std::size_t vocab_size() const { return vocab_; }
    [[nodiscard]] any_state make_state(const state_options& options) const { return running_->make_state(options); }
    void forward(cpu_executor& cpu, std::span<const sequence<any_state>> batch) const {
        running_->forward(cpu.activations(), batch);
    }
    void run(cpu_executor& cpu, std::span<const encoder_input> batch, encoder_output what,
             const view<f32, dyn, dyn>& out) const {
        running_->encode(cpu.activations(), batch, what, out);
    }
    [[nodiscard]] const device_model& on_device() const { return *running_; }

    [[nodiscard]] const model_description& description() const { return description_; }
    [[nodiscard]] matrix_probes probes() const {
        return {std::bind_front(&device_model::rows_of, running_.get()),
                std::bind_front(&device_model::probe, running_.get())};
    }

private:
    std::shared_ptr<const void> staged_;
    model_description description_;
    std::size_t vocab_;
    std::unique_ptr<const device_model> running_;
};

template <class... Families>
any_model open_on_device(family_list<Families...> /*list*/, const std::filesystem::path& path,
                         const accelerator& device, const load_options& options, dtype_table dtypes) {
    const matrix_packer pack = accelerator_access::packer(device);
    const auto hold = [&]<class Model>(Model model, model_info& info) {
        info.device = device.name();
        return erase_model(accelerated_model(std::make_shared<const Model>(std::move(model)), device),
                           passes_of<accelerated_model>());
    };
    const std::array openers{opener_of<opened_model<Families>>(dtypes, pack, hold)...};
    return open_with(openers, path, options);
}

#ifdef WEFT_COMPILED
extern template any_model open_on_device(default_families, const std::filesystem::path&, const accelerator&,
                                         const load_options&, dtype_table);
#endif

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// As the other `open_model`, but the weights go to `device` one matrix at a time, and the model and its states live
/// there. Sessions, generators and state files take the result as they take any model; observers and calibration do
/// not. It also throws what the device does, such as cuda_error for too little memory.
template <class Dtypes = default_dtypes, class Families = default_families>
any_model open_model(const std::filesystem::path& path, const accelerator& device, const load_options& options = {}) {
    return detail::open_on_device(Families{}, path, device, options, detail::dtype_table_of<false>(Dtypes{}));
}

}  // namespace WEFT_ISA

}  // namespace weft
