// Opens the model. This is the only file in which models and kernels are compiled.
#include "model.hpp"

#include "hub.hpp"
#include "terminal.hpp"

#include <weft/llm/open_model.hpp>

weft::any_model cli::open_model(const arguments& given) {
    if (given.device != "cpu")
        fail<weft::unsupported_error>("--device ", given.device, ": this build of weft has no CUDA back end");
    const fs::path path = resolve_model(given.model, needs::whole_model);
    progress_bar bar("loading");
    return weft::open_model(path, {.weights = given.weights,
                                   .tokenizer = given.tokenizer,
                                   .threads = given.threads,
                                   .progress = [&](std::size_t done, std::size_t total) { bar.show(done, total); },
                                   .notify = [](std::string_view note) { tell("weft: ", note); }});
}
