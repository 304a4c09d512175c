// Opens the model. This is the only file in which models and kernels are compiled.
#include "model.hpp"

#include "cuda.hpp"
#include "hub.hpp"
#include "ranks.hpp"
#include "terminal.hpp"

#include <weft/llm/lead.hpp>
#include <weft/llm/open_on_device.hpp>

namespace cli {
namespace {

/// This rank's share of the model, which without mpirun is all of it.
weft::any_model open_share(const arguments& given, const fs::path& path) {
    const weft::any_ranks ranks = given.ranks != nullptr ? weft::any_ranks(*given.ranks) : weft::any_ranks();
    weft::load_options options{
        .weights = given.weights, .tokenizer = given.tokenizer, .threads = given.threads, .ranks = ranks};
    progress_bar bar("loading");
    if (ranks.rank() == 0) {
        options.progress = [&](std::size_t done, std::size_t total) {
            given.check_other_ranks();
            bar.show(done, total);
        };
        options.notify = [](std::string_view note) { tell("weft: ", note); };
    } else {
        options.tokenizer.clear();  // only rank 0 meets text, so only its host needs that file
    }
    return given.device == "cuda" ? weft::open_model(path, *open_cuda(given), options)
                                  : weft::open_model(path, options);
}

}  // namespace

weft::any_model open_model(const arguments& given) {
    if (given.device == "cuda" && given.ranks == nullptr) open_cuda(given);  // so that its failure precedes a download
    const fs::path path = resolve_model(given.model, needs::whole_model);
    if (given.ranks == nullptr) return open_share(given, path);
    given.ranks->barrier();
    return weft::lead(open_share(given, path), *given.ranks);
}

void follow_rank_zero(const arguments& given) {
    given.ranks->barrier();  // rank 0 has read its input, and made any download that this host would share
    const weft::any_model own = open_share(given, resolve_model(given.model, needs::whole_model));
    weft::follow(own, *given.ranks, *make_executor(given));
}

}  // namespace cli
