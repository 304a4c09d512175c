// What an any_model holds: a model behind virtual calls, with the ones that only the library makes.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/llm/runtime/any_state.hpp>
#include <weft/llm/runtime/device_model.hpp>
#include <weft/llm/runtime/model_info.hpp>
#include <weft/llm/runtime/model_passes.hpp>
#include <weft/llm/runtime/states/fingerprint.hpp>
#include <weft/nn/language_model.hpp>
#include <weft/text/tokenizer.hpp>

#include <exception>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

template <class Model>
concept holdable_model = language_model<Model> || encoder_model<Model>;

/// The model's first matrix, by which an adapter knows it. Null if it has none.
inline std::shared_ptr<const std::byte> anchor_of(const model_description& model) {
    for (const listed_member& one : model.members)
        if (one.matrix != nullptr) return one.matrix->data;
    return nullptr;
}

class erased_model {
public:
    erased_model(const void* model, const model_passes& passes) : model_(model), passes_(passes) {}
    erased_model(const erased_model&) = delete;
    erased_model& operator=(const erased_model&) = delete;
    virtual ~erased_model() = default;

    [[nodiscard]] virtual std::size_t vocab_size() const = 0;
    [[nodiscard]] virtual any_state make_state(const state_options& options) const = 0;
    /// What runs the model if it is on an accelerator, and otherwise null.
    [[nodiscard]] virtual const device_model* on_device() const = 0;

    /// Throws value_error unless it is none, or was opened for this model.
    virtual void check_adapter(const adapter& given) const {
        if (!given) return;
        const std::lock_guard turn(anchor_guard_);
        if (anchor_ == nullptr) anchor_ = anchor_of(describe()).get();
        check_anchor(given, anchor_);
    }
    /// The adapter at `path`, if the model opens its own, and otherwise null.
    [[nodiscard]] virtual std::shared_ptr<adapter_weights> open_own_adapter(const std::string& path) const = 0;

    /// What an adapter is bound to. Throws unsupported_error if the model would not apply it.
    [[nodiscard]] model_description adaptable() const {
        constexpr std::string_view advice = "; `convert` can merge an adapter into the weights";
        if (!info.device.empty())
            fail<unsupported_error>(subject(), " is on ", info.device, ", but adapters run only on the CPU", advice);
        if (only_encodes() || passes_.forward == nullptr)
            fail<unsupported_error>(subject(), " is an encoder, and has no state to run an adapter with", advice);
        if (!applies_adapters()) fail<unsupported_error>("adapters need a model that derives from language_model_base");
        return describe();
    }

    [[nodiscard]] bool only_encodes() const { return info.encoder && !info.encoder->generates; }

    void forward(cpu_executor& cpu, std::span<const sequence<any_state>> batch) const {
        if (only_encodes() || passes_.forward == nullptr) refuse_as_encoder();
        for (const auto& one : batch)
            if (one.state != nullptr) check_adapter(one.state->adapter());
        passes_.forward(model_, cpu, batch);
    }

    void encode(cpu_executor& cpu, std::span<const encoder_input> batch, encoder_output what,
                const view<f32, dyn, dyn>& out) const {
        if (!info.encoder || passes_.encode == nullptr)
            fail<unsupported_error>(subject(), " continues text, and is no encoder");
        check_encoder_batch(batch, what, *info.encoder, vocab_size(), out.shape());
        if (what == encoder_output::scores && !info.embedding.scoring.classifier.empty())
            return classify_last_states(cpu, batch, *info.encoder, out);
        passes_.encode(model_, cpu, batch, what, out);
    }

    /// For calibration: see detail::single_pass.
    head_input single_pass(cpu_executor& cpu, std::span<const std::span<const token>> texts) const {
        need_cpu("calibration");
        if (passes_.single_pass == nullptr) refuse_as_encoder();
        return passes_.single_pass(model_, cpu, texts);
    }

    [[nodiscard]] detail::fingerprint fingerprint() const { return fingerprint_of(describe(), probes()); }

    /// For state files. The first call computes it.
    [[nodiscard]] const model_identity& identity() const {
        const std::lock_guard turn(identity_guard_);
        if (!identity_) identity_.emplace(identity_of(describe(), probes()));
        return *identity_;
    }

    /// For `cpu_executor::observe`.
    [[nodiscard]] std::vector<named_matrix> matrices() const {
        need_cpu("watching a model's layers");
        std::vector<named_matrix> found;
        for (const listed_member& one : describe().members) {
            if (one.matrix != nullptr)
                found.push_back({one.name, one.matrix->data.get(), *one.matrix});
            else if (one.shape.size() == 2 || one.shape.size() == 4)
                found.push_back({one.name, one.values});
        }
        return found;
    }

    std::optional<tokenizer> words;
    std::exception_ptr why_no_words;
    model_info info;

protected:
    [[noreturn]] void refuse_as_encoder() const {
        fail<unsupported_error>(subject(), " is an encoder: it can embed or score texts, but not continue them");
    }

private:
    [[nodiscard]] virtual model_description describe() const = 0;
    [[nodiscard]] virtual matrix_probes probes() const = 0;
    [[nodiscard]] virtual bool applies_adapters() const = 0;

    [[nodiscard]] std::string subject() const { return info.path.empty() ? "the model" : info.path + ": the model"; }

    void need_cpu(std::string_view work) const {
        if (!info.device.empty())
            fail<unsupported_error>(work, " needs the model on the CPU, but it is on ", info.device);
    }

    /// The product of a decoder's classifier with each text's last state.
    void classify_last_states(cpu_executor& cpu, std::span<const encoder_input> batch, const encoder_info& sizes,
                              const view<f32, dyn, dyn>& scores) const {
        const shape<2> all = checked_output_shape(batch, encoder_output::states, sizes, vocab_size());
        std::vector<float> states(all[0] * all[1]);
        passes_.encode(model_, cpu, batch, encoder_output::states, view<f32, dyn, dyn>(states.data(), all[0], all[1]));
        const float* end = states.data();
        for (std::size_t text = 0; text < batch.size(); ++text) {
            end += batch[text].tokens.size() * sizes.width;
            for (std::size_t label = 0; label < sizes.labels; ++label) {
                const float* row = info.embedding.scoring.classifier.data() + label * sizes.width;
                scores(text, label) = static_cast<float>(std::inner_product(end - sizes.width, end, row, 0.0));
            }
        }
    }

    const void* model_;
    model_passes passes_;
    mutable std::mutex identity_guard_;
    mutable std::optional<model_identity> identity_;
    mutable std::mutex anchor_guard_;
    mutable const void* anchor_ = nullptr;
};

template <class Model>
struct model_holder final : erased_model {
    /// `passes` are Model's.
    model_holder(Model&& held, const model_passes& passes) : erased_model(&model, passes), model(std::move(held)) {}

    [[nodiscard]] std::size_t vocab_size() const override { return model.vocab_size(); }
    [[nodiscard]] any_state make_state([[maybe_unused]] const state_options& options) const override {
        if constexpr (language_model<Model>)
            if (!only_encodes()) return any_state(model.make_state(options));
        refuse_as_encoder();
    }
    [[nodiscard]] const device_model* on_device() const override {
        if constexpr (accelerated)
            return &model.on_device();
        else
            return nullptr;
    }
    void check_adapter(const adapter& given) const override {
        if constexpr (requires { model.check_adapter(given); })
            model.check_adapter(given);
        else
            erased_model::check_adapter(given);
    }
    [[nodiscard]] std::shared_ptr<adapter_weights> open_own_adapter(
        [[maybe_unused]] const std::string& path) const override {
        if constexpr (requires { model.open_own_adapter(path); })
            return model.open_own_adapter(path);
        else
            return nullptr;
    }

    Model model;

private:
    static constexpr bool accelerated = requires(const Model& held) {
        { held.on_device() } -> std::same_as<const device_model&>;
    };

    [[nodiscard]] model_description describe() const override {
        if constexpr (accelerated)
            return model.description();
        else
            return describe_model(model);
    }
    [[nodiscard]] matrix_probes probes() const override {
        if constexpr (accelerated)
            return model.probes();
        else
            return probes_for<Model>();
    }
    [[nodiscard]] bool applies_adapters() const override {
        return requires { requires std::derived_from<Model, language_model_base<Model, typename Model::state_type>>; };
    }
};

template <class Model>
std::shared_ptr<erased_model> erase_model(Model model, const model_passes& passes) {
    return std::unique_ptr<erased_model>(std::make_unique<model_holder<Model>>(std::move(model), passes));
}

}  // namespace weft::detail::inline WEFT_ISA
