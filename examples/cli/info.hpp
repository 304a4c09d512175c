// weft info: what a model is made of.
#pragma once

#include "model.hpp"
#include "output.hpp"

#include <weft/llm/embed/embedder.hpp>
#include <weft/llm/embed/reranker.hpp>
#include <weft/text/chat_format.hpp>

#include <map>

namespace cli {

/// The tokenizer's size and the chat format, or why there is none.
inline void describe_text(const weft::any_model& model, json& report) {
    try {
        report["tokenizer_size"] = model.tokenizer().size();
        if (!model.is_encoder()) report["chat_format"] = weft::chat_format(model.tokenizer()).name();
    } catch (const weft::error& problem) {
        report[model.has_tokenizer() ? "no_chat_format" : "no_tokenizer"] = with_flags(problem.what());
    }
}

/// What `weft embed` or `weft rerank` would do with an encoder, or why it cannot.
inline void describe_embedding(const weft::any_model& model, json& report) {
    const weft::embedding_settings& settings = model.info().embedding;
    try {
        const auto cpu = std::make_shared<weft::cpu_executor>(weft::cpu_options{.threads = 1});
        if (settings.reranks) {
            report["text_context"] = weft::reranker(model, {.executor = cpu}).context();
            report["score"] = name_of(settings.activation);
        } else {
            const weft::embedder embedder(model, {.executor = cpu});
            report["text_context"] = embedder.context();
            report["width"] = embedder.width();
            for (const weft::pooling_mode mode : settings.pooling) report["pooling"].push_back(name_of(mode));
            report["normalize"] = settings.normalize;
        }
        for (const auto& [name, prompt] : settings.prompts) report["prompts"][name] = prompt;
        if (settings.default_prompt) report["default_prompt"] = *settings.default_prompt;
    } catch (const weft::error& problem) {
        report["no_embedding"] = with_flags(problem.what());
    }
}

/// What one sequence takes when it fills the context that the flags ask for.
inline void describe_memory(const weft::any_model& model, const arguments& given, json& report) {
    const weft::any_state state = model.make_state(state_options(model, given));
    const std::size_t state_bytes = state.bytes_at(state.context());
    report["state_tokens"] = state.context();
    report["state_bytes"] = state_bytes;
    report["memory_bytes"] = model.info().weight_bytes + state_bytes;
}

inline exit_code info(const arguments& given) {
    refuse_adapters(given);
    const weft::any_model model = open_any_model(given);
    const weft::model_info& facts = model.info();
    json report{{"model", facts.path}, {"format", facts.format}, {"architecture", facts.architecture}};
    for (const auto& [name, value] : facts.settings) report[name] = value;
    std::map<std::string, std::size_t> dtypes;
    std::size_t values = 0;
    for (const auto& parameter : facts.parameters) {
        values += parameter.values;
        ++dtypes[std::string(parameter.dtype)];
    }
    report["parameters"] = values;
    report["active_parameters"] = facts.active_parameters;
    report["tensors_by_dtype"] = dtypes;
    report["weight_bytes"] = facts.weight_bytes;
    if (facts.mapped_bytes > 0) report["mapped_bytes"] = facts.mapped_bytes;
    if (!model.is_encoder()) describe_memory(model, given, report);
    describe_text(model, report);
    if (model.reads_texts()) describe_embedding(model, report);
    report["device"] = device_of(model);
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

}  // namespace cli
