// What `weft convert --calibrate TEXT` does before the conversion: it quantises the matrices on that text.
#pragma once

#include "../input.hpp"
#include "../model.hpp"
#include "../output.hpp"

#include <weft/llm/calibrate_weights.hpp>
#include <weft/llm/convert.hpp>
#include <weft/llm/convert/dtypes.hpp>

namespace cli {

/// What a conversion with these options would write.
inline weft::convert_report plan_conversion(const std::filesystem::path& model, const std::string& output,
                                            weft::convert_options options) {
    options.dry_run = true;
    options.notify = nullptr;
    return weft::convert(model, output, options);
}

/// No later layer can make up for the head's error. So unless a flag says otherwise, a GGUF's head gets at least six
/// bits, as it does from llama-quantize.
inline void widen_head(const weft::convert_report& plan, weft::convert_options& options) {
    using weft::detail::built_in_dtype;
    if (plan.format != "gguf" || options.weights.empty() || !options.head_weights.empty()) return;
    auto head = std::ranges::find_if(plan.matrices, [](const auto& m) { return m.name.ends_with("head.weight"); });
    if (head == plan.matrices.end() && !options.embedding_weights.empty()) return;
    if (head == plan.matrices.end()) head = plan.matrices.begin();  // it is tied to the embedding
    if (!built_in_dtype(head->dtype).smaller_than(built_in_dtype("q6_k"))) return;
    if (head->dtype != weft::detail::lower_case(options.weights) && !options.tensor_weights.empty()) return;
    options.head_weights = built_in_dtype("q6_k").fits(head->columns) ? "q6_k" : "q8_0";
    tell("weft: ", head->name, ": written in ", options.head_weights, ", as the head; --head-weights sets that");
}

/// Gives the options their blocks and KV scales. All that can be refused is refused before the long part.
inline void calibrate(const arguments& given, const std::filesystem::path& path, weft::convert_options& options) {
    const std::string text = read_prompt(given.calibration_text);
    // That format holds no tokenizer, so --tokenizer serves only to read the text.
    if (weft::detail::output_format_name(given.output, options) == "rwkv.cpp") options.tokenizer.clear();
    widen_head(plan_conversion(path, given.output, options), options);
    weft::convert_report plan = plan_conversion(path, given.output, options);
    const bool only_kv = plan.format == "turbomind";  // its one scale for each output is no block that GPTQ writes
    if (only_kv && given.no_kv_scales)
        fail<weft::value_error>("--calibrate gives turbomind only KV scales, which --no-kv-scales leaves out");
    if (only_kv) plan.matrices.clear();
    if (options.dry_run) return;
    if (const std::filesystem::path output = given.output; !std::filesystem::is_directory(output))
        weft::detail::try_outputs({output.has_filename() ? output : output.parent_path()});

    arguments as_stored = given;
    as_stored.model = path.string();
    as_stored.weights.clear();
    const weft::any_model model = open_model(as_stored);
    const std::vector<weft::token> tokens = model.tokenizer().encode(text);
    if (tokens.size() < 64)
        fail<weft::file_error>(source_name(given.calibration_text), ": has ", tokens.size(),
                               " tokens, but calibration needs at least 64");
    const auto result = [&] {
        progress_bar bar("calibrating");
        bar.show(0, 1);
        return std::make_shared<weft::calibrated_weights>(
            weft::calibrate_weights(model, tokens, plan.matrices,
                                    {.tokens = given.calibration_tokens,
                                     .threads = given.threads,
                                     .progress = [&](std::size_t done, std::size_t total) { bar.show(done, total); }}));
    }();
    if (only_kv)
        tell("weft: calibrated the KV scales on ", result->tokens,
             " tokens; turbomind's weights are rounded to nearest");
    else
        tell("weft: calibrated ", result->blocks.size(), " matrices on ", result->tokens, " tokens",
             result->blocks.empty() ? "; --weights names a quantised dtype to calibrate for" : "");
    if (!given.no_kv_scales) options.kv = result->kv;
    options.blocks = [result](const weft::converted_matrix& matrix) { return std::move(result->blocks[matrix.name]); };
}

}  // namespace cli
