// weft compare: how far a model's logits are from another model's, or from a file's.
#pragma once

#include "../first_tokens.hpp"
#include "../input.hpp"
#include "../output.hpp"
#include "compare_page.hpp"
#include "reference_logits.hpp"

#include <weft/quant/error_limits.hpp>

namespace cli {

using token_list = std::vector<weft::token>;

/// A model, run a chunk at a time.
class logit_stream {
public:
    logit_stream(weft::any_model model, const arguments& given, std::shared_ptr<weft::cpu_executor> cpu)
        : model_(std::move(model)), cpu_(std::move(cpu)), state_(model_.make_state(state_options(model_, given))) {}

    [[nodiscard]] std::size_t context() const { return state_.context(); }

    /// Has the hooks see all that runs from now on.
    void observe(weft::observer_hooks hooks) {
        watching_.reset(new auto(cpu_->observe(model_, std::move(hooks))));  // it cannot be moved
    }

    /// Starts again, for a sequence of `tokens`.
    void begin(std::size_t tokens) {
        if (tokens > context())
            fail<weft::context_error>(model_.info().path, ": there are ", tokens,
                                      " tokens, but the context holds at most ", context(), "; --context sets that");
        state_.reset();
    }

    /// The logits of the last `rows` of these tokens, which are good until the next call.
    std::span<const float> feed(std::span<const weft::token> tokens, std::size_t rows) {
        logits_.resize(rows * model_.vocab_size());
        model_.forward(*cpu_, tokens, state_,
                       weft::view<weft::f32, weft::dyn, weft::dyn>(logits_.data(), rows, model_.vocab_size()));
        return logits_;
    }

private:
    weft::any_model model_;
    std::shared_ptr<weft::cpu_executor> cpu_;
    weft::any_state state_;
    std::vector<float> logits_;
    std::unique_ptr<weft::cpu_executor::observation> watching_;
};

/// Adds the rows of a sequence from position `first` on. `details` is null unless a report is wanted.
inline void add_rows(weft::error_meter& meter, comparison_details* details, std::span<const float> actual,
                     std::span<const float> reference, std::size_t vocab, const token_list& tokens, std::size_t first) {
    for (std::size_t row = 0; row < actual.size() / vocab; ++row) {
        std::optional<weft::token> next;
        if (first + row + 1 < tokens.size()) next = tokens[first + row + 1];
        const auto own = actual.subspan(row * vocab, vocab);
        const auto right = reference.subspan(row * vocab, vocab);
        meter.add(own, right, next);
        if (details != nullptr) details->add_row(own, right, tokens, first + row);
    }
    if (details != nullptr) details->end_chunk();
}

/// The first -n tokens of --tokens or of --text, the latter after any start token that the model expects.
inline token_list tokens_to_compare(const arguments& given, const weft::any_model& model) {
    token_list tokens = given.text_file.empty() ? parse_tokens(given.tokens)
                                                : first_tokens(given.text_file, model.tokenizer(), given.max_tokens);
    tokens.resize(std::min(tokens.size(), given.max_tokens));
    return tokens;
}

/// Cuts a text into sequences of at most `size` tokens, each with the start token that the text has.
inline std::vector<token_list> cut_into_windows(const token_list& tokens, const weft::tokenizer& words,
                                                std::size_t size) {
    if (size < 2) fail<weft::value_error>("the context is ", size, ", but --text needs at least 2");
    const token_list start(tokens.begin(), tokens.begin() + (words.adds_bos() ? 1 : 0));
    std::vector<token_list> windows{start};
    for (std::size_t i = start.size(); i < tokens.size(); ++i) {
        if (windows.back().size() == size) windows.push_back(start);
        windows.back().push_back(tokens[i]);
    }
    return windows;
}

inline weft::error_metrics compare_with_file(const arguments& given, const weft::any_model& model,
                                             const token_list& tokens, const weft::stored_tensor& logits,
                                             comparison_details* details) {
    const std::size_t skipped = tokens.size() - logits.shape[0];
    logit_stream stream(model, given, make_executor(given));
    if (details != nullptr) stream.observe(details->model_hooks());
    stream.begin(tokens.size());
    stream.feed(std::span(tokens).first(skipped), 0);
    weft::error_meter meter;
    std::vector<float> reference;
    progress_bar bar("comparing");
    for (std::size_t first = skipped; first < tokens.size(); first += given.compare_chunk) {
        const std::size_t count = std::min(given.compare_chunk, tokens.size() - first);
        reference.resize(count * model.vocab_size());
        read_logits(logits, first - skipped, reference);
        add_rows(meter, details, stream.feed(std::span(tokens).subspan(first, count), count), reference,
                 model.vocab_size(), tokens, first);
        bar.show(first + count, tokens.size());
    }
    return meter.metrics();
}

/// The flags as they apply to REF. It gets none that changes MODEL's logits, whose cost would then read as 0.
inline arguments reference_arguments(arguments given) {
    const arguments defaults;
    given.model = given.against;
    given.adapters.clear();
    given.device = defaults.device;
    given.weights = given.reference_weights;
    given.kv = given.reference_kv;
    given.activations = given.reference_activations.empty() ? defaults.activations : given.reference_activations;
    return given;
}

inline weft::error_metrics compare_with_model(const arguments& given, const weft::any_model& model,
                                              const weft::any_model& other, const token_list& tokens,
                                              comparison_details* details) {
    const arguments for_reference = reference_arguments(given);
    if (other.vocab_size() != model.vocab_size())
        fail<weft::shape_error>(given.against, ": its vocabulary is ", other.vocab_size(), ", but that of ",
                                given.model, " is ", model.vocab_size());
    const auto cpu = make_executor(given);
    logit_stream actual(model, given, cpu);
    logit_stream reference(other, for_reference,
                           for_reference.activations == given.activations ? cpu : make_executor(for_reference));
    if (details != nullptr) {
        actual.observe(details->model_hooks());
        reference.observe(details->reference_hooks());
    }

    constexpr std::size_t usual_window = 2048;  // a model's own limit can mean many gigabytes of cache
    const std::size_t window =
        given.context > 0 ? given.context : std::min({usual_window, actual.context(), reference.context()});
    const std::vector<token_list> windows =
        given.text_file.empty() ? std::vector<token_list>{tokens} : cut_into_windows(tokens, model.tokenizer(), window);

    weft::error_meter meter;
    progress_bar bar("comparing");
    std::size_t done = 0;
    for (const token_list& part : windows) {
        actual.begin(part.size());
        reference.begin(part.size());
        for (std::size_t first = 0; first < part.size(); first += given.compare_chunk) {
            const auto chunk = std::span(part).subspan(first, std::min(given.compare_chunk, part.size() - first));
            const auto right = reference.feed(chunk, chunk.size());
            add_rows(meter, details, actual.feed(chunk, chunk.size()), right, model.vocab_size(), part, first);
            done += chunk.size();
            bar.show(std::min(done, tokens.size()), tokens.size());
        }
    }
    return meter.metrics();
}

inline void print_comparison(const arguments& given, std::size_t tokens, const weft::error_metrics& m,
                             const std::vector<std::string>& failures) {
    json report{{"tokens", tokens},
                {"rows", m.rows},
                {"max_error", m.max_error},
                {"mean_abs_error", m.mean_abs_error},
                {"mean_error", m.mean_error},
                {"mse", m.mse},
                {"kl", m.kl},
                {"top1_agreement", m.top1_agreement}};
    report["perplexity"] = m.perplexity ? json(*m.perplexity) : json();
    report["reference_perplexity"] = m.reference_perplexity ? json(*m.reference_perplexity) : json();
    report["passed"] = failures.empty();
    if (given.json) {
        report["failures"] = failures;
        return print_json(report);
    }
    for (const auto& field : report.items()) {
        const json& value = field.value();
        if (value.is_null()) continue;
        print_field(field.key(), value.is_number_float() ? json(message(value.get<float>())) : value);
    }
}

inline exit_code compare(const arguments& given) {
    static_cast<void>(weft::exceeded_limits({}, given.limits));  // refuses a bad limit before the long part
    weft::detail::input_set inputs;
    for (const std::string& path : {given.model, given.against, given.tokenizer}) inputs.add_model(path);
    for (const weft::merged_adapter& one : named_adapters(given)) inputs.add_model(one.path);
    add_text_input(inputs, given.tokens == "-" ? "-" : given.text_file);
    inputs.refuse_as_output(given.report);
    weft::detail::try_outputs({given.report});
    const weft::any_model model = open_model(given);
    const token_list tokens = tokens_to_compare(given, model);
    for (const weft::token id : tokens)
        if (id < 0 || static_cast<std::size_t>(id) >= model.vocab_size())
            fail<weft::value_error>("token ", id, " is outside the vocabulary of ", model.vocab_size());
    const auto logits = open_logits(given.against, tokens.size(), model.vocab_size());
    const auto other = logits ? std::nullopt : std::optional(open_model(reference_arguments(given)));
    inputs.add_model(model.info().path);  // a name on the hub has become a folder
    if (other) inputs.add_model(other->info().path);
    inputs.refuse_as_output(given.report);
    const auto details = given.report.empty() ? nullptr : std::make_unique<comparison_details>();
    weft::error_metrics metrics;
    if (logits) {
        metrics = compare_with_file(given, model, tokens, *logits, details.get());
        weft::detail::check_unchanged(logits->path(), logits->source.file->mapping.stamp());
    }
    if (other) metrics = compare_with_model(given, model, *other, tokens, details.get());

    const std::vector<std::string> failures = weft::exceeded_limits(metrics, given.limits);
    for (const std::string& failure : failures) tell("weft: ", failure);
    if (details) {
        const comparison_page page(given, model, *details, metrics, failures);
        weft::detail::output_file file(given.report);
        file.write(std::as_bytes(std::span(page.source())));
        file.commit();
    }
    try {
        print_comparison(given, tokens.size(), metrics, failures);
    } catch (const closed_pipe&) {  // the verdict stands, whether or not it is read
    }
    return failures.empty() ? success : failed_comparison;
}

}  // namespace cli
