// A model whose architecture is known only at run time, with its tokenizer.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/llm/any_state.hpp>
#include <weft/llm/device_model.hpp>
#include <weft/llm/fingerprint.hpp>
#include <weft/llm/model_info.hpp>
#include <weft/llm/single_pass.hpp>
#include <weft/nn/language_model.hpp>
#include <weft/text/tokenizer.hpp>

#include <array>
#include <exception>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace weft {
namespace detail::inline WEFT_ISA {
class model_access;
}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Immutable: copies share the weights, and any number of threads may use one.
class any_model {
public:
    using state_type = any_state;

    /// Holds any model that runs on the CPU, a user's own too. Without a tokenizer, `tokenizer()` throws `why_none`.
    template <language_model Model>
    requires(!std::same_as<Model, any_model>) explicit any_model(Model model,
                                                                 std::optional<weft::tokenizer> words = std::nullopt,
                                                                 model_info info = {},
                                                                 const std::exception_ptr& why_none = nullptr) {
        std::shared_ptr<erased> held = std::make_shared<holder<Model>>(std::move(model));
        held->words = std::move(words);
        held->why_no_words = why_none;
        held->info = std::move(info);
        self_ = std::move(held);
    }

    /// Its settings, tensors and sizes.
    [[nodiscard]] const model_info& info() const { return self_->info; }
    /// The number of logits, which may be more than the tokenizer's ids.
    [[nodiscard]] std::size_t vocab_size() const { return self_->vocab_size(); }

    /// Without one, it still takes token ids.
    [[nodiscard]] bool has_tokenizer() const { return self_->words.has_value(); }
    /// If there is none, throws the error that says why.
    [[nodiscard]] const weft::tokenizer& tokenizer() const {
        if (has_tokenizer()) return *self_->words;
        if (self_->why_no_words) std::rethrow_exception(self_->why_no_words);
        detail::fail<value_error>("the model was given no tokenizer");
    }

    /// A state that holds no tokens.
    [[nodiscard]] any_state make_state(const state_options& options = {}) const { return self_->make_state(options); }

    /// Feeds each sequence its tokens, all in the same passes over the weights. Each gets the bits that it would get
    /// alone. If this throws (context_error, or value_error for an id outside the vocabulary), no state has changed.
    void forward(cpu_executor& cpu, std::span<const sequence<any_state>> batch) const { self_->forward(cpu, batch); }

    /// One sequence. The logits are [n, vocab], for the last n tokens; by default there are none.
    void forward(cpu_executor& cpu, std::span<const token> tokens, any_state& state,
                 const view<f32, dyn, dyn>& logits = view<f32, dyn, dyn>(nullptr, 0, 0)) const {
        forward(cpu, std::array{sequence<any_state>{tokens, &state, logits}});
    }

    /// One sequence, with the last token's logits: [vocab].
    void forward(cpu_executor& cpu, std::span<const token> tokens, any_state& state,
                 const view<f32, dyn>& logits) const {
        forward(cpu, std::array{sequence<any_state>{tokens, &state, reshape(logits, 1, logits.size())}});
    }

    /// The model inside, or null if it is of another type.
    template <class Model>
    [[nodiscard]] const Model* get_if() const {
        const auto* found = dynamic_cast<const holder<Model>*>(self_.get());
        return found != nullptr ? &found->model : nullptr;
    }

private:
    friend class detail::model_access;

    struct erased {
        virtual ~erased() = default;
        [[nodiscard]] virtual std::size_t vocab_size() const = 0;
        [[nodiscard]] virtual any_state make_state(const state_options& options) const = 0;
        [[nodiscard]] virtual detail::fingerprint fingerprint() const = 0;
        [[nodiscard]] virtual const detail::device_model* on_device() const = 0;
        [[nodiscard]] virtual std::vector<detail::named_matrix> matrices() const = 0;
        virtual detail::head_input single_pass(cpu_executor& cpu,
                                               std::span<const std::span<const token>> texts) const = 0;
        virtual void forward(cpu_executor& cpu, std::span<const sequence<any_state>> batch) const = 0;

        std::optional<weft::tokenizer> words;
        std::exception_ptr why_no_words;
        model_info info;
    };

    template <class Model>
    struct holder final : erased {
        using typed_sequence = sequence<typename Model::state_type>;
        static constexpr bool accelerated = requires(const Model& held) {
            { held.on_device() } -> std::same_as<const detail::device_model&>;
        };

        explicit holder(Model held) : model(std::move(held)) {}
        [[nodiscard]] std::size_t vocab_size() const override { return model.vocab_size(); }
        [[nodiscard]] any_state make_state(const state_options& options) const override {
            return any_state(model.make_state(options));
        }
        [[nodiscard]] detail::fingerprint fingerprint() const override {
            if constexpr (accelerated)
                return model.fingerprint();
            else
                return detail::fingerprint_of(model);
        }
        [[nodiscard]] const detail::device_model* on_device() const override {
            if constexpr (accelerated) return &model.on_device();
            return nullptr;
        }
        [[nodiscard]] std::vector<detail::named_matrix> matrices() const override {
            if constexpr (requires(Model & changeable) { changeable.visit(detail::ignore_parameter{}); })
                return detail::matrices_of(model);
            else
                detail::fail<unsupported_error>("observe: the model must list its parameters in visit()");
        }
        detail::head_input single_pass(cpu_executor& cpu,
                                       std::span<const std::span<const token>> texts) const override {
            return detail::single_pass(model, cpu, texts);
        }
        void forward(cpu_executor& cpu, std::span<const sequence<any_state>> batch) const override {
            if constexpr (accelerated) return model.forward(cpu, batch);
            // A batch of up to 64 stays off the heap.
            alignas(typed_sequence) std::array<std::byte, 64 * sizeof(typed_sequence)> room;
            std::pmr::monotonic_buffer_resource memory(room.data(), room.size(), std::pmr::new_delete_resource());
            std::pmr::vector<typed_sequence> typed(&memory);
            typed.reserve(batch.size());
            for (const auto& [tokens, state, logits] : batch) {
                auto* own = state != nullptr ? state->template get_if<typename Model::state_type>() : nullptr;
                if (own == nullptr) detail::fail<value_error>("forward: a sequence has no state of this kind of model");
                typed.push_back({tokens, own, logits});
            }
            model.forward(cpu, std::span<const typed_sequence>(typed));
        }

        Model model;
    };

    std::shared_ptr<const erased> self_;
};

}  // namespace WEFT_ISA

/// What state files, ranks, observers and calibration need of a model. It borrows the model.
class detail::WEFT_ISA::model_access {
public:
    explicit model_access(const any_model& model) : self_(*model.self_) {}

    [[nodiscard]] detail::fingerprint fingerprint() const { return self_.fingerprint(); }

    /// What runs the model if it is on an accelerator, and otherwise null.
    [[nodiscard]] const device_model* on_device() const { return self_.on_device(); }

    [[nodiscard]] std::vector<named_matrix> matrices() const {
        need_cpu("watching a model's layers");
        return self_.matrices();
    }

    [[nodiscard]] head_input single_pass(cpu_executor& cpu, std::span<const std::span<const token>> texts) const {
        need_cpu("calibration");
        return self_.single_pass(cpu, texts);
    }

private:
    void need_cpu(std::string_view work) const {
        if (!self_.info.device.empty())
            fail<unsupported_error>(work, " needs the model on the CPU, but it is on ", self_.info.device);
    }

    const any_model::erased& self_;
};

template <>
inline std::vector<detail::named_matrix> detail::matrices_of(const any_model& module) {
    return model_access(module).matrices();
}

}  // namespace weft
