// The weft program: its command line, and its exit codes.
#include "arguments.hpp"
#include "interrupt.hpp"
#include "ranks.hpp"
#include "terminal.hpp"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <random>

namespace cli {
namespace {

/// CLI11 alone would read "-1" as a huge unsigned number.
CLI::Validator at_least(std::int64_t least) { return CLI::Range(least, std::int64_t{1} << 30).description(""); }

/// For a number that may take all 64 bits.
std::string refuse_sign(const std::string& number) {
    return number.find('-') == std::string::npos ? "" : "must not be negative; leave it out for a random one";
}

CLI::Validator kv_dtypes() { return CLI::IsMember({"f16", "f32", "q8_0", "i8"}); }
CLI::Validator activation_dtypes() { return CLI::IsMember({"int8", "f32"}); }

/// Whether `weft run` was given a model where it takes its only argument for the prompt.
bool is_model_path(const std::filesystem::path& path) {
    std::error_code absent;
    return std::filesystem::is_regular_file(path, absent) ||
           (!path.empty() && std::filesystem::exists(path / "config.json", absent));
}

/// Whether ranks share this command's model. Under mpirun, rank 0 runs any other command alone.
bool runs_on_ranks(std::string_view command) {
    constexpr std::array<std::string_view, 4> split{"run", "chat", "logits", "bench"};
    return std::find(split.begin(), split.end(), command) != split.end();
}

CLI::App* add_model_command(CLI::App& app, const std::string& name, const std::string& summary, arguments& given) {
    CLI::App* command = app.add_subcommand(name, summary);
    const std::string group = "Model";
    command->add_option("--weights", given.weights, "Convert matrices to this dtype while loading")->group(group);
    command
        ->add_option("--kv", given.kv, "The KV cache's dtype; by default f16, or i8 if a TurboMind folder has scales")
        ->check(kv_dtypes())
        ->group(group);
    command->add_option("--activations", given.activations, "What quantised weights are multiplied by")
        ->check(activation_dtypes())
        ->group(group);
    command->add_option("-t,--threads", given.threads, "0 takes the usable cores")->check(at_least(0))->group(group);
    command->add_option("--context", given.context, "The most tokens; 0 takes the model's own limit")
        ->check(at_least(0))
        ->group(group);
    command->add_option("--tokenizer", given.tokenizer, "A tokenizer, in place of the model's own")->group(group);
    command->add_option("--device", given.device, "Where to run")->check(CLI::IsMember({"cpu", "cuda"}))->group(group);
    if (runs_on_ranks(name))
        command
            ->add_option("--rank-timeout", given.rank_timeout,
                         "Under mpirun, seconds to wait for a rank; 0 is for ever")
            ->check(at_least(0))
            ->group(group);
    command->add_flag("--json", given.json, "Write the result as JSON");
    return command;
}

CLI::Option* add_model(CLI::App* command, arguments& given) {
    return command->add_option("MODEL", given.model, "A file, a folder or a Hugging Face name");
}

void add_generation_options(CLI::App* command, arguments& given) {
    weft::sampling_options& sampling = given.sampling;
    command->add_option("-n", given.max_tokens, "The most tokens to generate")->check(at_least(0))->default_str("");
    command->add_option("--temp", sampling.temperature, "Temperature; 0 takes the likeliest token");
    command->add_option("--top-k", sampling.top_k, "Keep this many tokens; 0 keeps all")->check(at_least(0));
    command->add_option("--top-p", sampling.top_p, "Keep this share of the probability");
    command->add_option("--min-p", sampling.min_p, "Drop tokens under this share of the likeliest");
    command->add_option("--repeat-penalty", sampling.repeat_penalty, "Divides the logits of recent tokens");
    command->add_option("--presence-penalty", sampling.presence_penalty, "Is taken from the logits of recent tokens");
    command->add_option("--seed", sampling.seed, "Repeats a run; by default random")
        ->check(refuse_sign)
        ->default_str("");
    command->add_option("--stop", given.stop_strings, "End before this text; may be repeated")
        ->allow_extra_args(false)
        ->default_str("");
    command->add_option("--system", given.system, "The system message");
    command->add_option("--chat-format", given.chat_format, "A chat format, in place of the model's template");
    command->add_flag("--no-thinking", given.no_thinking, "Have a reasoning model answer at once");
    command->add_flag("--no-speculation", given.no_speculation, "Do not guess tokens from the earlier text");
}

void add_run(CLI::App& app, arguments& given) {
    CLI::App* run = add_model_command(app, "run", "Answer a prompt: weft run [MODEL] PROMPT", given);
    const CLI::Option* first = add_model(run, given);
    const CLI::Option* second = run->add_option("PROMPT", given.prompt, "The text, or - for stdin");
    CLI::Option* file = run->add_option("-f,--file", given.prompt_file, "Read the prompt from this file");
    run->add_option("--prompts", given.prompts_file, "Answer each JSON line's \"prompt\" in this file")->excludes(file);
    run->add_option("--batch", given.prompts_at_once, "How many of --prompts to answer at once")->check(at_least(1));
    add_generation_options(run, given);
    run->add_flag("--raw", given.raw, "Continue plain text, with no chat format")
        ->excludes("--system", "--chat-format", "--no-thinking");
    run->callback([&given, first, second] {
        if (!given.prompt_file.empty() || !given.prompts_file.empty()) {
            if (*second) throw CLI::ValidationError("PROMPT", "cannot go with --file or --prompts");
            return;
        }
        if (!*first) throw CLI::RequiredError("PROMPT");
        if (!*second && is_model_path(given.model))
            throw CLI::ValidationError("PROMPT", "is missing after " + given.model + "; --file reads one from a file");
        if (!*second) given.prompt = std::exchange(given.model, std::string(default_model));
        if (given.prompt == "-") given.prompt_file = "-";
    });
}

void add_compare_options(CLI::App* command, arguments& given) {
    command->add_option("--against", given.against, "REF: a model, a .npy, or raw f32 logits for the last token")
        ->required();
    const CLI::Option* tokens = command->add_option("--tokens", given.tokens, "Ids such as 1,2,3, or - for stdin");
    const CLI::Option* text = command->add_option("--text", given.text_file, "A text file, or - for stdin");
    command->add_option("-n", given.max_tokens, "The most tokens to take")->check(at_least(1))->default_str("");
    command->add_option("--chunk", given.compare_chunk, "Hold this many tokens' logits at a time")->check(at_least(1));
    command->add_option("--ref-weights", given.reference_weights, "Convert REF's matrices to this dtype");
    command->add_option("--ref-kv", given.reference_kv, "REF's, if not --kv")->check(kv_dtypes());
    command->add_option("--ref-activations", given.reference_activations, "REF's, if not --activations")
        ->check(activation_dtypes());
    command->add_option("--report", given.report, "Write an HTML page: error by layer, activations, the worst tokens");
    const auto add_limit = [&](const std::string& name, std::optional<double>& limit, const std::string& metric) {
        command->add_option(name, limit, metric)->check(CLI::Number.description(""))->group("Limits, for exit code 1");
    };
    add_limit("--max-error", given.limits.max_error, "The largest absolute error");
    add_limit("--max-mean-error", given.limits.mean_error, "The mean signed error, on either side of 0");
    add_limit("--max-mean-abs-error", given.limits.mean_abs_error, "The mean absolute error");
    add_limit("--max-mse", given.limits.mse, "The mean squared error");
    add_limit("--max-kl", given.limits.kl, "The mean KL divergence, in nats");
    command->callback([tokens, text] {
        if (tokens->empty() == text->empty()) throw CLI::ValidationError("compare", "give either --tokens or --text");
    });
}

void add_convert(CLI::App& app, arguments& given) {
    CLI::App* convert = app.add_subcommand("convert", "Write a model in another format or dtype");
    add_model(convert, given)->required()->default_str("");
    convert->add_option("OUT", given.output, "A .gguf, a .bin for rwkv.cpp, or a folder for safetensors")->required();
    convert->add_option("--format", given.format, "gguf, safetensors, rwkv.cpp or turbomind, whatever OUT is called");
    convert->add_option("--ranks", given.output_ranks, "For turbomind: the ranks to split it among")
        ->check(at_least(1));
    convert->add_option("--weights", given.weights, "The matrices' dtype; by default each keeps its own");
    convert->add_option("--embedding-weights", given.embedding_weights, "The embedding's, if not --weights");
    convert->add_option("--head-weights", given.head_weights, "The head's, if not --weights");
    convert->add_option("--tensor-weights", given.tensor_weights, "NAME=DTYPE, with * for any text; may be repeated")
        ->allow_extra_args(false)
        ->default_str("");
    CLI::Option* text =
        convert->add_option("--calibrate", given.calibration_text, "Quantise by GPTQ on this text file");
    convert->add_option("--calibrate-tokens", given.calibration_tokens, "The most tokens of it to use")
        ->check(CLI::Range(64, 1 << 20).description(""))
        ->needs(text);
    convert->add_flag("--no-kv-scales", given.no_kv_scales, "Do not record its int8 KV scales")->needs(text);
    convert->add_option("--tokenizer", given.tokenizer, "A tokenizer, in place of the model's own");
    convert->add_option("-t,--threads", given.threads, "0 takes the usable cores")->check(at_least(0));
    convert->add_flag("--force", given.force, "Replace OUT even if it is a folder that is not empty");
    convert->add_flag("--dry-run", given.dry_run, "Say what would be written, and write nothing");
    convert->add_flag("--json", given.json, "Write the result as JSON");
}

void add_commands(CLI::App& app, arguments& given) {
    add_run(app, given);
    CLI::App* chat = add_model_command(app, "chat", "Hold a conversation", given);
    add_model(chat, given);
    add_generation_options(chat, given);

    const auto add_report = [&](const std::string& name, const std::string& summary) {
        CLI::App* command = add_model_command(app, name, summary, given);
        add_model(command, given)->required()->default_str("");
        return command;
    };
    add_report("info", "Describe a model")->add_flag("--tensors", given.list_tensors, "List every tensor");
    add_report("tokenize", "Write a text's token ids as JSON")
        ->add_option("-f,--file", given.text_file, "The text, or - for stdin")
        ->required();

    CLI::App* logits = add_report("logits", "Write the logits after each token as a .npy file");
    logits->add_option("--tokens", given.tokens, "Ids such as 1,2,3, or - for stdin")->required();
    logits->add_option("-o,--output", given.output, "The file to write")->required();
    logits->add_option("--chunk", given.chunk, "Feed this many tokens at a time")->check(at_least(1));
    logits->add_option("--load-state", given.load_state, "Go on from the state in this file");
    logits->add_option("--save-state", given.save_state, "Write the state after the last token to this file");

    add_compare_options(add_report("compare", "Measure the error of logits against a reference"), given);

    add_convert(app, given);

    CLI::App* bench = add_report("bench", "Measure tokens a second");
    bench->add_option("-p", given.prompt_tokens, "Tokens of prompt; 0 skips it")->check(at_least(0));
    bench->add_option("-n", given.decode_tokens, "Tokens to decode; 0 skips it")->check(at_least(0));
    bench->add_option("-d", given.depth, "Tokens that the state holds beforehand")->check(at_least(0));
    bench->add_option("-r", given.repetitions, "Runs, of which the median is reported")->check(at_least(1));
    bench->add_option("--batch", given.batch, "Sequences in each pass")->check(at_least(1));
}

int parse_and_run(int argc, char** argv, const launch& started) {
    arguments given;
    given.sampling.seed = std::random_device{}();
    CLI::App app("Runs, converts and compares language models.", "weft");
    app.option_defaults()->always_capture_default();
    app.set_version_flag("--version",
                         message("weft ", WEFT_VERSION_MAJOR, '.', WEFT_VERSION_MINOR, '.', WEFT_VERSION_PATCH));
    app.require_subcommand(1);
    add_commands(app, given);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& problem) {
        return started.rank > 0 || app.exit(problem) == 0 ? success : bad_input;
    }
    const std::string name = app.get_subcommands().front()->get_name();
    if (started.size > 1 && runs_on_ranks(name)) return run_on_ranks(find_command(name), given);
    return started.rank > 0 ? success : find_command(name)(given);
}

}  // namespace
}  // namespace cli

int main(int argc, char** argv) {
    try {
        cli::interruptible::watch_signals();
        return cli::die_if_interrupted(cli::parse_and_run(argc, argv, cli::launch::of_this_process()));
    } catch (const cli::closed_pipe&) {
        return cli::success;
    } catch (const weft::cancelled_error&) {
        cli::die_of(SIGINT);
    } catch (const std::exception& problem) {
        cli::tell("weft: ", cli::describe(problem));
    }
    return cli::bad_input;
}
