// Defines `convert`: chooses the output's format, and hands the model to its writer.
#pragma once

#include <weft/llm/convert.hpp>
#include <weft/llm/convert_gguf.hpp>
#include <weft/llm/convert_rwkv_bin.hpp>
#include <weft/llm/convert_safetensors.hpp>
#include <weft/llm/convert_turbomind.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <system_error>

namespace weft {
namespace detail::inline WEFT_ISA {

struct output_format {
    std::string_view name, extension;
    convert_report (*write)(const source_model&, const std::filesystem::path& output, const convert_options&);
};

inline constexpr auto output_formats = std::to_array<output_format>({
    {"gguf", ".gguf", convert_to_gguf},
    {"safetensors", ".safetensors", convert_to_safetensors},
    {"rwkv.cpp", ".bin", convert_to_rwkv_bin},
    {"turbomind", "", convert_to_turbomind},
});

inline const output_format& choose_format(const std::filesystem::path& output, std::string_view given) {
    if (output.empty()) fail<value_error>("convert: the output has no name");
    std::string extension = lower_case(output.extension().string());
    // What follows the dot in a name such as "Qwen2.5-small" is no extension.
    if (is_folder(output) || extension.size() < 2 ||
        extension.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 1) != extension.npos)
        extension = ".safetensors";
    const std::string name = lower_case(given);
    std::string names;
    for (const output_format& format : output_formats) {
        if (name.empty() ? extension == format.extension : name == format.name) return format;
        names += message(names.empty() ? "" : ", ", format.name);
    }
    if (name.empty()) fail<value_error>(output.string(), ": its name tells no format; give --format, one of ", names);
    fail<value_error>("--format is ", printable(given), ", but must be one of ", names);
}

/// Throws value_error if the output is a file that the model is read from, or the folder of one, under any name.
inline void refuse_overwriting(const source_model& model, const std::filesystem::path& output,
                               const std::filesystem::path& chosen_tokenizer) {
    std::set<std::filesystem::path> inputs{model.file.path, model.file.tensors.path(), model.file.settings_path()};
    for (const stored_tensor& tensor : model.file.tensors.tensors()) inputs.insert(tensor.path());
    if (!chosen_tokenizer.empty()) inputs.insert(chosen_tokenizer);
    for (const std::string_view name : std::span(model_folder_files).subspan(1)) inputs.insert(model.folder() / name);
    for (const std::filesystem::path& input : inputs) {
        namespace fs = std::filesystem;
        std::error_code absent;
        const bool holds_it = fs::is_regular_file(input, absent) &&
                              (fs::equivalent(fs::absolute(input).parent_path(), output, absent) ||
                               fs::equivalent(fs::canonical(input, absent).parent_path(), output, absent));
        if (holds_it || fs::equivalent(input, output, absent))
            fail<value_error>(output.string(), ": writing there would replace the input; give the output another name");
    }
}

WEFT_API std::string_view output_format_name(const std::filesystem::path& output, const convert_options& options) {
    return choose_format(output, options.format).name;
}

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

WEFT_API convert_report convert(const std::filesystem::path& model, const std::filesystem::path& output,
                                const convert_options& options) {
    const detail::output_format& format = detail::choose_format(output, options.format);
    if (options.ranks != 1 && format.name != "turbomind")
        detail::fail<value_error>("--ranks is ", options.ranks, ", but only turbomind is split by rank; ", format.name,
                                  " holds a model whole, for any number");
    const detail::source_model source(model);
    detail::refuse_overwriting(source, output, options.tokenizer);
    return format.write(source, output, options);
}

}  // namespace WEFT_ISA
}  // namespace weft
