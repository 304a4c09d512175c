// Batches, stops and errors of `embedder` and `reranker`. tests/reference/test_bert.py checks their numbers.
#include "llm/small_model.hpp"
#include "support/values.hpp"

#include <weft/llm/embed/embedder.hpp>
#include <weft/llm/embed/reranker.hpp>

#include <doctest/doctest.h>

#include <stop_token>
#include <string>
#include <vector>

namespace {

using namespace weft;

/// One layer and 16 positions, with a token for each of the words a, b and c.
any_model small_encoder(std::size_t labels) {
    constexpr std::size_t dim = 32;
    test::small_model model;
    model.tensors.clear();
    model.config = {{"model_type", "bert"},   {"hidden_size", dim},       {"num_attention_heads", 2},
                    {"num_hidden_layers", 1}, {"intermediate_size", dim}, {"max_position_embeddings", 16},
                    {"vocab_size", 8}};
    const auto add_layer = [&](const std::string& name, const std::vector<std::size_t>& shape) {
        model.add(name + ".weight", shape);
        model.add(name + ".bias", {shape.front()});
    };
    model.add("bert.embeddings.word_embeddings.weight", {8, dim});
    model.add("bert.embeddings.position_embeddings.weight", {16, dim});
    model.add("bert.embeddings.token_type_embeddings.weight", {2, dim});
    const std::string layer = "bert.encoder.layer.0.";
    for (const std::string& name : {std::string("bert.embeddings"), layer + "attention.output", layer + "output"})
        add_layer(name + ".LayerNorm", {dim});
    for (const char* name : {"attention.self.query", "attention.self.key", "attention.self.value",
                             "attention.output.dense", "intermediate.dense", "output.dense"})
        add_layer(layer + name, {dim, dim});
    add_layer("bert.pooler.dense", {dim, dim});
    if (labels > 0) add_layer("classifier", {labels, dim});
    const test::temp_dir folder;
    folder.write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\nc\n");
    return test::open(model.write(folder));
}

std::vector<float> floats_in(const tensor<f32, dyn, dyn>& rows) { return {rows.data(), rows.data() + rows.size()}; }

TEST_CASE("texts get the same bits in any batches and on any threads, and the cut ones are listed") {
    const std::vector<std::string> texts{"a b", "", "c a b c a b c a b c a b c a b", "b", "a a a a a a a a a a"};
    const any_model base = small_encoder(0), classifier = small_encoder(2);
    std::vector<float> vectors, scores;
    const embedder alone(base);
    const reranker each(classifier);
    for (const std::string& text : texts) {
        for (const float value : floats_in(alone.embed(text).vectors)) vectors.push_back(value);
        for (const float value : floats_in(each.rerank("c c c c", {&text, 1}).scores)) scores.push_back(value);
    }
    for (const std::size_t batch_tokens : {1U, 20U, 1024U}) {
        CAPTURE(batch_tokens);
        const auto cpu = std::make_shared<cpu_executor>(cpu_options{.threads = batch_tokens % 3 + 1});
        const embed_result embedded = embedder(base, {.executor = cpu, .batch_tokens = batch_tokens}).embed(texts);
        CHECK(floats_in(embedded.vectors) == vectors);
        CHECK(embedded.cut == std::vector<std::size_t>{2});
        CHECK(embedded.tokens == 4 + 2 + 16 + 3 + 12);
        const rerank_result ranked =
            reranker(classifier, {.executor = cpu, .batch_tokens = batch_tokens}).rerank("c c c c", texts);
        CHECK(floats_in(ranked.scores) == scores);
        CHECK(ranked.cut == std::vector<std::size_t>{2, 4});
    }
}

TEST_CASE("embedding reports each batch, stops when asked, and refuses bad input before any work") {
    const any_model model = small_encoder(0);
    const embedder in_pairs(model, {.batch_tokens = 6});
    std::vector<std::string> texts(7, "a");
    std::vector<std::size_t> reported;
    std::stop_source source;
    const auto progress = [&](std::size_t done, std::size_t /*texts*/) {
        reported.push_back(done);
        if (done == 4) source.request_stop();
    };
    CHECK_REFUSED(cancelled_error, in_pairs.embed(texts, {.progress = progress, .stop = source.get_token()}), "4 of 7");
    texts.back() = "\xff";
    CHECK_REFUSED(value_error, in_pairs.embed(texts, {.progress = progress}), "text 7 of 7 is not valid UTF-8");
    CHECK(reported == std::vector<std::size_t>{0, 2, 4});

    CHECK_REFUSED(value_error, in_pairs.embed("a", {.prompt = "b", .prompt_name = "query"}), "cannot go with");
    CHECK_REFUSED(value_error, embedder(model, {.context = 2}), "is 2, but must be from 3 to 16");
    CHECK_REFUSED(value_error, embedder(model, {.batch_tokens = 0}), "must be at least 1");
    CHECK_REFUSED(unsupported_error, reranker(model), "has no classifier");
}

TEST_CASE("the best document comes first, equal ones keep their order, and NaN comes last") {
    rerank_result result{tensor<f32, dyn, dyn>(4, 2)};
    std::ranges::copy(std::vector<float>{0, test::not_a_number, 3, -1, 2, 5, 1, -1}, result.scores.data());
    CHECK(result.best_first(0) == std::vector<std::size_t>{1, 2, 3, 0});
    CHECK(result.best_first(1) == std::vector<std::size_t>{2, 1, 3, 0});
    CHECK_REFUSED(value_error, result.best_first(), "gives 2 scores");
    CHECK_REFUSED(value_error, result.best_first(2), "must be below 2");
}

}  // namespace
