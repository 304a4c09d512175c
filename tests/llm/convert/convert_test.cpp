// What the command line cannot reach of `convert` and the GGUF writer. test_convert.py holds them to other programs.
#include <weft/io/gguf.hpp>
#include <weft/io/gguf_writer.hpp>
#include <weft/llm/convert.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary_writer.hpp>
#include <weft/text/tokenizer/files/tokenizer_writer.hpp>

#include <doctest/doctest.h>

#include "llm/small_model.hpp"

#include <limits>

using namespace weft;
using test::read_bytes;

namespace {

std::ptrdiff_t count_files(const std::filesystem::path& folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
}

template <class Error>
std::string refusal(const std::function<void()>& call) {
    try {
        call();
    } catch (const Error& problem) {
        return problem.what();
    }
    return "nothing was refused";
}

bool says(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

}  // namespace

TEST_CASE("a GGUF file reads back as it was written, however its data is cut") {
    const test::temp_dir dir;
    detail::gguf_keys keys;
    keys.set("text", 1.5);
    keys.set("text", "replaced");
    keys.set("small", std::int8_t{-3});
    keys.set("large", std::uint64_t{1} << 40);
    keys.set("flags", std::vector{true, false});
    keys.set("nested", std::vector<std::vector<std::string>>{{"a", ""}, {}});
    const std::vector<tensor_header> tensors{{"odd", "f16", {3}}, {"none", "f32", {0}}, {"blocks", "q4_0", {2, 1, 32}}};
    const std::string data = "abcdef" + std::string(36, 'q');
    for (const std::size_t step : {1U, 5U, 6U, 42U}) {
        detail::gguf_writer out(dir / "a.gguf", tensors, keys);
        for (std::size_t at = 0; at < data.size(); at += step)
            out.write(std::as_bytes(std::span(data).subspan(at, std::min(step, data.size() - at))));
        CHECK_THROWS_AS(out.write(std::as_bytes(std::span(data).first(1))), value_error);
        out.finish();
        const gguf_file file = read_gguf(dir / "a.gguf");
        CHECK(detail::as_text(file.at("odd").bytes) == "abcdef");
        CHECK(detail::as_text(file.at("blocks").bytes) == data.substr(6));
        CHECK(file.at("blocks").shape == tensors[2].shape);
        CHECK(file.metadata.get<std::string>("text") == "replaced");
        CHECK(file.metadata.get<int>("small") == -3);
        CHECK(file.metadata.get<std::uint64_t>("large") == std::uint64_t{1} << 40);
        CHECK(file.metadata.get<std::vector<bool>>("flags") == std::vector{true, false});
        CHECK(file.metadata.get<std::vector<std::vector<std::string>>>("nested").front().size() == 2);
        keys.copy(file.metadata, "nested");  // for the next round
    }
    const auto open = [&](const std::vector<tensor_header>& list) {
        detail::gguf_writer(dir / "b.gguf", list, keys).finish();
    };
    CHECK_THROWS_AS(open({{"a", "f32", {1}}}), value_error);
    CHECK_THROWS_AS(open({{"a", "u8", {0}}}), unsupported_error);
    CHECK_THROWS_AS(open({{"a", "f32", {0}}, {"a", "f32", {0}}}), value_error);
    CHECK_THROWS_AS(open({{"a", "f32", {0, 1, 1, 1, 1}}}), value_error);
    CHECK_THROWS_AS(open({{std::string(64, 'a'), "f32", {0}}}), value_error);
    keys.set("general.alignment", 64U);
    CHECK_THROWS_AS(open({}), value_error);
    CHECK(count_files(dir.path()) == 1);
}

TEST_CASE("blocks that the caller gives are written, in the format's order of rows") {
    const test::temp_dir input, other_input, dir;
    const test::small_model model;
    test::small_model other = model;
    const std::string name = "model.layers.1.self_attn.k_proj.weight";
    std::ranges::reverse(other.tensors[name].values);
    std::vector<std::byte> blocks(16 * sizeof(block_t<q4_0>));
    encode<q4_0>(other.tensors[name].values, blocks);

    std::size_t asked = 0;
    convert_options options{.weights = "q4_0", .threads = 1};
    convert(other.write(other_input), dir / "expected.gguf", options);
    options.blocks = [&](const converted_matrix& matrix) {
        ++asked;
        CHECK(matrix.dtype == "q4_0");
        CHECK(std::vector{matrix.rows, matrix.columns} == other.tensors.at(matrix.name).shape);
        return matrix.name == name ? blocks : std::vector<std::byte>{};
    };
    const convert_report report = convert(model.write(input), dir / "given.gguf", options);
    CHECK(read_bytes(dir / "given.gguf") == read_bytes(dir / "expected.gguf"));
    CHECK(asked == 15);
    CHECK(report.matrices.size() == 15);

    blocks[1] = std::byte{0x7c};  // an f16 scale that is not finite
    CHECK(says(refusal<value_error>([&] { convert(input.path(), dir / "bad.gguf", options); }), name));
    blocks.pop_back();
    CHECK(says(refusal<shape_error>([&] { convert(input.path(), dir / "bad.gguf", options); }), name));
    CHECK(count_files(dir.path()) == 2);
}

TEST_CASE("KV scales, and keys that weft has no use for, pass from one file to the next") {
    const test::temp_dir dir, input;
    const auto source = input.write(
        "a.gguf", test::small_model().gguf({test::gguf_key("general.license", 8, test::gguf_string("mit")),
                                            test::gguf_key("tokenizer.ggml.model", 8, test::gguf_string("plamo2"))}));
    test::write_byte_tokenizer(input);
    const kv_layer_scales scales{{0.1F, 0.2F}, {0.3F, 0.4F}};
    convert(source, dir / "b.gguf", {.kv = scales, .threads = 1});
    CHECK(read_gguf(dir / "b.gguf").metadata.get<std::string>("general.license") == "mit");
    CHECK(read_gguf(dir / "b.gguf").metadata.get<std::string>("tokenizer.ggml.model") == "plamo2");
    CHECK_THROWS_AS(convert(dir / "b.gguf", dir / "folder"), unsupported_error);

    std::filesystem::create_directory(dir / "folder");
    for (int round = 0; round < 2; ++round) {  // it is filled, and then replaced
        convert(dir / "b.gguf", dir / "folder", {.tokenizer = input.path(), .threads = 1, .force = round > 0});
        CHECK(count_files(dir / "folder") == 4);
    }
    convert(dir / "folder", dir / "c.gguf", {.threads = 1});
    CHECK(read_gguf(dir / "c.gguf").metadata.get<std::vector<float>>("weft.kv_scales.keys") == scales.keys);
    CHECK(read_gguf(dir / "c.gguf").metadata.get<std::vector<float>>("weft.kv_scales.values") == scales.values);
    CHECK_THROWS_AS(convert(source, dir / "d.gguf", {.kv = {{1, 1}, {1}}}), value_error);
    CHECK_THROWS_AS(convert(source, dir / "d.gguf", {.kv = {{1, 1}, {1, 0}}}), value_error);
    CHECK(count_files(dir.path()) == 3);
}

TEST_CASE("a folder is written as clean UTF-8, however an editor saved the input's files") {
    const test::temp_dir input, dir;
    test::small_model().write(input);
    test::write_byte_tokenizer(input);
    const std::map<std::string, std::string> texts{{"tokenizer.json", read_bytes(input / "tokenizer.json")},
                                                   {"tokenizer_config.json", "{\n}\n"},
                                                   {"generation_config.json", "{\"eos_token_id\":\n257}"},
                                                   {"chat_template.jinja", "a\nb\n"}};
    for (const auto& [name, text] : texts) {
        std::string saved = name == "tokenizer.json" ? "\xef\xbb\xbf" + text : "\xff\xfe";
        for (const char c : name == "tokenizer.json" ? "" : text)
            saved += c == '\n' ? std::string("\r\0\n\0", 4) : std::string{c, '\0'};
        input.write(name, saved);
    }
    convert(input.path(), dir / "folder", {.threads = 1});
    for (const auto& [name, text] : texts) CHECK(read_bytes(dir / "folder" / name) == text);
    convert(input.path(), dir / "a.gguf", {.threads = 1});
    CHECK(read_gguf(dir / "a.gguf").metadata.get<std::string>("tokenizer.chat_template") == "a\nb\n");
}

TEST_CASE("ids survive GGUF and the way back, with ignore_merges too, or a note says what changes them") {
    const test::temp_dir dir;
    const auto to_gguf = [&](const detail::vocabulary& vocab) {
        detail::gguf_keys keys;
        const detail::gguf_vocabulary_writer written(vocab, 320, keys);
        detail::gguf_writer(dir / "a.gguf", {}, keys).finish();
        return written.notes;
    };
    detail::vocabulary whole_words = test::byte_vocabulary();
    whole_words.split_patterns = {{std::string(detail::llama3_pattern)}};
    whole_words.ignore_merges = true;
    const token ab = test::add_piece(whole_words, "ab"), abc = test::add_piece(whole_words, "abc");
    whole_words.merges = {{'a', 'b'}};
    CHECK(to_gguf(whole_words).empty());
    const tokenizer from_gguf = open_tokenizer(dir / "a.gguf");
    for (const auto& [name, content] : detail::tokenizer_file_contents(detail::vocabulary_of(from_gguf)))
        dir.write(name, content);
    for (const tokenizer& words : {from_gguf, open_tokenizer(dir.path())})
        CHECK(words.encode("abc1abcd") == test::ids{abc, '1', ab, 'c', 'd'});

    detail::vocabulary scored;
    scored.kind = detail::vocabulary::scheme::sentencepiece;
    scored.prefix = detail::vocabulary::space_prefix::always;
    test::add_piece(scored, "\u2581");
    test::add_piece(scored, "<b>", detail::token_type::user_defined);
    scored.scores = {0, 0};
    scored.added.back().normalized = true;  // as in a tokenizer.model
    const std::vector<std::string> notes = to_gguf(scored);
    CHECK(tokenizer(scored).encode("<b>") != open_tokenizer(dir / "a.gguf").encode("<b>"));
    REQUIRE(notes.size() == 1);
    CHECK(says(notes.front(), "user-defined tokens"));
}

TEST_CASE("threads change no byte, and a conversion that stops leaves the earlier output") {
    const test::temp_dir input, dir;
    test::small_model model(64, 2001);
    std::size_t written = 0;
    const auto progress = [&](std::size_t done, std::size_t total) {
        CHECK((done > std::exchange(written, done) && done <= total));
    };
    CHECK(convert(model.write(input), dir / "a.gguf", {.weights = "q8_0", .threads = 1, .progress = progress})
              .tensor_bytes == written);
    const std::string earlier = read_bytes(dir / "a.gguf");
    convert(input.path(), dir / "a.gguf", {.weights = "q8_0", .threads = 3});
    CHECK(read_bytes(dir / "a.gguf") == earlier);

    for (const char* name : {"a.gguf", "folder"}) {
        CAPTURE(name);
        std::stop_source stop;
        convert_options options{.weights = "f16", .threads = 2, .stop = stop.get_token()};
        options.progress = [&](std::size_t done, std::size_t total) {
            if (done == total) stop.request_stop();
        };
        CHECK_THROWS_AS(convert(model.write(input), dir / name, options), cancelled_error);

        test::small_model faulty = model;
        float& value = faulty.tensors["model.embed_tokens.weight"].values.back();
        const auto run = [&] { convert(faulty.write(input), dir / name, {.weights = "f16", .threads = 2}); };
        value = std::numeric_limits<float>::quiet_NaN();
        CHECK(says(refusal<file_error>(run), "embed_tokens.weight holds a NaN"));
        value = 1e6F;
        CHECK(says(refusal<value_error>(run), "embed_tokens.weight holds a value that is too large for f16"));
        faulty.add("model.norm.bias", {4});
        CHECK(says(refusal<unsupported_error>(run), "model.norm.bias is no part of this model"));
    }
    CHECK(read_bytes(dir / "a.gguf") == earlier);
    CHECK(count_files(dir.path()) == 1);
}

TEST_CASE("a folder that is not empty is replaced only by force, and never if it holds an input or a protected file") {
    const test::temp_dir input, dir;
    test::small_model().write(input);
    const auto notes = dir.write("out/below/notes", "mine");
    const auto run = [&](const std::filesystem::path& model, const convert_options& options) {
        return refusal<error>([&] { convert(model, dir / "out", options); });
    };
    CHECK(says(run(input.path(), {}), "out: is not empty, as it holds below"));
    CHECK(says(run(input.path(), {.dry_run = true}), "out: is not empty"));
    const auto inside = dir.write("out/below/model.gguf", test::small_model().gguf());
    CHECK(says(run(inside, {.force = true}), "holds below/model.gguf, which is an input"));
    std::filesystem::permissions(notes, std::filesystem::perms::owner_read);
    CHECK(says(run(input.path(), {.force = true}), "notes: is write-protected"));
    CHECK(read_bytes(notes) == "mine");

    std::filesystem::permissions(notes, std::filesystem::perms::owner_all);
    convert(input.path(), dir / "out", {.threads = 1, .force = true});
    CHECK(count_files(dir / "out") == 2);
    CHECK(count_files(dir.path()) == 1);
}

TEST_CASE("of two conversions into one folder, the one that ends later is refused, and leaves nothing") {
    const test::temp_dir input, other_input;
    test::small_model().write(input);
    test::write_byte_tokenizer(input);
    test::small_model(96).write(other_input);
    for (const bool exists : {false, true}) {
        const test::temp_dir dir;
        if (exists) std::filesystem::create_directory(dir / "out");
        std::string weights;
        const auto overtake = [&](std::size_t /*done*/, std::size_t /*total*/) {
            if (!weights.empty()) return;
            convert(other_input.path(), dir / "out", {.threads = 1});
            weights = read_bytes(dir / "out/model.safetensors");
        };
        CHECK_THROWS_AS(convert(input.path(), dir / "out", {.threads = 1, .progress = overtake}), file_error);
        CHECK(read_bytes(dir / "out/model.safetensors") == weights);
        CHECK(count_files(dir / "out") == 2);
        CHECK(count_files(dir.path()) == 1);
    }
}

TEST_CASE("a file that is rewritten while a model is converted or opened is noticed") {
    const test::temp_dir input, dir;
    for (const std::string name : {"model.safetensors", "config.json"}) {
        const auto rewrite = [&](std::size_t /*done*/, std::size_t /*total*/) {
            std::ofstream(input / name, std::ios::app) << ' ';
        };
        const std::string cause = name + ": was changed while it was being read";
        for (const char* format : {"gguf", "safetensors", "turbomind"}) {
            const convert_options options{.format = format, .threads = 1, .progress = rewrite};
            CHECK(says(refusal<file_error>([&] { convert(test::small_model().write(input), dir / "out", options); }),
                       cause));
        }
        CHECK(says(refusal<file_error>([&] { test::open(test::small_model().write(input), {.progress = rewrite}); }),
                   cause));
    }
    CHECK(count_files(dir.path()) == 0);
}
