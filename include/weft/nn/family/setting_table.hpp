// The rows of a family's table of settings. One table reads a file, writes one, and describes a model.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>
#include <weft/core/printable.hpp>
#include <weft/nn/rope_config.hpp>
#include <weft/nn/tensor_name.hpp>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace weft::nn {

/// One name by which files know a family.
struct family_name {
    std::string_view transformers{};  ///< config.json's model_type
    std::string_view gguf{};          ///< general.architecture
    std::string_view model_class{};   ///< what a written config.json has under `architectures`
    std::string_view section{};       ///< the member of config.json with the settings, in a multimodal folder
    /// Files other than GGUF are known by a tensor whose name starts so, and not by their model_type. With no
    /// `transformers`, that holds only for those that have no config.json.
    std::string_view marker{};
};

/// Where files keep a setting. A dialect with no key is neither read nor written.
struct setting_key {
    std::string_view transformers{};  ///< "outer.inner" is a member of an object
    std::string_view gguf{};          ///< without the architecture's prefix; one that starts with "tokenizer." has none
    std::string_view label{};         ///< weft's own name for it; by default transformers'
    bool optional = false;            ///< GGUF may lack it, as config.json may lack any
    bool outer = false;  ///< a multimodal folder's config has it outside the section too, and that one counts

    [[nodiscard]] std::string_view own() const {
        if (!label.empty()) return label;
        return transformers.empty() ? gguf : transformers;
    }
};

/// The names of a classifier's outputs, in order.
struct label_names {
    std::vector<std::string> names{};
    bool operator==(const label_names&) const = default;
};

/// Which of a file's rotary settings a row is for.
struct rope_keys {
    std::size_t size;     ///< the elements of a head that turn
    std::size_t context;  ///< the model's
    setting_key theta{"rope_theta", "rope.freq_base", "rope"};
    std::string_view layer_type{};  ///< its member of `rope_parameters`, if layers differ
    bool scaled = true;             ///< `rope_scaling`, and GGUF's keys for scaling, apply to it
    bool partial = false;           ///< the family reads `partial_rotary_factor` itself
    bool gguf_divisors = false;     ///< llama.cpp takes a rope_freqs tensor for this architecture
    rope_extras also{};
};

/// What a family's `table` is called with. While reading, a row sets its member, and a key that is absent leaves the
/// member as it is. While writing, a row records its member. Rows throw file_error or unsupported_error, which name the
/// file and the key.
class setting_table {
public:
    enum class task { read, write, list };

    const dialect files;
    const family_name name;  ///< the one that the files have
    std::string_view dtype;  ///< while writing config.json: that of most matrices

    setting_table(task work, dialect of, const family_name& under) : files(of), name(under), task_(work) {}
    setting_table(const setting_table&) = delete;
    setting_table& operator=(const setting_table&) = delete;
    virtual ~setting_table() = default;

    [[nodiscard]] bool reading() const { return task_ == task::read; }
    [[nodiscard]] bool writing() const { return task_ == task::write; }
    [[nodiscard]] bool in(dialect which) const { return files == which; }

    /// A bool, a std::size_t or a float that changes the maths. A state file fits only a model that agrees on it.
    template <class T>
    void operator()(const setting_key& key, T& member) {
        identify(key, {static_cast<float>(member)});
        row(key, &member);
    }

    /// A size from 1 to `most` that the parameters' shapes show. `weft info` lists it.
    virtual void size(const setting_key& key, std::size_t& member, std::size_t most = detail::most_width) = 0;

    /// A size for each of `layers` layers, from `least` to `most`, that the parameters' shapes show. A file has one
    /// number for all, or a list, or in config.json one number and its exceptions under `per_layer_config`. The member
    /// may hold the default before it is read: one entry for all, or one for each layer.
    virtual void sizes(const setting_key& key, std::vector<std::size_t>& member, std::size_t layers,
                       std::size_t most = detail::most_width, std::size_t least = 1) = 0;

    /// A setting that neither `weft info` nor a state file needs: as above, a std::string, label_names, or a
    /// std::vector of strings, bools, sizes or floats.
    template <class T>
    void aside(const setting_key& key, T& member) {
        row(key, &member);
    }

    /// A value that is only written. It may be `nullptr`.
    template <class T>
    void record(const setting_key& key, T value) {
        if (writing()) row(key, &value);
    }

    /// A key that weft runs with only one value. That is written, and any other is refused.
    template <class T>
    void require(setting_key key, T only) {
        T found = only;
        key.optional = true;
        row(key, &found);
        if (found != only) refuse(key, detail::message("is ", text_of(found), ", but only ", text_of(only), supported));
    }

    /// The same for a text that has several spellings. The first is written.
    void one_of(setting_key key, std::initializer_list<std::string_view> spellings) {
        std::string found(*spellings.begin());
        key.optional = true;
        row(key, &found);
        if (std::find(spellings.begin(), spellings.end(), found) == spellings.end())
            refuse(key, detail::message("is ", text_of(found), ", but only \"", *spellings.begin(), '"', supported));
    }

    /// A setting for which these files have no key, since it always has one value there. Reading sets the member, and
    /// writing refuses a model with another value, saying that the files have no `what`.
    template <class T>
    void fixed(std::string_view what, T& member, const T& value) {
        if (reading()) member = value;
        if (writing() && member != value) lacks(what);
    }

    /// Rotary settings, with their scaling.
    virtual void rope(rope_config& member, const rope_keys& keys) = 0;

    /// While reading: whether the key has a value; whether it is written as null; whether it holds a list.
    [[nodiscard]] virtual bool has(const setting_key& /*key*/) const { return false; }
    [[nodiscard]] virtual bool is_null(const setting_key& /*key*/) const { return false; }
    [[nodiscard]] virtual bool is_list(const setting_key& /*key*/) const { return false; }

    /// While reading: the shape of the first of these tensors that the file has.
    [[nodiscard]] virtual std::optional<std::vector<std::size_t>> shape_of(const tensor_name& /*tensor*/) const {
        return std::nullopt;
    }
    [[nodiscard]] bool has_tensor(const tensor_name& tensor) const { return shape_of(tensor).has_value(); }

    /// While reading: one extent of a tensor that must have `rank` axes, or any number if that is 0. It must be from 1
    /// to `most`.
    [[nodiscard]] virtual std::size_t extent_of(const tensor_name& tensor, std::size_t /*rank*/, std::size_t /*axis*/,
                                                std::size_t /*most*/) const {
        detail::fail<value_error>("extent_of: ", tensor.text, " can be measured only while a file is read");
    }

    /// While reading: the tensors whose names start so may go unused, even in a layer. A name is whole, as in
    /// {"model.layers.20.self_attn.k_proj.", "blk.20.attn_k."}.
    virtual void leave_unread(const tensor_name& /*start*/) {}

    /// Throws unsupported_error, which reads as the file, the key and then `cause`. With no key, while writing, the
    /// cause is why the files cannot hold the model.
    [[noreturn]] void refuse(const setting_key& key, std::string_view cause) const {
        throw unsupported_error(detail::message(place_of(key), cause));
    }
    /// The same with file_error, for a value that no sound file has.
    [[noreturn]] void reject(const setting_key& key, std::string_view cause) const {
        throw file_error(detail::message(place_of(key), cause));
    }

    /// While writing: refuses the model, since these files have no `what`.
    [[noreturn]] void lacks(std::string_view what) const {
        refuse({}, in(dialect::gguf) ? detail::message("llama.cpp's ", name.gguf, " has no ", what)
                                     : detail::message("transformers' ", name.transformers, " has no ", what));
    }

    /// A sentence that the user should know of, about the files that are being read or written.
    virtual void note(std::string_view /*sentence*/) {}

protected:
    using member_pointer =
        std::variant<bool*, std::size_t*, float*, std::string*, label_names*, std::vector<std::string>*,
                     std::vector<bool>*, std::vector<std::size_t>*, std::vector<float>*, std::nullptr_t*>;

    virtual void row(const setting_key& key, member_pointer member) = 0;
    virtual void identify(const setting_key& /*key*/, const std::vector<float>& /*values*/) {}
    /// How a message about the key starts.
    [[nodiscard]] virtual std::string place_of(const setting_key& key) const = 0;

private:
    static constexpr std::string_view supported = " is supported";

    static std::string text_of(bool value) { return value ? "true" : "false"; }
    static std::string text_of(std::size_t value) { return detail::message(value); }
    static std::string text_of(float value) { return detail::message(value); }
    static std::string text_of(const std::string& value) { return '"' + detail::printable(value) + '"'; }

    task task_;
};

}  // namespace weft::nn
