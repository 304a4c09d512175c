// The settings for embedding and reranking, in folders and in GGUF. tests/reference/test_bert.py checks their meaning.
#include "io/samples.hpp"
#include "support/files.hpp"

#include <weft/io/files/output_folder.hpp>
#include <weft/io/gguf.hpp>
#include <weft/llm/checkpoint/embedding_documents.hpp>
#include <weft/llm/checkpoint/embedding_files.hpp>
#include <weft/llm/checkpoint/embedding_keys.hpp>

#include <doctest/doctest.h>

#include <string>
#include <vector>

namespace {

using namespace weft;

embedding_settings settings_in(const std::filesystem::path& folder, const nlohmann::json& config, std::size_t labels) {
    return detail::embedding_folder_reader(folder, json_field(config, "config.json"), labels).read();
}

embedding_settings settings_of(const detail::gguf_keys& keys, std::size_t labels) {
    const test::temp_dir folder;
    detail::gguf_writer(folder / "m.gguf", {}, keys).finish();
    return detail::read_embedding_keys(read_gguf(folder / "m.gguf").metadata, "m.gguf", labels);
}

detail::gguf_keys encoder_keys() {
    detail::gguf_keys keys;
    keys.set("general.architecture", "some");
    return keys;
}

std::string module_list(const std::vector<std::string>& kinds) {
    nlohmann::json modules;
    for (const std::string& kind : kinds)
        modules.push_back({{"path", modules.empty() ? "" : kind}, {"type", "sentence_transformers.models." + kind}});
    return modules.dump();
}

/// A sound embedder's folder, with one file replaced.
embedding_settings settings_with(std::string_view file, std::string_view content) {
    const test::temp_dir folder;
    folder.write("modules.json", module_list({"Transformer", "Pooling", "Normalize"}));
    folder.write("Pooling/config.json", "{}");
    folder.write(file, content);
    return settings_in(folder.path(), nullptr, 0);
}

TEST_CASE("embedding settings come back the same from a folder and from GGUF") {
    using enum pooling_mode;
    const std::map<std::string, std::string> prompts{{"query", "Frage: "}, {"none", ""}};
    for (const embedding_settings& settings :
         {embedding_settings{},
          {.pooling = {first_token}, .normalize = true},
          {.pooling = {last_token, max}, .include_prompt = false, .width = 5, .context = 7, .lower_case = true},
          {.pooling = {weighted_mean}, .prompts = prompts, .default_prompt = "none"},
          {.reranks = true},
          {.reranks = true, .context = 9, .prompts = prompts, .activation = score_activation::tanh}}) {
        const std::size_t labels = settings.reranks ? 1 : 0;
        const test::temp_dir root;
        nlohmann::json config;
        detail::output_folder folder(root.path());
        for (const auto& [name, document] : detail::embedding_documents(settings, 8, labels, config))
            folder.add(name, document.dump());
        folder.commit();
        CHECK(settings_in(root.path(), config, labels) == settings);

        detail::gguf_keys keys = encoder_keys();
        detail::set_embedding_keys(settings, "some", keys);
        CHECK(settings_of(keys, labels) == settings);
    }
}

TEST_CASE("a GGUF without weft's keys embeds and reranks as llama.cpp's programs do") {
    detail::gguf_keys keys = encoder_keys();
    CHECK(settings_of(keys, 0) == embedding_settings{.normalize = true});
    CHECK(settings_of(keys, 1) == embedding_settings{.reranks = true});
    keys.set("some.pooling_type", std::uint32_t{2});
    CHECK(settings_of(keys, 0) == embedding_settings{.pooling = {pooling_mode::first_token}, .normalize = true});
}

TEST_CASE("bad embedding keys in GGUF are refused by name") {
    const auto with = [](std::string_view key, const auto& value) {
        detail::gguf_keys keys = encoder_keys();
        keys.set(key, value);
        return settings_of(keys, 0);
    };
    const std::vector<std::string> one{"median"};
    CHECK_REFUSED(unsupported_error, with("some.pooling_type", 5), "m.gguf: key some.pooling_type is 5");
    CHECK_REFUSED(unsupported_error, with("weft.embedding.pooling", one), "pooling is \"median\", but must be one of");
    CHECK_REFUSED(file_error, with("weft.embedding.prompts", one), "prompts has 1 entries for 0 names");
    CHECK_REFUSED(file_error, with("weft.embedding.default_prompt", "a"), "no prompt has that name");
    CHECK_REFUSED(file_error, with("weft.embedding.context", -1), "weft.embedding.context holds -1");
}

TEST_CASE("damaged files of sentence-transformers are refused, with the file and the field") {
    const char* const first = "sentence_bert_config.json";
    CHECK_REFUSED(file_error, settings_with("modules.json", "{}"), "modules.json: the document is an object");
    CHECK_REFUSED(file_error, settings_with("modules.json", "[]"), "lists no module");
    CHECK_REFUSED(file_error, settings_with("modules.json", "[{}]"), "[0].type is missing");
    CHECK_REFUSED(file_error, settings_with("modules.json", module_list({"Transformer", "/../a.Pooling"})),
                  "[1].path is \"/../a.Pooling\", but must be the name of a file in the same folder");
    CHECK_REFUSED(file_error, settings_with("modules.json", module_list({"Transformer", "lost.Pooling"})),
                  "lost.Pooling/config.json");
    CHECK_REFUSED(file_error, settings_with("Pooling/config.json", R"({"pooling_mode": []})"), "has 0 entries");
    CHECK_REFUSED(file_error, settings_with("Pooling/config.json", R"({"include_prompt": 0})"), "include_prompt is 0");
    CHECK_REFUSED(file_error, settings_with(first, R"({"max_seq_length": 0})"), "max_seq_length is 0");
    CHECK_REFUSED(file_error, settings_with(first, R"({"max_seq_length": "9"})"), "max_seq_length is \"9\"");
    CHECK_REFUSED(file_error, settings_with("config_sentence_transformers.json", R"({"default_prompt_name": "a"})"),
                  "default_prompt_name is \"a\", but prompts has none");
}

TEST_CASE("a step that weft lacks is named, and never skipped") {
    const auto check = [](std::string_view file, std::string_view content, const char* cause) {
        const embedding_settings settings = settings_with(file, content);
        detail::gguf_keys keys;
        nlohmann::json config;
        CHECK_REFUSED(unsupported_error, detail::set_embedding_keys(settings, "some", keys), cause);
        CHECK_REFUSED(unsupported_error, detail::embedding_documents(settings, 8, 0, config), cause);
    };
    check("modules.json", module_list({"Transformer", "Pooling", "Dense"}), "models.Dense, but weft runs only");
    check("modules.json", module_list({"Transformer"}), "lists no Pooling");
    check("modules.json", R"([{"path": "", "type": "custom.Transformer"}])", "[0].type is custom.Transformer");
    check("Pooling/config.json", R"({"pooling_mode": "median"})", "pooling_mode is \"median\"");
    check("Normalize/config.json", R"({"module_input_name": "token_embeddings"})", "module_input_name is token_");
    check("sentence_bert_config.json", R"({"transformer_task": "fill-mask"})", "transformer_task is fill-mask");
    check("sentence_bert_config.json", R"({"tokenizer_args": {"do_lower_case": false}})", "tokenizer_args.do_lower");
    check("config_sentence_transformers.json", R"({"model_type": "SparseEncoder"})", "model_type is SparseEncoder");
}

TEST_CASE("a text's limit is read under each of its names") {
    CHECK(settings_with("sentence_roberta_config.json", R"({"max_seq_length": 9})").context == 9);
    CHECK(settings_with("sentence_bert_config.json", R"({"max_seq_length": null})").context == 0);
    const char* const both = R"({"max_seq_length": 9, "tokenizer_args": {"model_max_length": 7}})";
    CHECK(settings_with("sentence_bert_config.json", both).context == 7);
}

TEST_CASE("a reranker's activation is the newest that names a class of PyTorch") {
    const test::temp_dir folder;
    nlohmann::json config;
    CHECK(settings_in(folder.path(), config, 1).activation == score_activation::sigmoid);
    CHECK(settings_in(folder.path(), config, 3).activation == score_activation::identity);
    config["sbert_ce_default_activation_function"] = "torch.nn.Identity";
    CHECK(settings_in(folder.path(), config, 1).activation == score_activation::identity);
    config["sentence_transformers"]["activation_fn"] = "own.Tanh";
    CHECK(settings_in(folder.path(), config, 1).activation == score_activation::sigmoid);
    config["sentence_transformers"]["activation_fn"] = "torch.nn.ReLU";
    CHECK(settings_in(folder.path(), config, 1).unsupported.find("activation_fn is torch.nn.ReLU") !=
          std::string::npos);
}

}  // namespace
