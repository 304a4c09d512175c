// A model as the bindings hold it.
#pragma once

#include "interop.hpp"
#include "workers.hpp"

#include <weft/llm/runtime/any_model.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace py::models {

/// A model, the threads that run it, and the settings of its states.
struct loaded_model {
    weft::any_model inner;
    weft::state_options state;
    weft::cpu_options cpu;
    std::vector<std::string> notes;
    std::optional<weft::any_model> draft{};
    workers pool{cpu};
};
using model_pointer = std::shared_ptr<loaded_model>;

struct model {
    model_pointer loaded;

    loaded_model* operator->() const { return loaded.get(); }
    [[nodiscard]] std::shared_ptr<weft::cpu_executor> executor() const { return {loaded, &loaded->pool.cpu()}; }
};

inline array token_list(nb::handle tokens, std::string_view what) {
    array ids = integer_array(tokens, what);
    if (ids.rank() != 1) fail<weft::shape_error>(what, " are ", ids.shape, ", but they must be one list");
    return ids;
}

inline std::vector<std::string> strings_of(const std::vector<nb::str>& texts) {
    std::vector<std::string> strings(texts.size());
    std::ranges::transform(texts, strings.begin(), utf8_of);
    return strings;
}

}  // namespace py::models
