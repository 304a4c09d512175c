// What an any_model holds: a model behind virtual calls, with the ones that only the library makes.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/llm/runtime/any_state.hpp>
#include <weft/llm/runtime/device_model.hpp>
#include <weft/llm/runtime/model_info.hpp>
#include <weft/llm/runtime/single_pass.hpp>
#include <weft/llm/runtime/states/fingerprint.hpp>
#include <weft/nn/language_model.hpp>
#include <weft/text/tokenizer.hpp>

#include <array>
#include <exception>
#include <memory_resource>
#include <mutex>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

template <class Model>
concept holdable_model = language_model<Model> || encoder_model<Model>;

struct erased_model {
    virtual ~erased_model() = default;
    [[nodiscard]] virtual std::size_t vocab_size() const = 0;
    [[nodiscard]] virtual any_state make_state(const state_options& options) const = 0;
    virtual void forward(cpu_executor& cpu, std::span<const sequence<any_state>> batch) const = 0;

    virtual void encode(cpu_executor& cpu, std::span<const encoder_input> batch, encoder_output what,
                        const view<f32, dyn, dyn>& out) const = 0;
    [[nodiscard]] virtual detail::fingerprint fingerprint() const = 0;
    /// For state files. The first call computes it.
    [[nodiscard]] virtual const model_identity& identity() const = 0;
    /// What runs the model if it is on an accelerator, and otherwise null.
    [[nodiscard]] virtual const device_model* on_device() const = 0;
    /// For `cpu_executor::observe`.
    [[nodiscard]] virtual std::vector<named_matrix> matrices() const = 0;
    /// For calibration: see detail::single_pass.
    virtual head_input single_pass(cpu_executor& cpu, std::span<const std::span<const token>> texts) const = 0;

    [[nodiscard]] bool only_encodes() const { return info.encoder && !info.encoder->generates; }

    /// The product of a decoder's classifier with each text's last state.
    void classify_last_states(cpu_executor& cpu, std::span<const encoder_input> batch, const encoder_info& sizes,
                              const view<f32, dyn, dyn>& scores) const {
        const shape<2> all = checked_output_shape(batch, encoder_output::states, sizes, vocab_size());
        std::vector<float> states(all[0] * all[1]);
        encode(cpu, batch, encoder_output::states, view<f32, dyn, dyn>(states.data(), all[0], all[1]));
        const float* end = states.data();
        for (std::size_t text = 0; text < batch.size(); ++text) {
            end += batch[text].tokens.size() * sizes.width;
            for (std::size_t label = 0; label < sizes.labels; ++label) {
                const float* row = info.embedding.scoring.classifier.data() + label * sizes.width;
                scores(text, label) = static_cast<float>(std::inner_product(end - sizes.width, end, row, 0.0));
            }
        }
    }

    std::optional<tokenizer> words;
    std::exception_ptr why_no_words;
    model_info info;
};

template <class Model>
struct model_holder final : erased_model {
    explicit model_holder(Model held) : model(std::move(held)) {}

    [[nodiscard]] std::size_t vocab_size() const override { return model.vocab_size(); }
    [[nodiscard]] any_state make_state(const state_options& options) const override {
        if constexpr (language_model<Model>)
            if (!only_encodes()) return any_state(model.make_state(options));
        refuse_as_encoder();
    }
    void forward(cpu_executor& cpu, std::span<const sequence<any_state>> batch) const override {
        if (only_encodes()) refuse_as_encoder();
        if constexpr (accelerated)
            model.forward(cpu, batch);
        else if constexpr (language_model<Model>)
            forward_typed<typename Model::state_type>(cpu, batch);
    }

    void encode(cpu_executor& cpu, std::span<const encoder_input> batch, encoder_output what,
                const view<f32, dyn, dyn>& out) const override {
        if (info.encoder) {
            check_encoder_batch(batch, what, *info.encoder, vocab_size(), out.shape());
            if (what == encoder_output::scores && !info.embedding.scoring.classifier.empty())
                return classify_last_states(cpu, batch, *info.encoder, out);
            if constexpr (requires { model.run(cpu, batch, what, out); })
                return model.run(cpu, batch, what, out);
            else if constexpr (requires { model.output_norm; })
                return model.final_states(cpu, batch, out);
        }
        fail<unsupported_error>(subject(), " continues text, and is no encoder");
    }

    [[nodiscard]] detail::fingerprint fingerprint() const override {
        if constexpr (accelerated)
            return model.fingerprint();
        else
            return fingerprint_of(model);
    }
    [[nodiscard]] const model_identity& identity() const override {
        const std::lock_guard turn(identity_guard_);
        if (identity_) return *identity_;
        if constexpr (accelerated)
            return identity_.emplace(model.identity());
        else
            return identity_.emplace(identity_of(model));
    }
    [[nodiscard]] const device_model* on_device() const override {
        if constexpr (accelerated)
            return &model.on_device();
        else
            return nullptr;
    }
    [[nodiscard]] std::vector<named_matrix> matrices() const override {
        need_cpu("watching a model's layers");
        if constexpr (requires(Model & changeable) { changeable.visit(ignore_parameter{}); })
            return matrices_of(model);
        else
            fail<unsupported_error>("observe: the model must list its parameters in visit()");
    }
    head_input single_pass(cpu_executor& cpu, std::span<const std::span<const token>> texts) const override {
        need_cpu("calibration");
        if constexpr (language_model<Model>)
            return detail::single_pass(model, cpu, texts);
        else
            refuse_as_encoder();
    }

    Model model;

private:
    static constexpr bool accelerated = requires(const Model& held) {
        { held.on_device() } -> std::same_as<const device_model&>;
    };

    [[nodiscard]] std::string subject() const { return info.path.empty() ? "the model" : info.path + ": the model"; }

    [[noreturn]] void refuse_as_encoder() const {
        fail<unsupported_error>(subject(), " is an encoder: it can embed or score texts, but not continue them");
    }

    void need_cpu(std::string_view work) const {
        if (!info.device.empty())
            fail<unsupported_error>(work, " needs the model on the CPU, but it is on ", info.device);
    }

    template <class State>
    void forward_typed(cpu_executor& cpu, std::span<const sequence<any_state>> batch) const {
        // A batch of up to 64 stays off the heap.
        alignas(sequence<State>) std::array<std::byte, 64 * sizeof(sequence<State>)> room;
        std::pmr::monotonic_buffer_resource memory(room.data(), room.size(), std::pmr::new_delete_resource());
        std::pmr::vector<sequence<State>> typed(&memory);
        typed.reserve(batch.size());
        for (const auto& [tokens, state, logits] : batch) {
            State* own = state != nullptr ? state->template get_if<State>() : nullptr;
            if (own == nullptr) fail<value_error>("forward: a sequence has no state of this kind of model");
            typed.push_back({tokens, own, logits});
        }
        model.forward(cpu, std::span<const sequence<State>>(typed));
    }

    mutable std::mutex identity_guard_;
    mutable std::optional<model_identity> identity_;
};

}  // namespace weft::detail::inline WEFT_ISA
