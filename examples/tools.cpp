// A model calls a tool, is given its result, and answers: example-tools MODEL [QUESTION [auto|required|none]]
#include <weft/llm.hpp>

#include <nlohmann/json.hpp>

#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace {

constexpr const char* tools = R"([{"type": "function", "function": {
    "name": "count_in_stock",
    "description": "Gives how many of an item the shop has in stock",
    "parameters": {"type": "object", "required": ["item"],
                   "properties": {"item": {"type": "string", "enum": ["hammer", "ladder", "saw"]}}}}}])";

/// Only a required call is sure to fit its schema, so a wrong one is told its mistake.
std::string count_in_stock(const nlohmann::json& arguments) {
    const std::map<nlohmann::json, int> stock{{"hammer", 112}, {"ladder", 37}, {"saw", 0}};
    const auto found = stock.find(arguments.value("item", nlohmann::json()));
    if (found == stock.end()) return R"({"error": "item must be hammer, ladder or saw"})";
    return nlohmann::json{{"item", found->first}, {"in_stock", found->second}}.dump();
}

}  // namespace

int main(int argc, char** argv) try {
    weft::session chat(weft::open_model(argc > 1 ? argv[1] : "model.gguf"),
                       {.chat = {.tools = tools}, .generation = {.sampling = {.temperature = 0}, .max_tokens = 500}});
    const char* question = argc > 2 ? argv[2] : "How many ladders are in stock?";
    weft::generation_result reply = chat.reply(question, {.tool_choice = argc > 3 ? argv[3] : "required"}).finish();
    for (int round = 1; !reply.tool_calls.empty(); ++round) {
        std::vector<weft::chat_message> results;
        for (const weft::tool_call& call : reply.tool_calls) {
            const std::string result = count_in_stock(nlohmann::json::parse(call.arguments));
            std::cout << call.name << ' ' << call.arguments << " -> " << result << '\n';
            results.push_back({.role = "tool", .content = result, .tool_call_id = call.id, .name = call.name});
        }
        reply = chat.reply_to(results, {.tool_choice = round < 4 ? "auto" : "none"}).finish();
    }
    std::cout << reply.text << '\n';
} catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 2;
}
