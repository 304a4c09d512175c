// Failed downloads, claims of huge sizes and too little memory, in every format.
#include "fuzz/model_seeds.hpp"
#include "fuzz/text_seeds.hpp"
#include "llm/small_model.hpp"

#include <weft/core/memory_room.hpp>
#include <weft/io/calibration_cache.hpp>
#include <weft/io/files/output_folder.hpp>
#include <weft/io/npy.hpp>
#include <weft/io/read_tensors.hpp>
#include <weft/llm/checkpoint/zeroed_tail.hpp>
#include <weft/llm/runtime/loading/load_parameters.hpp>
#include <weft/llm/runtime/states/state_container.hpp>
#include <weft/llm/runtime/states/state_file.hpp>
#include <weft/text/open_tokenizer.hpp>

#include <doctest/doctest.h>

#include <sys/resource.h>

using namespace weft;
using test::bundle_part;
using test::check_refusal;
using test::edited;
using test::file_set;
using test::pack;
using test::unbundle;
namespace seeds = test::seeds;

namespace {

constexpr std::size_t gibibyte = std::size_t{1} << 30;

any_model open_files(const file_set& files) {
    return test::open(test::write_files(test::temp_dir(), files), {.weights = "f16"});
}
any_model open_bundle(const std::string& bundle) { return open_files(unbundle(bundle)); }
tokenizer open_words(const file_set& files) { return open_tokenizer(test::write_files(test::temp_dir(), files)); }

/// Throws a load's note as an error, so that zeros which could be a model's own count as named too.
any_model open_without_doubt(const file_set& files) {
    const auto notify = [](std::string_view note) { detail::fail<file_error>(note); };
    return test::open(test::write_files(test::temp_dir(), files), {.weights = "f16", .notify = notify});
}

/// Calls check(files, name, open) for each file of a sound sample of each format.
void for_each_sound_file(const auto& check) {
    const auto each = [&](std::initializer_list<seeds::bundles> kinds, const auto& open) {
        for (const seeds::bundles& kind : kinds) {
            for (const std::string& bundle : kind) {
                file_set files = unbundle(bundle);
                files.erase("text"), files.erase("weights");
                open(files);
                for (const auto& file : files) {
                    CAPTURE(file.first);
                    check(files, file.first, open);
                }
            }
        }
    };
    each({seeds::gguf(), seeds::safetensors(), seeds::packed(), seeds::pth(), seeds::rwkv_bin(), seeds::turbomind()},
         open_without_doubt);
    each({seeds::tokenizer_json(),
          seeds::sentencepiece(),
          seeds::world(),
          seeds::gguf_vocabulary(),
          {seeds::byte_level_json() + seeds::chat_templates().front()}},
         open_words);
}

/// As `ulimit -v`, on top of what the process has, since a sanitizer reserves terabytes.
class memory_cap {
public:
    explicit memory_cap(std::size_t bytes) {
        REQUIRE(::getrlimit(RLIMIT_AS, &before_) == 0);
        rlimit capped = before_;
        capped.rlim_cur =
            bytes + detail::number_after(detail::read_system_file("/proc/self/status"), "VmSize:", 0, 1024);
        REQUIRE(::setrlimit(RLIMIT_AS, &capped) == 0);
    }
    memory_cap(const memory_cap&) = delete;
    memory_cap& operator=(const memory_cap&) = delete;
    ~memory_cap() { ::setrlimit(RLIMIT_AS, &before_); }

private:
    rlimit before_{};
};

/// A sparse safetensors file of one f32 matrix.
std::filesystem::path write_matrix(const test::temp_dir& folder, std::size_t rows, std::size_t columns) {
    const std::size_t bytes = rows * columns * sizeof(float);
    const std::string header =
        test::safetensors_bytes(detail::message(R"({"w":{"dtype":"F32","shape":[)", rows, ',', columns,
                                                R"(],"data_offsets":[0,)", bytes, "]}}"),
                                0);
    auto path = folder.write("large", header);
    std::filesystem::resize_file(path, header.size() + bytes);
    return path;
}

/// Its matrix takes memory only when it is loaded.
struct one_matrix {
    weights_of<model_spec, dyn, dyn> w;
    void visit(auto&& f) { f("w", w, split::none); }
};

void load_matrix(const std::filesystem::path& path, std::size_t rows, std::size_t columns) {
    one_matrix block{{rows, columns}};
    load_parameters<dtype_list<f32>>(block, read_tensors(path), {.threads = 1});
}

}  // namespace

TEST_CASE("a Git LFS pointer is named, and a web page or a server's error refused, in place of any file") {
    const std::pair<const char*, std::string> impostors[] = {
        {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n", ": is a Git LFS pointer"},
        {"\n<!DOCTYPE html>\n<html><title>404</title></html>\n", ": "},
        {"Entry not found", ": "}};
    for (const auto& impostor : impostors) {
        for_each_sound_file([&](file_set files, const std::string& name, const auto& open) {
            if (name.ends_with(".jinja") && impostor.second == ": ") return;  // any text is a template
            files[name] = impostor.first;
            check_refusal<file_error>([&] { open(files); }, {name + impostor.second});
        });
        const test::temp_dir folder;
        const auto path = folder.write("file", impostor.first);
        const std::string cause = "file" + impostor.second;
        check_refusal<file_error>([&] { read_calibration_cache(path); }, {cause});
        check_refusal<file_error>([&] { read_npy(path); }, {cause});
        check_refusal<file_error>([&] { return load_state(open_bundle(seeds::gguf()[0]), path); }, {cause});
    }
    CHECK_REFUSED(file_error, open_files({{"main", "Entry not found"}}), "it starts with \"Entry not found\"");
    CHECK_REFUSED(file_error, open_words({{"main", "Entry not found"}}), "it starts with \"Entry not found\"");
}

TEST_CASE("a file that is cut short is named as a half-finished download, and refused with zeros from there on") {
    for_each_sound_file([](file_set files, const std::string& name, const auto& open) {
        // Bare values may be zeros, and nothing marks the end of these texts.
        const bool bare = files.contains("config.ini") && name != "config.ini";
        const bool endless = name == "config.ini" || name.ends_with(".jinja");
        const std::string whole = files[name];
        for (const std::size_t kept : {whole.size() / 3, whole.size() / 2 + 1, whole.size() * 3 / 4}) {
            CAPTURE(kept);
            files[name] = whole.substr(0, kept);
            if (!endless && !(name.ends_with(".txt") && (whole[kept] == '\n' || whole[kept - 1] == '\n')))
                check_refusal<error>([&] { open(files); }, {name, "half-finished download"});
            files[name].resize(whole.size());
            if (!bare && whole.size() - kept >= (name.starts_with("main") || name == "one" ? 256 : 8))
                check_refusal<error>([&] { open(files); }, {name});
        }
    });
}

TEST_CASE("JSON that ends early is named as half-finished, in whatever token it ends") {
    const std::string whole = R"({"a": [true, null, -1.5e3, "\u00e9\n é"]})";
    for (std::size_t size = 1; size < whole.size(); ++size)
        CHECK_REFUSED(file_error, detail::parse_json(whole.substr(0, size), "c.json"), "half-finished download");
    CHECK_REFUSED(file_error, detail::parse_json(whole + '\0' + "more", "c.json"), "has a zero at byte");
}

TEST_CASE("a missing shard, a file that aria2 has not finished and a link to nothing are named") {
    const auto without = [](const std::string& bundle, const std::string& name) {
        file_set files = unbundle(bundle);
        REQUIRE(files.erase(name) == 1);
        return files;
    };
    const auto check = [](const file_set& files, std::string_view named) {
        check_refusal<file_error>([&] { open_files(files); }, {named, "half-finished download"});
    };
    const std::string plain = seeds::safetensors()[0];
    check(without(seeds::safetensors()[1], "two"), "two: cannot open it: of the model's 2 shards");
    check(without(seeds::gguf()[2], "main-00002-of-00002.gguf"), "main-00002-of-00002.gguf: cannot open it");
    check(without(seeds::turbomind()[1], "layers.0.attention.wo.1.scales"), "wo.1.scales: is missing");
    check(unbundle(plain + bundle_part("model.safetensors.aria2", "x")), "as the .aria2 file beside it shows");
    const std::string bin = seeds::rwkv_bin()[1];
    check(unbundle(bin.substr(0, bin.rfind("T "))), "is missing");  // cut between two tensors

    const test::temp_dir cache;  // as Hugging Face's client lays it out
    cache.write("snapshots/1/config.json", unbundle(plain)["config.json"]);
    cache.write("blobs/9f.incomplete", "x");
    CHECK_REFUSED(file_error, test::open(cache / "snapshots/1"), "holds neither model.safetensors");
    std::filesystem::create_symlink("../../blobs/9f", cache / "snapshots/1/model.safetensors");
    CHECK_REFUSED(file_error, test::open(cache / "snapshots/1"), "a link to nothing: it is a half-finished download");
    cache.write("blobs/9f", unbundle(plain)["model.safetensors"]);
    CHECK(test::open(cache / "snapshots/1").vocab_size() == 8);
}

TEST_CASE("zeros that a sound model can end in are no reason to refuse it") {
    // The head is last in the file, and has rows of 128 bytes.
    std::string lines;
    for (const auto& [name, sizes] : seeds::parameters_of<llama<>>(seeds::tiny_llama(32)))
        lines.insert(name == "lm_head.weight" ? lines.size() : 0, seeds::tensor_line(name, "f32", sizes));
    std::vector<std::string> notes;
    const auto open_with_zeros = [&](std::size_t count) {
        file_set files = unbundle(seeds::llama_json(32, "llama") + bundle_part("model.safetensors safetensors", lines));
        std::fill_n(files["model.safetensors"].rbegin(), count, '\0');
        const auto notify = [&](std::string_view note) { notes.emplace_back(note); };
        return test::open(test::write_files(test::temp_dir(), files), {.notify = notify});
    };
    open_with_zeros(16);
    CHECK(notes.empty());
    open_with_zeros(std::size_t{3} * 128);
    REQUIRE(notes.size() == 1);
    CHECK(notes[0].ends_with("lm_head.weight; it may be a half-finished download"));
    open_with_zeros(3 * 128 + 40);  // as pruning may leave it
    CHECK(notes.size() == 2);
    CHECK_REFUSED(file_error, open_with_zeros(std::size_t{9} * 128), "its last 1152 bytes are zeros");

    for (const std::size_t count : {0U, 5U, (1U << 20) - 1, 1U << 20, (3U << 20) + 4097}) {
        const std::string bytes = std::string(5000, 'x') + std::string(count, '\0');
        CHECK(detail::zeros_at_end(std::as_bytes(std::span(bytes))) == count);
        CHECK(detail::zeros_at_end(std::as_bytes(std::span(bytes).last(count))) == count);
    }
}

TEST_CASE("a model may end in a blank layer, but not in zeros that start within a row and cover a norm") {
    llama_config config = seeds::tiny_llama(32);
    config.layers = 2;
    std::string lines;  // with the layers last
    std::size_t layer_bytes = 0;
    for (const auto& [name, sizes] : seeds::parameters_of<llama<>>(config)) {
        lines.insert(name.starts_with("model.layers.") ? lines.size() : 0, seeds::tensor_line(name, "f32", sizes));
        if (name.starts_with("model.layers.1.")) layer_bytes += sizeof(float) * detail::element_count(sizes);
    }
    const std::string settings = edited(seeds::llama_json(32, "llama"), R"(layers":1)", R"(layers":2)");
    const auto open_with_zeros = [&](std::size_t count) {
        file_set files = unbundle(settings + bundle_part("model.safetensors safetensors", lines));
        std::fill_n(files["model.safetensors"].rbegin(), count, '\0');
        return open_files(files);
    };
    CHECK(open_with_zeros(layer_bytes).vocab_size() == 8);
    CHECK(open_with_zeros(2 * 32 * 128 + 40).vocab_size() == 8);  // two blank matrices, after a pruned one
    CHECK_REFUSED(file_error, open_with_zeros(layer_bytes + 40), "half-finished download");
}

TEST_CASE("a small file of any format that claims huge sizes is refused, under a cap of 2 GiB") {
    const auto plain = seeds::safetensors()[0], gguf = seeds::gguf()[0], bin = seeds::rwkv_bin()[1];
    const auto wide = [](const std::string& bundle) { return edited(bundle, " 8 8\n", " 4000000000 8\n"); };
    // A scale for each head of each layer would take 8 GiB.
    nlohmann::json many_heads = nlohmann::json::parse(unbundle(plain)["config.json"]);
    many_heads.update({{"num_hidden_layers", 1024}, {"head_dim", 2}});
    many_heads["num_attention_heads"] = many_heads["num_key_value_heads"] = 1 << 19;
    many_heads["weft"]["kv_scales"] = {{"keys", std::vector(1024, 1)}, {"values", std::vector(1024, 1)}};
    // A pickle repeats one tensor of 1 MiB in a few bytes each.
    std::string pth = unbundle(bundle_part("main pth", seeds::tensor_line("w", "f64", {131071})))["main"];
    const std::size_t start = pth.find("\x80\x02}(");
    std::string pickle = pth.substr(start, pth.find("tRu.") + 2 - start) + "q\x01";
    for (int i = 0; i < 4096; ++i) pickle += pack('J', i, 'h', '\1');
    pth = test::zip_bytes({{"m/data.pkl", pickle + "u."}, {"m/data/0", std::string(std::size_t{131071} * 8, 'x')}});

    const std::pair<std::string, const char*> models[] = {
        {wide(plain), "needs 128000000000 bytes"},
        {wide(gguf), "needs 128000000000 bytes"},
        {wide(bin), "needs 128000000000 bytes"},
        {edited(bin, "K 8 8 1", "K 8 8 4000000000"), "layers is 4000000000"},
        {edited(gguf, "block_count i32 1", "block_count u64 99999999999"), "block_count is 99999999999"},
        {plain + bundle_part("config.json", many_heads.dump()), "q_proj.weight has the shape"},
        {edited(seeds::packed()[0], "qweight i32 3c3b3a3b3b3a 4", "qweight i32 3c 4000000000"), "needs"},
        {edited(seeds::turbomind()[0], "vocab_size = 8", "vocab_size = 16777216"), "is too short"},
        {bundle_part("main pickle", test::pth_pickle(0, 1 << 20, 1 << 20, 0, 0)), "the size of a row-major copy"},
        {bundle_part("main", pth), "the size in bytes of all its tensors"},
        {bundle_part("main", pack(std::size_t{100} << 20) + "{}"), "the header needs 104857600 bytes"},
        {bundle_part("main", "GGUF" + pack(3, std::size_t{1} << 20, std::size_t{1} << 16)), "key 0"},
        {bundle_part("main", "\x93NUMPY" + pack('\1', '\0', '\x3c', '\0') +
                                 "{'descr':'<f4','fortran_order':True,'shape':(999999,999999)}"),
         "tensor array needs"}};
    const std::pair<std::string, const char*> tokenizers[] = {
        {edited(seeds::byte_level_json(), R"("bb":5)", R"("bb":4000000000)"), "must be an id from 0 to"},
        {edited(seeds::byte_level_json(), R"("bb":5)", R"("bb":4000000)"), "may skip at most 65536 ids"},
        {bundle_part("main", "4000000 'a' 1\n"), "may skip at most 65536 ids"},
        {bundle_part("main", "4000000000 'a' 1\n"), "must start with an id from 1 to"},
        {bundle_part("main", "\n\x03\n\x01x\n\xff\xff\xff\xff\x7f"), "needs 34359738367 more bytes"},
        {bundle_part("main", test::gguf_bytes({test::gguf_key("tokenizer.ggml.tokens", 9, pack(8, 1UL << 24))})),
         "tokenizer.ggml.tokens needs"}};
    const memory_cap cap(2 * gibibyte);
    for (const auto& claim : models) check_refusal<file_error>([&] { open_bundle(claim.first); }, {claim.second});
    for (const auto& claim : tokenizers)
        check_refusal<file_error>([&] { open_words(unbundle(claim.first)); }, {claim.second});

    const any_model model = open_bundle(plain);
    const test::temp_dir folder;
    detail::state_writer(folder / "state", internals_of(model).identity(), "kv_cache", gibibyte,
                         {{"layers.0.keys", "f32", {0}}})
        .finish();
    check_refusal<file_error>([&] { return load_state(model, folder / "state", {.context = gibibyte}); },
                              {"must be [1073741824, 1, 4]"});
}

TEST_CASE("weights or a cache too large for memory are refused with the sizes, before any is taken") {
    const test::temp_dir folder;
    kv_cache cache({.layers = 32, .heads = 8, .head_size = 128, .context = gibibyte});
    // With no cap these could be allocated, and the kernel would end the process as it filled them.
    check_refusal<memory_error>([&] { cache.prepare(gibibyte); },
                                {"a KV cache of 1073741824 tokens needs another 131072.0 GiB of memory, but only "});
    const memory_cap cap(2 * gibibyte);
    check_refusal<memory_error>([&] { cache.prepare(32768); }, {"needs another 4.0 GiB", "that ulimit -v allows"});
    CHECK(cache.bytes() == 0);
    check_refusal<memory_error>([&] { load_matrix(write_matrix(folder, 24576, 16384), 24576, 16384); },
                                {"large: its weights need 1.5 GiB of memory, but only ", " MiB is left of the ",
                                 "that ulimit -v allows", "q4_0 in the `weights` option"});
    check_refusal<memory_error>([&] { read_tensors(write_matrix(folder, 49152, 16384)); },
                                {"large: mapping it needs 3.0 GiB of memory", "that ulimit -v allows"});
}

TEST_CASE("the room in memory is the least that the machine and each control group leave, swap included") {
    const test::temp_dir root;
    const auto room = [&] { return detail::find_memory_room(root.path().string()); };
    const auto gibibytes = [](std::size_t count) { return detail::message(count * gibibyte, '\n'); };
    root.write("proc/self/status", "Name:\tweft\nRssAnon:\t 1048576 kB\n");
    root.write("proc/meminfo", "MemTotal:       16777216 kB\nSwapTotal:       2097152 kB\n");
    CHECK(room().left == 17 * gibibyte);

    root.write("proc/self/cgroup", "0::/jobs/one\n");
    root.write("sys/fs/cgroup/jobs/one/memory.max", "max\n");
    CHECK(room().set_by == "this machine has");
    root.write("sys/fs/cgroup/jobs/memory.max", gibibytes(8));
    root.write("sys/fs/cgroup/jobs/memory.stat", "anon_thp 0\nanon " + gibibytes(3) + "file " + gibibytes(5));
    CHECK(room().left == 7 * gibibyte);
    root.write("sys/fs/cgroup/jobs/memory.swap.max", "0\n");
    CHECK_REFUSED(memory_error, detail::refuse_memory("it needs", 6 * gibibyte, room(), "advice"),
                  "it needs 6.0 GiB of memory, but only 5.0 GiB is left of the 8.0 GiB that its control group allows");

    root.write("proc/self/cgroup", "4:memory:/docker/abc\n");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    CHECK(room().left == 17 * gibibyte);
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", gibibytes(2));
    root.write("sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", gibibytes(3));
    root.write("sys/fs/cgroup/memory/memory.stat", "rss 0\ntotal_rss " + gibibytes(1));
    CHECK(room().left == 2 * gibibyte);
}

TEST_CASE("no name in a file leads outside its folder, in reading or in writing") {
    const test::temp_dir root;
    const file_set sharded = unbundle(seeds::safetensors()[1]);
    for (const auto& [name, content] : sharded) root.write("model/" + name, content);
    const auto outside = root.write("two", sharded.at("two"));
    detail::output_folder out(root / "out");
    for (const std::string& name : {outside.string(), std::string("../two"), std::string("..\\two"), std::string(".."),
                                    std::string("./two"), std::string("two\0", 4), std::string(300, 't')}) {
        auto index = nlohmann::json::parse(sharded.at("model.safetensors.index.json"));
        index["weight_map"]["lm_head.weight"] = name;
        root.write("model/model.safetensors.index.json", index.dump());
        if (name == "./two")
            CHECK(test::open(root / "model").vocab_size() == 8);
        else
            CHECK_REFUSED(file_error, test::open(root / "model"), "must be the name of a file in the same folder");
        CHECK_REFUSED(value_error, out.add(name, "x"), "is not the name of a file in this folder");
    }
    CHECK(test::read_bytes(outside) == sharded.at("two"));
    CHECK_THROWS_AS(detail::output_folder(""), file_error);

    // A tensor's name is never a path: only those that the model lists are read, or written by a conversion.
    const std::string stray = seeds::tensor_line("../../two", "f32", {8});
    CHECK(test::logits_of(open_bundle(seeds::safetensors()[0] + stray), {1}).size() == 8);
}

TEST_CASE("an RWKV-7 file with another learned matrix in each layer is refused by that tensor's name") {
    const std::string more = seeds::tensor_line("blocks.0.ffn.s_emb.weight", "f32", {8, 8}) +
                             seeds::tensor_line("blocks.1.ffn.s_emb.weight", "f32", {8, 8});
    for (const std::string& sound : {seeds::pth().back(), seeds::rwkv_bin().back(), seeds::gguf().back()}) {
        CHECK(open_bundle(sound).info().architecture == "rwkv7");
        CHECK_REFUSED(unsupported_error, open_bundle(sound + more),
                      "blocks.0.ffn.s_emb.weight is no part of this model");
    }
}

TEST_CASE("a file's text in a message is one line of valid UTF-8") {
    CHECK(detail::printable("é\n\x1b\xc2\x9b\xff\xe2\x82 \xed\xa0\x80\xf0\x9f\x98\x80") == "é??????? ???😀");
    CHECK(detail::printable(std::string(159, 'a') + "éé") == std::string(159, 'a') + "é...");
}
