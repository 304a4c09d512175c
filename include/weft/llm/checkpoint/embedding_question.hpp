// The text in which a decoder is asked whether a document answers a query, to and from a chat template.
#pragma once

#include <weft/llm/checkpoint/embedding_settings.hpp>
#include <weft/text/template/jinja.hpp>
#include <weft/text/tokenizer/files/tokenizer_config.hpp>

#include <algorithm>
#include <string>
#include <string_view>

namespace weft::detail {

/// What Qwen3's rerankers were trained on.
inline constexpr std::string_view usual_question =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n"
    "<Instruct>: Given a web search query, retrieve relevant passages that answer the query\n"
    "<Query>: {query}\n<Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

inline bool asks_about_both(std::string_view question) {
    return question.find(query_slot) != question.npos && question.find(document_slot) != question.npos;
}

/// The question with a prompt in place of its line of instruction, or "" if it has no such line.
inline std::string with_prompt_slot(std::string question) {
    constexpr std::string_view label = "<Instruct>: ";
    if (question.find(label) == question.npos) return "";
    const std::size_t start = question.find(label) + label.size();
    question.replace(start, question.find('\n', start) - start, prompt_slot);
    return asks_about_both(question) ? question : "";
}

/// sentence-transformers gives the template a message for each text, and the prompt as a system message. Throws
/// unsupported_error unless the template writes both texts as they are.
inline void read_question(const tokenizer_configs& configs, const std::string& source, decoder_scoring& scoring) {
    const special_names names(configs.config, configs.older("special_tokens_map.json"), nullptr);
    try {
        const auto render = [&](bool prompted, std::string_view padding) {
            nlohmann::json variables{
                {"add_generation_prompt", false}, {"bos_token", names.bos()}, {"eos_token", names.eos()}};
            const auto add = [&](std::string_view role, std::string_view slot) {
                variables["messages"].push_back({{"role", role}, {"content", message(padding, slot, padding)}});
            };
            if (prompted) add("system", prompt_slot);
            add("query", query_slot);
            add("document", document_slot);
            return render_template(source, variables.dump());
        };
        scoring.question = render(false, "");
        scoring.prompted_question = render(true, "");
        if (!asks_about_both(scoring.question) || !asks_about_both(scoring.prompted_question))
            fail<unsupported_error>("it leaves out the query or the document");
        std::string padded = scoring.question;
        for (const std::string_view slot : {query_slot, document_slot})
            append_replaced(padded, std::exchange(padded, {}), slot, message(' ', slot, ' '));
        if (render(false, " ") != padded) fail<unsupported_error>("it changes the query or the document");
    } catch (const error& problem) {
        fail<unsupported_error>(configs.folder.string(), ": its chat template cannot rerank: ", problem.what());
    }
}

/// A chat template from which `read_question` gets the same again.
inline std::string question_template(const decoder_scoring& scoring) {
    const auto text_of = [](std::string_view role) {
        return message("(messages | selectattr('role', 'eq', '", role, "') | first).content");
    };
    const auto printed = [&](std::string_view question) {
        std::string tags;
        for_each_question_part(question, [&](std::string_view part, bool is_slot) {
            const std::string_view role = part == prompt_slot ? "system" : part == query_slot ? "query" : "document";
            const std::string literal =
                nlohmann::json(part).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
            tags += message("{{ ", is_slot ? text_of(role) : literal, " }}");
        });
        return tags;
    };
    return message("{% if messages[0].role == 'system' %}", printed(scoring.with_prompt()), "{% else %}",
                   printed(scoring.question), "{% endif %}");
}

}  // namespace weft::detail
