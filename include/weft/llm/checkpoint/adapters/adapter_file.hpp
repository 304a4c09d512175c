// A PEFT folder or a GGUF adapter, as a pair of factors for each matrix that it changes. It reads only headers.
#pragma once

#include <weft/expr/low_rank.hpp>
#include <weft/io/file_format.hpp>
#include <weft/io/files/paths.hpp>
#include <weft/io/gguf.hpp>
#include <weft/io/read_tensors.hpp>
#include <weft/llm/checkpoint/adapters/peft_config.hpp>
#include <weft/nn/tensor_name.hpp>

#include <cmath>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// [length, rank] or [rank, length], perhaps with one more axis in front for a stack of matrices.
struct stored_factor {
    stored_tensor tensor;
    bool rank_first;

    [[nodiscard]] std::size_t length() const { return tensor.shape[tensor.shape.size() - (rank_first ? 1 : 2)]; }
    [[nodiscard]] std::size_t rank() const { return tensor.shape[tensor.shape.size() - (rank_first ? 2 : 1)]; }
    [[nodiscard]] std::size_t stack() const { return tensor.shape.size() == 3 ? tensor.shape[0] : 1; }
    /// Where a value is in the tensor. A single matrix serves a whole stack.
    [[nodiscard]] std::size_t index(std::size_t matrix, std::size_t i, std::size_t k) const {
        return (stack() > 1 ? matrix : 0) * length() * rank() + (rank_first ? k * length() + i : i * rank() + k);
    }
};

/// A base file's matrix changes by scale * the sum over k of rows[i, k] * columns[j, k].
struct factor_pair {
    stored_factor rows, columns;
    matrix_use use;
    float scale = 1;
};

/// Throws file_error or unsupported_error.
class adapter_file {
public:
    nn::dialect dialect = nn::dialect::transformers;
    std::string architecture;  // GGUF's
    /// Both by the name of the matrix in a base file of that dialect.
    std::map<std::string, factor_pair> pairs;
    std::map<std::string, stored_tensor> copies;  // of the base's own matrices, which PEFT may save too

    explicit adapter_file(const std::filesystem::path& path) {
        if (!is_present(path)) fail<file_error>(path.string(), ": there is no such adapter's folder or file");
        if (is_folder(path))
            read_peft(path / config_name, path);
        else if (path.filename() == config_name)
            read_peft(path, path.parent_path());
        else if (detect_format(path) == file_format::gguf)
            read_llama_cpp(read_gguf(path));
        else
            read_peft(path.parent_path() / config_name, path);
        if (pairs.empty()) fail<file_error>(path.string(), ": holds no LoRA tensors");
    }

private:
    static constexpr std::string_view config_name = "adapter_config.json";

    /// What a dialect calls two factors, after the name of their matrix.
    struct endings {
        std::string_view rows, columns;
    };

    template <class Error = file_error, class... Parts>
    [[noreturn]] static void refuse(const stored_tensor& tensor, const Parts&... parts) {
        fail<Error>(tensor.path(), ": ", tensor_field(tensor.name), ' ', parts...);
    }

    /// The name before either ending, if it has one.
    static std::optional<std::string> stem_of(const std::string& name, const endings& both) {
        for (const std::string_view ending : {both.rows, both.columns})
            if (name.ends_with(ending)) return name.substr(0, name.size() - ending.size());
        return std::nullopt;
    }

    static stored_factor factor(const tensor_file& file, const std::string& name, bool rank_first) {
        const stored_tensor& tensor = file.at(name);
        if (tensor.shape.size() < 2 || tensor.shape.size() > 3 || tensor.bytes.empty())
            refuse(tensor, "has the shape ", tensor.shape, ", but a LoRA's factor must be a matrix");
        return {tensor, rank_first};
    }

    void add(const std::string& matrix, const factor_pair& pair) {
        if (pair.rows.rank() != pair.columns.rank())
            refuse(pair.rows.tensor, "has the shape ", pair.rows.tensor.shape, " and its partner ",
                   pair.columns.tensor.shape, ", but they must have the same rank");
        const factor_pair& held = pairs.emplace(matrix, pair).first->second;
        if (held.rows.tensor.name != pair.rows.tensor.name)
            refuse(pair.rows.tensor, "changes the same matrix as ", tensor_field(held.rows.tensor.name));
    }

    void read_llama_cpp(const gguf_file& file) {
        const gguf_metadata& keys = file.metadata;
        if (keys.find<std::string>("general.type") != "adapter")
            fail<file_error>(file.path(), ": is no adapter: its key general.type is not \"adapter\"");
        if (const auto type = keys.get<std::string>("adapter.type"); type != "lora")
            fail<unsupported_error>(file.path(), ": key adapter.type is ", printable(type),
                                    ", but weft applies only lora");
        if (keys.contains("adapter.alora.invocation_tokens"))
            fail<unsupported_error>(file.path(), ": key adapter.alora.invocation_tokens is set, but weft applies ",
                                    "only plain LoRA");
        const float alpha = keys.find<float>("adapter.lora.alpha").value_or(0);
        if (!std::isfinite(alpha)) fail<file_error>(file.path(), ": key adapter.lora.alpha is not finite");
        dialect = nn::dialect::gguf;
        architecture = keys.get<std::string>("general.architecture");
        for (const stored_tensor& tensor : file.tensors()) {
            const std::optional<std::string> matrix = stem_of(tensor.name, {".lora_b", ".lora_a"});
            if (!matrix) refuse<unsupported_error>(tensor, "is no LoRA factor, and weft replaces no other weights");
            const bool is_table = matrix->ends_with("token_embd.weight");
            const stored_factor a = factor(file, *matrix + ".lora_a", !is_table);
            const stored_factor b = factor(file, *matrix + ".lora_b", false);
            const float scale = alpha != 0 ? alpha / static_cast<float>(b.rank()) : 1;
            add(*matrix, is_table ? factor_pair{a, b, matrix_use::lookup, scale}
                                  : factor_pair{b, a, matrix_use::product, scale});
        }
    }

    static std::filesystem::path peft_weights(const std::filesystem::path& given) {
        if (!given.empty() && !is_folder(given)) return given;
        for (const char* name : {"adapter_model.safetensors", "adapter_model.bin"})
            if (is_present(given / name)) return given / name;
        fail<file_error>(given.string(), ": has neither adapter_model.safetensors nor adapter_model.bin");
    }

    /// A name without the modules that PEFT puts around a model.
    static std::string unwrapped(const std::string& name) {
        constexpr std::string_view wrapper = "base_model.model.";
        return name.starts_with(wrapper) ? name.substr(wrapper.size()) : name;
    }

    void read_peft(const std::filesystem::path& settings, const std::filesystem::path& given) {
        if (!is_present(settings))
            fail<file_error>(given.string(), ": is no adapter: it is not GGUF, and ", settings.string(), " is missing");
        const peft_config config(settings);
        const tensor_file file = read_tensors(peft_weights(given));
        constexpr endings of_product{".lora_B.weight", ".lora_A.weight"};
        constexpr endings of_lookup{".lora_embedding_A", ".lora_embedding_B"};
        for (const stored_tensor& tensor : file.tensors()) {
            const bool is_table = stem_of(tensor.name, of_lookup).has_value();
            const endings& both = is_table ? of_lookup : of_product;
            const std::optional<std::string> stem = stem_of(tensor.name, both);
            if (!stem) {
                add_copy(config, tensor);
                continue;
            }
            factor_pair pair{factor(file, message(*stem, both.rows), is_table),
                             factor(file, message(*stem, both.columns), !is_table),
                             is_table ? matrix_use::lookup : matrix_use::product};
            if (tensor.name != pair.rows.tensor.name) continue;  // once for each pair
            const std::string module = unwrapped(*stem);
            if (!config.adapts(module))
                refuse(tensor, "is of a module that ", config.path(),
                       " leaves out, by its target_modules, exclude_modules or layers_to_transform");
            if (pair.rows.rank() != config.rank(module))
                refuse(pair.rows.tensor, "has the rank ", pair.rows.rank(), ", but r and rank_pattern in ",
                       config.path(), " give it ", config.rank(module));
            pair.scale = config.scale(module);
            add(module + ".weight", pair);
        }
    }

    void add_copy(const peft_config& config, const stored_tensor& tensor) {
        constexpr std::string_view advice = "; merge this adapter first, as PEFT's merge_and_unload does";
        constexpr std::string_view wrapped = ".base_layer.weight";
        std::string name = unwrapped(tensor.name);
        if (name.ends_with(".bias"))
            refuse<unsupported_error>(tensor, "is a trained bias, which weft does not apply", advice);
        if (name.ends_with(wrapped))
            name.replace(name.size() - wrapped.size(), wrapped.size(), ".weight");
        else if (config.saves_modules())
            refuse<unsupported_error>(tensor, "is one of the modules_to_save, and weft replaces no weights", advice);
        if (!copies.emplace(name, tensor).second) refuse(tensor, "appears twice, under two names");
    }
};

}  // namespace weft::detail
