// The weft program: its command line, and its exit codes.
#include "arguments.hpp"
#include "lone_argument.hpp"
#include "ranks.hpp"
#include "terminal/interrupt.hpp"
#include "terminal/terminal.hpp"

#include <weft/llm/checkpoint/embedding_settings.hpp>

#include <CLI/CLI.hpp>

#include <algorithm>
#include <array>
#include <charconv>

namespace cli {
namespace {

CLI::Validator at_least(std::int64_t least) { return CLI::Range(least, std::int64_t{1} << 30).description(""); }

/// Rewrites a whole number in plain decimal, or says what is wrong with it. CLI11 alone would read "010" as octal, and
/// "-1" and any number past 64 bits as the largest.
std::string make_decimal(std::string& text) {
    const std::string trimmed = CLI::detail::trim_copy(text);
    std::string_view digits = trimmed;
    if (digits.starts_with('+')) digits.remove_prefix(1);
    const bool hexadecimal = digits.starts_with("0x") || digits.starts_with("0X");
    if (hexadecimal) digits.remove_prefix(2);
    std::uint64_t number = 0;
    const char* const end = digits.data() + digits.size();
    const auto read = std::from_chars(digits.data(), end, number, hexadecimal ? 16 : 10);
    if (read.ec != std::errc{} || read.ptr != end)
        return message("is \"", text, "\", but must be a whole number that is not negative and fits 64 bits");
    text = message(number);
    return "";
}

/// An empty value is what a shell makes of a mistyped variable. CLI11 would take it for 0, and a command for no file.
std::string refuse_empty(const std::string& text) { return text.empty() ? "is empty" : ""; }

/// Adds the checks that go by an option's type to every option of every command.
void check_values(CLI::App& app) {
    for (CLI::App* command : app.get_subcommands({})) {
        for (CLI::Option* option : command->get_options()) {
            const std::string type = option->get_type_name();
            if (type.starts_with("UINT")) option->transform(CLI::Validator(make_decimal, ""));
            if (type.starts_with("FLOAT") || type.starts_with("FILE")) option->check(refuse_empty);
        }
    }
}

CLI::Validator one_of(std::span<const std::string_view> names) {
    return CLI::IsMember(std::vector<std::string>(names.begin(), names.end()));
}
CLI::Validator kv_dtypes() { return CLI::IsMember({"f16", "f32", "q8_0", "i8"}); }
CLI::Validator activation_dtypes() { return CLI::IsMember({"int8", "f32"}); }

/// Whether ranks share this command's model. Under mpirun, rank 0 runs any other command alone.
bool runs_on_ranks(std::string_view command) {
    constexpr std::array<std::string_view, 6> split{"run", "chat", "logits", "bench", "embed", "rerank"};
    return std::find(split.begin(), split.end(), command) != split.end();
}

CLI::Option* add_file(CLI::App* command, const std::string& name, std::string& path, const std::string& help) {
    return command->add_option(name, path, help)->type_name("FILE");
}

CLI::Option* add_adapters(CLI::App* command, cli::arguments& given) {
    return command->add_option("--lora", given.adapters, "A PEFT folder or a GGUF adapter; may be repeated")
        ->type_name("ADAPTER[:SCALE]")
        ->allow_extra_args(false)
        ->default_str("");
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
    add_file(command, "--tokenizer", given.tokenizer, "A tokenizer, in place of the model's own")->group(group);
    add_adapters(command, given)->group(group);
    command->add_option("--device", given.device, "Where to run")->check(CLI::IsMember({"cpu", "cuda"}))->group(group);
    CLI::Option* preload =
        command->add_flag("--preload", given.preload, "Read large experts and tables now, and not at their first use")
            ->group(group);
    command
        ->add_option("--expert-memory", given.expert_mebibytes,
                     "MiB for keeping experts; the rest are read from the file at each use")
        ->check(CLI::Range(std::size_t{0}, std::size_t{1} << 30))
        ->excludes(preload)
        ->group(group);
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

/// A flag that names its option only if it is given.
template <class T>
CLI::Option* add_named(CLI::App* command, const std::string& name, weft::defaulted<T>& option,
                       const std::string& help) {
    return command->add_option_function<T>(
        name, [&option](const T& value) { option = value; }, help);
}

/// The same for a text, where even an empty one is a value.
CLI::Option* add_named(CLI::App* command, const std::string& name, std::optional<std::string>& text,
                       const std::string& help) {
    return command->add_option_function<std::string>(
        name, [&text](const std::string& value) { text = value; }, help);
}

void add_chat_options(CLI::App* command, arguments& given) {
    command->add_option("--chat-format", given.chat_format, "A chat format, in place of the model's template");
    command->add_flag("--no-thinking", given.no_thinking, "Have a reasoning model answer at once");
}

CLI::Option* add_messages(CLI::App* command, arguments& given) {
    return add_file(command, "--messages", given.messages_file,
                    "JSON with messages, and perhaps tools and chat_template_kwargs");
}

void add_generation_options(CLI::App* command, arguments& given) {
    weft::sampling_options& sampling = given.generation.sampling;
    const auto add_sampling = [&](const std::string& name, auto& option, const std::string& help) {
        return add_named(command, name, option, message(help, " (default: the model's, or ", option.value(), ')'));
    };
    add_named(command, "-n", given.generation.max_tokens, "The most tokens to generate")->check(at_least(0));
    add_sampling("--temp", sampling.temperature, "Temperature; 0 takes the likeliest token");
    add_sampling("--top-k", sampling.top_k, "Keep this many tokens; 0 keeps all")->check(at_least(0));
    add_sampling("--top-p", sampling.top_p, "Keep this share of the probability");
    add_sampling("--min-p", sampling.min_p, "Drop tokens under this share of the likeliest");
    add_sampling("--repeat-penalty", sampling.repeat_penalty, "Divides the logits of recent tokens");
    add_named(command, "--presence-penalty", sampling.presence_penalty, "Is taken from the logits of recent tokens");
    add_named(command, "--frequency-penalty", sampling.frequency_penalty, "The same, for each time that they occur");
    command->add_option("--logit-bias", given.logit_bias, "Add to the logit of an id or a text; may be repeated")
        ->type_name("TOKEN=BIAS")
        ->allow_extra_args(false)
        ->default_str("");
    const auto ask_for_logprobs = [&given](std::size_t alternatives) {
        given.generation.logprobs = true;
        given.generation.top_logprobs = alternatives;
        given.json = true;
    };
    command->add_option_function<std::size_t>("--logprobs", ask_for_logprobs,
                                              "Write JSON with log-probabilities; a number adds so many alternatives");
    add_named(command, "--seed", sampling.seed, "Repeats a run; by default random");
    add_named(command, "--stop", given.generation.stop_strings, "End before this text; may be repeated")
        ->allow_extra_args(false);
    add_named(command, "--system", given.system, "The system message, which may be empty");
    add_chat_options(command, given);
    CLI::Option* schema = add_file(command, "--json-schema", given.schema_file, "Reply in JSON that fits this schema");
    CLI::Option* regex = add_named(command, "--regex", given.regex, "Reply with a match of this regular expression");
    add_file(command, "--grammar", given.grammar_file, "Reply with a text of this GBNF grammar")
        ->excludes(schema, regex->excludes(schema));
    command->add_flag_callback(
        "--no-speculation", [&given] { given.generation.speculate = false; },
        "Do not guess tokens from the earlier text");
    command->add_option("--draft", given.draft, "Guess tokens with a smaller model, or a 4-bit copy of this one")
        ->type_name("MODEL|self")
        ->excludes("--no-speculation");
}

/// Takes the only argument of `weft run` for the prompt, unless it is or may be a model.
void place_lone_argument(arguments& given) {
    const bool is_path = looks_like_path(given.model);
    if (!given.prompt_file.empty() && (is_path || is_one_word(given.model))) return;
    if (!is_path) {
        given.prompt = std::exchange(given.model, std::string(default_model));
        return;
    }
    throw CLI::ValidationError(
        "PROMPT", message("is missing after ", given.model, ", which looks like a path or a model's name; ",
                          "--file reads a prompt from a file, and after MODEL any text is a prompt"));
}

void add_run(CLI::App& app, arguments& given) {
    CLI::App* run = add_model_command(app, "run", "Answer a prompt: weft run [MODEL] PROMPT", given);
    const CLI::Option* first = add_model(run, given);
    add_named(run, "PROMPT", given.prompt, "The text, or - for stdin");
    CLI::Option* file =
        add_file(run, "-f,--file", given.prompt_file, "Read the prompt, or a document to put before PROMPT");
    CLI::Option* prompts =
        add_file(run, "--prompts", given.prompts_file, "Answer each JSON line of this file")->excludes(file);
    add_messages(run, given)->excludes(file, prompts);
    add_file(run, "--tools", given.tools_file, "A JSON array of the tools that the model may call");
    run->add_option("--tool-choice", given.tool_choice, "auto, none, required, or the name of the tool to call")
        ->check(refuse_empty);
    run->add_option("--batch", given.prompts_at_once, "How many of --prompts to answer at once")->check(at_least(1));
    add_generation_options(run, given);
    run->add_flag("--raw", given.raw, "Continue plain text, with no chat format")
        ->excludes("--system", "--chat-format", "--no-thinking", "--messages", "--tools", "--tool-choice");
    run->callback([&given, first] {
        if (!given.prompts_file.empty() || !given.messages_file.empty()) {
            if (!given.prompt) return;
            throw CLI::ValidationError(
                "PROMPT", given.prompts_file.empty() ? "cannot go with --messages" : "cannot go with --prompts");
        }
        if (*first && !given.prompt) place_lone_argument(given);
        if (!given.prompt && given.prompt_file.empty()) throw CLI::RequiredError("PROMPT");
        if (given.prompt == "-" && given.prompt_file == "-")
            throw CLI::ValidationError("stdin", "cannot be both PROMPT and --file");
    });
}

void add_compare_options(CLI::App* command, arguments& given) {
    command->add_option("--against", given.against, "REF: a model, a .npy, or raw f32 logits for the last token")
        ->required();
    const CLI::Option* tokens = command->add_option("--tokens", given.tokens, "Ids such as 1,2,3, or - for stdin");
    const CLI::Option* text = add_file(command, "--text", given.text_file, "A text file, or - for stdin");
    command->add_option("-n", given.max_tokens, "The most tokens to take")->check(at_least(1))->default_str("");
    command->add_option("--chunk", given.compare_chunk, "Hold this many tokens' logits at a time")->check(at_least(1));
    command->add_option("--ref-weights", given.reference_weights, "Convert REF's matrices to this dtype");
    command->add_option("--ref-kv", given.reference_kv, "REF's KV cache; --kv is MODEL's alone")->check(kv_dtypes());
    command->add_option("--ref-activations", given.reference_activations, "REF's; --activations is MODEL's alone")
        ->check(activation_dtypes());
    add_file(command, "--report", given.report, "Write an HTML page: error by layer, activations, the worst tokens");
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
    CLI::Option* text = add_file(convert, "--calibrate", given.calibration_text, "Quantise by GPTQ on this text file");
    convert->add_option("--calibrate-tokens", given.calibration_tokens, "The most tokens of it to use")
        ->check(CLI::Range(64, 1 << 20).description(""))
        ->needs(text);
    convert->add_flag("--no-kv-scales", given.no_kv_scales, "Do not record its int8 KV scales")->needs(text);
    add_file(convert, "--tokenizer", given.tokenizer, "A tokenizer, in place of the model's own");
    add_adapters(convert, given);
    convert->add_option("-t,--threads", given.threads, "0 takes the usable cores")->check(at_least(0));
    convert->add_flag("--force", given.force, "Replace a folder that is not empty, deleting all that it holds");
    convert->add_flag("--dry-run", given.dry_run, "Say what would be written, and write nothing");
    convert->add_flag("--json", given.json, "Write the result as JSON");
}

/// What `embed` and `rerank` share.
void add_line_options(CLI::App* command, arguments& given, std::string_view prompted) {
    add_file(command, "-f,--file", given.text_file, "The texts, one a line, or - for stdin")->required();
    add_named(command, "--prompt", given.text_prompt, message("Put this before ", prompted));
    add_named(command, "--prompt-name", given.prompt_name, "Or the model's own prompt of this name")
        ->excludes("--prompt");
}

void add_embed_options(CLI::App* command, arguments& given) {
    add_line_options(command, given, "each text");
    add_file(command, "-o,--output", given.output, "The file to write")->required();
    command->add_option("--pooling", given.pooling, "In place of the model's own; may be repeated")
        ->check(one_of(weft::detail::pooling_names))
        ->allow_extra_args(false)
        ->default_str("");
    command->add_flag_callback(
        "--normalize", [&given] { given.normalize = true; }, "Give each vector length 1");
    command
        ->add_flag_callback(
            "--no-normalize", [&given] { given.normalize = false; }, "Do not, even if the model says so")
        ->excludes("--normalize");
    command->add_option("--width", given.width, "Keep only the first so many elements of a vector")
        ->check(at_least(1))
        ->default_str("");
}

void add_rerank_options(CLI::App* command, arguments& given) {
    command->add_option("QUERY", given.query, "What the lines are to answer")->required()->check(refuse_empty);
    add_line_options(command, given, "the query");
    command->add_option("--top", given.top, "Write only the best so many")->check(at_least(1))->default_str("");
    command->add_option("--label", given.label, "Which score counts, from 0, if the model gives several");
    command->add_option("--score", given.score, "What turns logits into scores; by default as the model says")
        ->check(one_of(weft::detail::score_activation_names));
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
    CLI::App* tokenize = add_report("tokenize", "Write a text's token ids as JSON");
    add_file(tokenize, "-f,--file", given.text_file, "The text, or - for stdin")->required();

    CLI::App* prompt = add_report("prompt", "Write a conversation's prompt as JSON token ids");
    add_messages(prompt, given)->required();
    prompt->add_flag("--text", given.prompt_as_text, "Write the prompt's text in place of its ids");
    add_chat_options(prompt, given);

    CLI::App* logits = add_report("logits", "Write the logits after each token as a .npy file");
    logits->add_option("--tokens", given.tokens, "Ids such as 1,2,3, or - for stdin")->required();
    add_file(logits, "-o,--output", given.output, "The file to write")->required();
    logits->add_option("--chunk", given.chunk, "Feed this many tokens at a time")->check(at_least(1));
    add_file(logits, "--load-state", given.load_state, "Go on from the state in this file");
    add_file(logits, "--save-state", given.save_state, "Write the state after the last token to this file");

    add_embed_options(add_report("embed", "Write a vector for each line as a .npy file"), given);
    add_rerank_options(add_report("rerank", "Score each line for a query, best first"), given);
    add_compare_options(add_report("compare", "Measure the error of logits against a reference"), given);

    add_convert(app, given);

    CLI::App* bench = add_report("bench", "Measure tokens a second");
    bench->add_option("-p", given.prompt_tokens, "Tokens of prompt; 0 skips it")->check(at_least(0));
    bench->add_option("-n", given.decode_tokens, "Tokens to decode; 0 skips it")->check(at_least(0));
    bench->add_option("-d", given.depth, "Tokens that the state holds beforehand")->check(at_least(0));
    bench->add_option("-r", given.repetitions, "Runs, of which the median is reported")->check(at_least(1));
    bench->add_option("--batch", given.batch, "Sequences in each pass")->check(at_least(1));
}

/// The arguments, last first as CLI11 wants them, with the count that --logprobs may leave out. CLI11's own optional
/// values would take any word that follows, even PROMPT.
std::vector<std::string> words_to_parse(int argc, char** argv) {
    const auto is_number = [](std::string_view word) {
        return !word.empty() && word.find_first_not_of("0123456789", word.starts_with('-') ? 1 : 0) == word.npos &&
               word != "-";
    };
    std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
    for (std::size_t i = 0; i < words.size() && words[i] != "--"; ++i)
        if (words[i] == "--logprobs" && (i + 1 == words.size() || !is_number(words[i + 1]))) words[i] += "=0";
    std::ranges::reverse(words);
    return words;
}

int parse_and_run(int argc, char** argv, const launch& started) {
    arguments given;
    CLI::App app("Runs, converts and compares language models.", "weft");
    app.option_defaults()->always_capture_default();
    app.set_version_flag("--version",
                         message("weft ", WEFT_VERSION_MAJOR, '.', WEFT_VERSION_MINOR, '.', WEFT_VERSION_PATCH));
    app.require_subcommand(1);
    add_commands(app, given);
    check_values(app);
    try {
        app.parse(words_to_parse(argc, argv));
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
