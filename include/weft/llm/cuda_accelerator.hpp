// A GPU for `open_model`. Compile this with nvcc in a small file of its own: it needs none of the loader's headers.
#pragma once

#include <weft/cuda.hpp>
#include <weft/llm/runtime/accelerator.hpp>
#include <weft/llm/runtime/states/bands.hpp>
#include <weft/llm/runtime/states/moved_state.hpp>
#include <weft/models/families.hpp>

#include <map>

namespace weft {
namespace detail::cuda {

/// Visits a model in the order in which the staged one was listed.
struct member_filler {
    const listed_member*& next;

    template <class Member>
    void operator()(std::string_view /*name*/, Member& member, split /*axis*/) const {
        if constexpr (is_weights<Member>)
            member = Member(*next->matrix);
        else
            device_memory::upload(member.data(), next->values, member.bytes());
        ++next;
    }
};

/// Calls take turns, since they share an executor and the room for their logits.
template <class Model>
class held_model final : public device_model {
    using state = basic_model_state<device_memory>;

public:
    /// Shares the staged model's weights, and uploads its vectors.
    held_model(const staged_model& staged, std::shared_ptr<collectives<device_memory>> ranks)
        : ranks_(std::move(ranks)),
          model_(*static_cast<const typename Model::family::settings*>(staged.settings),
                 ranks_ ? any_ranks(*ranks_) : any_ranks(), staged.place.block) {
        if (model_.place().rank != staged.place.rank || model_.place().size != staged.place.size)
            fail<value_error>("the model was loaded for rank ", staged.place.rank, " of ", staged.place.size,
                              ", but the accelerator is rank ", model_.place().rank, " of ", model_.place().size);
        const listed_member* next = staged.members.data();
        model_.visit(member_filler{next});
    }

    [[nodiscard]] any_state make_state(const state_options& options) const override {
        use_own_device();
        if constexpr (language_model<Model>)
            return any_state(model_.make_state(options));
        else
            fail<unsupported_error>("an encoder has no state");
    }

    void forward(activation_dtype activations, std::span<const sequence<any_state>> batch) const override {
        const std::lock_guard turn(mutex_);
        use_own_device();
        const std::size_t vocab = model_.vocab_size();
        check_batch(batch, vocab);
        std::size_t rows = 0;
        for (const auto& one : batch) rows += one.logits.extent(0);
        if (rows > logits_.extent(0)) logits_ = device_tensor<f32, dyn, dyn>(rows, vocab);
        batch_.clear();
        rows = 0;
        for (const auto& one : batch) {
            const std::size_t first = std::exchange(rows, rows + one.logits.extent(0));
            batch_.push_back({one.tokens, &held<state>(*one.state), slice(logits_, first, rows)});
        }
        cuda_executor& gpu = executor_for(activations);
        if constexpr (language_model<Model>) model_.forward(gpu, std::span<const sequence<state>>(batch_));
        for (std::size_t i = 0; i < batch.size(); ++i) download(batch[i].logits, batch_[i].logits.data());
        if (rows == 0) gpu.synchronize();  // so that a failure is this call's
    }

    void encode(activation_dtype activations, std::span<const encoder_input> batch,
                [[maybe_unused]] encoder_output what, const view<f32, dyn, dyn>& out) const override {
        const std::lock_guard turn(mutex_);
        use_own_device();
        device_tensor<f32, dyn, dyn> result(out.shape());
        if constexpr (encoder_model<Model>)
            model_.run(executor_for(activations), batch, what, result.as_view());
        else if constexpr (requires { model_.output_norm; })
            model_.final_states(executor_for(activations), batch, result.as_view());
        else
            fail<unsupported_error>("the model has no `output_norm`, so it cannot embed or rerank");
        download(out, result.data());
    }

    [[nodiscard]] any_state state_to_host(const any_state& from) const override {
        use_own_device();
        return any_state(moved_state<host_memory>(held<state>(from), device_memory::download));
    }
    [[nodiscard]] any_state state_from_host(const any_state& from) const override {
        use_own_device();
        return any_state(moved_state<device_memory>(held<model_state>(from), device_memory::upload));
    }

    [[nodiscard]] std::vector<float> rows_of(const weight_storage& matrix, std::span<const i32> rows) const override {
        use_own_device();
        return read_rows<device_memory>(matrix, rows);
    }
    [[nodiscard]] std::vector<float> probe(const weight_storage& matrix) const override {
        use_own_device();
        return probe_rows<device_memory>(matrix);
    }

private:
    cuda_executor& executor_for(activation_dtype activations) const {
        return executors_.try_emplace(activations, cuda_options{activations}).first->second;
    }

    void use_own_device() const { check(cudaSetDevice(device_), "cudaSetDevice"); }

    template <class State, class Any>
    static std::conditional_t<std::is_const_v<Any>, const State, State>& held(Any& any) {
        auto* found = any.template get_if<State>();
        if (found == nullptr) fail<value_error>("a state is not of this kind of model, or not on its device");
        return *found;
    }

    static void download(const view<f32, dyn, dyn>& to, const float* from) {
        if (to.is_contiguous()) return device_memory::download(to.data(), from, to.size() * sizeof(float));
        std::vector<float> dense(to.size());
        device_memory::download(dense.data(), from, dense.size() * sizeof(float));
        for (std::size_t row = 0, next = 0; row < to.extent(0); ++row)
            for (std::size_t column = 0; column < to.extent(1); ++column) to(row, column) = dense[next++];
    }

    int device_ = device_limits().index;
    std::shared_ptr<collectives<device_memory>> ranks_;  // it outlives the executors
    Model model_;
    mutable std::mutex mutex_;
    mutable std::map<activation_dtype, cuda_executor> executors_;
    mutable device_tensor<f32, dyn, dyn> logits_;
    mutable std::vector<sequence<state>> batch_;
};

template <class... Families>
class gpu_accelerator final : public accelerator {
public:
    template <class... Ts>
    gpu_accelerator(dtype_list<Ts...> /*dtypes*/, std::shared_ptr<collectives<device_memory>> ranks)
        : formats_{&device_format_of<Ts>...}, ranks_(std::move(ranks)) {}

    [[nodiscard]] std::string name() const override { return name_; }

    [[nodiscard]] weight_storage pack(std::string_view dtype, std::size_t rows, std::size_t columns,
                                      std::shared_ptr<const column_order> order,
                                      const std::function<void(std::size_t, std::span<std::byte>)>& fill,
                                      std::size_t threads) const override {
        check(cudaSetDevice(device_), "cudaSetDevice");
        for (const device_format* format : formats_)
            if (format->name == dtype) return pack_weights(*format, rows, columns, std::move(order), fill, threads);
        fail<unsupported_error>("this program has no CUDA kernels for ", dtype, "; list it for cuda_accelerator");
    }

    [[nodiscard]] std::unique_ptr<device_model> adopt(const staged_model& model) const override {
        std::unique_ptr<device_model> held;
        (adopt_if<Families>(model, held), ...);
        if (!held)
            fail<unsupported_error>(
                "this program has no CUDA code for the model's family; list it for cuda_accelerator");
        return held;
    }

private:
    template <class Family>
    void adopt_if(const staged_model& model, std::unique_ptr<device_model>& held) const {
        using on_gpu = typename Family::template model<on_device<spec_of<Family>>>;
        if (model.family == typeid(Family)) held = std::make_unique<held_model<on_gpu>>(model, ranks_);
    }

    std::vector<const device_format*> formats_;
    std::shared_ptr<collectives<device_memory>> ranks_;
    int device_ = device_limits().index;
    std::string name_ = cuda_device_name();
};

template <class Dtypes, class... Families>
std::unique_ptr<accelerator> make_accelerator(family_list<Families...> /*list*/,
                                              std::shared_ptr<collectives<device_memory>> ranks) {
    return std::make_unique<gpu_accelerator<Families...>>(Dtypes{}, std::move(ranks));
}

}  // namespace detail::cuda

/// The calling thread's device, with each of `Dtypes` and `Families` compiled in. A model that is shared among ranks
/// needs this rank's nccl_ranks. Throws cuda_error if there is no driver or no device.
template <class Dtypes = default_dtypes, class Families = default_families>
std::unique_ptr<accelerator> cuda_accelerator(std::shared_ptr<collectives<device_memory>> ranks = nullptr) {
    return detail::cuda::make_accelerator<Dtypes>(Families{}, std::move(ranks));
}

}  // namespace weft
