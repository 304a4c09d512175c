// `open_model` with few dtypes, for the tests and the fuzzer.
#pragma once

#include <weft/llm/runtime/open_model.hpp>

#include <algorithm>

namespace weft::test {

using few_dtypes = dtype_list<f32, f16, q4_0, q8_0, q6_k, int4_g32>;

/// On one thread, unless the options ask for more.
inline any_model open(const std::filesystem::path& path, load_options options = {}) {
    options.threads = std::max<std::size_t>(options.threads, 1);
    return open_model<few_dtypes>(path, options);
}

}  // namespace weft::test
