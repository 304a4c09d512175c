// Norms with learned gains. Each is made from a size and an epsilon, or from settings that have `dim` and `eps`.
#pragma once

#include <weft/expr/normalise.hpp>
#include <weft/nn/spec.hpp>
#include <weft/tensor/slicing.hpp>

namespace weft::nn {

/// x * gain / sqrt(mean(x²) + eps), over the last axis.
template <class Spec, std::size_t Size = width_of<Spec>>
struct rms_norm {
    vector_of<Spec, Size> gain;
    float eps;

    rms_norm(std::size_t size, float epsilon) : gain(size), eps(epsilon) {}
    template <class Settings>
    requires requires(Settings s) { s.dim; }
    explicit rms_norm(const Settings& s) : rms_norm(s.dim, s.eps) {}

    template <expression X>
    [[nodiscard]] auto operator()(X&& x) const {
        return weft::rms_norm(std::forward<X>(x), gain, eps);
    }

    void visit(auto&& visitor) { with_prefix("", visitor)("weight", gain); }
};

/// The same, where transformers stores w and multiplies by 1 + w. The gain is 1 + w, as in GGUF.
template <class Spec, std::size_t Size = width_of<Spec>>
struct offset_rms_norm : rms_norm<Spec, Size> {
    using rms_norm<Spec, Size>::rms_norm;

    void visit(auto&& visitor) {
        tensor_name name = "weight";
        name.forms.front().values = {[](float stored) { return stored + 1; }, [](float own) { return own - 1; }};
        with_prefix("", visitor)(name, this->gain);
    }
};

/// (x - mean(x)) / sqrt(variance(x) + eps) * gain + bias, over the last axis.
template <class Spec, std::size_t Size = width_of<Spec>>
struct layer_norm {
    vector_of<Spec, Size> gain, bias;
    float eps;

    layer_norm(std::size_t size, float epsilon) : gain(size), bias(size), eps(epsilon) {}
    /// This rank's channels of a group norm.
    layer_norm(const share& channels, float epsilon) : layer_norm(channels.count, epsilon) {
        place_ = by_outputs(channels);
    }
    template <class Settings>
    requires requires(Settings s) { s.dim; }
    explicit layer_norm(const Settings& s) : layer_norm(s.dim, s.eps) {}

    template <expression X>
    [[nodiscard]] auto operator()(X&& x) const {
        return weft::layer_norm(std::forward<X>(x), gain, bias, eps);
    }

    /// A group norm: x is [..., groups, size / groups].
    template <expression X>
    [[nodiscard]] auto operator()(X&& x, std::size_t groups) const {
        const std::size_t each = gain.size() / groups;
        return weft::layer_norm(std::forward<X>(x), reshape(gain, groups, each), reshape(bias, groups, each), eps);
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f(or_older("weight", "gamma"), gain, place_);
        f(or_older("bias", "beta"), bias, place_);
    }

private:
    /// Checkpoints that came from TensorFlow have the older name, and transformers still reads it.
    static tensor_name or_older(tensor_name name, const char* older) {
        name.forms.push_back({dialect::transformers, older});
        return name;
    }

    placement place_;
};

}  // namespace weft::nn
