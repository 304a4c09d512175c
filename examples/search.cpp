// Answers each line of stdin from the text files in a folder: example-search EMBEDDER RERANKER MODEL FOLDER
#include <weft/io/files/text_file.hpp>
#include <weft/llm.hpp>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <numeric>

/// Nothing, with the reason on stderr, for a file that is no text in UTF-8 or UTF-16.
std::string text_or_nothing(const std::filesystem::path& path, const weft::tokenizer& words) {
    try {
        std::string text = weft::read_text_file(path);
        return words.encode(text).empty() ? "" : text;
    } catch (const weft::error& problem) {
        std::cerr << "skipped " << path.filename() << ": " << problem.what() << '\n';
        return "";
    }
}

/// The start of a text that an embedder reads whole: up to a paragraph's end if there is one, and at worst a letter's.
std::string_view first_passage(std::string_view text) {
    std::size_t size = 700;
    if (text.size() <= size) return text;
    for (const std::string_view gap : {"\n\n", "\r\n\r\n", ". ", "\n", " "})
        if (const auto at = text.substr(0, size).rfind(gap); at != text.npos && at > size / 3)
            return text.substr(0, at + gap.size());
    while ((text[size] & 0xc0) == 0x80) --size;
    return text.substr(0, size);
}

int main(int argc, char** argv) {
    try {
        if (argc != 5) throw std::runtime_error("usage: example-search EMBEDDER RERANKER MODEL FOLDER");
        const weft::any_model encoder = weft::open_model(argv[1]);
        const weft::embedder embedder(encoder, {.normalize = true});
        const weft::reranker reranker(weft::open_model(argv[2]), {.activation = weft::score_activation::sigmoid});
        weft::session chat(weft::open_model(argv[3]), {.system = "Answer briefly, from the given text alone."});

        std::vector<std::string> passages, places;
        using walker = std::filesystem::recursive_directory_iterator;
        for (walker at(argv[4], std::filesystem::directory_options::skip_permission_denied); at != walker(); ++at) {
            if (at->path().filename().string().starts_with('.')) at.disable_recursion_pending();  // as .git does
            if (std::error_code broken_link; !at.recursion_pending() || !at->is_regular_file(broken_link)) continue;
            const std::string text = text_or_nothing(at->path(), encoder.tokenizer());
            for (std::size_t done = 0, line = 1; done < text.size(); done += passages.back().size()) {
                passages.emplace_back(first_passage(std::string_view(text).substr(done)));
                places.push_back(at->path().string() + ':' + std::to_string(line));
                line += static_cast<std::size_t>(std::ranges::count(passages.back(), '\n'));
            }
        }
        if (passages.empty()) throw std::runtime_error(std::string(argv[4]) + ": holds no text");
        const auto vectors = embedder.embed(passages, {.prompt_name = "document"}).vectors;

        for (std::string question; std::getline(std::cin, question); chat.reset()) {
            if (question.find_first_not_of(" \t\r") == question.npos) continue;
            // Vectors are quick to compare, and find 20 candidates. The reranker reads those, and keeps up to 3.
            const auto asked = embedder.embed(question, {.prompt_name = "query"}).vectors;
            std::vector<std::pair<float, std::size_t>> nearest;
            for (std::size_t i = 0, n = embedder.width(); i < passages.size(); ++i)
                nearest.emplace_back(-std::inner_product(asked.data(), asked.data() + n, &vectors(i, 0), 0.0f), i);
            std::ranges::sort(nearest);
            std::vector<std::string> candidates;
            for (std::size_t i = 0; i < nearest.size() && i < 20; ++i)
                candidates.push_back(passages[nearest[i].second]);

            const weft::rerank_result ranked = reranker.rerank(question, candidates);
            std::string found, sources;
            for (int kept = 0; const std::size_t i : ranked.best_first()) {
                if (++kept > 3 || ranked.scores(i, 0) < 0.01f) break;
                found += candidates[i] + "\n\n";
                sources += "\n  from " + places[nearest[i].second];
            }
            if (found.empty())
                std::cout << "Nothing in the folder answers that.";
            else
                std::cout
                    << chat.reply(found + question, {.sampling = {.temperature = 0}, .max_tokens = 200}).finish().text;
            std::cout << sources << std::endl;
        }
    } catch (const std::exception& problem) {
        std::cerr << problem.what() << '\n';
        return 2;
    }
}
