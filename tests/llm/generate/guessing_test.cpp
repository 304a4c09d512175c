// Guesses change no bit, and are made only while they pay. The pacer is told its times, so nothing here is timed.
#include "llm/generate/writers.hpp"

#include <weft/llm/generate/guessing/draft_model.hpp>
#include <weft/llm/generate/guessing/pacer.hpp>
#include <weft/llm/generate/session.hpp>

#include <doctest/doctest.h>

#include <random>

using namespace weft;
using test::every_kind_of_state;
using test::ids;

namespace {

/// The speed, over plain decoding's, with a draft whose guesses are right with `chance`. Costs are in plain passes.
double simulated_speed(double chance, double draft_cost, double row_cost) {
    std::mt19937 random(1);
    detail::pacer pace;
    double time = 0;
    std::size_t tokens = 0;
    while (tokens < 3000) {
        detail::guess_list guesses;
        for (double all_right = 1; pace.may_guess() && pace.knows_time() && guesses.size < guesses.ids.size() &&
                                   pace.is_worth_drafting(all_right, 1 + guesses.size);) {
            guesses.add(0, detail::repeat_kinds + 4);  // however poor it is, it is sure of itself
            all_right *= pace.chance(guesses.kinds[0]);
        }
        const double drafting = draft_cost * static_cast<double>(guesses.size);
        if (guesses.size > 0) pace.note_drafting(guesses.size, drafting);
        guesses.size = pace.best_count(guesses, 1, 0);
        std::size_t right = 0;
        while (right < guesses.size && static_cast<double>(random() % 1000) < 1000 * chance) ++right;
        const double pass = 1 + row_cost * static_cast<double>(guesses.size);
        pace.note_pass(1 + guesses.size, 1, pass);
        pace.note_outcome(guesses, right);
        time += drafting + pass;
        tokens += 1 + right;
    }
    return static_cast<double>(tokens) / time;
}

}  // namespace

TEST_CASE("guessing loses at most 3% at any odds and costs, and gains nearly all that the best fixed length would") {
    for (const double chance : {0.0, 0.3, 0.6, 0.82, 0.99}) {
        for (const double draft_cost : {0.05, 0.3, 1.0}) {
            for (const double row_cost : {0.02, 0.2, 0.9}) {
                CAPTURE(chance);
                CAPTURE(draft_cost);
                CAPTURE(row_cost);
                double best = 1;
                for (int count = 1; count < 8; ++count)
                    best = std::max(
                        best, (1 - std::pow(chance, count + 1)) / (1 - chance) / (1 + count * (draft_cost + row_cost)));
                CHECK(simulated_speed(chance, draft_cost, row_cost) > std::max(0.97, 0.85 * best));
            }
        }
    }
}

TEST_CASE("any draft leaves a reply its bits, at any temperature and with any kind of state") {
    const std::vector<any_model> models = every_kind_of_state();
    for (const any_model& model : models) {
        for (const float temperature : {0.0F, 1.5F}) {
            generation_options options{.sampling = {.temperature = temperature, .seed = 3}, .max_tokens = 40};
            options.logprobs = true;
            for (token id = 128; id < 258; ++id) options.logit_bias[id] = -1000;
            options.logit_bias[1] = options.logit_bias[7] = -1000;
            const auto two_turns = [&](const std::optional<any_model>& draft) {
                options.speculate = draft.has_value();
                session chat(model, {.chat = test::chatml, .generation = options, .draft = draft});
                const generation_result first = chat.reply(std::string(70, 'x')).finish();
                return std::pair(first, chat.reply("More").finish());
            };
            const auto plain = two_turns(std::nullopt);
            for (const any_model& draft : models) {
                const auto guessed = two_turns(draft);
                CHECK(guessed.first.logprobs == plain.first.logprobs);
                CHECK(guessed.second.logprobs == plain.second.logprobs);
                if (&draft == &model) CHECK(guessed.first.guessed_tokens > 0);
            }
        }
    }
}

TEST_CASE("a draft model takes back what it supposed, and then has the logits of the real text") {
    cpu_executor cpu({.threads = 1});
    for (const any_model& model : every_kind_of_state()) {
        detail::draft_model draft(model, model, 400);
        ids text = test::varied_tokens(150);
        for (token round = 0; round < 6; ++round) {
            while (!draft.follow(cpu, round < 5 ? "one" : "another", text)) continue;
            const std::vector<float> all = test::logits_of(model, text);
            CHECK(std::ranges::equal(draft.logits(), std::span(all).last(model.vocab_size())));
            draft.suppose(cpu, 1);
            draft.suppose(cpu, 2);
            text.insert(text.end(), {round % 2, 9});
            if (round == 3) text.resize(20);
        }
    }
}

TEST_CASE("a draft with another tokenizer is refused") {
    const any_model other(test::slotted_model({{.causal = true}}, false),
                          tokenizer(test::byte_vocabulary({"<a>", "<b>", "<c>", "<d>", "<e>", "<f>", "<g>"})));
    test::check_refusal<value_error>([&] { return scheduler(test::byte_llama(), {.draft = other}); },
                                     {"tokenizer", "7 of 258"});
}
