// How each kind of RWKV file holds a parameter: its shape, its stack, and what its converter did to its values.
#pragma once

#include <weft/models/rwkv/config.hpp>
#include <weft/models/rwkv/names.hpp>
#include <weft/nn/family/family.hpp>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

namespace weft::detail {

/// The epsilon that a dialect's owner gives the norm of each head.
inline float rwkv_group_eps(nn::dialect in, rwkv_version of) {
    const bool five = of == rwkv_version::v5_1 || of == rwkv_version::v5_2;
    return in == nn::dialect::rwkv_cpp && five ? 1e-5F : rwkv_config{}.group_eps;
}

/// What the receptance must be multiplied by to give the same logits in a dialect. Each head's output is linear in it,
/// and a norm of s * y with s^2 * eps is that of y with eps. It is a power of two.
inline float rwkv_receptance_factor(const rwkv_config& c, nn::dialect in) {
    return std::exp2(std::round(std::log2(rwkv_group_eps(in, c.version) / c.group_eps) / 2));
}

/// A decay that was rounded to nothing, or to everything, gets a finite logarithm that gives the same again.
inline float bounded_log(double value) { return static_cast<float>(std::clamp(std::log(value), -100.0, 80.0)); }

/// One parameter's forms in one dialect.
class rwkv_forms {
    using enum rwkv_version;
    using form = nn::stored_form;

public:
    rwkv_forms(const rwkv_config& config, nn::dialect in, const nn::family_name& under,
               const nn::listed_parameter& parameter)
        : c_(config), in_(in), under_(under), p_(parameter), name_(parameter.name.text) {
        if (const std::size_t at = name_.find(".att."); at != name_.npos) {
            att_ = name_.substr(0, at + 5);
            tail_ = name_.substr(att_.size());
        }
    }

    [[nodiscard]] bool is_low_rank() const { return is_stacked() || tail_.ends_with('1') || tail_.ends_with('2'); }

    [[nodiscard]] std::vector<form> all() const {
        std::vector<form> forms{usual()};
        if (is_by_head()) add_by_head(forms);
        add_fused_mixes(forms);
        // Layer 0 blends no values, but llama.cpp wants the tensors for it, in the shapes of a0, a1 and a2.
        if (in_ == nn::dialect::gguf && name_.starts_with("blocks.0.att.a"))
            forms.push_back({.in = in_, .name = stored(message(att_, 'v', name_.back())), .spare = true});
        // Only transformers ties the head.
        if (c_.tied_embeddings && name_ == "emb.weight" && stored(name_) != rwkv_transformers_name(name_))
            forms.push_back({.in = in_, .name = stored("head.weight"), .spare = true});
        return forms;
    }

private:
    [[nodiscard]] std::string stored(std::string_view name) const { return rwkv_stored_name(in_, under_, name); }
    [[nodiscard]] std::size_t heads() const { return c_.dim / c_.head_size; }
    [[nodiscard]] bool is_stacked() const { return tail_.starts_with("time_maa_w2."); }
    [[nodiscard]] bool is_bonus() const { return tail_ == "time_faaaa" || tail_ == "time_first"; }
    [[nodiscard]] bool is_by_head() const { return tail_ == "time_decay" || is_bonus() || tail_ == "r_k"; }

    [[nodiscard]] form usual() const {
        form one{in_, stored(is_stacked() ? name_.substr(0, name_.size() - 2) : name_)};
        if (is_stacked()) {
            one.stack = 5;
            one.all_rows = 5 * p_.shape[0];
            one.first_row = static_cast<std::size_t>(name_.back() - '0') * p_.shape[0];
        }
        one.transposed = is_low_rank() && in_ == nn::dialect::transformers;
        if (!p_.is_matrix && !name_.ends_with(".weight") && !name_.ends_with(".bias")) one.shape = vector_shape();
        if (in_ == nn::dialect::rwkv_cpp) one.values = exponentials();
        if (const float factor = rescaling(); factor != 1)
            one.values = {[factor](float v) { return v / factor; }, [factor](float v) { return v * factor; }};
        return one;
    }

    [[nodiscard]] std::vector<std::size_t> vector_shape() const {
        const std::size_t size = p_.shape[0];
        const bool decay = tail_ == "time_decay";
        if (in_ == nn::dialect::gguf) return is_bonus() ? std::vector{heads(), c_.head_size} : p_.shape;
        if (tail_ == "r_k") return {heads(), c_.head_size};
        if (in_ == nn::dialect::rwkv_cpp) {
            if (c_.version == v7) return {1, 1, size};
            return c_.version != v4 && is_by_head() ? std::vector<std::size_t>{heads(), size / heads(), 1} : p_.shape;
        }
        if (tail_ == "time_faaaa" || (decay && c_.version == v5_2)) return {heads(), c_.head_size};
        return is_bonus() || (decay && c_.version < v6) ? p_.shape : std::vector<std::size_t>{1, 1, size};
    }

    /// rwkv.cpp takes those of versions 4 and 5 once, when it converts.
    [[nodiscard]] nn::value_change exponentials() const {
        if (tail_ == "time_decay" && c_.version == v4)
            return {[](float v) { return bounded_log(-v); }, [](float w) { return -std::exp(w); }};
        if (tail_ == "time_decay" && c_.version < v6)
            return {[](float v) { return bounded_log(-std::log(double{v})); },
                    [](float w) { return std::exp(-std::exp(w)); }};
        if (tail_ == "time_first" && c_.version == v5_1)
            return {[](float v) { return bounded_log(v); }, [](float u) { return std::exp(u); }};
        return {};
    }

    /// Only GGUF records `rescale_every`, so other files have the matrices whole.
    [[nodiscard]] float rescaling() const {
        if (tail_ == "receptance.weight") return rwkv_receptance_factor(c_, in_);
        const bool last = tail_ == "output.weight" || name_.ends_with(".ffn.value.weight");
        if (c_.rescale_every == 0 || in_ == nn::dialect::gguf || !last) return 1;
        const std::size_t halvings = std::stoul(std::string(name_.substr(name_.find('.') + 1))) / c_.rescale_every;
        return std::exp2(static_cast<float>(halvings));
    }

    /// Files have these flat or cut into heads. The authors' own "5.1" has a gate, but one decay and one bonus for each
    /// head, and the bonus as its logarithm.
    void add_by_head(std::vector<form>& forms) const {
        std::vector<form> spellings{forms.front()};
        if (c_.version == v5_2 && is_bonus()) {
            spellings.push_back({in_, stored(message(att_, "time_first"))});
            if (in_ != nn::dialect::rwkv_cpp) spellings.back().values.read = [](float u) { return std::exp(u); };
        }
        for (form& one : spellings) {
            one.shape = p_.shape;
            forms.push_back(one);
            one.shape = {heads(), p_.shape[0] / heads()};
            forms.push_back(one);
            if (c_.version != v5_2) continue;
            one.shape = {heads()};
            one.repeats = c_.head_size;
            forms.push_back(one);
        }
    }

    /// llama.cpp and rwkv.cpp hold the token shifts of a time mix as one tensor.
    void add_fused_mixes(std::vector<form>& forms) const {
        const std::string_view prefix = c_.version == v7 ? "x_" : "time_maa_";
        const std::string_view letters = c_.version == v7 ? "rwkvag" : "wkvrg";
        const std::size_t index = letters.find(name_.back());
        if (!tail_.starts_with(prefix) || tail_.size() != prefix.size() + 1 || index == letters.npos) return;
        const bool gguf = in_ == nn::dialect::gguf;
        if (!gguf && c_.version != v7) return;
        form fused{in_, stored(message(att_, gguf ? "lerp_fused" : "x_rwkvag")), index * c_.dim,
                   letters.size() * c_.dim};
        fused.shape = {letters.size(), 1, c_.dim};
        if (gguf) fused.shape.insert(fused.shape.begin() + 1, 1);
        forms.insert(in_ == nn::dialect::transformers ? forms.end() : forms.begin(), fused);
    }

    const rwkv_config& c_;
    nn::dialect in_;
    const nn::family_name& under_;
    const nn::listed_parameter& p_;
    std::string_view name_, att_, tail_;  // the last two: up to and after ".att.", for a part of a time mix
};

inline void store_rwkv(const rwkv_config& c, const nn::family_name& under, nn::listed_parameter& parameter) {
    std::vector<nn::stored_form> forms;
    for (const nn::dialect in : {nn::dialect::transformers, nn::dialect::gguf, nn::dialect::rwkv_cpp}) {
        const rwkv_forms own(c, in, under, parameter);
        for (nn::stored_form& one : own.all()) forms.push_back(std::move(one));
        parameter.name.keep_dtype = !parameter.is_matrix || own.is_low_rank();
    }
    parameter.name.forms = std::move(forms);
}

}  // namespace weft::detail
