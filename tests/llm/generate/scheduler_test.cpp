// Many requests on one scheduler: each gets the bits that it would get alone, whatever the others do.
#include "llm/generate/writers.hpp"

#include <weft/llm/generate/generator.hpp>
#include <weft/llm/generate/scheduler.hpp>

#include <doctest/doctest.h>

#include <atomic>
#include <chrono>
#include <list>
#include <random>
#include <thread>

using namespace weft;
using test::byte_llama;
using test::check_refusal;
using test::every_kind_of_state;
using test::every_kind_with_adapters;
using test::ids;
using test::letters;
using test::varied_tokens;

namespace {

std::shared_ptr<cpu_executor> one_thread() { return std::make_shared<cpu_executor>(cpu_options{.threads = 1}); }

ids joined(ids first, const ids& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

/// Its log-probabilities show any bit of the logits that changes.
request asking(ids tokens, std::size_t count = 8) {
    request wanted{.tokens = std::move(tokens), .options = letters(count)};
    wanted.options.top_logprobs = 2;
    return wanted;
}

/// With no batch, no cached prefix and no guess.
generation_result alone(const any_model& model, request wanted) {
    wanted.options.speculate = false;
    return scheduler(model, {.executor = one_thread(), .cached_texts = 0}).submit(wanted).finish();
}

/// A cancelled reply is the start of the whole one.
void check_same_bits(const generation_result& got, generation_result whole) {
    if (got.reason == stop_reason::cancelled) {
        REQUIRE(got.logprobs.size() <= whole.logprobs.size());
        whole.logprobs.resize(got.logprobs.size());
        whole.text.resize(got.text.size());
    } else {
        CHECK(got.reason == whole.reason);
    }
    CHECK(got.text == whole.text);
    CHECK(got.logprobs == whole.logprobs);
}

/// Prompts that share openings of several lengths. Some are greedy, and so repeat themselves and are guessed at.
std::vector<request> random_requests(std::mt19937& random, std::size_t count, const std::vector<adapter>& adapters) {
    std::vector<request> all;
    while (all.size() < count) {
        const ids opening = varied_tokens(random() % 4 * 45, random() % 4 / 3);
        request wanted = asking(joined(opening, varied_tokens(1 + random() % 40, random() % 9)), 1 + random() % 120);
        if (all.size() / 5 == 3) wanted = asking(varied_tokens(1 + random() % 9), 300);  // together they outgrow memory
        wanted.options.sampling.seed = random();
        wanted.options.sampling.temperature = random() % 2 == 0 ? 0.0F : 2.0F;
        wanted.cache_scope = random() % 5 == 0 ? "other" : "";
        wanted.options.adapter = adapters[all.size() / 5 % adapters.size()];  // in fives, so that some share prefixes
        all.push_back(std::move(wanted));
    }
    return all;
}

/// Room for about three of the longest of those.
scheduler_options cramped(const any_model& model) {
    return {.executor = one_thread(),
            .batch_size = 5,
            .prompt_slice = 24,
            .memory = 3 * model.make_state().bytes_at(200),
            .cached_texts = 4};
}

}  // namespace

TEST_CASE("random arrivals, cancellations, evictions and adapters leave each reply the bits that it has alone") {
    for (const test::adapted_model& kind : every_kind_with_adapters()) {
        const any_model& model = kind.model;
        std::mt19937 random(1);
        const std::vector<request> requests = random_requests(random, 40, kind.adapters);
        const scheduler_options options = cramped(model);
        const scheduler many(model, options);
        std::vector<generation> replies;
        while (many.step() || replies.size() < requests.size()) {
            const std::size_t arrivals = random() % 30 == 0 ? 1 + random() % 6 : 0;
            for (std::size_t i = 0; i < arrivals && replies.size() < requests.size(); ++i)
                replies.push_back(many.submit(requests[replies.size()]));
            if (!replies.empty() && random() % 40 == 0) many.cancel(replies[random() % replies.size()].id());
            const scheduler_counts now = many.counts();
            REQUIRE(now.bytes <= options.memory);
            REQUIRE(now.running <= options.batch_size);
        }
        std::size_t cancelled = 0;
        std::size_t reused = 0;
        for (std::size_t i = 0; i < requests.size(); ++i) {
            CAPTURE(i);
            replies[i].poll();
            check_same_bits(replies[i].result(), alone(model, requests[i]));
            cancelled += replies[i].result().reason == stop_reason::cancelled ? 1U : 0U;
            reused += replies[i].result().reused_tokens;
        }
        CHECK(cancelled > 0);
        CHECK(reused > 0);
        CHECK(many.counts().suspensions > 0);
    }
}

TEST_CASE("requests join, stream and cancel from many threads, each with the bits that it has alone") {
    for (const test::adapted_model& kind : every_kind_with_adapters()) {
        const any_model& model = kind.model;
        std::mt19937 random(2);
        const std::vector<request> requests = random_requests(random, 24, kind.adapters);
        const scheduler many(model, cramped(model));
        std::vector<generation_result> results(requests.size());
        const auto serve = [&](std::size_t first) {
            for (std::size_t i = first; i < requests.size(); i += 6) {
                generation reply = many.submit(requests[i]);
                if (i % 7 == 1) many.cancel(reply.id() - 1);  // most likely another thread's
                while (reply.next() && (i % 5 != 2 || reply.result().generated_tokens < 3)) continue;
                if (i % 4 == 0) static_cast<void>(many.counts());
                if (i % 5 == 2) many.cancel(reply.id());
                results[i] = reply.finish();
            }
        };
        {
            std::vector<std::jthread> threads;
            for (std::size_t first = 0; first < 6; ++first) threads.emplace_back(serve, first);
        }
        for (std::size_t i = 0; i < requests.size(); ++i) check_same_bits(results[i], alone(model, requests[i]));
        CHECK_FALSE(many.step());
    }
}

TEST_CASE("a generation outlives any call that another thread makes of its callback") {
    const scheduler many(byte_llama(), {.executor = one_thread()});
    std::atomic<bool> entered = false;
    std::atomic<bool> left = false;
    request slow = asking(varied_tokens(5));
    slow.options.edit_logits = [&](std::span<float>, std::span<const token>) {
        entered = true;
        std::this_thread::sleep_for(std::chrono::milliseconds(20));  // only to give a wrong destructor its chance
        left = true;
    };
    std::optional<generation> reply = many.submit(slow);
    const std::jthread other([&] { many.step(); });
    while (!entered) std::this_thread::yield();
    reply.reset();
    CHECK(left);
}

TEST_CASE("a request that the system has no memory for waits, and a pass that fails with guesses runs without them") {
    struct fussy_model : test::slotted_model {
        std::size_t* refusals;
        void forward(cpu_executor& cpu, std::span<const sequence<model_state>> batch) const {
            for (const auto& one : batch) {
                if (one.logits.extent(0) > 1) throw value_error("no guesses");
                if (one.tokens.size() == 7 && *refusals > 0 && (*refusals)-- > 0) throw memory_error("no room");
            }
            test::slotted_model::forward(cpu, batch);
        }
    };
    std::size_t refusals = 0;
    const any_model model(fussy_model{test::slotted_model({{.causal = true}}, false), &refusals},
                          tokenizer(test::byte_vocabulary()));
    const scheduler many(model);
    request repeating = asking(ids(20, 'a'), 20);
    repeating.options.logit_bias = {{'a', 1e4F}};
    generation first = many.submit(repeating);
    generation second = many.submit(asking(varied_tokens(7)));
    refusals = 2;  // in the batch, and alone
    second.finish();
    check_same_bits(second.result(), alone(model, asking(varied_tokens(7))));
    check_same_bits(first.finish(), alone(model, repeating));
    CHECK(many.counts().suspensions == 1);
    refusals = 99;
    check_refusal<memory_error>([&] { return many.submit(asking(varied_tokens(7, 1))).finish(); }, {"no room"});
    CHECK(many.counts().cached_states == 0);
}

TEST_CASE("users who arrive together compute their common prefix once, and later ones not at all") {
    const ids system = varied_tokens(300);
    for (const any_model& model : every_kind_of_state()) {
        const scheduler many(model);
        const auto question = [&](std::size_t user) { return asking(joined(system, varied_tokens(50, 1 + user)), 1); };
        std::vector<generation> replies;
        for (std::size_t user = 0; user < 4; ++user) replies.push_back(many.submit(question(user)));
        for (std::size_t user = 0; user < 4; ++user)
            check_same_bits(replies[user].finish(), alone(model, question(user)));
        CHECK(many.counts().fed_tokens == 300 + 4 * 50);
        CHECK(many.submit(question(4)).finish().reused_tokens == 300);

        request stranger = question(0);
        stranger.cache_scope = "another tenant";
        CHECK(many.submit(stranger).finish().reused_tokens == 0);
    }
}

TEST_CASE("a prefix is shared by the requests that have the same adapter, and by no others") {
    for (const test::adapted_model& kind : every_kind_with_adapters()) {
        const scheduler many(kind.model, {.state = {.adapter = kind.adapters[1]}});
        request wanted = asking(varied_tokens(100), 2);
        const generation_result usual = many.submit(wanted).finish();
        for (const adapter& chosen : kind.adapters) {
            wanted.options.adapter = chosen;
            const generation_result first = many.submit(wanted).finish();
            CHECK((first.reused_tokens > 0) == (chosen == kind.adapters[1]));
            CHECK((first.logprobs == usual.logprobs) == (chosen == kind.adapters[1]));
            wanted.options.adapter = chosen.scaled(1);
            CHECK(many.submit(wanted).finish().reused_tokens > 0);
        }
    }
}

TEST_CASE("cached texts share the pages of their prefix, and the least recently used goes first") {
    const any_model model = byte_llama();
    const std::size_t page = model.make_state().bytes_at(1);
    const scheduler many(model, {.cached_texts = 3});
    const auto reused = [&](std::size_t user) {
        return many.submit(asking(joined(varied_tokens(256), varied_tokens(20, user)), 1)).finish().reused_tokens;
    };
    for (const std::size_t user : {1U, 2U, 3U}) reused(user);
    CHECK(many.counts().cached_states == 3);
    CHECK(many.counts().bytes == (4 + 3) * page);
    CHECK(reused(2) == 275);
    CHECK(reused(3) == 275);
    CHECK(reused(4) == 256);
    CHECK(reused(3) == 275);
    CHECK(reused(1) == 256);
}

TEST_CASE("a long prompt stalls neither a reply that is under way nor a short prompt behind it") {
    const scheduler many(byte_llama(), {.prompt_slice = 32});
    generation early = many.submit(asking(varied_tokens(5), 100));
    early.next();
    generation long_one = many.submit(asking(varied_tokens(400, 1)));
    generation short_one = many.submit(asking(varied_tokens(20, 2)));
    for (std::size_t step = 0; step < 10; ++step) {
        const std::size_t before = many.counts().fed_tokens;
        many.step();
        CHECK(many.counts().fed_tokens - before <= 32 + 2);
        CHECK(early.poll().tokens.size() == 1);
        CHECK(short_one.poll().tokens.size() == (step < 8 ? 1 : 0));
        CHECK(long_one.poll().tokens.empty());
    }
    CHECK(long_one.finish().generated_tokens == 8);
}

TEST_CASE("when memory is short the latest request waits, and only one that cannot fit alone fails") {
    const any_model model = byte_llama();
    const scheduler many(model, {.memory = model.make_state().bytes_at(384)});
    check_refusal<memory_error>([&] { return many.submit(asking(varied_tokens(400))); }, {"400 tokens", "`memory`"});

    const std::vector<request> requests{asking(varied_tokens(60), 250), asking(varied_tokens(60, 1), 250)};
    generation first = many.submit(requests[0]);
    generation second = many.submit(requests[1]);
    generation endless = many.submit(asking(varied_tokens(300, 2), 200));
    check_same_bits(second.finish(), alone(model, requests[1]));
    check_same_bits(first.finish(), alone(model, requests[0]));
    CHECK(many.counts().suspensions > 0);
    check_refusal<memory_error>([&] { return endless.finish(); }, {"`memory`"});
    CHECK(endless.result().generated_tokens == 384 - 300 + 1);
}

TEST_CASE("a request that fails, in its callback or in the model, takes no other with it") {
    const any_model model = byte_llama();
    const scheduler many(model);
    request throwing = asking(varied_tokens(9, 1));
    throwing.options.edit_logits = [](std::span<float>, std::span<const token>) { throw file_error("mine"); };
    request stepping = asking(varied_tokens(9, 2));
    stepping.options.progress = [&](std::size_t, std::size_t) { many.step(); };
    generation thrower = many.submit(throwing);
    generation stepper = many.submit(stepping);
    generation unknown = many.submit(asking({1, 2, 9999}));
    check_same_bits(many.submit(asking(varied_tokens(9))).finish(), alone(model, asking(varied_tokens(9))));
    check_refusal<file_error>([&] { return thrower.finish(); }, {"mine"});
    check_refusal<value_error>([&] { return stepper.finish(); }, {"callback"});
    check_refusal<value_error>([&] { return unknown.poll(); }, {"9999"});
    CHECK(unknown.finish().reason == stop_reason::cancelled);
}

TEST_CASE("a model that is not causal is fed each prompt whole, though it shows that only in its first pass") {
    const any_model model = test::with_bytes(test::slotted_model({{.causal = false}, {.causal = false}}));
    const scheduler many(model, {.prompt_slice = 8});
    std::list<std::pair<ids, generation>> replies;
    for (const std::size_t size : {300U, 280U, 1U})
        replies.emplace_back(varied_tokens(size), many.submit(asking(varied_tokens(size), 12)));
    for (auto& [prompt, reply] : replies) {
        cpu_executor cpu({.threads = 1});
        any_state state = model.make_state();
        tensor<f32, dyn> logits(model.vocab_size());
        model.forward(cpu, prompt, state, logits);
        for (const token_logprobs& got : reply.finish().logprobs) {
            CHECK(got == score_token({logits.data(), model.tokenizer().size()}, got.id, 2));
            model.forward(cpu, std::array{got.id}, state, logits);
        }
        CHECK(reply.result().reused_tokens == 0);
    }
}

TEST_CASE("log-probabilities are the model's own, as float64 gives them, and come with each token") {
    const any_model model = byte_llama();
    request wanted = asking({3, 1, 4, 1, 5}, 4);
    wanted.options.top_logprobs = 5;
    wanted.options.logit_bias = {{'q', 100.0F}};
    generation reply = scheduler(model).submit(wanted);
    const std::vector<float> all = test::logits_of(model, {3, 1, 4, 1, 5, 'q', 'q', 'q'});
    for (std::size_t row = 4; const auto update = reply.next(); ++row) {
        std::vector<double> logits(&all[row * 320], &all[row * 320] + 258);
        double sum = 0;
        for (const double logit : logits) sum += std::exp(logit);
        REQUIRE(update->logprobs.size() == 1);
        const token_logprobs& got = update->logprobs[0];
        CHECK((update->text == "q" && update->tokens[0] == 'q' && got.id == 'q'));
        CHECK(std::abs(got.logprob - (logits['q'] - std::log(sum))) < 1e-5);
        REQUIRE(got.best.size() == 5);
        for (const scored_token& one : got.best) {
            const auto highest = std::ranges::max_element(logits);
            CHECK(one.id == highest - logits.begin());
            CHECK(std::abs(one.logprob - (std::exchange(*highest, -1e9) - std::log(sum))) < 1e-5);
        }
    }
    CHECK(reply.result().tokens == ids(4, 'q'));
    CHECK(generator(model).generate("a", letters(3)).finish().logprobs.empty());
}

TEST_CASE("a scheduler refuses a bad request or option by name") {
    const any_model model = byte_llama();
    const scheduler many(model);
    check_refusal<value_error>([&] { return many.submit({.text = "a", .tokens = {1}}); }, {"only one of"});
    check_refusal<value_error>([&] { return many.submit({.text = "a", .options = {.top_logprobs = 257}}); },
                               {"top_logprobs is 257"});
    check_refusal<context_error>([&] { return many.submit({.tokens = ids(513)}); }, {"513 tokens"});
    check_refusal<value_error>([&] { return scheduler(model, {.prompt_slice = 0}); }, {"prompt_slice"});
    CHECK_FALSE(many.cancel(12345));
}
