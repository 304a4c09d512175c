// Compiles open_model for the tests. The fuzzer links this object too, and needs to see the loaders' branches but not
// those of the kernels, which counting would slow.
#include <weft/nn/llama_config.hpp>
#include <weft/nn/rwkv_config.hpp>

#ifdef __clang__
#pragma clang attribute push(__attribute__((no_sanitize("coverage"))), apply_to = function)
#endif
#include <weft/cpu/executor.hpp>
#include <weft/dtype/builtin.hpp>
#include <weft/nn/llama.hpp>
#include <weft/nn/rwkv.hpp>
#ifdef __clang__
#pragma clang attribute pop
#endif

#include "llm/open.hpp"

#include <weft/llm/open_model.hpp>

weft::any_model weft::test::open(const std::filesystem::path& path, const load_options& options) {
    load_options on_one_thread = options;
    on_one_thread.threads = std::max<std::size_t>(options.threads, 1);
    return open_model<few_dtypes>(path, on_one_thread);
}
