// A matrix with an optional bias, whole or split among ranks.
#pragma once

#include <weft/expr/linear.hpp>
#include <weft/nn/spec.hpp>

#include <optional>

namespace weft::nn {

struct dense_options {
    bool bias = false;
};

/// y = x weightᵀ + bias. An extent that ranks split is dyn.
template <class Spec, std::size_t Outputs = dyn, std::size_t Inputs = dyn>
struct dense {
    weights_of<Spec, Outputs, Inputs> weight;
    std::optional<vector_of<Spec, dyn>> bias;

    /// Every rank has all of it.
    dense(std::size_t outputs, std::size_t inputs, const dense_options& options = {}) : weight(outputs, inputs) {
        if (options.bias) bias.emplace(outputs);
    }

    /// This rank's outputs.
    dense(const share& outputs, std::size_t inputs, const dense_options& options = {})
        : dense(outputs.count, inputs, options) {
        weight_place_ = by_outputs(outputs);
        bias_place_ = weight_place_;
    }

    /// This rank's inputs. The result must be summed over the ranks, so only the one with the first input has the bias.
    dense(std::size_t outputs, const share& inputs, const dense_options& options = {})
        : dense(outputs, inputs.count, options) {
        weight_place_ = by_inputs(inputs);
        bias_place_ = {split::first_rank, {.silent = inputs.first > 0 || inputs.silent}};
    }

    /// Every rank has all of it, and gives it a part of a sum over the ranks, so only the first has the bias.
    dense(std::size_t outputs, std::size_t inputs, const rank_place& place, const dense_options& options)
        : dense(outputs, inputs, options) {
        bias_place_ = on_first_rank(place);
    }

    [[nodiscard]] std::size_t outputs() const { return weight.rows(); }
    [[nodiscard]] std::size_t inputs() const { return weight.columns(); }

    template <expression X>
    [[nodiscard]] auto operator()(X&& x) const {
        return linear(std::forward<X>(x), weight, bias);
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f("weight", weight, weight_place_);
        f("bias", bias, bias_place_);
    }

private:
    placement weight_place_, bias_place_;
};

}  // namespace weft::nn
