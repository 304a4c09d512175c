// weft embed and weft rerank: a vector or a score for each line of a text.
#pragma once

#include "generate/stored_lines.hpp"
#include "input.hpp"
#include "model.hpp"
#include "output.hpp"

#include <weft/io/npy.hpp>
#include <weft/llm/embed/embedder.hpp>
#include <weft/llm/embed/reranker.hpp>

#include <algorithm>
#include <charconv>
#include <span>
#include <string>
#include <vector>

namespace cli {

/// What all the blocks of lines came to.
struct lines_done {
    std::size_t tokens = 0;
    std::vector<std::size_t> cut_lines;  // counted from 1
};

/// Calls run(first, texts, options) for each block of lines, which gives that block's embed_result or rerank_result.
/// Then says on stderr which lines did not count whole.
template <class Run>
lines_done run_in_blocks(const arguments& given, const stored_lines& lines, std::size_t context, const Run& run) {
    progress_bar bar("reading");
    std::size_t first = 0;
    weft::embed_options options{.prompt_name = given.prompt_name};
    if (given.text_prompt) options.prompt = text_of_argument(*given.text_prompt, "--prompt");
    options.progress = [&](std::size_t done, std::size_t /*of_block*/) { bar.show(first + done, lines.size()); };
    lines_done done;
    while (first < lines.size()) {
        const std::vector<std::string> texts = lines.block(first);
        const auto result = run(first, texts, options);
        done.tokens += result.tokens;
        for (const std::size_t index : result.cut) done.cut_lines.push_back(first + index + 1);
        first += texts.size();
    }
    bar.wipe();
    if (!done.cut_lines.empty())
        tell("weft: cut ", done.cut_lines.size(), " of ", lines.size(), " lines to ", context,
             " tokens, starting with line ", done.cut_lines.front());
    if (lines.blank() > 0)
        tell("weft: took ", lines.blank(), " of ", lines.size(), " lines for empty texts, since they are blank");
    return done;
}

inline exit_code embed(const arguments& given) {
    refuse_adapters(given);
    weft::detail::input_set inputs;
    inputs.add_model(given.model);
    inputs.add_model(given.tokenizer);
    add_text_input(inputs, given.text_file);
    inputs.refuse_as_output(given.output);
    weft::detail::try_outputs({given.output});
    const stored_lines lines(given, given.text_file);
    const weft::any_model model = open_any_model(given);
    inputs.add_model(model.info().path);
    inputs.refuse_as_output(given.output);
    if (!model.reads_texts() || (model.info().embedding.reranks && given.pooling.empty())) refuse_model(given, model);

    weft::embedder_options options{
        .normalize = given.normalize, .width = given.width, .context = given.context, .executor = make_executor(given)};
    for (const std::string& name : given.pooling)
        options.pooling.push_back(
            weft::detail::enumerator_named<weft::pooling_mode>(weft::detail::pooling_names, name, "--pooling"));
    const weft::embedder embedder(model, options);
    weft::npy_writer out(given.output, "f32", {lines.size(), embedder.width()});
    const auto write_block = [&](std::size_t /*first*/, const auto& texts, const weft::embed_options& asked) {
        weft::embed_result result = embedder.embed(texts, asked);
        out.write(std::as_bytes(std::span(result.vectors.data(), result.vectors.size())));
        return result;
    };
    const lines_done done = run_in_blocks(given, lines, embedder.context(), write_block);
    out.finish();
    if (given.json)
        print_json({{"output", given.output},
                    {"lines", lines.size()},
                    {"width", embedder.width()},
                    {"tokens", done.tokens},
                    {"context", embedder.context()},
                    {"cut_lines", done.cut_lines}});
    return success;
}

/// The double with the fewest digits that is this float again, so that JSON shows 0.1 and not 0.10000000149011612.
inline double shortest(float number) {
    const std::string digits = message(number);
    double wide = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), wide);
    return wide;
}

inline void print_ranking(const arguments& given, const stored_lines& lines, const weft::rerank_result& all,
                          const std::vector<std::size_t>& cut_lines) {
    const std::size_t labels = all.scores.extent(1);
    std::vector<std::size_t> order = all.best_first(given.label);
    order.resize(std::min(order.size(), given.top));
    for (const std::size_t index : order) {
        const std::span<const float> scores(all.scores.data() + index * labels, labels);
        const float score = scores[given.label.value_or(0)];
        if (!given.json) {
            print(score, '\t', index + 1, '\t', lines.at(index), '\n');
            continue;
        }
        json found{{"line", index + 1},
                   {"score", shortest(score)},
                   {"cut", std::ranges::binary_search(cut_lines, index + 1)},
                   {"text", lines.at(index)}};
        for (const float each : scores)
            if (labels > 1) found["scores"].push_back(shortest(each));
        print_json(found);
    }
}

inline exit_code rerank(const arguments& given) {
    refuse_adapters(given);
    const std::string query = text_of_argument(given.query, "QUERY");
    const stored_lines lines(given, given.text_file);
    const weft::any_model model = open_any_model(given);
    if (!model.reads_texts() || model.info().encoder->labels == 0) refuse_model(given, model);

    weft::reranker_options options{.context = given.context, .executor = make_executor(given)};
    if (!given.score.empty())
        options.activation = weft::detail::enumerator_named<weft::score_activation>(
            weft::detail::score_activation_names, given.score, "--score");
    const weft::reranker reranker(model, options);
    static_cast<void>(reranker.rerank(query, {}).best_first(given.label));  // refuses a wrong label before the work
    weft::rerank_result all{weft::tensor<weft::f32, weft::dyn, weft::dyn>(lines.size(), reranker.labels())};
    const auto score_block = [&](std::size_t first, const auto& texts, const weft::embed_options& asked) {
        weft::rerank_result result = reranker.rerank(query, texts, asked);
        std::copy_n(result.scores.data(), result.scores.size(), all.scores.data() + first * reranker.labels());
        return result;
    };
    const lines_done done = run_in_blocks(given, lines, reranker.context(), score_block);
    print_ranking(given, lines, all, done.cut_lines);
    return success;
}

}  // namespace cli
