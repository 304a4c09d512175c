// weft bench, which measures as llama-bench does.
#pragma once

#include "model.hpp"
#include "output.hpp"

#include <algorithm>
#include <random>
#include <vector>

namespace cli {

/// Sequences of random tokens that all stand at the same depth before each measurement.
class bench_sequences {
public:
    bench_sequences(const weft::any_model& model, weft::cpu_executor& cpu, const arguments& given)
        : model_(model), cpu_(cpu), logits_(given.batch, model.vocab_size()) {
        const std::size_t longest = std::max({given.prompt_tokens, given.decode_tokens, std::size_t{1}});
        weft::state_options options = state_options(model, given);
        if (options.context == 0) options.context = given.depth + longest;
        weft::any_state first = model.make_state(options);
        std::mt19937 random(1);
        tokens_.resize(std::max(given.depth, longest * given.batch));
        for (weft::token& id : tokens_) id = static_cast<weft::token>(random() % model.vocab_size());
        model.forward(cpu, std::span(tokens_).first(given.depth), first);
        states_.assign(given.batch, first);
        for (const weft::any_state& state : states_) marks_.push_back(state.mark());
    }

    /// Tokens a second, over all sequences, for `steps` calls that each feed `count` tokens and get the last's logits.
    double measure(std::size_t steps, std::size_t count) {
        for (std::size_t i = 0; i < states_.size(); ++i) states_[i].rewind(marks_[i]);
        std::vector<weft::sequence<weft::any_state>> batch;
        std::size_t fed = 0;
        const stopwatch clock;
        for (std::size_t step = 0; step < steps; ++step) {
            batch.clear();
            for (std::size_t i = 0; i < states_.size(); ++i, fed += count)
                batch.push_back({std::span(tokens_).subspan(fed, count), &states_[i], weft::slice(logits_, i, i + 1)});
            model_.forward(cpu_, batch);
        }
        return static_cast<double>(fed) / clock.seconds();
    }

private:
    const weft::any_model& model_;
    weft::cpu_executor& cpu_;
    weft::tensor<weft::f32, weft::dyn, weft::dyn> logits_;
    std::vector<weft::token> tokens_;
    std::vector<weft::any_state> states_;
    std::vector<weft::any_state::mark_type> marks_;
};

inline double median(std::vector<double> samples) {
    std::sort(samples.begin(), samples.end());
    return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

inline exit_code bench(const arguments& given) {
    arguments steady = given;
    steady.preload = !given.expert_mebibytes;  // so that no round pays for an expert's first use
    const weft::any_model model = open_model(steady);
    const auto cpu = make_executor(given);
    bench_sequences sequences(model, *cpu, given);
    json report{{"model", model.info().path},
                {"device", device_of(model)},
                {"instruction_set", weft::instruction_set},
                {"threads", cpu->threads()},
                {"ranks", model.info().place.size},
                {"prompt_tokens", given.prompt_tokens},
                {"decode_tokens", given.decode_tokens},
                {"depth", given.depth},
                {"batch", given.batch},
                {"weight_bytes_per_token", model.info().weight_bytes_per_token},
                {"multiply_adds_per_token", model.info().multiply_adds_per_token}};

    const auto test = [&](const std::string& name, std::size_t steps, std::size_t count) {
        report[name + "_tps"] = nullptr;
        if (steps * count == 0) return;
        sequences.measure(1, count);  // the warm-up
        std::vector<double> samples(given.repetitions);
        for (double& sample : samples) sample = sequences.measure(steps, count);
        report[name + "_tps"] = median(samples);
        report[name + "_samples"] = samples;
        const auto [least, most] = std::minmax_element(samples.begin(), samples.end());
        if (!given.json)
            print(name, ' ', steps * count, ": ", decimal(median(samples)), " tokens/s (", decimal(*least), " to ",
                  decimal(*most), ")\n");
    };
    test("prompt", 1, given.prompt_tokens);
    test("decode", given.decode_tokens, 1);
    if (given.json) print_json(report);
    return success;
}

}  // namespace cli
