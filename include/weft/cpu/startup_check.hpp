// Stops a program with a message, before its own initialisers run, on a CPU that lacks what it was compiled for.
// This is the one place where the library prints or exits: the alternative is an illegal instruction, and nothing could
// catch an exception yet. Define WEFT_NO_STARTUP_CHECK for the files that you only call after testing the CPU yourself.
#pragma once

#include <weft/cpu/cpu_features.hpp>

#include <cstdio>
#include <cstdlib>

#if defined(WEFT_DETAIL_CPU_FEATURES) && defined(__ELF__)

namespace weft::detail::host_cpu {

/// Names the features that this CPU lacks and exits, if there are any.
WEFT_DETAIL_BASELINE inline void require_features(feature_set needs) {
    const feature_set missing = needs & ~available_features();
    if (missing == 0) return;
    std::fputs("weft: this program was compiled for instructions that this CPU lacks:", stderr);
    for (const feature& each : features) {
        if ((missing >> (&each - features) & 1) == 0) continue;
        std::fputs(" ", stderr);
        std::fputs(each.name, stderr);
    }
    std::fputs("\nweft: build it on this machine, with an older -march, or with weft_add_portable_executable\n",
               stderr);
    std::_Exit(EXIT_FAILURE);  // exit() would run destructors that were compiled for those instructions
}

#ifndef WEFT_NO_STARTUP_CHECK

// The compiler defines a feature's macro as 1. One that it does not define expands to its own name.
#define WEFT_DETAIL_IS_ONE(expanded) (#expanded[0] == '1')
#define WEFT_DETAIL_IF(macro, name) (WEFT_DETAIL_IS_ONE(macro) ? named(name) : 0)

// This constant and the function below are static, because each file of a program may have its own flags.
#if defined(__x86_64__)
static constexpr feature_set compiled_features =
    WEFT_DETAIL_IF(__SSE3__, "sse3") | WEFT_DETAIL_IF(__SSSE3__, "ssse3") | WEFT_DETAIL_IF(__SSE4_1__, "sse4.1") |
    WEFT_DETAIL_IF(__SSE4_2__, "sse4.2") | WEFT_DETAIL_IF(__POPCNT__, "popcnt") | WEFT_DETAIL_IF(__MOVBE__, "movbe") |
    WEFT_DETAIL_IF(__LZCNT__, "lzcnt") | WEFT_DETAIL_IF(__BMI__, "bmi") | WEFT_DETAIL_IF(__BMI2__, "bmi2") |
    WEFT_DETAIL_IF(__AVX__, "avx") | WEFT_DETAIL_IF(__F16C__, "f16c") | WEFT_DETAIL_IF(__FMA__, "fma") |
    WEFT_DETAIL_IF(__AVX2__, "avx2") | WEFT_DETAIL_IF(__AVXVNNI__, "avxvnni") | WEFT_DETAIL_IF(__GFNI__, "gfni") |
    WEFT_DETAIL_IF(__AVX512F__, "avx512f") | WEFT_DETAIL_IF(__AVX512DQ__, "avx512dq") |
    WEFT_DETAIL_IF(__AVX512CD__, "avx512cd") | WEFT_DETAIL_IF(__AVX512BW__, "avx512bw") |
    WEFT_DETAIL_IF(__AVX512VL__, "avx512vl") | WEFT_DETAIL_IF(__AVX512VNNI__, "avx512vnni") |
    WEFT_DETAIL_IF(__AVX512IFMA__, "avx512ifma") | WEFT_DETAIL_IF(__AVX512VBMI__, "avx512vbmi") |
    WEFT_DETAIL_IF(__AVX512VBMI2__, "avx512vbmi2") | WEFT_DETAIL_IF(__AVX512BITALG__, "avx512bitalg") |
    WEFT_DETAIL_IF(__AVX512VPOPCNTDQ__, "avx512vpopcntdq") | WEFT_DETAIL_IF(__AVX512BF16__, "avx512bf16") |
    WEFT_DETAIL_IF(__AVX512FP16__, "avx512fp16") | WEFT_DETAIL_IF(__SSE4A__, "sse4a") |
    WEFT_DETAIL_IF(__FMA4__, "fma4") | WEFT_DETAIL_IF(__XOP__, "xop") | WEFT_DETAIL_IF(__TBM__, "tbm");
#else
static constexpr feature_set compiled_features =
    WEFT_DETAIL_IF(__ARM_FEATURE_ATOMICS, "lse") | WEFT_DETAIL_IF(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC, "fp16") |
    WEFT_DETAIL_IF(__ARM_FEATURE_QRDMX, "rdma") | WEFT_DETAIL_IF(__ARM_FEATURE_DOTPROD, "dotprod") |
    WEFT_DETAIL_IF(__ARM_FEATURE_SVE, "sve") | WEFT_DETAIL_IF(__ARM_FEATURE_SVE2, "sve2") |
    WEFT_DETAIL_IF(__ARM_FEATURE_MATMUL_INT8, "i8mm");
#endif

#undef WEFT_DETAIL_IF
#undef WEFT_DETAIL_IS_ONE

// A program's own priorities start at 101, so 100 is ahead of them all, in any link order.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wprio-ctor-dtor"
#endif
WEFT_DETAIL_BASELINE [[gnu::constructor(100)]] static void check_at_startup() {
    if constexpr (compiled_features != 0) require_features(compiled_features);
}
#pragma GCC diagnostic pop

#endif

}  // namespace weft::detail::host_cpu

#endif
