// LoRA adapters on a loaded model. tests/reference/test_adapters.py holds them to PEFT.
#include "llm/generate/writers.hpp"
#include "support/thread_ranks.hpp"

#include <weft/llm/convert.hpp>
#include <weft/llm/generate/scheduler.hpp>
#include <weft/llm/generate/session.hpp>
#include <weft/llm/runtime/ranks/lead.hpp>
#include <weft/llm/runtime/states/state_file.hpp>

#include <doctest/doctest.h>

using namespace weft;
using test::check_refusal;
using test::ids;
using test::small_adapter;
using test::small_model;
using test::temp_dir;
using test::varied_tokens;

namespace {

using floats = std::vector<float>;

floats adapted_logits(const auto& model, const adapter& lora, const ids& tokens = varied_tokens(9),
                      activation_dtype activations = activation_dtype::float32) {
    cpu_executor cpu({.threads = 1, .activations = activations});
    auto state = model.make_state({.kv = kv_dtype::float32, .adapter = lora});
    floats logits(tokens.size() * model.vocab_size());
    model.forward(cpu, tokens, state, view<f32, dyn, dyn>(logits.data(), tokens.size(), model.vocab_size()));
    return logits;
}

any_model opened(const small_model& model, const load_options& options = {}) {
    const temp_dir folder;
    return test::open(model.write(folder), options);
}

/// A NaN gives one.
float largest_gap(const floats& a, const floats& b) {
    float most = 0;
    for (std::size_t i = 0; i < a.size(); ++i) {
        const float gap = std::abs(a[i] - b.at(i));
        if (std::isnan(gap)) return gap;
        most = std::max(most, gap);
    }
    return most;
}

}  // namespace

TEST_CASE("an adapter of any rank gives the logits of weights that were merged in float64") {
    const small_model base(150, 301);
    const any_model model = opened(base);
    const floats plain = adapted_logits(model, {});
    for (const std::size_t rank : {1U, 5U, 16U, 17U, 140U}) {
        CAPTURE(rank);
        const small_adapter lora = small_adapter::of(base, rank);
        const floats right = adapted_logits(opened(lora.merged_into(base)), {});
        CHECK(largest_gap(adapted_logits(model, lora.open_for(model)), right) < 1e-4F);
        CHECK(largest_gap(plain, right) > 0.05F);
    }
    CHECK(adapted_logits(model, {}) == plain);
}

TEST_CASE("adapters are rescaled and added, at run time and by convert") {
    const small_model base;
    const std::array<temp_dir, 4> folders;
    const any_model model = test::open(base.write(folders[0]));
    const small_adapter first = small_adapter::of(base, 3);
    const small_adapter second = small_adapter::of(base, 20, false);
    const floats right = adapted_logits(opened(second.merged_into(first.merged_into(base, -0.5), 2)), {});
    const adapter one = first.open_for(model);
    CHECK(largest_gap(adapted_logits(model, one.scaled(-0.5F) + second.open_for(model, 2)), right) < 1e-4F);
    convert(folders[0].path(), folders[3] / "merged",
            {.threads = 1, .adapters = {{first.write(folders[1]), -0.5F}, {second.write(folders[2]), 2}}});
    CHECK(largest_gap(adapted_logits(test::open(folders[3] / "merged"), {}), right) < 1e-4F);

    CHECK(one.scaled(2) == one.scaled(4).scaled(0.5F));
    CHECK(one != first.open_for(model));
    CHECK(one + adapter() == one);
    CHECK_FALSE(one.scaled(0));
    CHECK(one.bytes() > 0);
    check_refusal<value_error>([&] { return one.scaled(std::nanf("")); }, {"must be finite"});
}

TEST_CASE("in a batch of mixed adapters, on any threads, each sequence has the bits that it has alone") {
    const small_model base(160);
    const any_model model = opened(base, {.weights = "q4_0"});
    const adapter first = small_adapter::of(base, 4).open_for(model);
    const adapter second = small_adapter::of(base, 33, false).open_for(model);
    const std::vector<adapter> chosen{first, {}, second, second, first + second, {}, first.scaled(0.5F)};
    const std::vector<std::size_t> sizes{70, 3, 1, 200, 29, 1, 66};
    const std::vector<std::size_t> wanted{0, 2, 1, 70, 1, 1, 5};
    const std::size_t vocab = model.vocab_size();

    std::vector<ids> tokens;
    std::vector<any_state> states;
    std::vector<floats> logits;
    for (std::size_t i = 0; i < chosen.size(); ++i) {
        tokens.push_back(varied_tokens(sizes[i], i));
        states.push_back(model.make_state({.kv = kv_dtype::float32, .adapter = chosen[i]}));
        logits.emplace_back(wanted[i] * vocab);
    }
    std::vector<sequence<any_state>> batch;
    for (std::size_t i = 0; i < chosen.size(); ++i)
        batch.push_back({tokens[i], &states[i], view<f32, dyn, dyn>(logits[i].data(), wanted[i], vocab)});
    cpu_executor cpu({.threads = 3});
    model.forward(cpu, batch);

    for (std::size_t i = 0; i < chosen.size(); ++i) {
        CAPTURE(i);
        any_state fork = states[i];
        floats next(vocab);
        model.forward(cpu, ids{7}, fork, view<f32, dyn>(next.data(), vocab));
        logits[i].insert(logits[i].end(), next.begin(), next.end());
        tokens[i].push_back(7);
        const floats alone = adapted_logits(model, chosen[i], tokens[i], activation_dtype::int8);
        CHECK(std::ranges::equal(logits[i], std::span(alone).last(logits[i].size())));
    }
}

TEST_CASE("observers see a product with its adapter's change, and change no bit of it") {
    const small_model base;
    const any_model model = opened(base);
    const adapter lora = small_adapter::of(base, 4).open_for(model);
    cpu_executor cpu({.threads = 1});
    floats seen;
    const auto watching = cpu.observe(model, {.linear = [&](const linear_call& call) {
                                          seen.assign(call.output.data(), call.output.data() + call.output.size());
                                      }});
    any_state state = model.make_state({.kv = kv_dtype::float32, .adapter = lora});
    tensor<f32, dyn, dyn> logits(9, model.vocab_size());
    model.forward(cpu, varied_tokens(9), state, logits.as_view());
    CHECK(seen == adapted_logits(model, lora));
}

TEST_CASE("an adapter serves only the model that it was opened for, and a state keeps it while it holds tokens") {
    const small_model base;
    const any_model model = opened(base);
    const any_model twin = opened(base);
    const small_adapter file = small_adapter::of(base, 2);
    const adapter lora = file.open_for(model);
    cpu_executor cpu({.threads = 1});
    any_state state = model.make_state({.adapter = lora});
    check_refusal<value_error>([&] { return twin.make_state({.adapter = lora}); }, {"another model"});
    check_refusal<value_error>([&] { twin.forward(cpu, ids{1}, state); }, {"another model"});
    check_refusal<value_error>([&] { return lora + file.open_for(twin); }, {"different models"});
    const any_model own = test::with_bytes(test::projected_model(test::slotted_model({{.causal = true}}, true)));
    check_refusal<value_error>([&] { return scheduler(own).submit({.text = "a", .options = {.adapter = lora}}); },
                               {"another model"});

    model.forward(cpu, ids{1}, state);
    check_refusal<value_error>([&] { state.set_adapter({}); }, {"reset it first"});
    state.reset();
    CHECK(state.adapter() == lora);

    const auto& typed = *model.get_if<llama<>>();
    CHECK(adapted_logits(typed, file.open_for(typed)) == adapted_logits(model, lora));
}

TEST_CASE("a state file is read only with the adapter and the scale that it was saved with") {
    const small_model base;
    const any_model model = opened(base);
    const small_adapter file = small_adapter::of(base, 2);
    const adapter lora = file.open_for(model);
    const temp_dir folder;
    cpu_executor cpu({.threads = 1});
    any_state state = model.make_state({.kv = kv_dtype::float32, .adapter = lora});
    model.forward(cpu, ids{1, 2}, state);
    save_state(model, state, folder / "adapted");
    save_state(model, model.make_state(), folder / "plain");

    const any_model twin = opened(base);
    any_state loaded = load_state(twin, folder / "adapted", {.adapter = file.open_for(twin)});
    floats next(model.vocab_size());
    twin.forward(cpu, ids{3}, loaded, view<f32, dyn>(next.data(), next.size()));
    const floats whole = adapted_logits(model, lora, {1, 2, 3});
    CHECK(std::ranges::equal(next, std::span(whole).last(next.size())));

    const auto refused = [&](const char* name, const adapter& given, const char* words) {
        check_refusal<detail::foreign_state_error>([&] { return load_state(model, folder / name, {.adapter = given}); },
                                                   {words});
    };
    small_adapter changed = file;
    changed.file.tensors.begin()->second.values.back() += 1e-3F;
    refused("adapted", {}, "none is given");
    refused("adapted", lora.scaled(0.5F), "another scale");
    refused("adapted", changed.open_for(model), "another adapter");
    refused("plain", lora, "no adapter");
}

TEST_CASE("a session's adapter holds unless a reply names another, and goes with its forks and files") {
    const any_model model = test::byte_llama();
    const adapter lora = small_adapter::of(small_model(), 4).open_for(model);
    session_options plain{.chat = test::chatml, .generation = test::letters(8)};
    plain.generation.logprobs = true;
    session_options adapted = plain;
    adapted.state.adapter = lora;
    session talk(model, adapted);
    const generation_result first = talk.reply("one").finish();
    const auto opening = [](session fresh, const generation_options& options = {}) {
        return fresh.reply("one", options).finish().logprobs;
    };
    const auto without = opening(session(model, plain));
    CHECK(without != first.logprobs);
    CHECK(opening(session(model, adapted), {.adapter = adapter()}) == without);
    CHECK(opening(session(model, plain), {.adapter = lora}) == first.logprobs);
    CHECK(opening(session(scheduler(model), adapted)) == first.logprobs);
    CHECK(opening(session(scheduler(model, {.state = {.adapter = lora}}), plain)) == first.logprobs);

    const temp_dir folder;
    talk.save(folder / "talk");
    session again(model, adapted);
    session stranger(model, plain);
    CHECK(again.load(folder / "talk") > 0);
    CHECK(stranger.load(folder / "talk") == 0);
    session fork = talk.fork();
    const generation_result second = talk.reply("two").finish();
    for (session* other : {&again, &fork}) {
        const generation_result same = other->reply("two").finish();
        CHECK(same.reused_tokens > 0);
        CHECK(same.logprobs == second.logprobs);
    }
    CHECK(stranger.reply("two", {.adapter = lora}).finish().logprobs == second.logprobs);
    CHECK(talk.reply("three", {.adapter = adapter()}).finish().reused_tokens == 0);
}

TEST_CASE("ranks each apply their share of an adapter, even more ranks than there are heads") {
    const small_model base(96);
    const small_adapter first = small_adapter::of(base, 5);
    const small_adapter second = small_adapter::of(base, 2, false);
    const floats right = adapted_logits(opened(second.merged_into(first.merged_into(base), -2)), {});
    const std::array<temp_dir, 3> folders;
    base.write(folders[0]);
    first.write(folders[1]);
    second.write(folders[2]);
    for (const std::size_t size : {2U, 5U}) {
        floats got;
        test::on_ranks(size, [&](test::thread_rank<>& self) {
            const any_model own = test::open(folders[0].path(), {.ranks = self});
            cpu_executor cpu({.threads = 1});
            if (self.rank() > 0) return follow(own, self, cpu);
            const any_model whole = lead(own, self);
            const adapter kept = open_adapter(whole, folders[1].path());
            got = adapted_logits(whole, kept + open_adapter(whole, folders[2].path()).scaled(-2));
        });
        CHECK(largest_gap(right, got) < 1e-4F);
    }
}

TEST_CASE("a tensor or a setting that would not be obeyed is refused by name") {
    const small_model base;
    const any_model model = opened(base);
    const small_adapter sound = small_adapter::of(base, 2);
    const std::string query = "base_model.model.model.layers.1.self_attn.q_proj";
    const auto with_setting = [&](const char* key, const nlohmann::json& value) {
        small_adapter changed = sound;
        changed.config[key] = value;
        return [&model, changed] { return changed.open_for(model); };
    };
    const auto with_tensor = [&](const std::string& name, const std::vector<std::size_t>& sizes) {
        small_adapter changed = sound;
        changed.file.add(name, sizes);
        return [&model, changed] { return changed.open_for(model); };
    };
    for (const char* key : {"use_dora", "use_qalora", "lora_bias", "trainable_token_indices", "alora_invocation_tokens",
                            "layer_replication", "target_parameters", "arrow_config"})
        check_refusal<unsupported_error>(with_setting(key, nlohmann::json::array({1})), {"adapter_config.json", key});
    check_refusal<unsupported_error>(with_setting("peft_type", "IA3"), {"peft_type is IA3"});
    check_refusal<unsupported_error>(with_setting("init_lora_weights", "pissa"), {"init_lora_weights is pissa"});
    check_refusal<file_error>(with_setting("r", 3), {"has the rank 2", "give it 3"});
    check_refusal<file_error>(with_setting("target_modules", {"q_proj", "v_proj"}), {"target_modules"});
    check_refusal<file_error>(with_setting("exclude_modules", ".*1.mlp.up_proj"), {"1.mlp.up_proj", "leaves out"});
    check_refusal<file_error>(with_setting("alpha_pattern", {{"q_(", 1}}), {"alpha_pattern.q_(", "no regular"});
    check_refusal<file_error>(with_setting("alpha_pattern", {{"(.*)*(.*)*(.*)*\\d\\d", 1}}), {"too many steps"});

    check_refusal<file_error>(with_tensor(query + ".lora_A.weight", {2, 33}), {"q_proj", "[2, 33]", "[32, 32]"});
    check_refusal<file_error>(with_tensor(query + ".lora_A.weight", {3, 32}), {"q_proj", "the same rank"});
    check_refusal<file_error>(with_tensor(query + ".lora_A.weight", {64}), {"q_proj", "must be a matrix"});
    check_refusal<file_error>(with_tensor(query + "x.lora_A.weight", {2, 32}), {"q_projx.lora_B.weight is missing"});
    check_refusal<unsupported_error>(with_tensor(query + ".base_layer.bias", {32}), {"trained bias"});
    check_refusal<unsupported_error>(with_tensor(query + ".lora_magnitude_vector", {32}), {"no LoRA factor"});
    check_refusal<unsupported_error>(with_tensor("lm_head.weight", {320, 32}), {"lm_head.weight differs"});
    check_refusal<unsupported_error>(with_tensor("lm_head.weight", {322, 32}), {"tokens were added"});
    const auto of_module = [&](const char* name) { return small_adapter(2, {{name, 32, 32}}).open_for(model); };
    check_refusal<file_error>([&] { return of_module("model.layers.2.self_attn.q_proj"); }, {"matches no matrix"});
    check_refusal<unsupported_error>([&] { return of_module("model.norm"); }, {"model.norm.weight"});
    small_adapter damaged = sound;
    damaged.file.tensors.at(query + ".lora_B.weight").values[5] = std::nanf("");
    check_refusal<file_error>([&] { return damaged.open_for(model); }, {"q_proj.lora_B.weight holds a NaN"});
}

TEST_CASE("of two patterns that match a module, the first in the file counts") {
    const small_model base;
    const any_model model = opened(base);
    const small_adapter lora(2, {{"model.layers.0.mlp.up_proj", 64, 32}});
    const temp_dir folder;
    lora.write(folder);
    folder.write("adapter_config.json", R"({"peft_type": "LORA", "r": 2, "alpha_pattern": {"up_proj": 3, ".*": 7}})");
    CHECK(adapted_logits(model, open_adapter(model, folder.path())) == adapted_logits(model, lora.open_for(model, 2)));
}
