// Streams, sessions and schedulers, for one instruction set. weft/_generation.py and weft/_session.py wrap them.
#include "bindings.hpp"
#include "model.hpp"

#include <weft/llm/generate/generator.hpp>
#include <weft/llm/generate/scheduler.hpp>
#include <weft/llm/generate/session.hpp>

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace py::generating {
namespace {

using namespace nb::literals;
using models::model;

/// Of the innermost call on this thread that may run a step. A step runs other threads' requests too.
thread_local without_gil* released = nullptr;

/// work(), without the GIL.
template <class Work>
auto stepping(const model& of, const Work& work) {
    struct scope {
        without_gil others_run;
        without_gil* outer = std::exchange(released, &others_run);
        ~scope() { released = outer; }
    };
    of->pool.prepare();
    scope current;
    return work();
}

/// The callback gets a copy of the logits, since it may keep them.
void edit(nb::handle function, std::span<float> values, std::span<const weft::token> tokens) {
    const array copy = array::zeros(element::f32, {values.size()});
    std::ranges::copy(values, copy.values<float>().begin());
    const nb::object tensor = nb::cast(copy, nb::rv_policy::copy);
    call(function, tensor, std::vector(tokens.begin(), tokens.end()));
    const array edited = optional_array(tensor, "edit_logits: the logits");
    if (edited.shape != copy.shape)
        fail<weft::shape_error>("edit_logits: the logits were ", copy.shape, ", but have become ", edited.shape);
    std::ranges::copy(edited.dense(element::f32).values<float>(), values.begin());
}

/// Python's `edit_logits`, or None. Its request may outlive it, and be destroyed by a thread that has no GIL, so the
/// request only borrows the function, for as long as this lives.
class lent_function {
public:
    explicit lent_function(nb::object function)
        : owned_(std::move(function)), borrowed_(std::make_shared<nb::handle>(owned_)) {}
    lent_function(lent_function&&) noexcept = default;
    ~lent_function() {
        if (borrowed_) *borrowed_ = nb::handle();
    }

    [[nodiscard]] weft::generation_options added_to(weft::generation_options options) const {
        if (owned_.is_none()) return options;
        options.edit_logits = [function = borrowed_](std::span<float> values, std::span<const weft::token> tokens) {
            released->with_gil([&] {
                if (function->is_valid()) edit(nb::borrow(*function), values, tokens);
            });
        };
        return options;
    }

private:
    nb::object owned_;
    std::shared_ptr<nb::handle> borrowed_;  // the GIL guards it
};

/// Its destructor holds the GIL, so it must not wait for a callback that wants that.
struct unawaited : weft::generation {
    explicit unawaited(weft::generation text) : weft::generation(std::move(text)) {}
    unawaited(unawaited&&) noexcept = default;
    ~unawaited() { abandon(); }
};

struct generation {
    model of;
    std::shared_ptr<usage> use;  // shared with its session
    lent_function edit_logits;
    unawaited inner;
};

struct scheduler {
    model of;
    weft::scheduler inner;
};

struct session {
    model of;
    weft::session inner;
    std::shared_ptr<usage> use = std::make_shared<usage>(usage{.object = "Session"});
};

/// The fields that a result and an update have in common.
nb::tuple values_of(const auto& part) {
    nb::list calls, tokens, scores;
    for (const weft::tool_call& call : part.tool_calls)
        calls.append(nb::make_tuple(call.name, call.arguments, call.id));
    for (const weft::token id : part.tokens) tokens.append(id);
    for (const weft::token_logprobs& chosen : part.logprobs) {
        nb::list best;
        for (const weft::scored_token& one : chosen.best) best.append(nb::make_tuple(one.id, one.logprob));
        scores.append(nb::make_tuple(chosen.id, chosen.logprob, best));
    }
    return nb::make_tuple(part.text, part.reasoning, calls, tokens, scores);
}

nb::tuple fields_of(const weft::generation_result& result) {
    return nb::make_tuple(values_of(result), weft::name_of(result.reason), result.prompt_tokens, result.reused_tokens,
                          result.generated_tokens, result.guessed_tokens, result.prompt_seconds, result.decode_seconds,
                          result.seed, result.incomplete);
}

/// What a signal's handler raises ends the text.
std::optional<weft::generation_update> next_token(weft::generation& text) {
    constexpr double patience = 0.05;
    try {
        do released->check_signals();
        while (!text.wait_for(patience));
    } catch (const nb::python_error&) {
        text.cancel();
        text.poll();
        throw;
    }
    return text.next();
}

/// The next piece, or "" at the end.
std::string_view next_piece(generation& self) {
    const claim mine(*self.use);
    return stepping(self.of, [&] {
        while (const auto update = next_token(self.inner))
            if (!update->text.empty()) return update->text;
        return std::string_view("");
    });
}

std::optional<nb::tuple> next_update(generation& self) {
    const claim mine(*self.use);
    const auto update = stepping(self.of, [&] { return next_token(self.inner); });
    return update ? std::optional(values_of(*update)) : std::nullopt;
}

nb::tuple poll(generation& self) {
    const claim mine(*self.use);
    return values_of(stepping(self.of, [&] { return self.inner.poll(); }));
}

void start_scheduler(scheduler* self, const model& of, std::size_t batch_size, std::size_t prompt_slice,
                     std::size_t memory, std::size_t cached_texts) {
    const without_gil others_run;
    new (self) scheduler{of, weft::scheduler(of->inner, {.state = of->state,
                                                         .executor = of.executor(),
                                                         .batch_size = batch_size,
                                                         .prompt_slice = prompt_slice,
                                                         .memory = memory,
                                                         .cached_texts = cached_texts,
                                                         .draft = of->draft})};
}

generation generate(const scheduler& self, nb::handle prompt, const nb::str& cache_scope,
                    const weft::generation_options& options, nb::object edit_logits) {
    lent_function lent(std::move(edit_logits));
    weft::request wanted{.options = lent.added_to(options), .cache_scope = std::string(utf8_of(cache_scope))};
    if (nb::isinstance<nb::str>(prompt)) {
        wanted.text = utf8_of(nb::borrow<nb::str>(prompt));
    } else {
        const array ids = models::token_list(prompt, "generate: the prompt's tokens");
        if (ids.size() == 0) fail<weft::value_error>("generate: the prompt is empty");
        wanted.tokens.assign(ids.values<const weft::token>().begin(), ids.values<const weft::token>().end());
    }
    weft::generation text = stepping(self.of, [&] { return self.inner.submit(wanted); });
    return {self.of, std::make_shared<usage>(usage{.object = "Generation"}), std::move(lent),
            unawaited(std::move(text))};
}

nb::tuple counts(const scheduler& self) {
    const weft::scheduler_counts now = stepping(self.of, [&] { return self.inner.counts(); });
    return nb::make_tuple(now.running, now.waiting, now.cached_states, now.bytes, now.passes, now.fed_tokens,
                          now.suspensions);
}

nb::list generate_all(const model& of, const std::vector<nb::str>& texts, const weft::generation_options& given,
                      nb::object edit_logits, std::size_t batch_size) {
    const std::vector<std::string> prompts = models::strings_of(texts);
    const lent_function lent(std::move(edit_logits));
    // The batch is this thread's alone, so its hooks may raise what a signal's handler does.
    weft::generation_options options = lent.added_to(given);
    options.progress = [](std::size_t /*fed*/, std::size_t /*all*/) { released->check_signals(); };
    options.edit_logits = [own = options.edit_logits](std::span<float> values, std::span<const weft::token> tokens) {
        released->check_signals();
        if (own) own(values, tokens);
    };
    std::vector<weft::generation_result> results(prompts.size());
    stepping(of, [&] {
        weft::generator(of->inner,
                        {.state = of->state, .executor = of.executor(), .batch_size = batch_size, .draft = of->draft})
            .generate_all(prompts, options,
                          [&](std::size_t index, const weft::generation_result& result) { results[index] = result; });
    });
    nb::list all;
    for (const weft::generation_result& result : results) all.append(fields_of(result));
    return all;
}

void make_chat_options(weft::chat_options* self, const std::string& format, const std::string& date,
                       std::optional<bool> thinking, const std::string& tools, const std::string& arguments,
                       bool adapt_messages) {
    new (self) weft::chat_options{
        .format = format, .date = date, .tools = tools, .arguments = arguments, .adapt_messages = adapt_messages};
    if (thinking) self->thinking = *thinking;
}

/// Messages cross as JSON, here and in a session.
std::pair<std::string, std::vector<weft::token>> chat_prompt(const model& self, const nb::str& json,
                                                             const weft::chat_options& chat) {
    const std::string_view talk = utf8_of(json);
    const without_gil others_run;
    weft::chat_prompt prompt = weft::chat_format(self->inner.tokenizer(), chat).prompt(weft::read_messages(talk));
    return {std::move(prompt.text), std::move(prompt.tokens)};
}

void start_session(session* self, const model& of, const scheduler* shared, const std::optional<nb::str>& system,
                   const weft::chat_options& chat, const weft::generation_options& usual, const nb::str& cache_scope) {
    weft::session_options options{
        .chat = chat, .generation = {.adapter = usual.adapter}, .cache_scope = std::string(utf8_of(cache_scope))};
    if (system) options.system = utf8_of(*system);
    if (shared == nullptr) {
        options.state = of->state;
        options.executor = of.executor();
        options.draft = of->draft;
    }
    const without_gil others_run;
    new (self)
        session{of, shared != nullptr ? weft::session(shared->inner, options) : weft::session(of->inner, options)};
}

/// work(the session), without the GIL.
auto with_session(session& self, const auto& work) {
    const claim mine(*self.use);
    return stepping(self.of, [&] { return work(self.inner); });
}

generation reply(session& self, const nb::str& json, const weft::generation_options& options, nb::object edit_logits) {
    const std::vector<weft::chat_message> added = weft::read_messages(utf8_of(json));
    lent_function lent(std::move(edit_logits));
    const weft::generation_options hooked = lent.added_to(options);
    weft::generation text = with_session(self, [&](weft::session& talk) { return talk.reply_to(added, hooked); });
    return {self.of, self.use, std::move(lent), unawaited(std::move(text))};
}

std::string messages(const session& self) {
    const claim mine(*self.use);
    return weft::write_messages(self.inner.messages());
}

void set_messages(session& self, const nb::str& json) {
    std::vector<weft::chat_message> talk = weft::read_messages(utf8_of(json));
    const claim mine(*self.use);
    self.inner.set_messages(std::move(talk));
}

void bind_options(nb::module_& module) {
    using sampling = weft::sampling_options;
    using options = weft::generation_options;
    nb::class_<options> settings(module, "Options");
    settings.def(nb::init<>());
    const auto add = [&]<class Value>(const char* name, weft::defaulted<Value> options::*member) {
        settings.def_prop_rw(
            name, [member](const options& self) -> Value { return (self.*member).value(); },
            [member](options& self, const Value& value) { self.*member = value; });
    };
    add("max_tokens", &options::max_tokens);
    add("stop_strings", &options::stop_strings);
    add("stop_tokens", &options::stop_tokens);
    add("speculate", &options::speculate);
    add("tool_choice", &options::tool_choice);
    add("required_tool", &options::required_tool);
    add("logit_bias", &options::logit_bias);
    add("logprobs", &options::logprobs);
    add("top_logprobs", &options::top_logprobs);
    const auto add_constraint = [&](const char* name, weft::constraint (*compile)(std::string_view)) {
        settings.def(
            name, [compile](options& self, const nb::str& source) { self.constraint = compile(utf8_of(source)); },
            "source"_a);
    };
    add_constraint("set_json_schema", weft::constraint::json_schema);
    add_constraint("set_regex", weft::constraint::regex);
    add_constraint("set_grammar", weft::constraint::grammar);
    settings.def(
        "set_adapter",
        [](options& self, const weft::adapter* chosen) {
            self.adapter = chosen != nullptr ? *chosen : weft::adapter();
        },
        "adapter"_a.none());
    settings.def("lift_constraint", [](options& self) { self.constraint = weft::constraint(); });
    const auto add_sampling = [&]<class Value>(const char* name, weft::defaulted<Value> sampling::*member) {
        settings.def_prop_rw(
            name, [member](const options& self) { return (self.sampling.*member).value(); },
            [member](options& self, Value value) { self.sampling.*member = value; });
    };
    add_sampling("temperature", &sampling::temperature);
    add_sampling("top_k", &sampling::top_k);
    add_sampling("top_p", &sampling::top_p);
    add_sampling("min_p", &sampling::min_p);
    add_sampling("repeat_penalty", &sampling::repeat_penalty);
    add_sampling("presence_penalty", &sampling::presence_penalty);
    add_sampling("frequency_penalty", &sampling::frequency_penalty);
    add_sampling("penalty_window", &sampling::penalty_window);
    add_sampling("seed", &sampling::seed);

    nb::class_<weft::chat_options>(module, "ChatOptions")
        .def("__init__", make_chat_options, "format"_a, "date"_a, "thinking"_a.none(), "tools"_a, "arguments"_a,
             "adapt_messages"_a)
        .def_rw("parallel_tool_calls", &weft::chat_options::parallel_tool_calls)
        .def_rw("parse_reply", &weft::chat_options::parse_reply);
}

void bind_session(nb::module_& module) {
    const auto reset = [](session& self) {
        const claim mine(*self.use);
        self.inner.reset();
    };
    const auto tokens_left = [](session& self) {
        return with_session(self, [](const weft::session& talk) { return talk.tokens_left(); });
    };
    const auto fork = [](session& self) {
        return session{self.of, with_session(self, [](const weft::session& talk) { return talk.fork(); })};
    };
    const auto save = [](session& self, nb::handle path) {
        with_session(self, [to = path_of(path)](const weft::session& talk) { talk.save(to); });
    };
    const auto load = [](session& self, nb::handle path) {
        return with_session(self, [from = path_of(path)](weft::session& talk) { return talk.load(from); });
    };
    nb::class_<session>(module, "Session")
        .def("__init__", start_session, "model"_a, "scheduler"_a.none(), "system"_a.none(), "chat"_a, "options"_a,
             "cache_scope"_a)
        .def("reply", reply, "messages"_a, "options"_a, "edit_logits"_a.none())
        .def("messages", messages)
        .def("set_messages", set_messages, "messages"_a)
        .def("reset", reset)
        .def("tokens_left", tokens_left)
        .def("fork", fork)
        .def("save", save, "path"_a)
        .def("load", load, "path"_a);
}

}  // namespace

void bind(nb::module_& module) {
    bind_options(module);
    nb::class_<generation>(module, "Generation")
        .def("next_piece", next_piece)
        .def("next_update", next_update)
        .def("poll", poll)
        .def("cancel", [](const generation& self) { self.inner.cancel(); })
        .def("result", [](const generation& self) {
            const claim mine(*self.use);
            return fields_of(self.inner.result());
        });
    nb::class_<scheduler>(module, "Scheduler")
        .def("__init__", start_scheduler, "model"_a, "batch_size"_a, "prompt_slice"_a, "memory"_a, "cached_texts"_a)
        .def("generate", generate, "prompt"_a, "cache_scope"_a, "options"_a, "edit_logits"_a.none())
        .def("step", [](const scheduler& self) { return stepping(self.of, [&] { return self.inner.step(); }); })
        .def("counts", counts);
    bind_session(module);
    module.def("chat_prompt", chat_prompt, "model"_a, "messages"_a, "chat"_a);
    module.def("generate_all", generate_all, "model"_a, "prompts"_a, "options"_a, "edit_logits"_a.none(),
               "batch_size"_a);
}

}  // namespace py::generating
