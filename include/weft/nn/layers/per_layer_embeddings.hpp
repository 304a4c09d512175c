// Per-layer embeddings: each token has a short vector for every layer, which that layer gates into the residual stream.
#pragma once

#include <weft/expr/gather.hpp>
#include <weft/expr/values/elementwise.hpp>
#include <weft/nn/layers/dense.hpp>
#include <weft/nn/layers/norms.hpp>
#include <weft/nn/step.hpp>

#include <cmath>
#include <numbers>
#include <optional>

namespace weft::nn {

struct per_layer_settings {
    std::size_t size = 0;   ///< of a token's vector for one layer; 0 for none
    std::size_t vocab = 0;  ///< the table's rows; 0 means the model's vocabulary

    bool operator==(const per_layer_settings&) const = default;
};

/// A family's `layer_inputs`. A layer's vector is (norm(projection(x) / sqrt(dim)) + table[id] * sqrt(size)) / sqrt(2),
/// of its own part of each. The table is only looked up, and ranks split it by tokens.
template <class Spec>
class per_layer_embeddings {
    std::size_t size_;
    share tokens_;

public:
    weights_of<Spec, dyn, dyn> table;
    dense<Spec, dyn, width_of<Spec>> projection;
    rms_norm<Spec, dyn> norm;

    /// `s` has `dim`, `layers`, `vocab`, `eps` and `per_layer`. Throws value_error for a size that is out of range.
    template <class Settings>
    per_layer_embeddings(const Settings& s, const rank_place& place)
        : size_(checked_size(s.per_layer.size, s.layers)),
          tokens_(share_of(s.per_layer.vocab > 0 ? s.per_layer.vocab : s.vocab, place)),
          table(tokens_.count, s.layers * size_),
          projection(s.layers * size_, s.dim),
          norm(size_, s.eps) {
        if (size_ > 0 && place.size > tokens_.whole)
            detail::fail<value_error>("a table of ", tokens_.whole, " rows cannot be shared by ", place.size, " ranks");
    }

    [[nodiscard]] std::size_t size() const { return size_; }

    /// Writes `out`, [rows, layers * size], from the tokens' ids and their embeddings x.
    void operator()(executor auto& exec, const auto& step, const auto& ids, rows_of<Spec, width_of<Spec>> x,
                    rows_of<Spec, dyn> out) const {
        if (size_ == 0) return;
        const auto by_layer = reshape(out, out.extent(0), out.extent(1) / size_, size_);
        out.on(exec) = projection(x) * (1 / std::sqrt(static_cast<float>(x.extent(1))));
        by_layer.on(exec) = norm(by_layer);
        const auto looked_up = all_reduce(embedding(ids, table, tokens_.first, tokens_.whole), step);
        out.on(exec) = (out + looked_up * std::sqrt(static_cast<float>(size_))) * (1 / std::numbers::sqrt2_v<float>);
    }

    void visit(auto&& visitor) {
        if (size_ == 0) return;
        const auto f = with_prefix("", visitor);
        tensor_name name("model.embed_tokens_per_layer.weight", "per_layer_token_embd.weight");
        name.share_read = 0;
        f(name, table, by_outputs(tokens_));
        // llama.cpp never quantises it either: its error would reach every layer.
        f(tensor_name("model.per_layer_model_projection", "per_layer_model_proj").kept(), projection);
        f({"model.per_layer_projection_norm", "per_layer_proj_norm"}, norm);
    }

private:
    static std::size_t checked_size(std::size_t size, std::size_t layers) {
        if (size > 0) detail::check_setting("the size of a per-layer embedding", size, detail::most_width / layers);
        return size;
    }
};

/// What a block does with its vector p: x += norm(output(activation(gate(x)) * p)). Every rank has all of it.
template <class Spec, class Activation>
struct per_layer_gate {
    dense<Spec, dyn, width_of<Spec>> gate;
    dense<Spec, width_of<Spec>, dyn> output;
    rms_norm<Spec> norm;

    template <class Settings>
    requires requires(Settings s) { s.per_layer; }
    explicit per_layer_gate(const Settings& s)
        : gate(s.per_layer.size, s.dim), output(s.dim, s.per_layer.size), norm(s) {}

    void add_to(rows_of<Spec, width_of<Spec>> x, executor auto& exec, rows_of<Spec, dyn> own) const {
        auto hidden = exec.template scratch<f32, dyn, dyn>(x.extent(0), gate.outputs());
        hidden.on(exec) = Activation{}(gate(x)) * own;
        x.on(exec) += norm(output(hidden.as_view()));
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f({"per_layer_input_gate", "inp_gate"}, gate);
        f({"per_layer_projection", "proj"}, output);
        f({"post_per_layer_input_norm", "post_norm"}, norm);
    }
};

}  // namespace weft::nn
