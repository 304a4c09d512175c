#include "llm/small_model.hpp"
#include "support/numbers.hpp"

#include <doctest/doctest.h>
#include <weft/llm/runtime/states/state_container.hpp>
#include <weft/llm/runtime/states/state_file.hpp>

#include <numeric>

using namespace weft;

namespace {

std::vector<token> some_tokens(std::size_t count) {
    std::vector<token> tokens(count);
    for (std::size_t i = 0; i < count; ++i) tokens[i] = static_cast<token>((i * i + 7) % 300);
    return tokens;
}

any_model opened(const test::small_model& model, const load_options& options = {}) {
    return test::open(model.write(test::temp_dir()), options);
}

std::vector<float> feed(const any_model& model, any_state& state, std::size_t count) {
    cpu_executor cpu({.threads = 1});
    std::vector<float> logits(count * model.vocab_size());
    model.forward(cpu, some_tokens(count), state, view<f32, dyn, dyn>(logits.data(), count, model.vocab_size()));
    return logits;
}

/// A model that is never run, so none of its passes is compiled.
rwkv<> random_rwkv(rwkv_version which, std::uint64_t seed = 0) {
    rwkv<> model({.version = which, .dim = 24, .head_size = 8, .layers = 2, .vocab = 40});
    model.visit([&]<class Member>(std::string_view /*name*/, Member& member, split /*axis*/) {
        if constexpr (detail::is_weights<Member>)
            member = any_weights(test::normal(++seed, member.rows(), member.columns()));
        else
            test::fill_normal({member.data(), member.size()}, ++seed);
    });
    return model;
}

std::vector<float> values_of(const rwkv_state& state) {
    return {state.values().data(), state.values().data() + state.values().size()};
}

/// Loading throws an Error whose message starts with the path and holds `words`.
template <class Error = file_error>
void check_refused(const auto& model, const std::filesystem::path& path, const std::string& words,
                   const state_options& options = {}) {
    std::string text = "it loaded";
    try {
        static_cast<void>(load_state(model, path, options));
    } catch (const Error& problem) {
        text = problem.what();
    }
    CAPTURE(text);
    CAPTURE(words);
    CHECK(text.starts_with(path.string() + ": "));
    CHECK(text.find(words) != std::string::npos);
}

/// The small LLaMA, and its state after 5 tokens in a file.
struct saved {
    test::temp_dir folder;
    std::filesystem::path path = folder / "state";
    any_model model = opened(test::small_model());
    any_state state = model.make_state({.kv = kv_dtype::float32});

    saved() {
        feed(model, state, 5);
        save_state(model, state, path);
    }

    [[nodiscard]] std::filesystem::path with(std::string_view from, std::string_view to,
                                             std::string_view after = "") const {
        std::string bytes = test::read_bytes(path);
        REQUIRE(from.size() == to.size());
        return folder.write("altered", bytes.replace(bytes.find(from, bytes.find(after)), from.size(), to));
    }
};

}  // namespace

TEST_CASE("a KV cache resumes from its file with the same bits, at lengths around its blocks") {
    const test::temp_dir folder;
    const any_model model = opened(test::small_model());
    for (const kv_dtype kv : {kv_dtype::float16, kv_dtype::float32, kv_dtype::q8}) {
        for (const std::size_t length : {0U, 1U, 17U, 63U, 64U, 65U, 130U}) {
            CAPTURE(length);
            any_state state = model.make_state({.kv = kv});
            feed(model, state, length);
            save_state(model, state, folder / "state");
            any_state resumed = load_state(model, folder / "state");
            CHECK(resumed.length() == length);
            CHECK(resumed.get_if<kv_cache>()->layout() == state.get_if<kv_cache>()->layout());
            CHECK(feed(model, resumed, 3) == feed(model, state, 3));
        }
    }
}

TEST_CASE_FIXTURE(saved, "tokens that were taken back leave no trace in a state file") {
    const auto mark = state.mark();
    feed(model, state, 70);
    state.rewind(mark);
    save_state(model, state, folder / "rewound");
    CHECK(test::read_bytes(folder / "rewound") == test::read_bytes(path));
}

TEST_CASE_FIXTURE(saved, "a state loads into another context or dtype, if it fits") {
    CHECK(load_state(model, path, {.context = 5}).context() == 5);
    check_refused<context_error>(model, path, "its length is 5, but the context is 4", {.context = 4});
    check_refused<unsupported_error>(model, path, "its cache is f32, which does not convert to q8_0",
                                     {.kv = kv_dtype::q8});
    any_state narrow = load_state(model, path, {.kv = kv_dtype::float16});
    CHECK(narrow.get_if<kv_cache>()->layout().type == kv_dtype::float16);
    const std::vector<float> got = feed(model, narrow, 2), right = feed(model, state, 2);
    CHECK(test::max_error(std::vector<double>(got.begin(), got.end()), {right.begin(), right.end()}) < 1e-2);
}

TEST_CASE_FIXTURE(saved, "a state follows its weights to another format, and to a typed model") {
    CHECK(load_state(test::open(folder.write("model.gguf", test::small_model().gguf())), path).length() == 5);
    const llama<>& typed = *model.get_if<llama<>>();
    const kv_cache cache = load_state(typed, path);
    save_state(typed, cache, folder / "typed");
    CHECK(test::read_bytes(folder / "typed") == test::read_bytes(path));
}

TEST_CASE_FIXTURE(saved, "a model that differs in any one parameter or setting refuses a state, naming it") {
    for (const auto& entry : test::small_model().tensors) {
        test::small_model tuned;
        tuned.tensors.at(entry.first).values[3] += 0.001F;
        check_refused(opened(tuned), path, "its fingerprint differs at " + entry.first);
    }
    test::small_model other;
    other.config["rope_theta"] = 501;
    check_refused(opened(other), path, "differs at config.rope");
    other.config["rms_norm_eps"] = 1e-6;
    check_refused(opened(other), path, "differs at config.eps");
    check_refused(opened(test::small_model(), {.weights = "q4_0"}), path, "another dtype");
    check_refused(random_rwkv(rwkv_version::v4), path, "its kind is kv_cache, but this model's is rwkv4");
}

TEST_CASE_FIXTURE(saved, "a model that differs in one row of one matrix refuses a state, naming the rows") {
    const auto check = [&](const std::string& name, std::size_t row, const std::string& rows) {
        test::small_model tuned;
        auto& matrix = tuned.tensors.at(name);
        for (float& value : std::span(matrix.values).subspan(row * matrix.shape[1], matrix.shape[1])) value += 0.01F;
        check_refused(opened(tuned), path,
                      "another model: they differ in " + name + ", within 64 rows from row " + rows);
    };
    check("model.embed_tokens.weight", 1, "0");
    check("model.embed_tokens.weight", 319, "256");
    check("model.layers.1.mlp.down_proj.weight", 31, "0");
}

TEST_CASE("the bands of long rows are within a fifth of their slack of float64's, so any build accepts them") {
    constexpr std::size_t rows = 70, columns = 16384;
    const auto check = [&]<class T>(std::type_identity<T>) {
        const weights<T, dyn, dyn> matrix(test::normal(1, rows, columns));
        tensor<i32, dyn> ids(rows);
        std::iota(ids.data(), ids.data() + rows, 0);
        const tensor<f32, dyn, dyn> decoded = embedding(ids, matrix);
        std::vector<float> right;
        for (std::size_t row = 0; row < rows; ++row) {
            double sum = 0;
            std::uint64_t bits = 0;
            for (const double value : std::span(decoded.data() + row * columns, columns)) {
                bits = bits * 6364136223846793005U + 1442695040888963407U;
                sum += value * (static_cast<double>(bits >> 40) / (1 << 23) - 1);
            }
            right.push_back(static_cast<float>(sum));
        }
        const auto bands = detail::bands_of(detail::probe_rows<host_memory>(matrix.storage()));
        REQUIRE(bands.size() == 2);
        for (std::size_t i = 0; i < bands.size(); ++i)
            CHECK(std::abs(bands[i].sum - detail::bands_of(right)[i].sum) < bands[i].slack / 5);
    };
    check(std::type_identity<f32>{});
    check(std::type_identity<q4_1>{});
}

TEST_CASE("a state is never saved over a file that its model was read from") {
    const test::temp_dir folder;
    const any_model model = test::open(test::small_model().write(folder));
    for (const char* name : {"model.safetensors", "config.json"}) {
        const std::string before = test::read_bytes(folder / name);
        CHECK_THROWS_AS(save_state(model, model.make_state(), folder / name), value_error);
        CHECK(test::read_bytes(folder / name) == before);
    }
    save_state(model, model.make_state(), folder / "state");
    CHECK(load_state(model, folder / "state").length() == 0);
}

TEST_CASE_FIXTURE(saved, "a parameter that is off by its last bit, as from another libm, is the same model's") {
    test::small_model nearly;
    for (float& value : nearly.tensors.at("model.norm.weight").values) value = std::nextafter(value, 2.0F);
    CHECK(load_state(opened(nearly), path).length() == 5);
}

TEST_CASE_FIXTURE(saved, "a damaged state file is refused, naming the field") {
    check_refused<unsupported_error>(model, with(R"("version":"2")", R"("version":"4")"), "version is 4");
    check_refused(model, with(R"("version":"2")", R"("version":"1")"), "the number of tensors is 7");
    check_refused(model, with("bands", "bandz"), "tensor bands is missing");
    check_refused(model, with(R"("version")", R"("vershun")"), "version is missing");
    check_refused(model, with("weft-state", "warp-state"), "is no saved state");
    check_refused(model, with(R"("length":"5")", R"("length":"6")"), "length does not match its checksum");
    check_refused(model, with("layers.1.values", "layers.2.values"), "tensor layers.1.values is missing");
    check_refused(model, with("fingerprint", "fingerprinz"), "tensor fingerprint is missing");
    check_refused(model, with("checksums", "checksumz"), "tensor checksums is missing");
    check_refused(model, with("F64", "I64", "fingerprint"), "tensor fingerprint is");
    check_refused(model, with("F64", "I64", "bands"), "tensor bands is");
    check_refused(model, folder / "absent", "cannot open");

    const std::string whole = test::read_bytes(path);
    const std::size_t data = 8 + detail::read_bytes<std::uint64_t>(reinterpret_cast<const std::byte*>(whole.data()));
    for (std::size_t at = data; at < whole.size(); at += 23) {
        std::string altered = whole;
        altered[at] ^= 1;
        check_refused(model, folder.write("altered", altered), "does not match its checksum");
    }
    for (std::size_t size = 0; size < whole.size(); size += 97)
        check_refused(model, folder.write("cut", whole.substr(0, size)), "");
}

TEST_CASE_FIXTURE(saved, "a state file with sound checksums is still checked against its model") {
    const auto write = [&](std::size_t length, float value) {
        std::vector<tensor_header> tensors;
        for (const char* name : {"layers.0.keys", "layers.0.values", "layers.1.keys", "layers.1.values"})
            tensors.push_back({name, "f32", {1, 2, 8}});
        detail::state_writer out(path, internals_of(model).identity(), "kv_cache", length, tensors);
        const std::vector<float> values(64, value);
        out.write(std::as_bytes(std::span(values)));
        out.finish();
        return path;
    };
    CHECK(load_state(model, write(1, 1)).length() == 1);
    check_refused(model, write(2, 1), "tensor layers.0.keys is [1, 2, 8] of f32, but it must be [2, 2, 8] of f32");
    check_refused(model, write(1, std::nanf("")), "tensor layers.0.keys holds the value nan");
    CHECK(load_state(model, write(1, 65504), {.kv = kv_dtype::float16}).length() == 1);
    check_refused<unsupported_error>(model, write(1, -7e4F), "too large for an f16 cache", {.kv = kv_dtype::float16});
}

TEST_CASE("the checksum is zlib's CRC-32, wherever its input is cut") {
    const auto bytes = std::as_bytes(std::span(std::string_view("The quick brown fox jumps over the lazy dog")));
    for (std::size_t cut = 0; cut <= bytes.size(); ++cut)
        CHECK(detail::crc32(bytes.subspan(cut), detail::crc32(bytes.first(cut))) == 0x414fa339);
}

TEST_CASE_FIXTURE(saved, "a state that does not fit the model is not saved, and the file stays as it was") {
    const std::string before = test::read_bytes(path);
    const kv_cache deeper({.layers = 3, .heads = 2, .head_size = 8, .context = 9});
    CHECK_THROWS_AS(save_state(model, any_state(deeper), path), shape_error);
    CHECK_THROWS_AS(save_state(*model.get_if<llama<>>(), deeper, path), shape_error);
    CHECK_THROWS_AS(save_state(model, any_state(random_rwkv(rwkv_version::v7).make_state()), path), shape_error);
    CHECK(test::read_bytes(path) == before);
    CHECK_THROWS_AS(save_state(model, state, folder / "no folder/state"), file_error);
}

TEST_CASE("an RWKV state of each version comes back whole, and only to its own model") {
    using enum rwkv_version;
    const test::temp_dir folder;
    const auto path = folder / "state";
    for (const rwkv_version which : {v4, v5_1, v5_2, v6, v7}) {
        const rwkv<> model = random_rwkv(which);
        rwkv_state state = model.make_state();
        save_state(model, state, path);
        CHECK(values_of(load_state(model, path)) == values_of(state));

        state.restore(test::normal(5, state.values().size()), 100'000);
        save_state(model, state, path);
        const rwkv_state loaded = load_state(model, path);
        CHECK(loaded.length() == 100'000);
        CHECK(values_of(loaded) == values_of(state));
        check_refused<context_error>(model, path, "its length is 100000", {.context = 99'999});
        check_refused(random_rwkv(which, 1000), path, "is the state of another model");
        check_refused(random_rwkv(which == v6 ? v7 : v6), path, "its kind is rwkv");
    }
}
