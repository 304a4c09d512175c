// Lets the Python reference tests use a tokenizer: `text_driver PATH` answers each line of JSON with one.
//   {"text": "...", "parse_control": false, "add_special": false}       -> {"ids": [...]}
//   {"text": "...", "second": "...", "most": 8}                         -> {"ids": [...], "types": [...]}
//   {"to_gguf": "FILE"}, {"to_folder": "FOLDER"}                        -> {"notes": [...]}
//   {"time": "..."}                                                     -> {"cpu_seconds": 0.1}
//   {"ids": [...], "show_control": false}                               -> {"text": "..."}
//   {"messages": [...], "template": "...", "format": "", "date": "", "thinking": true, "tools": [...],
//    "arguments": {...}, "ending": 0, "adapt": true}                    -> {"format", "text", "ids", "stop_tokens"}
//   The messages, the tools and the arguments may be strings of JSON, which keeps the order of their keys.
// What weft refuses comes back as {"error": "..."}.
#include <weft/io/gguf_writer.hpp>
#include <weft/text/chat_format.hpp>
#include <weft/text/open_tokenizer.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary_writer.hpp>
#include <weft/text/tokenizer/files/tokenizer_writer.hpp>

#include <nlohmann/json.hpp>

#include <cstddef>
#include <ctime>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

namespace {

using nlohmann::json;

class driver {
public:
    explicit driver(const char* path) : tokenizer_(weft::open_tokenizer(path)) {}

    json answer(json request) {
        if (request.contains("messages")) return chat(request);
        if (request.contains("most")) return cut(request);
        if (request.contains("to_gguf")) return write_gguf(request["to_gguf"].get<std::string>());
        if (request.contains("to_folder")) return write_folder(request["to_folder"].get<std::string>());
        if (request.contains("time")) return {{"cpu_seconds", time(request["time"].get_ref<const std::string&>())}};
        if (request.contains("ids"))
            return {{"text", tokenizer_.decode(request["ids"].get<std::vector<weft::token>>(),
                                               {.show_control = request.value("show_control", false)})}};
        return {{"ids", tokenizer_.encode(request["text"].get<std::string>(),
                                          {.add_special = request.value("add_special", false),
                                           .parse_control = request.value("parse_control", false)})}};
    }

private:
    [[nodiscard]] json cut(const json& request) const {
        const auto text = request["text"].get<std::string>();
        const auto most = request["most"].get<std::size_t>();
        const weft::encoded_text input = request.contains("second")
                                             ? tokenizer_.encode_pair(text, request["second"].get<std::string>(), most)
                                             : tokenizer_.encode_cut(text, most);
        return {{"ids", input.tokens}, {"types", input.types}};
    }

    /// llama.cpp reads a vocabulary alone from a file of any architecture that it knows.
    [[nodiscard]] json write_gguf(const std::filesystem::path& path) const {
        weft::detail::gguf_keys keys;
        keys.set("general.architecture", "llama");
        const weft::detail::gguf_vocabulary_writer writer(weft::detail::vocabulary_of(tokenizer_), tokenizer_.size(),
                                                          keys);
        weft::detail::gguf_writer(path, {}, keys).finish();
        return {{"notes", writer.notes}};
    }

    [[nodiscard]] json write_folder(const std::filesystem::path& folder) const {
        for (const auto& [name, text] : weft::detail::tokenizer_file_contents(weft::detail::vocabulary_of(tokenizer_)))
            std::ofstream(folder / name) << text;
        return {{"notes", json::array()}};
    }

    [[nodiscard]] double time(const std::string& text) const {
        const std::clock_t start = std::clock();
        static_cast<void>(tokenizer_.encode(text));
        return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    }

    json chat(json& request) {
        const auto text_of = [&](const char* key) {
            const json given = request.value(key, json(""));
            return given.is_string() ? given.get<std::string>() : given.dump();
        };
        const std::vector<weft::chat_message> messages = weft::read_messages(text_of("messages"));
        request.erase("messages");
        if (!format_ || request != format_request_) {
            weft::detail::vocabulary vocab = weft::detail::vocabulary_of(tokenizer_);
            vocab.chat_template = request.value("template", vocab.chat_template);
            weft::chat_options options{.format = text_of("format"),
                                       .date = text_of("date"),
                                       .tools = text_of("tools"),
                                       .arguments = text_of("arguments"),
                                       .ending = static_cast<weft::prompt_ending>(request.value("ending", 0)),
                                       .adapt_messages = request.value("adapt", true)};
            if (request.contains("thinking")) options.thinking = request["thinking"].get<bool>();
            format_ = weft::chat_format(weft::tokenizer(vocab), options);
            format_request_ = request;
        }
        const weft::chat_prompt prompt = format_->prompt(messages);
        return {{"format", format_->name()},
                {"text", prompt.text},
                {"ids", prompt.tokens},
                {"stop_tokens", format_->stop_tokens()},
                {"stop_strings", format_->stop_strings()}};
    }

    weft::tokenizer tokenizer_;
    std::optional<weft::chat_format> format_;
    json format_request_;
};

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 2) throw weft::value_error("usage: text_driver TOKENIZER < requests");
    driver text(argv[1]);
    for (std::string line; std::getline(std::cin, line);) {
        try {
            std::cout << text.answer(json::parse(line)) << '\n';
        } catch (const weft::error& failure) {
            std::cout << json{{"error", failure.what()}} << '\n';
        }
    }
    return 0;
} catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 2;
}
