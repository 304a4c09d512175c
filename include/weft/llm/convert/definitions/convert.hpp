// Defines `convert`: chooses the output's format, and hands the model to its writer.
#pragma once

#include <weft/llm/convert.hpp>
#include <weft/llm/convert/gguf.hpp>
#include <weft/llm/convert/rwkv_bin.hpp>
#include <weft/llm/convert/safetensors.hpp>
#include <weft/llm/convert/turbomind.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <string_view>

namespace weft::detail::inline WEFT_ISA {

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
    if (name.empty())
        fail<value_error>(output.string(), ": its name tells no format; set the `format` option to one of ", names);
    fail<value_error>("the `format` option is ", printable(given), ", but must be one of ", names);
}

WEFT_API std::string_view output_format_name(const std::filesystem::path& output, const convert_options& options) {
    return choose_format(output, options.format).name;
}

WEFT_API convert_report convert_among(std::span<const family_entry> families, const std::filesystem::path& model,
                                      const std::filesystem::path& output, const convert_options& options) {
    const output_format& format = choose_format(output, options.format);
    if (options.ranks != 1 && format.name != "turbomind")
        fail<value_error>("the `ranks` option is ", options.ranks, ", but only turbomind is split by rank; ",
                          format.name, " holds a model whole, for any number");
    input_set inputs;
    inputs.add_model(model);
    inputs.add_model(options.tokenizer);
    for (const merged_adapter& one : options.adapters) inputs.add_model(one.path);
    source_model source(model, families);
    merge_adapters(source, options.adapters);
    inputs.refuse_as_output(output);
    return format.write(source, output, options);
}

}  // namespace weft::detail::inline WEFT_ISA
