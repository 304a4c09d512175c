// What `convert` takes and gives.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

/// One matrix of a model, and the dtype that a conversion gives it.
struct converted_matrix {
    std::string name;           ///< as the model's `visit` calls it
    std::string_view dtype;     ///< the text is static
    std::size_t rows, columns;  ///< outputs and inputs
};

/// The scales of an int8 KV cache, one of each for every layer: value = scale * code.
struct kv_layer_scales {
    std::vector<float> keys{}, values{};
};

/// A PEFT folder or a GGUF adapter, and what its changes are multiplied by.
struct merged_adapter {
    std::filesystem::path path;
    float scale = 1;
};

/// What `convert` writes. Dtypes are named as in `load_options`, in either case. The callbacks run on the calling
/// thread.
struct convert_options {
    /// "gguf", "safetensors", "rwkv.cpp" or "turbomind". If empty, the output's name decides: *.gguf, *.bin, or else
    /// a folder of safetensors.
    std::string format{};
    /// The dtype of the matrices. If empty, each keeps its own. One that the format lacks, or whose blocks do not
    /// divide a matrix's width, gives way to the next larger dtype that serves, and `notify` is told.
    /// For turbomind it is "f16", "f32", "int8" or "int4".
    std::string weights{};
    /// In place of `weights` for these two matrices. Where they are tied, either names the dtype of both.
    std::string embedding_weights{}, head_weights{};
    /// Pairs of a name from `visit`, with * for any text, and a dtype for the matrices that it matches. The last match
    /// wins, also over the settings above.
    std::vector<std::pair<std::string, std::string>> tensor_weights{};
    /// A tokenizer's file or folder, in place of the model's own.
    std::filesystem::path tokenizer{};
    /// Checks the settings, shapes and tokenizer, and writes nothing.
    bool dry_run = false;

    /// Asked for each matrix just before it is written, unless the format holds it transposed or rescaled. It may give
    /// the matrix's blocks, row after row in the model's own order, or nothing to have them rounded as usual.
    std::function<std::vector<std::byte>(const converted_matrix&)> blocks{};
    /// Recorded in the output, in place of any that the input has.
    kv_layer_scales kv{};

    /// The threads that convert; they change no byte of the output. 0 means usable_cores().
    std::size_t threads = 0;
    /// Called after every few megabytes of tensors.
    std::function<void(std::size_t bytes_written, std::size_t bytes_in_all)> progress{};
    /// Called, before anything is written, with a sentence for each thing that a user should know of.
    std::function<void(std::string_view note)> notify{};
    /// Ends the conversion with cancelled_error, within a row of a matrix.
    std::stop_token stop{};

    /// For turbomind: the ranks to split the files among. Other formats hold a model whole, and take only 1.
    std::size_t ranks = 1;
    /// Replaces a folder that is not empty, and so deletes all that it holds. An input, and what is write-protected,
    /// are refused even so.
    bool force = false;
    /// Added to the matrices in f32, before those take their dtypes. `blocks` must then give none for them.
    std::vector<merged_adapter> adapters{};
};

/// What a conversion wrote, or would write.
struct convert_report {
    std::string_view format;                   ///< the text is static
    std::vector<converted_matrix> matrices{};  ///< in the order of `visit`
    std::size_t tensor_count = 0;              ///< as the output holds them, so vectors too
    std::size_t tensor_bytes = 0;              ///< without headers, padding or the tokenizer
};

}  // namespace weft
