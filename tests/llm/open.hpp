// `open_model` with few dtypes, compiled once for all the tests and the fuzzer.
#pragma once

#include <weft/dtype/builtin.hpp>
#include <weft/llm/any_model.hpp>
#include <weft/llm/load_options.hpp>

namespace weft::test {

using few_dtypes = dtype_list<f32, f16, q4_0, q8_0, q6_k, int4_g32>;

/// On one thread, unless the options ask for more.
any_model open(const std::filesystem::path& path, const load_options& options = {});

}  // namespace weft::test
