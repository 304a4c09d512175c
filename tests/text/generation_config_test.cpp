#include <weft/text/generation_config.hpp>

#include <doctest/doctest.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "../support/files.hpp"
#include "text/fixtures.hpp"

namespace {

using namespace weft;
using detail::gguf_keys;

generation_defaults from_json(std::string_view text) {
    return detail::read_generation_defaults(detail::parse_json(text, "generation_config.json"));
}

generation_defaults from_keys(const gguf_keys& keys) {
    const test::temp_dir folder;
    detail::gguf_writer(folder / "a.gguf", {}, keys).finish();
    return detail::read_generation_defaults(read_gguf(folder / "a.gguf").metadata, "a.gguf");
}

}  // namespace

TEST_CASE("generation settings are read, and survive both formats") {
    const generation_defaults own = from_json(R"({"do_sample": true, "temperature": 0.6, "top_k": 20, "top_p": 0.9,
        "min_p": 0.1, "repetition_penalty": 1.05, "suppress_tokens": [9], "bad_words_ids": [[4], [2]], "eos_token_id": 2,
        "max_new_tokens": 7, "stop_strings": "END"})");
    generation_defaults expected{.temperature = 0.6f,
                                 .top_k = 20,
                                 .top_p = 0.9f,
                                 .min_p = 0.1f,
                                 .repeat_penalty = 1.05f,
                                 .penalty_window = generation_defaults::whole_text,
                                 .max_tokens = 7,
                                 .stop_strings = {"END"},
                                 .banned_tokens = {4, 9}};
    CHECK(own == expected);
    CHECK(from_json(detail::generation_config_json(own).dump()) == expected);

    gguf_keys keys;
    CHECK(detail::write_generation_defaults(own, keys) == std::vector<std::string>{"max_new_tokens", "stop_strings"});
    expected.max_tokens.reset();
    expected.stop_strings.clear();
    CHECK(from_keys(keys) == expected);
    CHECK(from_json(R"({"do_sample": false, "temperature": 0.6})").temperature == 0.0f);
}

TEST_CASE("a generation setting that is lacking or malformed is named, and one that does nothing is not") {
    CHECK(from_json(R"({"num_beams": 1, "typical_p": 1.0, "token_healing": false, "begin_suppress_tokens": [],
        "penalty_alpha": null, "use_cache": true})") == generation_defaults{});
    CHECK(from_json(R"({"do_sample": false, "typical_p": 0.5})").refusal.empty());
    CHECK(from_json(R"({"num_beams": 4})").refusal.starts_with("generation_config.json: num_beams is 4"));
    CHECK(from_json(R"({"token_healing": true})").unsupported.contains("token_healing"));
    CHECK(from_json(R"({"top_p": "high"})").refusal.starts_with("generation_config.json: top_p"));
    gguf_keys keys;
    keys.set("general.sampling.mirostat", std::int32_t{2});
    CHECK(from_keys(keys).refusal.starts_with("a.gguf: key general.sampling.mirostat is 2"));
}
