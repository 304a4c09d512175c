// Samples constrained replies from random logits, for the Python tests and for bench/masks.py.
// `constraint_driver TOKENIZER` answers each line of JSON with one. A request has a "schema", a "regex" or a "grammar",
// and then "replies" (a number) with "max_tokens", or "texts" to try, or "tokens" to time the masks before.
// Or it has a chat "request" and a "template", and then "replies" with "max_tokens" and perhaps a "schema", or a
// "reply" to parse. Each result is the assistant's message, whether it is incomplete, and the conversation as it is
// then written.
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
            if (text.empty() || (text.find('<') != text.npos && text.ends_with('>'))) marks_.push_back(id);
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

chat_message parsed(reply_parser parser, std::span<const token> ids, std::size_t at_once) {
    chat_message reply{"assistant", ""};
    const auto add = [&](const reply_piece& piece) {
        reply.content += piece.text;
        reply.reasoning += piece.reasoning;
        reply.tool_calls.insert(reply.tool_calls.end(), piece.tool_calls.begin(), piece.tool_calls.end());
    };
    for (std::size_t at = 0; at < ids.size(); at += at_once)
        add(parser.push(ids.subspan(at, std::min(at_once, ids.size() - at))));
    add(parser.finish());
    return reply;
}

json chat(const json_field& request, const tokenizer& source, random_model& model) {
    detail::vocabulary vocab = detail::vocabulary_of(source);
    vocab.chat_template = request["template"].as<std::string>();
    const tokenizer words(vocab);
    chat_request asked = read_chat_request(request["request"].as<std::string>());
    const chat_format format(words, asked.options);
    json results = json::array({format.tool_format()});
    const auto report = [&](const chat_message& reply, bool incomplete, const std::string& again) {
        results.push_back(json::array({write_messages(std::span(&reply, 1)), incomplete, again}));
    };
    generation_options options{.sampling = {.temperature = 0}, .max_tokens = request["max_tokens"].value_or(0U)};
    if (request["schema"]) options.constraint = compiled(request);
    for (int i = 0; i < request["replies"].value_or(0); ++i) {
        detail::continuation run = detail::continue_chat(words, format, asked.messages, options, 1 << 20);
        while (!run.finished()) run.advance(model.next());
        report({"assistant", run.result.text, run.result.reasoning, run.result.tool_calls}, run.result.incomplete, "");
    }
    if (!request["reply"]) return results;
    const chat_prompt prompt = format.prompt(asked.messages);
    const std::vector<token> ids = words.encode(request["reply"].as<std::string>(), {.parse_control = true});
    const chat_message reply = parsed({format, asked.messages, prompt}, ids, ids.size());
    for (const std::size_t at_once : {1U, 2U, 3U, 7U, 50U})
        if (parsed({format, asked.messages, prompt}, ids, at_once) != reply) return "it depends on the cuts";
    asked.messages.push_back(reply);
    asked.options.ending = prompt_ending::closed;
    report(reply, false, chat_format(words, asked.options).render(asked.messages));
    return results;
}

json answer(const json_field& request, const tokenizer& words, random_model& model) {
    if (request["template"]) return chat(request, words, model);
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
