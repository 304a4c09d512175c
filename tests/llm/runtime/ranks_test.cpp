// Models split among ranks, which here are threads. tests/reference/test_ranks.py runs them under mpirun.
#include "nn/plain_executor.hpp"  // before the next, whose `ids` its parameters would shadow
//
#include "llm/small_model.hpp"
#include "support/thread_ranks.hpp"

#include <weft/llm/runtime/ranks/lead.hpp>
#include <weft/models/llama.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

using namespace weft;
using test::on_ranks;
using test::small_model;
using rank = test::thread_rank<>;

namespace {

using floats = std::vector<float>;
const std::vector<token> text{3, 1, 4, 201, 5, 255, 2, 128, 64, 0, 170, 85};

cpu_executor exact_cpu() { return cpu_executor({.threads = 1, .activations = activation_dtype::float32}); }

floats feed(const any_model& model, any_state& state, std::span<const token> tokens) {
    cpu_executor cpu = exact_cpu();
    floats logits(tokens.size() * model.vocab_size());
    model.forward(cpu, tokens, state, view<f32, dyn, dyn>(logits.data(), tokens.size(), model.vocab_size()));
    return logits;
}

floats logits_of(const any_model& model) {
    any_state state = model.make_state({.kv = kv_dtype::float32});
    return feed(model, state, text);
}

/// As a share of the largest logit. A NaN gives infinity.
float difference(const floats& a, const floats& b) {
    float worst = a.size() == b.size() ? 0 : HUGE_VALF;
    float largest = 0;
    for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
        worst = std::isnan(a[i] - b[i]) ? HUGE_VALF : std::max(worst, std::abs(a[i] - b[i]));
        largest = std::max(largest, std::abs(b[i]));
    }
    return worst / largest;
}

void check_split(const std::filesystem::path& path, std::size_t size, const std::string& weights = "") {
    INFO(path.string(), " as ", weights, " on ", size, " ranks");
    std::vector<floats> each(size);
    on_ranks(size,
             [&](rank& self) { each[self.rank()] = logits_of(test::open(path, {.weights = weights, .ranks = self})); });
    CHECK(difference(each[0], logits_of(test::open(path, {.weights = weights}))) < 2e-5F);
    CHECK(std::count(each.begin(), each.end(), each[0]) == static_cast<std::ptrdiff_t>(size));
}

/// Runs `use` on rank 0 with the whole model, while two more ranks follow.
void with_led_model(const std::filesystem::path& path, const std::function<void(const any_model&)>& use) {
    on_ranks(3, [&](rank& self) {
        const any_model own = test::open(path, {.ranks = self});
        cpu_executor cpu = exact_cpu();
        if (self.rank() == 0)
            use(lead(own, self));
        else
            follow(own, self, cpu);
    });
}

/// Forks, marks, rewinds, resets and batches, and all the logits that come of them.
floats use_states(const any_model& model) {
    floats all;
    const auto go = [&](any_state& state, std::size_t first, std::size_t count) {
        const floats logits = feed(model, state, std::span(text).subspan(first, count));
        all.insert(all.end(), logits.begin(), logits.end());
    };
    any_state state = model.make_state({.kv = kv_dtype::float32, .context = 400});
    go(state, 0, 5);
    any_state fork = state;
    const auto mark = state.mark();
    go(state, 5, 4);
    state.rewind(mark);
    go(state, 9, 3);
    go(fork, 7, 2);
    if (const auto earlier = state.mark_at(2)) state.rewind(*earlier);
    go(state, 1, 2);
    state = fork;
    fork.reset();

    cpu_executor cpu = exact_cpu();
    const std::vector<token> longer(300, 7);
    floats last(3 * model.vocab_size());
    const view<f32, dyn, dyn> rows(last.data(), 3, model.vocab_size());
    using one = sequence<any_state>;
    model.forward(cpu, std::array{one{text, &fork, slice(rows, 0, 2)}, one{longer, &state, slice(rows, 2, 3)}});
    all.insert(all.end(), last.begin(), last.end());
    return all;
}

struct elsewhere : llama_spec {
    using memory = test::inverted_memory;
    using kv = f32;
};

/// Fills each member from nothing but its placement, with values that depend on their place in the whole.
void fill_by_placement(llama<elsewhere>& model) {
    model.visit([seed = 0.0F]<class Member>(std::string_view /*name*/, Member& member, const placement& where) mutable {
        const std::size_t columns = detail::is_weights<Member> ? member.shape().back() : 1;
        const std::size_t first_row = where.axis == split::outputs ? where.part.first : 0;
        const std::size_t first_column = where.axis == split::inputs ? where.part.first : 0;
        floats values(detail::element_count(member.shape()));
        ++seed;
        for (std::size_t i = 0; i < values.size() && !where.part.silent; ++i) {
            const std::size_t place = (first_row + i / columns + 1) * (first_column + i % columns + 2);
            values[i] = std::sin(seed * static_cast<float>(place));
        }
        if constexpr (detail::is_weights<Member>) {
            basic_tensor<f32, elsewhere::memory, dyn, dyn> plain(member.shape());
            elsewhere::memory::upload(plain.data(), values.data(), plain.bytes());
            member = Member(plain);
        } else {
            elsewhere::memory::upload(member.data(), values.data(), member.bytes());
        }
    });
}

floats logits_elsewhere(const any_ranks& ranks) {
    llama<elsewhere> model({.dim = 12, .heads = 3, .kv_heads = 1, .ffn = 10, .vocab = 11, .out_bias = true}, ranks);
    fill_by_placement(model);
    test::plain_executor plain;
    auto state = model.make_state();
    basic_tensor<f32, elsewhere::memory, dyn, dyn> logits(3, 11);
    model.forward(plain, std::array{10, 0, 6}, state, logits);
    floats all(logits.size());
    elsewhere::memory::download(all.data(), logits.data(), logits.bytes());
    return all;
}

}  // namespace

TEST_CASE("ranks run in any memory space that their transport reaches, and refuse any other") {
    const floats whole = logits_elsewhere({});
    on_ranks<elsewhere::memory>(4, [&](auto& self) { CHECK(difference(logits_elsewhere(self), whole) < 2e-5F); });
    CHECK_THROWS_AS(on_ranks(2, [](rank& self) { logits_elsewhere(self); }), unsupported_error);
}

TEST_CASE("each query head and hidden unit counts on exactly one rank, which has the KV head that it reads") {
    for (const shape<4>& model :
         {shape<4>{9, 3, 64, 1536}, {32, 8, 64, 8192}, {28, 4, 128, 18944}, {4, 1, 40, 172}, {1, 1, 2, 1}}) {
        const auto [heads, kv_heads, head_size, ffn] = model;
        for (const std::size_t block : {1U, 32U, 256U}) {
            for (std::size_t size = 1; size <= 40; ++size) {
                INFO(model[0], " heads on ", size, " ranks in blocks of ", block);
                std::size_t next_head = 0, next_unit = 0;
                bool sound = true;
                for (std::size_t r = 0; r < size; ++r) {
                    const auto [q, kv] = detail::share_heads(heads, kv_heads, head_size, {r, size, block});
                    const share hidden = share_in_blocks(ffn, 1, {r, size, block});
                    sound &= q.count > 0 && q.count % kv.count == 0 && q.end() <= heads && hidden.end() <= ffn;
                    for (std::size_t i = 0; sound && i < q.count; ++i)
                        sound &= (q.first + i) / (heads / kv_heads) == kv.first + i / (q.count / kv.count);
                    if (!q.silent) sound &= std::exchange(next_head, q.end()) == q.first;
                    if (!hidden.silent) sound &= std::exchange(next_unit, hidden.end()) == hidden.first;
                }
                CHECK((sound && next_head == heads && next_unit == ffn));
            }
        }
    }
}

TEST_CASE("cuts fall between quantised blocks while there are enough of those") {
    // Llama 3.2 3B, whose KV heads each feed 384 inputs.
    for (std::size_t size = 2; size <= 4; ++size) {
        for (std::size_t r = 0; r < size; ++r) {
            CHECK(detail::share_heads(24, 8, 128, {r, size, 256}).heads.first * 128 % 256 == 0);
            CHECK(share_in_blocks(8192, 1, {r, size, 256}).first % 256 == 0);
        }
    }
    CHECK(detail::share_heads(24, 8, 128, {5, 8, 256}).heads == share{15, 3, 24});
    CHECK(share_in_blocks(11008, 1, {1, 4, 1}) == share{2752, 2752, 11008});
    CHECK_THROWS_AS(share_of(8, {2, 2}), value_error);
}

TEST_CASE("a LLaMA with biases gives the whole model's logits on any number of ranks, even more than its heads") {
    small_model model(172, 301);
    const test::temp_dir folder;
    const auto gguf = folder.write("model.gguf", model.gguf());
    model.config["mlp_bias"] = true;
    model.config["tie_word_embeddings"] = false;
    model.add("lm_head.weight", {301, model.dim});
    for (const std::string layer : {"model.layers.0.mlp.", "model.layers.1.mlp."}) {
        model.add(layer + "gate_proj.bias", {model.ffn});
        model.add(layer + "up_proj.bias", {model.ffn});
        model.add(layer + "down_proj.bias", {model.dim});
    }
    model.write(folder);
    for (const std::size_t size : {1U, 2U, 3U, 4U, 7U}) {
        check_split(folder.path(), size);
        check_split(gguf, size);
    }
}

TEST_CASE("quantised shares hold the whole model's values, and are f32 only where a block is cut") {
    const test::temp_dir folder;
    small_model(768).write(folder);
    for (const std::size_t size : {2U, 3U, 5U})
        for (const char* weights : {"q4_0", "q6_k"}) check_split(folder.path(), size, weights);
    on_ranks(2, [&](rank& self) {
        std::string notes;
        const auto note = [&](std::string_view words) { notes += words; };
        const any_model own = test::open(folder.path(), {.weights = "q6_k", .notify = note, .ranks = self});
        for (const auto& parameter : own.info().parameters) {
            if (parameter.name.ends_with("down_proj.weight")) {
                CHECK(parameter.dtype == "q6_k");
                CHECK(parameter.shape[1] == 256 * (self.rank() + 1));
            }
            if (parameter.name.ends_with("o_proj.weight")) CHECK(parameter.dtype == "f32");
        }
        CHECK(notes.find("held in f32, since this number of ranks cuts a block of q8_0") != notes.npos);
    });
}

TEST_CASE("each version of RWKV gives the whole model's logits on 2 to 4 ranks") {
    for (const char* name : {"4v0-660K", "5v1-730K", "5v2-730K", "6v0-1m", "7v0-834K"}) {
        const auto path = test::shared_file(detail::message("data/rwkv/tiny-rwkv-", name, "-FP32.bin"));
        if (!path) return;
        check_split(*path, 2);
        check_split(*path, 3, "q8_0");
        check_split(*path, 4);
    }
}

TEST_CASE("a token costs one sum for the embedding and two for each layer, and one gather") {
    const test::temp_dir folder;
    const small_model model;
    model.write(folder);
    on_ranks(2, [&](rank& self) {
        const any_model own = test::open(folder.path(), {.ranks = self});
        any_state state = own.make_state();
        feed(own, state, std::span(text).first(1));
        CHECK(self.reduced == (2 * model.layers + 1) * model.dim);
        CHECK(self.gathered == own.vocab_size() / 2);
    });
}

TEST_CASE("followers repeat whatever rank 0 does to a KV cache or a recurrent state") {
    const test::temp_dir folder;
    const auto check = [](const std::filesystem::path& path) {
        const floats expected = use_states(test::open(path));
        with_led_model(path, [&](const any_model& whole) { CHECK(difference(use_states(whole), expected) < 2e-5F); });
    };
    check(small_model().write(folder));
    if (const auto path = test::shared_file("data/rwkv/tiny-rwkv-5v2-730K-FP32.bin")) check(*path);
}

TEST_CASE("a caller's mistake on rank 0 changes no state on any rank") {
    const test::temp_dir folder;
    const any_model alone = test::open(small_model().write(folder));
    with_led_model(folder.path(), [&](const any_model& whole) {
        any_state state = whole.make_state({.kv = kv_dtype::float32, .context = text.size()});
        any_state foreign = alone.make_state();
        CHECK_THROWS_AS(feed(whole, state, std::array{1, 320}), value_error);
        CHECK_THROWS_AS(feed(whole, state, std::vector<token>(text.size() + 1)), context_error);
        CHECK_THROWS_AS(feed(whole, foreign, text), value_error);
        CHECK_THROWS_AS(state.rewind(foreign.mark()), value_error);
        CHECK(difference(feed(whole, state, text), logits_of(alone)) < 2e-5F);
    });
}

TEST_CASE("ranks that opened different models are refused, by what differs") {
    const std::array<test::temp_dir, 2> folders;
    small_model().write(folders[0]);
    const auto refused = [&](const small_model& other, const char* difference) {
        other.write(folders[1]);
        const auto run = [&](rank& self) {
            const any_model own = test::open(folders[self.rank()].path(), {.ranks = self});
            cpu_executor cpu = exact_cpu();
            self.rank() == 0 ? static_cast<void>(lead(own, self)) : follow(own, self, cpu);
        };
        const std::string expected = detail::message(folders[1].path().string(),
                                                     ": is not the model that rank 0 has: they differ in ", difference);
        CHECK_THROWS_WITH_AS(on_ranks(2, run), expected.c_str(), rank_error);
    };
    refused(small_model(96), "ffn");
    small_model tuned;
    tuned.tensors["model.norm.weight"].values[3] += 0.01F;
    refused(tuned, "model.norm.weight");
}

TEST_CASE("on one rank, a sum over the ranks leaves a product fused") {
    const weights<f32, dyn, dyn> w(tensor<f32, 2, 2>{{1, 2}, {3, 4}});
    const tensor<f32, 1, 2> x{{1, 1}};
    static_assert(std::same_as<decltype(single_rank::all_reduce(linear(x, w))), decltype(linear(x, w))>);
    tensor<f32, 1, 2> y{{10, 20}};
    cpu_executor cpu({.threads = 1});
    y.on(cpu) += any_ranks().all_reduce(linear(x, w));
    CHECK((y(0, 0) == 13 && y(0, 1) == 27));
    CHECK(cpu.counters().temporaries == 0);
}

TEST_CASE("a rank's block refuses a step that would not sum its work") {
    const step<kv_cache> alone{.sequences = {}, .positions = view<const i32, dyn>(nullptr, 0)};
    const llama_block<> block({.dim = 8, .heads = 2, .ffn = 8}, 0, {.rank = 1, .size = 2});
    cpu_executor cpu({.threads = 1});
    tensor<f32, dyn, dyn> x(1, 8);
    CHECK_THROWS_WITH_AS(block.attend(cpu, alone, x),
                         "the block was made for rank 1 of 2, but the step runs on rank 0 of 1", value_error);
}
