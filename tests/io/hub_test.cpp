// Which files a Hugging Face name downloads, from a stand-in for the hub's client.
#include "io/samples.hpp"
#include "support/files.hpp"

#include <weft/io/hub/hub_model.hpp>

#include <doctest/doctest.h>

#include <chrono>
#include <map>

using namespace weft;

namespace {

using file_names = std::set<std::string>;
using repository_files = std::map<std::string, std::string>;

/// The repository "someone/tiny", and a client that fills a cache from it.
struct stand_in_hub {
    enum class network { works, fails, fails_silently };  // the last is how old clients fail, once anything is cached

    repository_files files;
    std::string commit = "c1";
    network state = network::works;
    bool keeps_list = false;
    bool offline = false;
    int calls = 0;
    std::string notes;
    test::temp_dir cache;

    explicit stand_in_hub(repository_files content) : files(std::move(content)) {}

    void download(const detail::file_patterns& patterns) {
        ++calls;
        if (state == network::fails) throw file_error("no network");
        if (state == network::fails_silently) return;
        const auto ref = cache.write("models--someone--tiny/refs/main", commit);
        std::filesystem::last_write_time(ref, std::filesystem::last_write_time(ref) + std::chrono::seconds(calls));
        nlohmann::json tree;
        for (const auto& [name, content] : files) {
            tree["files"][name] = nlohmann::json::object();
            if (detail::matches_any(name, patterns)) cache.write(snapshot() + name, content);
        }
        if (keeps_list) cache.write("models--someone--tiny/trees/" + commit + ".json", tree.dump());
    }

    [[nodiscard]] std::string snapshot() const { return "models--someone--tiny/snapshots/" + commit + '/'; }

    /// Relative to the snapshot.
    std::string find(const std::string& tag = "", detail::hub_needs needs = detail::hub_needs::whole_model) {
        const detail::hub_client client{
            .cache = cache.path(),
            .offline = offline,
            .download = [&](const std::string&, const detail::file_patterns& patterns) { download(patterns); },
            .notify = [&](std::string_view note) { notes += note; }};
        const auto path = detail::find_hub_model({"someone/tiny", tag}, needs, client);
        return path.lexically_relative(cache / snapshot()).string();
    }

    [[nodiscard]] file_names cached() const {
        return detail::hub_repository({"someone/tiny", ""}, {cache.path(), true, {}, {}}).files({"*"});
    }
};

std::string index_of_shards(const std::string& first, const std::string& second) {
    return nlohmann::json{{"weight_map", {{"a", first}, {"b", second}}}}.dump();
}

repository_files whole_repository() {
    return {{"config.json", "{}"},        {"generation_config.json", "{}"}, {"tokenizer.json", "{}"},
            {"chat_template.jinja", "x"}, {"model.safetensors", "x"},       {"pytorch_model.bin", "x"},
            {"onnx/config.json", "{}"},   {"consolidated.safetensors", "x"}};
}

file_names model_of_whole_repository() {
    return {"config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors"};
}

repository_files named_files(const file_names& names) {
    repository_files files;
    for (const std::string& name : names) files[name] = "x";
    return files;
}

}  // namespace

TEST_CASE("only OWNER/NAME and OWNER/NAME:TAG are names, and one that ends as a file does is not sent to the hub") {
    CHECK(detail::parse_hub_name("a-1/b_2.5").value().repository == "a-1/b_2.5");
    CHECK(detail::parse_hub_name("a/b:Q4_K_M").value().tag == "Q4_K_M");
    for (const char* text : {"", "a", "a:b/c", "a/", "/a", "./a", "a/b/c", "a/../b", "--help/x", "a/b;c", "a/b c",
                             "a/b:", "a/b:*", "a/b:-x", "a/b:c:d"}) {
        CAPTURE(text);
        CHECK_FALSE(detail::parse_hub_name(text).has_value());
    }
    for (const char* text : {"absent/m.gguf", "absent/m.GGUF", "absent/m.pt", "absent/logits.npy"})
        CHECK(detail::sign_of_a_path({text, ""}).starts_with("it ends in ."));
    CHECK(detail::sign_of_a_path({"absent/Qwen2.5-0.5B", ""}).empty());
    CHECK(detail::sign_of_a_path({"absent/m.gguf", "Q8_0"}).empty());
}

TEST_CASE("a name downloads its settings and one set of weights, and then needs no client") {
    for (const bool keeps_list : {false, true}) {
        stand_in_hub hub(whole_repository());
        hub.keeps_list = keeps_list;
        CHECK(hub.find("", detail::hub_needs::tokenizer) == ".");
        CHECK_FALSE(hub.cached().contains("model.safetensors"));
        hub.commit = "c2";  // the branch moves between the two
        CHECK(hub.find() == ".");
        CHECK(hub.cached() == model_of_whole_repository());
        hub.calls = 0;
        hub.find();
        CHECK(hub.calls == 0);
    }
}

TEST_CASE("weights are downloaded however they are named, sharded or pointed to") {
    const std::string shards = index_of_shards("-[1].bin", "sub/2.bin");
    const repository_files cases[] = {
        {{"pytorch_model.bin", "x"}, {"vocab.json", "{}"}, {"merges.txt", "x"}},
        {{"pytorch_model.bin.index.json", shards}, {"-[1].bin", "x"}, {"sub/2.bin", "x"}},
        {{"model.safetensors.index.json", index_of_shards("p", "./q")}, {"p", "x"}, {"q", "x"}},
        {{"model.safetensors.index.json", index_of_shards("gone", "too")}, {"model.safetensors", "x"}},
        {{"config.json", R"({"transformers_weights": "w/a.safetensors.index.json"})"},
         {"w/a.safetensors.index.json", index_of_shards("p", "q")},
         {"p", "x"},
         {"q", "x"}},
        {{"config.json", R"({"configuration_files": ["config.4.0.json"]})"},
         {"config.4.0.json", R"({"transformers_weights": "a.safetensors"})"},
         {"a.safetensors", "x"}},
        {{"quantize_config.json", "{}"}, {"gptq_model-4bit-128g.safetensors", "x"}}};
    for (repository_files files : cases) {
        CAPTURE(files.begin()->second);
        files.emplace("config.json", "{}");
        stand_in_hub hub(files);
        hub.files["training_args.bin"] = "x";
        hub.find();
        file_names expected;
        for (const auto& file : files) expected.insert(file.first);
        CHECK(hub.cached() == expected);
        hub.calls = 0;
        hub.find();
        CHECK(hub.calls == 0);
    }
}

TEST_CASE("a cache that lacks any one file is completed") {
    repository_files files = whole_repository();
    files.erase("model.safetensors");
    files.insert({{"model.safetensors.index.json", index_of_shards("p", "q")}, {"p", "x"}, {"q", "x"}});
    const file_names needed{"config.json",
                            "generation_config.json",
                            "tokenizer.json",
                            "chat_template.jinja",
                            "model.safetensors.index.json",
                            "p",
                            "q"};
    for (const bool keeps_list : {false, true}) {
        for (const std::string& lacking : needed) {
            CAPTURE(lacking);
            stand_in_hub hub(files);
            hub.keeps_list = keeps_list;
            file_names others = needed;
            others.erase(lacking);
            hub.download({others.begin(), others.end()});
            hub.find();
            CHECK(hub.cached() == needed);

            const auto path = hub.cache / (hub.snapshot() + lacking);
            std::filesystem::remove(path);
            std::filesystem::create_symlink("../../blobs/deleted", path);
            hub.find();
            CHECK(hub.cached() == needed);
        }
    }
}

TEST_CASE("a cache that the client's own list shows to be enough needs no client") {
    stand_in_hub hub(whole_repository());
    hub.files.insert({{"vocab.json", "{}"}, {"merges.txt", "x"}});
    hub.keeps_list = true;
    const file_names enough = model_of_whole_repository();
    hub.download({enough.begin(), enough.end()});
    hub.find();
    CHECK(hub.calls == 1);
}

TEST_CASE("a cache that opens does so without the hub, and is completed when the hub is back") {
    stand_in_hub hub(whole_repository());
    hub.download({"config.json", "tokenizer.json", "model.safetensors"});
    hub.offline = true;
    hub.find();
    CHECK(hub.calls == 1);
    hub.offline = false;
    hub.state = stand_in_hub::network::fails;
    hub.find();
    CHECK(hub.notes.starts_with("no network; opening the cached copy"));
    hub.state = stand_in_hub::network::fails_silently;
    hub.find();
    hub.state = stand_in_hub::network::works;
    hub.find();
    CHECK(hub.cached() == model_of_whole_repository());

    std::filesystem::remove(hub.cache / (hub.snapshot() + "model.safetensors"));
    hub.state = stand_in_hub::network::fails;
    CHECK_REFUSED(file_error, hub.find(), "no network");
}

TEST_CASE("a repository without a model is refused by what it lacks, and an adapter's weights are not downloaded") {
    stand_in_hub hub(named_files({"m-Q4_K_M.gguf"}));
    CHECK_REFUSED(file_error, hub.find(), "someone/tiny: has no config.json");
    CHECK_REFUSED(file_error, hub.find("", detail::hub_needs::tokenizer), "someone/tiny: has no tokenizer");
    hub.files["config.json"] = "{}";
    CHECK_REFUSED(file_error, hub.find(), "add a tag such as :Q4_K_M");
    hub.files["model.safetensors.index.json"] = index_of_shards("p", "../q");
    CHECK_REFUSED(file_error, hub.find(), "must be the name of a file in the same folder");

    stand_in_hub lacking({{"config.json", "{}"}, {"model.safetensors.index.json", index_of_shards("p", "q")}});
    CHECK_REFUSED(file_error, lacking.find(), "someone/tiny: has no p");

    stand_in_hub adapted({{"config.json", "{}"}, {"adapter_config.json", "{}"}, {"model.safetensors", "x"}});
    adapted.find();
    CHECK(adapted.cached() == file_names{"adapter_config.json", "config.json"});
}

TEST_CASE("a tag downloads one GGUF model, with all its parts") {
    const repository_files files = named_files(
        {"m-Q2_K.gguf", "m-Q2_K_L.gguf", "m-IQ2_K.gguf", "m-bf16.gguf", "m.f16.gguf", "mmproj-m-f16.gguf", "q3_k.gguf",
         "m-q4_0.gguf", "m-q4_0-00001-of-00002.gguf", "m-q4_0-00002-of-00002.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf",
         "Q8_0/m-Q8_0-00002-of-00002.gguf", "m-Q5_0-imat.gguf", "small-Q6_K.gguf", "big-Q6_K.gguf"});
    const file_names split{"Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"};
    const std::pair<std::string, file_names> cases[] = {{"q2_K", {"m-Q2_K.gguf"}},
                                                        {"F16", {"m.f16.gguf", "mmproj-m-f16.gguf"}},
                                                        {"Q3_K", {"q3_k.gguf"}},
                                                        {"Q4_0", {"m-q4_0.gguf"}},
                                                        {"Q8_0", split},
                                                        {*split.rbegin(), split},
                                                        {"Q5_0", {"m-Q5_0-imat.gguf"}},
                                                        {"big-Q6_K.gguf", {"big-Q6_K.gguf"}}};
    for (const auto& tagged : cases) {
        CAPTURE(tagged.first);
        stand_in_hub hub(files);
        CHECK(hub.find(tagged.first) == *tagged.second.begin());
        CHECK(hub.cached() == tagged.second);
        hub.calls = 0;
        hub.find(tagged.first);
        CHECK(hub.calls == 0);
    }
    stand_in_hub hub(files);
    hub.download({*split.rbegin()});
    hub.find("Q8_0");
    CHECK(hub.cached() == split);
    CHECK_REFUSED(file_error, hub.find("Q9"), "someone/tiny:Q9: matches none of the repository's GGUF files");
    CHECK_REFUSED(file_error, hub.find("Q6_K"), "matches both big-Q6_K.gguf and small-Q6_K.gguf");
}

TEST_CASE("an embedding model comes with its modules' settings, and no other copy of its weights") {
    const file_names needed{"config.json",
                            "vocab.txt",
                            "model.safetensors",
                            "modules.json",
                            "sentence_bert_config.json",
                            "config_sentence_transformers.json",
                            "1_Pooling/config.json"};
    stand_in_hub hub(named_files(needed));
    hub.files["config.json"] = "{}";
    hub.files.merge(named_files({"onnx/model.onnx", "onnx/vocab.txt", "openvino/config.json", "tf_model.h5"}));
    hub.find();
    CHECK(hub.cached() == needed);

    // A list that was made with fewer patterns says nothing of the others.
    std::filesystem::remove(hub.cache / (hub.snapshot() + "modules.json"));
    hub.cache.write("models--someone--tiny/.weft/c1", "config.json\nvocab.txt\nmodel.safetensors\n");
    hub.find();
    CHECK(hub.cached() == needed);
}
