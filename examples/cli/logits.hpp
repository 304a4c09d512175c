// weft logits: the logits after each token, as a .npy file.
#pragma once

#include "input.hpp"
#include "model.hpp"
#include "output.hpp"

#include <weft/io/npy.hpp>
#include <weft/llm/runtime/states/state_file.hpp>

namespace cli {

/// Tries the outputs before the load, which may be long, and again when it is known which files the model has.
inline weft::any_model open_model_sparing_inputs(const arguments& given) {
    weft::detail::input_set inputs;
    inputs.add_model(given.model);
    inputs.add_model(given.tokenizer);
    for (const weft::merged_adapter& one : named_adapters(given)) {
        inputs.add_model(one.path);
        if (!weft::detail::is_folder(one.path)) inputs.add(one.path.parent_path() / "adapter_config.json");
    }
    if (given.tokens == "-") add_text_input(inputs, "-");
    inputs.add(given.load_state);
    // A state may be replaced by its own continuation, since it is read whole first.
    const bool continues = !given.load_state.empty() && weft::detail::is_same_file(given.load_state, given.save_state);
    const auto check = [&] {
        inputs.refuse_as_output(given.output);
        if (!continues) inputs.refuse_as_output(given.save_state);
    };
    if (given.output.empty()) fail<weft::value_error>("--output has no name");
    check();
    weft::detail::try_outputs({given.output, given.save_state});
    weft::any_model model = open_model(given);
    inputs.add_model(model.info().path);
    check();
    return model;
}

inline exit_code logits(const arguments& given) {
    if (given.ranks != nullptr && !(given.load_state.empty() && given.save_state.empty()))
        fail<weft::unsupported_error>("--load-state and --save-state need the whole state, so run them without mpirun");
    const std::vector<weft::token> tokens = parse_tokens(given.tokens);
    const weft::any_model model = open_model_sparing_inputs(given);
    const auto cpu = make_executor(given);
    weft::state_options options = state_options(model, given);
    weft::any_state state =
        given.load_state.empty() ? model.make_state(options) : weft::load_state(model, given.load_state, options);
    if (state.length() + tokens.size() > state.context())
        fail<weft::context_error>("the context is full: there are ", state.length() + tokens.size(),
                                  " tokens, but it holds at most ", state.context(), "; --context sets that");
    if (given.context == 0 && given.load_state.empty()) {
        // LongRoPE goes by the context, and transformers by the length of the text.
        options.context = tokens.size();
        state = model.make_state(options);
    }
    weft::tensor<weft::f32, weft::dyn, weft::dyn> rows(std::min(given.chunk, tokens.size()), model.vocab_size());

    weft::npy_writer out(given.output, "f32", {tokens.size(), model.vocab_size()});
    progress_bar bar("logits");
    for (std::size_t done = 0; done < tokens.size();) {
        const std::size_t count = std::min(given.chunk, tokens.size() - done);
        model.forward(*cpu, std::span(tokens).subspan(done, count), state, weft::slice(rows, 0, count));
        out.write(std::as_bytes(std::span(rows.data(), count * model.vocab_size())));
        done += count;
        bar.show(done, tokens.size());
    }
    if (!given.save_state.empty()) weft::save_state(model, state, given.save_state);
    out.finish();
    bar.wipe();
    if (given.json) print_json({{"output", given.output}, {"tokens", tokens.size()}, {"vocab", model.vocab_size()}});
    return success;
}

}  // namespace cli
