// Models, states and embedding, for one instruction set. weft/_model.py gives them keywords and documentation.
#include "model.hpp"

#include "bindings.hpp"
#include "calibrator.hpp"

#include <weft/llm/embed/embedder.hpp>
#include <weft/llm/embed/reranker.hpp>
#include <weft/llm/runtime/adapters/open_adapter.hpp>
#include <weft/llm/runtime/open_model.hpp>
#include <weft/llm/runtime/states/state_file.hpp>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace py::models {
namespace {

using namespace nb::literals;
using callback = std::optional<nb::callable>;

constexpr std::size_t chunk = 256;  // tokens between two looks for Ctrl-C: one of the model's own steps

struct state {
    model_pointer of;
    weft::any_state inner;
    usage use{.object = "State"};
};

struct mark {
    std::weak_ptr<loaded_model> of;
    weft::any_state::mark_type inner;
};

std::optional<weft::kv_dtype> kv_named(std::optional<std::string_view> name) {
    using enum weft::kv_dtype;
    if (!name) return std::nullopt;
    for (const weft::kv_dtype type : {float32, float16, q8, int8})
        if (weft::name_of(type) == *name) return type;
    fail<weft::value_error>("kv is \"", *name, "\", but must be f16, f32, q8_0 or i8");
}

void open(model* self, nb::handle path_in, const std::string& weights, nb::handle tokenizer, std::size_t threads,
          std::string_view activations, std::optional<std::string_view> kv, std::size_t context, bool preload,
          std::optional<std::size_t> expert_bytes, const model* draft, const callback& progress) {
    const std::string path = path_of(path_in);
    const weft::cpu_options cpu{.threads = threads, .activations = activations_named(activations)};
    const weft::state_options states{.kv = kv_named(kv), .context = context};
    weft::load_options options{
        .weights = weights, .threads = threads, .preload = preload, .expert_bytes = expert_bytes};
    if (!tokenizer.is_none()) options.tokenizer = path_of(tokenizer);
    std::vector<std::string> notes;

    without_gil released;
    options.notify = [&](std::string_view note) { notes.emplace_back(note); };
    options.progress = [&](std::size_t done, std::size_t total) {
        released.check_signals();
        if (progress) released.with_gil([&] { call(*progress, done, total); });
    };
    weft::any_model opened = weft::open_model(path, options);
    // This refuses the settings now, and not at their first use.
    if (!opened.is_encoder()) static_cast<void>(opened.make_state(states));
    // NOLINTNEXTLINE(modernize-make-shared): Clang 14 cannot make an aggregate that way
    new (self) model{model_pointer(new loaded_model{std::move(opened), states, cpu, std::move(notes)})};
    if (draft != nullptr) self->loaded->draft = draft->loaded->inner;
}

nb::dict info(const model& self) {
    const weft::model_info& about = self->inner.info();
    nb::dict all, settings;
    nb::list parameters;
    for (const auto& [name, value] : about.settings) settings[name.c_str()] = value;
    for (const auto& each : about.parameters)
        parameters.append(nb::make_tuple(each.name, each.shape, each.dtype, each.bytes));
    all["format"] = about.format;
    all["architecture"] = about.architecture;
    all["settings"] = settings;
    all["parameters"] = parameters;
    all["vocab_size"] = self->inner.vocab_size();
    all["weight_bytes"] = about.weight_bytes;
    all["active_parameters"] = about.active_parameters;
    all["has_tokenizer"] = self->inner.has_tokenizer();
    all["is_encoder"] = self->inner.is_encoder();
    all["threads"] = self->pool.cpu().threads();
    all["notes"] = self->notes;
    return all;
}

std::vector<weft::token> tokenize(const model& self, const nb::str& text_in, bool add_special, bool parse_control) {
    const std::string_view text = utf8_of(text_in);
    const without_gil released;
    return self->inner.tokenizer().encode(text, {.add_special = add_special, .parse_control = parse_control});
}

std::string detokenize(const model& self, nb::handle tokens, bool show_control) {
    const array ids = token_list(tokens, "detokenize: the tokens");
    const without_gil released;
    return self->inner.tokenizer().decode(ids.values<const weft::token>(), {.show_control = show_control});
}

nb::bytes token_bytes(const model& self, weft::token id) {
    const std::string bytes = self->inner.tokenizer().bytes(id);
    return nb::bytes(bytes.data(), bytes.size());
}

/// Feeds tokens in chunks, and fills the logits of the last of them. If this throws, the
/// state is as it was.
void feed(const weft::any_model& runs, weft::cpu_executor& cpu, std::span<const weft::token> tokens,
          weft::any_state& held, const array& logits, without_gil& released) {
    const auto rows = view_of<weft::f32, 2>(logits);
    if (tokens.size() <= chunk) return runs.forward(cpu, tokens, held, rows);
    weft::detail::check_room(held.length(), held.context(), tokens.size());
    const std::size_t skipped = tokens.size() - rows.extent(0);
    const weft::any_state::mark_type start = held.mark();
    try {
        for (std::size_t first = 0; first < tokens.size(); first += chunk) {
            const std::size_t end = std::min(first + chunk, tokens.size());
            released.check_signals();
            runs.forward(cpu, tokens.subspan(first, end - first), held,
                         weft::slice(rows, std::max(first, skipped) - skipped, std::max(end, skipped) - skipped));
        }
    } catch (...) {
        held.rewind(start);
        throw;
    }
}

array logits(const model& self, nb::handle tokens, state& held, std::optional<std::size_t> last) {
    const array ids = token_list(tokens, "logits: the tokens");
    if (held.of != self.loaded) fail<weft::value_error>("logits: the state is another model's");
    if (last > ids.size())
        fail<weft::value_error>("logits: last is ", *last, ", but there are ", ids.size(), " tokens");
    const claim mine(held.use);
    self->pool.prepare();
    without_gil released;
    array out = array::zeros(element::f32, {last.value_or(ids.size()), self->inner.vocab_size()});
    feed(self->inner, self->pool.cpu(), ids.values<const weft::token>(), held.inner, out, released);
    return out;
}

void calibrate(const model& self, calibrator& watcher, nb::handle tokens) {
    const array ids = token_list(tokens, "calibrate: the tokens");
    if (ids.size() == 0) return;
    const claim mine(watcher.use);
    without_gil released;
    weft::cpu_executor cpu(self->cpu);  // hooks on the model's own would see other threads' work
    weft::any_state fresh = self->inner.make_state(self->state);
    watcher.inner.add(cpu, self->inner, {}, [&](const weft::calibration_batch& /*no_inputs*/) {
        for (std::size_t first = 0; first < ids.size(); first += chunk) {
            released.check_signals();
            const auto part = ids.values<const weft::token>().subspan(first, std::min(chunk, ids.size() - first));
            const array unread =
                array::zeros(element::f32, {part.size(), self->inner.vocab_size()});  // the head runs too
            self->inner.forward(cpu, part, fresh, view_of<weft::f32, 2>(unread));
        }
    });
}

weft::state_options with_adapter(const model& self, const weft::adapter* chosen) {
    weft::state_options options = self->state;
    if (chosen != nullptr) options.adapter = *chosen;
    return options;
}

state make_state(const model& self, const weft::adapter* chosen) {
    return {self.loaded, self->inner.make_state(with_adapter(self, chosen))};
}

state load_state(const model& self, nb::handle path_in, const weft::adapter* chosen) {
    const std::string path = path_of(path_in);
    const without_gil released;
    return {self.loaded, weft::load_state(self->inner, path, with_adapter(self, chosen))};
}

weft::adapter open_adapter(const model& self, nb::handle path_in, float scale) {
    const std::string path = path_of(path_in);
    const without_gil released;
    return weft::open_adapter(self->inner, path, {.scale = scale});
}

/// Takes over a matrix's memory.
array array_of(weft::tensor<weft::f32, dyn, dyn>&& matrix) {
    const auto owner = std::make_shared<weft::tensor<weft::f32, dyn, dyn>>(std::move(matrix));
    constexpr auto float_bytes = static_cast<std::ptrdiff_t>(sizeof(float));
    return {.data = reinterpret_cast<std::byte*>(owner->data()),
            .shape = {owner->extent(0), owner->extent(1)},
            .strides = {static_cast<std::ptrdiff_t>(owner->extent(1)) * float_bytes, float_bytes},
            .owner = owner};
}

/// work(options), without the GIL, and with a look for Ctrl-C before each batch.
template <class Work>
auto with_prompt(const model& self, const std::optional<nb::str>& prompt, const std::optional<nb::str>& prompt_name,
                 const Work& work) {
    weft::embed_options options;
    if (prompt) options.prompt = utf8_of(*prompt);
    if (prompt_name) options.prompt_name = utf8_of(*prompt_name);
    self->pool.prepare();
    without_gil released;
    options.progress = [&](std::size_t /*done*/, std::size_t /*all*/) { released.check_signals(); };
    return work(options);
}

nb::tuple embed(const model& self, const std::vector<nb::str>& texts, const std::optional<nb::str>& prompt,
                const std::optional<nb::str>& prompt_name, const std::vector<std::string>& pooling,
                std::optional<bool> normalize, std::size_t width) {
    weft::embedder_options settings{
        .normalize = normalize, .width = width, .context = self->state.context, .executor = self.executor()};
    for (const std::string& name : pooling)
        settings.pooling.push_back(
            weft::detail::enumerator_named<weft::pooling_mode>(weft::detail::pooling_names, name, "pooling"));
    const std::vector<std::string> strings = strings_of(texts);
    weft::embed_result result = with_prompt(self, prompt, prompt_name, [&](const weft::embed_options& options) {
        return weft::embedder(self->inner, settings).embed(strings, options);
    });
    return nb::make_tuple(array_of(std::move(result.vectors)), result.cut, result.tokens);
}

nb::tuple rerank(const model& self, const nb::str& query_in, const std::vector<nb::str>& documents,
                 const std::optional<nb::str>& prompt, const std::optional<nb::str>& prompt_name,
                 std::optional<std::string_view> activation, std::optional<std::size_t> label) {
    weft::reranker_options settings{.context = self->state.context, .executor = self.executor()};
    if (activation)
        settings.activation = weft::detail::enumerator_named<weft::score_activation>(
            weft::detail::score_activation_names, *activation, "activation");
    const std::string_view query = utf8_of(query_in);
    const std::vector<std::string> strings = strings_of(documents);
    weft::rerank_result result = with_prompt(self, prompt, prompt_name, [&](const weft::embed_options& options) {
        return weft::reranker(self->inner, settings).rerank(query, strings, options);
    });
    const bool one_label = result.scores.extent(1) == 1;
    const auto order = one_label || label ? std::optional(result.best_first(label)) : std::nullopt;
    const array scores = array_of(std::move(result.scores));
    return nb::make_tuple(one_label ? scores.reshaped({strings.size()}) : scores, order, result.cut, result.tokens);
}

void bind_state(nb::module_& module) {
    const auto claimed = [](auto member) {
        return [member](state& self) {
            const claim mine(self.use);
            return (self.inner.*member)();
        };
    };
    const auto copy = [](state& self) {
        const claim mine(self.use);
        const without_gil released;
        return state{self.of, self.inner};
    };
    const auto make_mark = [](state& self) {
        const claim mine(self.use);
        return mark{self.of, self.inner.mark()};
    };
    const auto rewind = [](state& self, const mark& to) {
        if (to.of.lock() != self.of) fail<weft::value_error>("rewind: the mark is from another model's state");
        const claim mine(self.use);
        self.inner.rewind(to.inner);
    };
    const auto save = [](state& self, nb::handle path_in) {
        const std::string path = path_of(path_in);
        const claim mine(self.use);
        const without_gil released;
        weft::save_state(self.of->inner, self.inner, path);
    };
    const nb::class_<mark> marks(module, "Mark", "A point that a State can rewind to.");
    nb::class_<state>(module, "State", "All that a model remembers of a sequence. Model.make_state makes one.")
        .def_prop_ro("length", claimed(&weft::any_state::length), "The tokens that it holds.")
        .def_prop_ro("context", claimed(&weft::any_state::context), "The most tokens that it can hold.")
        .def_prop_ro("nbytes", claimed(&weft::any_state::bytes))
        .def("reset", claimed(&weft::any_state::reset), "Forgets every token.")
        .def("copy", copy, "Forks the sequence.")
        .def("__copy__", copy)
        .def("mark", make_mark, "It stays good until the state is rewound to before it, or reset.")
        .def("rewind", rewind, "mark"_a, "Takes back the tokens since the mark.")
        .def("save", save, "path"_a, "Writes a file for Model.load_state, which appears whole or not at all.");
}

}  // namespace

void bind(nb::module_& module) {
    bind_state(module);
    nb::class_<weft::adapter>(module, "Adapter", "A LoRA adapter. Model.open_adapter reads one, and + joins two.")
        .def_prop_ro("nbytes", &weft::adapter::bytes)
        .def("scaled", &weft::adapter::scaled, "factor"_a, "The same, with its effect multiplied by the factor.")
        .def(
            "__add__", [](const weft::adapter& self, const weft::adapter& other) { return self + other; },
            nb::is_operator());
    nb::class_<model>(module, "Model")
        .def("__init__", open, "path"_a, "weights"_a, "tokenizer"_a.none(), "threads"_a, "activations"_a, "kv"_a.none(),
             "context"_a, "preload"_a, "expert_bytes"_a.none(), "draft"_a.none(), "progress"_a.none())
        .def("info", info)
        .def("tokenize", tokenize, "text"_a, "add_special"_a, "parse_control"_a)
        .def("token_bytes", token_bytes, "token"_a)
        .def("detokenize", detokenize, "tokens"_a, "show_control"_a)
        .def("make_state", make_state, "adapter"_a.none())
        .def("load_state", load_state, "path"_a, "adapter"_a.none())
        .def("open_adapter", open_adapter, "path"_a, "scale"_a)
        .def("logits", logits, "tokens"_a, "state"_a, "last"_a.none())
        .def("calibrate", calibrate, "calibrator"_a, "tokens"_a)
        .def("embed", embed, "texts"_a, "prompt"_a.none(), "prompt_name"_a.none(), "pooling"_a, "normalize"_a.none(),
             "width"_a)
        .def("rerank", rerank, "query"_a, "documents"_a, "prompt"_a.none(), "prompt_name"_a.none(),
             "activation"_a.none(), "label"_a.none());
}

}  // namespace py::models
