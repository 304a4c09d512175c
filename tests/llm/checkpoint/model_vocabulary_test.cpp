// How a vocabulary is fitted to its model, on opening and on converting.
#include <weft/llm/convert.hpp>

#include <doctest/doctest.h>

#include "llm/small_model.hpp"

using namespace weft;

TEST_CASE("a token that was added past a model's rows is plain text, in every format") {
    const test::temp_dir input, dir;
    test::small_model(64, 258).write(input);
    test::write_byte_tokenizer(input);
    input.write("added_tokens.json", R"({"<pad>": 258})");
    CHECK(open_tokenizer(input.path()).encode("<pad>") == test::ids{258});
    convert(input.path(), dir / "a.gguf", {.threads = 1});
    convert(input.path(), dir / "folder", {.threads = 1});
    for (const auto& path : {input.path(), dir / "a.gguf", dir / "folder"}) {
        const any_model model = test::open(path);
        CHECK(model.tokenizer().size() == 258);
        CHECK(model.tokenizer().encode("<pad>") == test::ids{'<', 'p', 'a', 'd', '>'});
    }
}

TEST_CASE("a model's sampling settings and end tokens go with it through every format") {
    const test::temp_dir input, other, dir;
    test::small_model().write(input);
    test::write_byte_tokenizer(input);
    test::write_byte_tokenizer(other);
    input.write("generation_config.json", R"({"temperature": 0.6, "top_k": 20, "eos_token_id": [257, 256]})");
    const generation_defaults own{.temperature = 0.6f, .top_k = 20};
    convert(input.path(), dir / "a.gguf", {.threads = 1});
    convert(dir / "a.gguf", dir / "folder", {.threads = 1});
    for (const auto& path : {input.path(), dir / "a.gguf", dir / "folder"}) {
        const any_model model = test::open(path);
        CHECK(model.tokenizer().defaults() == own);
        CHECK(model.tokenizer().stop_tokens() == test::ids{257, 256});
    }
    CHECK(test::open(input.path(), {.tokenizer = other.path()}).tokenizer().defaults() == own);
}
