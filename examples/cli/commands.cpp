// Compiles the commands together, and apart from both the argument parser and the models.
#include "bench.hpp"
#include "compare/compare.hpp"
#include "convert/convert.hpp"
#include "embed.hpp"
#include "generate/chat.hpp"
#include "generate/prompt.hpp"
#include "generate/run.hpp"
#include "info.hpp"
#include "logits.hpp"
#include "tokenize.hpp"

cli::command cli::find_command(std::string_view name) {
    const std::map<std::string_view, command> commands{{"run", run},           {"chat", chat},       {"info", info},
                                                       {"tokenize", tokenize}, {"logits", logits},   {"bench", bench},
                                                       {"compare", compare},   {"convert", convert}, {"embed", embed},
                                                       {"rerank", rerank},     {"prompt", prompt}};
    return commands.at(name);
}
