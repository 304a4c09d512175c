// One libFuzzer program for all of weft's parsers. Anything but a weft::error with a clean message is a finding.
//   fuzzer --list                      prints the targets
//   fuzzer --target=NAME --seeds=DIR   writes the target's seeds, and fails unless each sound one runs to its end
//   fuzzer --target=NAME [ARGUMENTS]   fuzzes, with libFuzzer's own arguments
#define DOCTEST_CONFIG_DISABLE  // the samples are the tests' own, but there is no test runner here
#include "fuzz/adapters.hpp"
#include "fuzz/constraints.hpp"
#include "fuzz/model_seeds.hpp"
#include "fuzz/mutations.hpp"
#include "fuzz/replies.hpp"
#include "fuzz/targets.hpp"
#include "fuzz/text_seeds.hpp"

#include <weft/io/safetensors.hpp>

#include <sanitizer/asan_interface.h>

#include <cstdio>
#include <functional>

namespace {

using namespace weft;
using namespace weft::test;
using detail::message;
using path = std::filesystem::path;

struct target {
    std::function<seeds::bundles()> sound;
    std::function<void(const path&, file_set&)> run;
    seeds::bundles partial{};  // containers that hold no model
    std::string fixed{};       // files that go with every input
};

/// The models whose states are fuzzed.
const path& state_models() {
    static const temp_dir folder;
    static const path written = write_files(folder, {{"llama", unbundle(seeds::gguf().front()).at("main")},
                                                     {"rwkv", unbundle(seeds::pth().back()).at("main")}});
    return written;
}

seeds::bundles states() {
    const temp_dir folder;
    seeds::bundles all;
    for (const std::string kv : {"f32", "f16", "q8_0", "i8", ""}) {
        save_seed_state(state_models(), kv, folder / "state");
        const safetensors_file file = read_safetensors(folder / "state");
        std::string lines;
        for (const auto& [key, value] : file.metadata) lines += message("K ", key, ' ', value, '\n');
        for (const stored_tensor& tensor : file.tensors()) {
            std::string hex;
            const bool identifies = tensor.name == "fingerprint" || tensor.name == "bands";
            for (const std::byte byte : identifies ? tensor.bytes : tensor.bytes.first(4))
                for (const int shift : {4, 0}) hex += "0123456789abcdef"[std::to_integer<int>(byte) >> shift & 15];
            if (tensor.name != "checksums") lines += seeds::tensor_line(tensor.name, tensor.dtype, tensor.shape, hex);
        }
        all.push_back(bundle_part("main state", lines) + bundle_part(kv.empty() ? "recurrent" : "cache", ""));
    }
    all.push_back(all.front() + bundle_part("narrowed", ""));
    return all;
}

seeds::bundles npy() {
    const auto file = [](const std::string& start, const std::string& fields) {
        return bundle_part("main", message("\x93NUMPY", start, fields, std::string(24, 'x')));
    };
    const std::string rows = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }      \n";
    const std::string columns = "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3, 4), }      \n";
    return {file(pack('\1', '\0', static_cast<std::uint16_t>(rows.size())), rows),
            file(pack('\2', '\0', static_cast<std::uint32_t>(columns.size())), columns)};
}

seeds::bundles calibration_caches() {
    using namespace std::string_literals;
    return {bundle_part("main", "TRT-8600-EntropyCalibration2\r\ninput: 3c010a14\r\n\r\na: b: 0\r\n"),
            bundle_part("main", "\xff\xfeT\0R\0T\0-\0\x38\0-\0M\0\n\0\x3d\xd8\x01\xdc:\0 \0f\0\n\0"s)};
}

const std::map<std::string, target>& targets() {
    const auto model = [](const path& at, file_set& files) {
        run_tensors(at);
        run_model(at, files["weights"].substr(0, 8));
    };
    const auto tokenizer = [](const path& at, file_set& files) { run_tokenizer(at, files["text"]); };
    const auto state = [](const path& at, file_set& files) {
        run_state(state_models(), at, files.contains("recurrent"), files.contains("narrowed"));
    };
    const auto jinja = [](const path& /*at*/, file_set& files) { run_jinja(files["chat_template.jinja"]); };
    const auto only_path = [](auto run) { return [run](const path& at, file_set& /*files*/) { run(at); }; };
    const auto folder = [](const path& at, file_set& files) { run_model(at, files["weights"].substr(0, 8)); };
    const auto constrained = [](auto compile) {
        return [compile](const path& /*at*/, file_set& files) { run_constraint(compile(files["main"])); };
    };
    static const std::map<std::string, target> all{
        {"json_schema", {seeds::schemas, constrained(constraint::json_schema)}},
        {"regex", {seeds::regexes, constrained(constraint::regex)}},
        {"gbnf", {seeds::grammars, constrained(constraint::grammar)}},
        {"reply",
         {seeds::replies, [](const path& /*at*/, file_set& files) { run_reply(files["template"], files["main"]); }}},
        {"gguf", {seeds::gguf, model}},
        {"safetensors",
         {seeds::safetensors,
          folder,
          {seeds::llama_json(8, "llama") +
           bundle_part("main header", R"({"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}})")}}},
        {"families", {seeds::families, folder}},
        {"packed", {seeds::packed, folder}},
        {"pth", {seeds::pth, folder, {bundle_part("main pickle", pth_pickle(0, 3, 2, 1, 3))}}},
        {"rwkv_bin", {seeds::rwkv_bin, model}},
        {"turbomind", {seeds::turbomind, folder}},
        {"npy", {npy, only_path(run_tensors)}},
        {"tokenizer_json", {seeds::tokenizer_json, tokenizer}},
        {"sentencepiece", {seeds::sentencepiece, tokenizer}},
        {"wordpiece", {seeds::wordpiece, tokenizer}},
        {"world", {seeds::world, tokenizer}},
        {"gguf_vocabulary", {seeds::gguf_vocabulary, tokenizer}},
        {"chat_template", {seeds::chat_templates, only_path(run_chat_template), {}, seeds::byte_level_json()}},
        {"jinja", {seeds::chat_templates, jinja}},
        {"adapter",
         {seeds::adapters, [](const path& at, file_set& /*files*/) { run_adapter(state_models() / "llama", at); }}},
        {"state", {states, state}},
        {"calibration_cache", {calibration_caches, only_path(run_calibration_cache)}}};
    return all;
}

const target* chosen = nullptr;
std::size_t completed = 0;
std::vector<std::string> dictionary;
// Most of a corpus is refused somewhere, so half the mutations start from these instead: the first and the latest
// inputs that ran to the end.
std::vector<std::string> survivors;
constexpr std::size_t kept_first = 16, kept_latest = 48;

/// The plain words of a dictionary in libFuzzer's format.
void read_dictionary(const path& file) {
    const std::string text = read_bytes(file);
    for (std::string_view rest = text; !rest.empty();)
        if (const std::string_view line = detail::cut_field(rest, '\n');
            line.size() > 2 && line.find('\\') == line.npos)
            dictionary.emplace_back(line.substr(1, line.size() - 2));
}

/// The message of the weft::error that the input ends in, or "". A message must be one line of valid UTF-8, and a
/// file_error's must start with its file.
std::string run(std::string_view input) {
    const temp_dir folder;
    file_set files = unbundle(message(input, chosen->fixed));
    try {
        chosen->run(write_files(folder, files), files);
    } catch (const error& refusal) {
        std::string_view rest = refusal.what();
        bool clean = dynamic_cast<const file_error*>(&refusal) == nullptr || rest.starts_with(folder.path().string());
        for (; clean && !rest.empty(); rest.remove_prefix(detail::printable_bytes(rest)))
            clean = detail::printable_bytes(rest) > 0;
        if (!clean) throw;
        return refusal.what();
    }
    if (survivors.size() < kept_first + kept_latest)
        survivors.emplace_back(input);
    else
        survivors[kept_first + completed % kept_latest] = input;
    ++completed;
    return "";
}

/// Each seed goes in as its recipes, and again as the bytes that they make.
int write_seeds(const path& folder) {
    std::filesystem::create_directories(folder);
    std::size_t count = 0;
    const auto write = [&](const std::string& seed) {
        std::string plain;
        for (const auto& [name, content] : unbundle(seed)) plain += bundle_part(name, content);
        std::ofstream(folder / message("seed-", count), std::ios::binary) << seed;
        if (plain.size() < 16384) std::ofstream(folder / message("seed-", count, "-bytes"), std::ios::binary) << plain;
        ++count;
    };
    int status = 0;
    for (const std::string& seed : chosen->sound()) {
        if (const std::string refusal = run(seed); !refusal.empty()) {
            std::fprintf(stderr, "seed %zu was refused: %s\n", count, refusal.c_str());
            status = 1;
        }
        write(seed);
    }
    for (const std::string& seed : chosen->partial) write(seed);
    return status;
}

}  // namespace

// AddressSanitizer knows nothing of mappings, so the linker sends them here, to mark what follows a file in its page.
extern "C" {
void* real_mmap(void*, std::size_t, int, int, int, off_t) asm("__real_mmap");
int real_munmap(void*, std::size_t) asm("__real_munmap");
void* marking_mmap(void* near, std::size_t size, int access, int flags, int file, off_t offset) asm("__wrap_mmap");
int marking_munmap(void* start, std::size_t size) asm("__wrap_munmap");

void* marking_mmap(void* near, std::size_t size, int access, int flags, int file, off_t offset) {
    void* start = real_mmap(near, size, access, flags, file, offset);
    if (start != MAP_FAILED && file >= 0)
        ASAN_POISON_MEMORY_REGION(static_cast<char*>(start) + size, -size % detail::page_bytes());
    return start;
}

int marking_munmap(void* start, std::size_t size) {
    ASAN_UNPOISON_MEMORY_REGION(static_cast<char*>(start) + size, -size % detail::page_bytes());
    return real_munmap(start, size);
}

int LLVMFuzzerInitialize(const int* count, char*** arguments) {
    for (const std::string_view argument : std::span(*arguments, static_cast<std::size_t>(*count))) {
        const std::string value(argument.substr(argument.find('=') + 1));
        if (argument == "--list") {
            for (const auto& entry : targets()) std::puts(entry.first.c_str());
            std::exit(0);
        }
        if (argument.starts_with("--target=") && targets().contains(value)) chosen = &targets().at(value);
        if (argument.starts_with("-dict=")) read_dictionary(value);
        if (argument.starts_with("--seeds=") && chosen != nullptr) std::exit(write_seeds(value));
    }
    if (chosen == nullptr) {
        std::fputs("fuzzer: give --target=NAME, with one of the names that --list prints\n", stderr);
        std::exit(2);
    }
    return std::atexit([] { std::fprintf(stderr, "stat::ran_to_the_end: %zu\n", completed); });
}

std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
    if (seed % 2 == 0 && !survivors.empty())
        size = survivors[seed / 6 % survivors.size()].copy(reinterpret_cast<char*>(data), most);
    const std::string_view before(reinterpret_cast<const char*>(data), size);
    std::string after(before);
    if (seed % 3 != 0) bundle_mutator(after, seed).mutate(dictionary);
    if (after == before || after.empty() || after.size() > most) return LLVMFuzzerMutate(data, size, most);
    std::copy(after.begin(), after.end(), data);
    return after.size();
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    run({reinterpret_cast<const char*>(data), size});
    return 0;
}
}
