// Code that every instruction set compiles under the same names, which a linker would merge if it could.
#pragma once

#include <cstdio>
#include <vector>

inline const char* compiled_for() {
#if defined(__AVX512F__)
    return "avx512";
#elif defined(__AVX2__)
    return "avx2";
#else
    return "portable";
#endif
}

/// Prints a step in the program's life, with a count that both files share. Counting takes floating-point instructions,
/// here and inside std::vector, so a copy that was compiled for AVX cannot run on an older CPU.
inline void report(const char* step) {
    static auto& counts = *new std::vector<float>(1, 0.0f);  // never destroyed, because finalisers report too
    counts.push_back(counts.back() + 1);
    std::printf("%g:%s:%s ", counts.back(), step, compiled_for());
}

[[noreturn]] void throw_from_other_file();
