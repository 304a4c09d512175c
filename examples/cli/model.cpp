// Opens the model, or one rank's share of it.
#include "model.hpp"

#include "cuda.hpp"
#include "hub.hpp"
#include "ranks.hpp"
#include "terminal/terminal.hpp"

#include <weft/llm/runtime/adapters/open_adapter.hpp>
#include <weft/llm/runtime/open_on_device.hpp>
#include <weft/llm/runtime/ranks/lead.hpp>

#include <cmath>
#include <cstdlib>

namespace cli {
namespace {

/// Null for the CPU. Ranks open theirs together, since they link them.
std::unique_ptr<weft::accelerator> open_device(const arguments& given) {
    return given.device == "cuda" ? open_cuda(given) : nullptr;
}

/// This rank's share of the model, which without mpirun is all of it.
weft::any_model open_share(const arguments& given, const fs::path& path, const weft::accelerator* device) {
    const weft::any_ranks ranks = given.ranks != nullptr ? weft::any_ranks(*given.ranks) : weft::any_ranks();
    weft::load_options options{.weights = given.weights,
                               .tokenizer = given.tokenizer,
                               .threads = given.threads,
                               .ranks = ranks,
                               .preload = given.preload};
    if (given.expert_mebibytes) options.expert_bytes = *given.expert_mebibytes << 20;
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
    return device != nullptr ? weft::open_model(path, *device, options) : weft::open_model(path, options);
}

/// A path that exists is taken whole, even if it has a colon.
weft::merged_adapter named_adapter(const std::string& word) {
    using weft::detail::is_present;
    const std::size_t colon = word.rfind(':');
    if (is_present(word)) return {word};
    if (colon == word.npos || !is_present(word.substr(0, colon)))
        fail<weft::file_error>("--lora ", word,
                               ": there is no such folder or file; to get one from Hugging Face, run: ",
                               "hf download NAME --local-dir FOLDER");
    const char* number = word.c_str() + colon + 1;
    char* end = nullptr;
    const float scale = std::strtof(number, &end);
    if (end == number || *end != '\0' || !std::isfinite(scale))
        fail<weft::value_error>("--lora is ", word, ", but the scale after its colon must be a finite number");
    return {word.substr(0, colon), scale};
}

}  // namespace

std::vector<weft::merged_adapter> named_adapters(const arguments& given) {
    std::vector<weft::merged_adapter> all;
    all.reserve(given.adapters.size());
    for (const std::string& word : given.adapters) all.push_back(named_adapter(word));
    return all;
}

weft::adapter open_adapters(const weft::any_model& model, const arguments& given) {
    weft::adapter all;
    for (const weft::merged_adapter& one : named_adapters(given))
        all = all + weft::open_adapter(model, one.path, {.scale = one.scale});
    return all;
}

weft::any_model open_any_model(const arguments& given) {
    if (!named_adapters(given).empty() && given.device != "cpu")  // both before the load, which may be long
        fail<weft::unsupported_error>("--lora runs only on the CPU; for a GPU, merge it first: weft convert --lora");
    if (given.ranks == nullptr) {
        const auto device = open_device(given);  // first, so that its failure precedes a download
        return open_share(given, resolve_model(given.model, needs::whole_model), device.get());
    }
    const fs::path path = resolve_model(given.model, needs::whole_model);
    given.ranks->barrier();
    return weft::lead(open_share(given, path, open_device(given).get()), *given.ranks);
}

std::optional<weft::any_model> open_draft(const weft::any_model& target, const arguments& given) {
    if (given.draft.empty()) return std::nullopt;
    const bool is_self = given.draft == "self";
    arguments own = given;
    own.ranks = nullptr;
    own.weights = is_self ? "q4_0" : "";
    if (!is_self) own.tokenizer.clear();
    const fs::path path = is_self ? fs::path(target.info().path) : resolve_model(given.draft, needs::whole_model);
    weft::any_model draft = open_share(own, path, open_device(own).get());
    if (given.ranks == nullptr && 3 * draft.info().weight_bytes > 2 * target.info().weight_bytes)
        tell("weft: the draft is hardly smaller than the model, so it is unlikely to save time");
    return draft;
}

void follow_rank_zero(const arguments& given) {
    given.ranks->barrier();  // rank 0 has read its input, and made any download that this host would share
    const fs::path path = resolve_model(given.model, needs::whole_model);
    const weft::any_model own = open_share(given, path, open_device(given).get());
    weft::follow(own, *given.ranks, *make_executor(given));
}

}  // namespace cli
