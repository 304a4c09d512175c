// weft info, weft tokenize and weft logits.
#pragma once

#include "hub.hpp"
#include "input.hpp"
#include "model.hpp"

#include <weft/io/npy.hpp>
#include <weft/llm/state_file.hpp>
#include <weft/text/chat_format.hpp>
#include <weft/text/open_tokenizer.hpp>

#include <nlohmann/json.hpp>

#include <map>

namespace cli {

using json = nlohmann::ordered_json;

/// One line. A path need not be UTF-8, as JSON must.
inline void print_json(const json& value) { print(value.dump(-1, ' ', false, json::error_handler_t::replace), '\n'); }

inline void print_field(std::string_view name, const json& value) {
    const std::string padded = message(name, std::string(name.size() < 26 ? 26 - name.size() : 1, ' '));
    if (name.find("bytes") != name.npos)
        print(padded, value.dump(), " (", decimal(value.get<double>() / (1 << 20)), " MiB)\n");
    else
        print(padded, value.is_string() ? value.get<std::string>() : value.dump(), '\n');
}

/// The tokenizer's size and the chat format, or why there is none.
inline void describe_text(const weft::any_model& model, json& report) {
    try {
        report["tokenizer_size"] = model.tokenizer().size();
        report["chat_format"] = weft::chat_format(model.tokenizer()).name();
    } catch (const weft::error& problem) {
        report[model.has_tokenizer() ? "no_chat_format" : "no_tokenizer"] = problem.what();
    }
}

inline exit_code info(const arguments& given) {
    const weft::any_model model = open_model(given);
    const weft::model_info& facts = model.info();
    json report{{"path", facts.path}, {"format", facts.format}, {"architecture", facts.architecture}};
    for (const auto& [name, value] : facts.settings) report[name] = value;
    std::map<std::string, std::size_t> dtypes;
    std::size_t values = 0;
    for (const auto& parameter : facts.parameters) {
        values += parameter.values;
        ++dtypes[std::string(parameter.dtype)];
    }
    report["parameters"] = values;
    report["tensors_by_dtype"] = dtypes;
    report["weight_bytes"] = facts.weight_bytes;
    describe_text(model, report);
    if (!facts.device.empty()) report["device"] = facts.device;
    report["instruction_set"] = weft::instruction_set;
    if (const std::string_view best = weft::best_instruction_set(); best != weft::instruction_set)
        report["idle_vector_units"] = message("this CPU could run ", best, ": build with weft::native");
    report["threads"] = make_executor(given)->threads();

    if (!given.json)
        for (const auto& field : report.items()) print_field(field.key(), field.value());
    for (const auto& [name, shape, dtype, size, bytes] : facts.parameters) {
        if (!given.list_tensors) break;
        report["tensors"].push_back({{"name", name}, {"shape", shape}, {"dtype", dtype}, {"bytes", bytes}});
        if (!given.json) print(name, ' ', shape, ' ', dtype, '\n');
    }
    if (given.json) print_json(report);
    return success;
}

inline exit_code tokenize(const arguments& given) {
    fs::path source =
        given.tokenizer.empty() ? resolve_model(given.model, needs::tokenizer) : fs::path(given.tokenizer);
    if (!fs::is_directory(source)) {  // weights that carry no vocabulary have it beside them
        const weft::detail::file_format format = weft::detail::detect_format(source);
        const fs::path folder = fs::absolute(source).parent_path();
        if (format != weft::detail::file_format::json && format != weft::detail::file_format::unknown &&
            !weft::detail::has_tokenizer(source) && weft::detail::has_tokenizer(folder))
            source = folder;
    }
    print_json(weft::open_tokenizer(source).encode(read_text(given.text_file)));
    return success;
}

inline exit_code logits(const arguments& given) {
    if (given.ranks != nullptr && !(given.load_state.empty() && given.save_state.empty()))
        fail<weft::unsupported_error>("--load-state and --save-state need the whole state, so run them without mpirun");
    const std::vector<weft::token> tokens = parse_tokens(given.tokens);
    const weft::any_model model = open_model(given);
    const auto cpu = make_executor(given);
    weft::any_state state = given.load_state.empty() ? model.make_state(state_options(given))
                                                     : weft::load_state(model, given.load_state, state_options(given));
    if (state.length() + tokens.size() > state.context())
        fail<weft::context_error>("the context is full: there are ", state.length() + tokens.size(),
                                  " tokens, but it holds at most ", state.context(), "; --context sets that");
    weft::tensor<weft::f32, weft::dyn, weft::dyn> rows(std::min(given.chunk, tokens.size()), model.vocab_size());

    const interruptible ctrl_c;  // so that no partial file is left
    weft::npy_writer out(given.output, "f32", {tokens.size(), model.vocab_size()});
    progress_bar bar("logits");
    for (std::size_t done = 0; done < tokens.size();) {
        if (ctrl_c.stopped()) return interrupted;
        const std::size_t count = std::min(given.chunk, tokens.size() - done);
        model.forward(*cpu, std::span(tokens).subspan(done, count), state, weft::slice(rows, 0, count));
        out.write(std::as_bytes(std::span(rows.data(), count * model.vocab_size())));
        done += count;
        bar.show(done, tokens.size());
    }
    if (!given.save_state.empty()) weft::save_state(model, state, given.save_state);
    out.finish();
    return success;
}

}  // namespace cli
