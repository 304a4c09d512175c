// What a parameter is called, and how each kind of file holds it.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::nn {

/// Whose names and conventions a checkpoint follows.
enum class dialect {
    transformers,  ///< a Hugging Face folder, or a lone file of PyTorch's tensors
    gguf,          ///< llama.cpp's
    rwkv_cpp,
    turbomind,  ///< holds only what transformers calls a LLaMA, and is read and written under those names
};

/// Rows, or columns, that a file has in another order. Each function is the other's inverse.
struct row_order {
    std::function<std::size_t(std::size_t own_row)> stored{};
    std::function<std::size_t(std::size_t stored_row)> own{};
};

/// Values that a file has in another form. Each function is the other's inverse. `read` gives NaN for a value that no
/// sound file has.
struct value_change {
    std::function<float(float stored)> read{};
    std::function<float(float own)> write{};
};

/// One way in which files of a dialect hold a parameter. A vector's entries count as its rows.
struct stored_form {
    dialect in;
    std::string name{};
    /// If `all_rows` is not 0, the tensor has that many rows, and the parameter's are every `row_step`th from
    /// `first_row` on.
    std::size_t first_row = 0, all_rows = 0, row_step = 1;
    /// The same for its columns. Rows and columns are always the parameter's, so `transposed` swaps them in the file.
    std::size_t first_column = 0, all_columns = 0, column_step = 1;
    std::size_t stack = 0;             ///< if not 0, `all_rows` is cut into so many matrices, along a first axis
    std::vector<std::size_t> shape{};  ///< the tensor's, if it does not follow from the above
    bool transposed = false;           ///< each matrix is [inputs, outputs]
    row_order order{};                 ///< among the parameter's own rows
    row_order columns{};               ///< among its columns, if it has two axes
    value_change values{};
    std::size_t repeats = 1;  ///< each stored value stands for so many in turn; such a form can only be read
    bool in_f32 = false;      ///< written in f32, whatever the dtype of the others
    bool spare = false;       ///< a further copy that the dialect's owner needs: it is written, and never read
};

/// A row of a `visit`: {"q_proj", "attn_q"} has transformers' name and GGUF's, and one name serves for both. The name
/// of a layer goes before those of its own parameters, and what it says of them holds for all.
struct tensor_name {
    std::string text;  ///< what visitors, observers and options call it
    /// A reader takes the first form of its dialect that the file has, and a writer the first.
    std::vector<stored_form> forms;
    bool keep_dtype = false;  ///< a small one on which much depends, which the `weights` options leave alone
    double share_read = 1;    ///< the share of tokens that use it, as for one of many experts; 0 for a lookup table

    template <std::convertible_to<std::string_view> Text>
    tensor_name(const Text& both) : tensor_name(std::string_view(both), std::string_view(both)) {}
    tensor_name(std::string_view transformers, std::string_view gguf)
        : text(transformers),
          forms{{dialect::transformers, std::string(transformers)}, {dialect::gguf, std::string(gguf)}} {}
    tensor_name(std::string_view own, std::vector<stored_form> stored) : text(own), forms(std::move(stored)) {}

    /// The same with `keep_dtype`.
    [[nodiscard]] tensor_name kept() const {
        tensor_name copy = *this;
        copy.keep_dtype = true;
        return copy;
    }
};

}  // namespace weft::nn

namespace weft::detail {

/// A layer's name, with the dot that parts it from its parameters'.
inline nn::tensor_name as_prefix(nn::tensor_name name) {
    if (!name.text.empty()) name.text += '.';
    for (nn::stored_form& form : name.forms)
        if (!form.name.empty()) form.name += '.';
    return name;
}

inline nn::stored_form prefixed(const nn::stored_form& outer, nn::stored_form inner) {
    inner.name.insert(0, outer.name);
    if (outer.all_rows > 0) {
        inner.first_row = outer.first_row;
        inner.all_rows = outer.all_rows;
        inner.row_step = outer.row_step;
        inner.stack = outer.stack;
    }
    if (outer.all_columns > 0) {
        inner.first_column = outer.first_column;
        inner.all_columns = outer.all_columns;
        inner.column_step = outer.column_step;
    }
    if (outer.columns.stored) inner.columns = outer.columns;
    if (outer.order.stored) inner.order = outer.order;
    if (outer.values.read) inner.values = outer.values;
    inner.transposed = inner.transposed || outer.transposed;
    inner.in_f32 = inner.in_f32 || outer.in_f32;
    inner.spare = inner.spare || outer.spare;
    return inner;
}

inline nn::tensor_name prefixed(const nn::tensor_name& outer, const nn::tensor_name& inner) {
    nn::tensor_name whole(outer.text + inner.text, std::vector<nn::stored_form>());
    for (const nn::stored_form& first : outer.forms)
        for (const nn::stored_form& second : inner.forms)
            if (first.in == second.in) whole.forms.push_back(prefixed(first, second));
    whole.keep_dtype = outer.keep_dtype || inner.keep_dtype;
    whole.share_read = outer.share_read * inner.share_read;
    return whole;
}

}  // namespace weft::detail
