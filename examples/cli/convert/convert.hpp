// weft convert: a model in another format or dtype.
#pragma once

#include "../arguments.hpp"
#include "../hub.hpp"
#include "../model.hpp"
#include "../output.hpp"
#include "calibrate.hpp"

#include <weft/llm/convert.hpp>

#include <map>

namespace cli {

inline weft::convert_options convert_options(const arguments& given) {
    weft::convert_options options{.format = given.format,
                                  .weights = given.weights,
                                  .embedding_weights = given.embedding_weights,
                                  .head_weights = given.head_weights,
                                  .tokenizer = given.tokenizer,
                                  .dry_run = given.dry_run,
                                  .threads = given.threads,
                                  .notify = [](std::string_view note) { tell("weft: ", note); },
                                  .ranks = given.output_ranks,
                                  .force = given.force,
                                  .adapters = named_adapters(given)};
    for (const std::string& rule : given.tensor_weights) {
        const std::size_t equals = rule.rfind('=');
        if (equals == rule.npos) fail<weft::value_error>("--tensor-weights is ", rule, ", but must be NAME=DTYPE");
        options.tensor_weights.emplace_back(rule.substr(0, equals), rule.substr(equals + 1));
    }
    return options;
}

inline void print_conversion(const weft::convert_report& report, const arguments& given) {
    std::map<std::string, std::size_t> counts;
    for (const weft::converted_matrix& matrix : report.matrices) ++counts[std::string(matrix.dtype)];
    if (given.json)
        return print_json({{"output", given.output},
                           {"format", report.format},
                           {"tensor_count", report.tensor_count},
                           {"tensor_bytes", report.tensor_bytes},
                           {"matrices_by_dtype", counts}});
    std::string dtypes;
    for (const auto& [dtype, count] : counts) dtypes += message(dtypes.empty() ? "" : ", ", count, ' ', dtype);
    print(given.dry_run ? "would write " : "wrote ", given.output, ": ", report.format, ", ",
          decimal(static_cast<double>(report.tensor_bytes) / 1e6), " MB in ", report.tensor_count,
          " tensors; matrices: ", dtypes, '\n');
}

inline exit_code convert(const arguments& given) {
    weft::convert_options options = convert_options(given);
    if (!given.adapters.empty() && !given.calibration_text.empty())
        fail<weft::unsupported_error>("--calibrate must see the merged weights: convert with --lora first, with no ",
                                      "--weights, and then calibrate the result");
    const fs::path model = resolve_model(given.model, needs::whole_model);
    weft::detail::input_set inputs;  // so that the conversion also answers for what the calibration has read
    add_text_input(inputs, given.calibration_text);
    if (!given.calibration_text.empty()) calibrate(given, model, options);
    const weft::convert_report report = [&] {
        progress_bar bar("converting");
        options.progress = [&](std::size_t done, std::size_t total) { bar.show(done, total); };
        return weft::convert(model, given.output, options);
    }();
    print_conversion(report, given);
    return success;
}

}  // namespace cli
