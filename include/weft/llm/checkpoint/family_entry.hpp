// A family with its type erased, so that the code that reads and writes files is compiled once for all of them.
#pragma once

#include <weft/nn/encoder_input.hpp>
#include <weft/nn/family/family.hpp>
#include <weft/nn/family/setting_list.hpp>
#include <weft/nn/frame.hpp>

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace weft::detail {

struct model_sizes {
    std::size_t dim, layers, vocab;
    std::size_t labels = 0;  // of an encoder's classifier
};

/// One model's settings.
class family_settings {
public:
    virtual ~family_settings() = default;

    /// Sets them, and checks them as the model would. Throws value_error if that finds fault.
    virtual void read(nn::setting_table& rows) = 0;
    virtual void write(nn::setting_table& rows) const = 0;
    [[nodiscard]] virtual setting_list list() const = 0;
    [[nodiscard]] virtual model_sizes sizes() const = 0;
    /// The family's own name for this kind of model, or "".
    [[nodiscard]] virtual std::string variant() const = 0;

    /// In the order of `visit`. It allocates none of them.
    [[nodiscard]] virtual std::vector<nn::listed_parameter> parameters() const = 0;
    /// One of those, as files of that name hold it.
    [[nodiscard]] virtual nn::listed_parameter stored(const nn::family_name& name,
                                                      nn::listed_parameter parameter) const = 0;

    /// Null for a model with no head.
    [[nodiscard]] virtual bool* tied() = 0;
    /// Null unless the model is a decoder whose settings are, or derive from, those.
    [[nodiscard]] virtual nn::transformer_settings* transformer() = 0;
    /// The family's `settings`.
    [[nodiscard]] virtual const void* address() const = 0;
};

struct family_entry {
    std::span<const nn::family_name> names;
    std::span<const nn::dialect> dialects;
    nn::frame_names frame;
    std::span<const std::string_view> unused;
    bool is_encoder;
    nn::usual_tokenizer (*tokenizer)(std::size_t tokens);  // or null
    std::unique_ptr<family_settings> (*make_settings)();

    [[nodiscard]] bool has(nn::dialect which) const { return std::ranges::find(dialects, which) != dialects.end(); }
    [[nodiscard]] nn::usual_tokenizer usual_tokenizer(std::size_t tokens) const {
        return tokenizer != nullptr ? tokenizer(tokens) : nn::usual_tokenizer{};
    }
};

template <class Spec>
struct without_memory : Spec {
    using memory = no_memory;
};

template <class Family>
class settings_of_family final : public family_settings {
    using spec = without_memory<spec_of<Family>>;
    using outline = typename Family::template model<spec>;

public:
    static constexpr bool is_encoder = encoder_model<outline>;

    void read(nn::setting_table& rows) override {
        Family::table(own_, rows);
        own_ = checked_settings<spec>(own_);
    }
    void write(nn::setting_table& rows) const override {
        typename Family::settings copy = own_;
        Family::table(copy, rows);
    }
    [[nodiscard]] setting_list list() const override { return list_settings<Family>(own_); }
    [[nodiscard]] model_sizes sizes() const override {
        model_sizes sizes{own_.dim, own_.layers, own_.vocab};
        if constexpr (requires { own_.labels; }) sizes.labels = own_.labels;
        return sizes;
    }

    [[nodiscard]] std::string variant() const override {
        if constexpr (requires { Family::variant(own_); })
            return Family::variant(own_);
        else
            return "";
    }

    [[nodiscard]] std::vector<nn::listed_parameter> parameters() const override {
        std::vector<nn::listed_parameter> all;
        visit_names(outline(own_), [&]<class Member>(const nn::tensor_name& name, const Member& member, split) {
            const auto extents = member.shape();
            all.push_back({name, {extents.begin(), extents.end()}, is_weights<Member>});
        });
        return all;
    }

    [[nodiscard]] nn::listed_parameter stored([[maybe_unused]] const nn::family_name& name,
                                              nn::listed_parameter parameter) const override {
        if constexpr (requires { Family::store(own_, name, parameter); }) Family::store(own_, name, parameter);
        return parameter;
    }

    [[nodiscard]] bool* tied() override {
        if constexpr (is_encoder)
            return nullptr;
        else
            return &own_.tied_embeddings;
    }

    [[nodiscard]] nn::transformer_settings* transformer() override {
        if constexpr (!is_encoder && std::derived_from<typename Family::settings, nn::transformer_settings>)
            return &own_;
        else
            return nullptr;
    }

    [[nodiscard]] const void* address() const override { return &own_; }

private:
    typename Family::settings own_{};
};

inline constexpr std::array usual_dialects{nn::dialect::transformers, nn::dialect::gguf};

template <model_family Family>
family_entry entry_of() {
    family_entry entry{
        Family::names,
        usual_dialects,
        frame_names_of<Family>(),
        {},
        settings_of_family<Family>::is_encoder,
        nullptr,
        []() -> std::unique_ptr<family_settings> { return std::make_unique<settings_of_family<Family>>(); }};
    if constexpr (requires { Family::dialects; }) entry.dialects = Family::dialects;
    if constexpr (requires { Family::unused; }) entry.unused = Family::unused;
    if constexpr (requires { Family::tokenizer(0); }) entry.tokenizer = Family::tokenizer;
    return entry;
}

}  // namespace weft::detail
