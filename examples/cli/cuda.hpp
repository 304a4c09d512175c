// Finds and loads weft-cuda.so.
#pragma once

#include "arguments.hpp"
#include "cuda_module.hpp"
#include "hub.hpp"
#include "ranks.hpp"
#include "terminal/terminal.hpp"

#include <weft/llm/runtime/accelerator.hpp>

#include <dlfcn.h>

namespace cli {

/// This rank's GPU. The module lies beside the program, or where it is installed, and is never unloaded.
inline std::unique_ptr<weft::accelerator> open_cuda(const arguments& given) {
    const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
    for (const fs::path& module_file : {folder / "weft-cuda.so", folder / "../lib/weft/weft-cuda.so"}) {
        if (!fs::exists(module_file)) continue;
        void* loaded = dlopen(module_file.c_str(), RTLD_NOW | RTLD_LOCAL);
        void* entry = loaded != nullptr ? dlsym(loaded, "weft_open_cuda") : nullptr;
        if (entry == nullptr) fail<weft::unsupported_error>("--device cuda: CUDA's libraries do not load: ", dlerror());
        return std::unique_ptr<weft::accelerator>(
            reinterpret_cast<decltype(&weft_open_cuda)>(entry)(launch::of_this_process().rank_on_host, given.ranks));
    }
    fail<weft::unsupported_error>("--device cuda: this build of weft has no CUDA back end; with the CUDA toolkit ",
                                  "installed, ./dev build makes it");
}

}  // namespace cli
