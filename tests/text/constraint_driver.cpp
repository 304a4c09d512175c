// Samples constrained replies from random logits, for the Python tests and for bench/masks.py.
// `constraint_driver TOKENIZER` answers each line of JSON with one. A request has a "schema", a "regex" or a "grammar",
// and then "replies" (a number) with "max_tokens", or "texts" to try, or "tokens" to time the masks before.
#include <weft/core/system.hpp>
#include <weft/io/json.hpp>
#include <weft/llm/generate/continuation.hpp>
#include <weft/text/open_tokenizer.hpp>

#include <cstdio>
#include <iostream>
#include <random>

namespace {

using namespace weft;
using nlohmann::json;

constraint compiled(const json_field& request) {
    if (request["schema"]) return constraint::json_schema(request["schema"].as<std::string>());
    if (request["regex"]) return constraint::regex(request["regex"].as<std::string>());
    return constraint::grammar(request["grammar"].as<std::string>());
}

/// Windows on one long row of noise, which is far cheaper than new noise for each token.
class random_model {
public:
    explicit random_model(const tokenizer& words) : noise_(2 * words.size()), logits_(words.size()) {
        for (float& value : noise_) value = static_cast<float>(random_() % 65536);
        for (token id = 0; static_cast<std::size_t>(id) < words.size(); ++id) {
            const std::string text = words.decode(std::span(&id, 1), {.continuation = true});
            if (text.size() <= 4 && text.find_first_of("\"]},\\\xef") != text.npos) marks_.push_back(id);
        }
        marks_.push_back(words.stop_tokens().at(0));
    }

    /// A third of the time it prefers the tokens that close, escape or split something, or strings would never end.
    std::span<float> next() {
        std::copy_n(noise_.data() + random_() % logits_.size(), logits_.size(), logits_.data());
        if (random_() % 3 == 0)
            for (const token id : marks_) logits_[static_cast<std::size_t>(id)] += 65536;
        return logits_;
    }

private:
    std::mt19937 random_{1};
    std::vector<float> noise_, logits_;
    std::vector<token> marks_;
};

json answer(const json_field& request, const tokenizer& words, random_model& model) {
    const std::int64_t start = detail::steady_nanoseconds();
    const constraint shape = compiled(request);
    json results = json::array();
    for (const json_field& text : request["texts"].elements()) results.push_back(shape.allows(text.as<std::string>()));
    for (int i = 0; i < request["replies"].value_or(0); ++i) {
        const generation_options options{
            .sampling = {.temperature = 0}, .max_tokens = request["max_tokens"].as<std::size_t>(), .constraint = shape};
        detail::continuation run(words, std::vector<token>{0}, options, detail::text_start::fresh, 1 << 20);
        while (!run.finished()) run.advance(model.next());
        results.push_back(json::array({run.result.text, name_of(run.result.reason), run.result.incomplete}));
    }
    if (!request["tokens"]) return results;
    constraint_matcher matcher(shape, words);
    results.push_back(detail::steady_nanoseconds() - start);
    for (const token id : request["tokens"].as<std::vector<token>>()) {
        const std::span<float> logits = model.next();
        const std::int64_t before = detail::steady_nanoseconds();
        matcher.mask(logits);
        matcher.accept(id);
        results.push_back(detail::steady_nanoseconds() - before);
    }
    return results;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 2) throw value_error("usage: constraint_driver TOKENIZER < requests");
    const tokenizer words = open_tokenizer(argv[1]);
    random_model model(words);
    for (std::string line; std::getline(std::cin, line);) {
        try {
            std::puts(answer(detail::parse_json(line, "the request"), words, model).dump().c_str());
        } catch (const error& refusal) {
            std::puts(json(refusal.what()).dump().c_str());
        }
    }
}
