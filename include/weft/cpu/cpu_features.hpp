// Asks the CPU that runs the program which instructions it has.
#pragma once

#include <weft/core/version.hpp>

#include <cstdint>
#include <string_view>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

// Compiles a function for the oldest CPU of the architecture, whatever the flags. Such a function may call only its own
// kind and the C library: even std::array's members are compiled with the flags. Clang's `arch=` keeps what -m options
// added, so those are turned off by name; no-sse3 takes every later vector extension with it.
#if defined(__x86_64__)
#define WEFT_DETAIL_BASELINE [[gnu::target("arch=x86-64,no-sse3,no-popcnt,no-lzcnt,no-movbe,no-bmi,no-bmi2,no-tbm")]]
#elif defined(__aarch64__) && !defined(__clang__)
#define WEFT_DETAIL_BASELINE [[gnu::target("arch=armv8-a")]]
#else
#define WEFT_DETAIL_BASELINE
#endif

namespace weft::detail::host_cpu {

/// A feature is one bit in one of the words that the CPU or the system reports.
struct feature {
    const char* name;
    unsigned word;
    unsigned bit;
    unsigned registers = 0;  ///< the bits of XCR0 that are set if the system saves the feature's registers
};

/// Bit i stands for features[i].
using feature_set = std::uint64_t;

#if defined(__x86_64__)

enum : unsigned { leaf1_ecx, leaf7_ebx, leaf7_ecx, leaf7_edx, leaf7_1_eax, extended_ecx };
inline constexpr unsigned ymm = 0x06, zmm = 0xe6;

/// The extensions that weft uses, or that a compiler may use unasked, by the names of their -m options.
// clang-format off
inline constexpr feature features[] = {
    {"sse3", leaf1_ecx, 0},              {"ssse3", leaf1_ecx, 9},            {"sse4.1", leaf1_ecx, 19},
    {"sse4.2", leaf1_ecx, 20},           {"popcnt", leaf1_ecx, 23},          {"movbe", leaf1_ecx, 22},
    {"lzcnt", extended_ecx, 5},          {"bmi", leaf7_ebx, 3},              {"bmi2", leaf7_ebx, 8},
    {"avx", leaf1_ecx, 28, ymm},         {"f16c", leaf1_ecx, 29, ymm},       {"fma", leaf1_ecx, 12, ymm},
    {"avx2", leaf7_ebx, 5, ymm},         {"avxvnni", leaf7_1_eax, 4, ymm},   {"gfni", leaf7_ecx, 8},
    {"avx512f", leaf7_ebx, 16, zmm},     {"avx512dq", leaf7_ebx, 17, zmm},   {"avx512cd", leaf7_ebx, 28, zmm},
    {"avx512bw", leaf7_ebx, 30, zmm},    {"avx512vl", leaf7_ebx, 31, zmm},   {"avx512vnni", leaf7_ecx, 11, zmm},
    {"avx512ifma", leaf7_ebx, 21, zmm},  {"avx512vbmi", leaf7_ecx, 1, zmm},  {"avx512vbmi2", leaf7_ecx, 6, zmm},
    {"avx512bitalg", leaf7_ecx, 12, zmm}, {"avx512vpopcntdq", leaf7_ecx, 14, zmm},
    {"avx512bf16", leaf7_1_eax, 5, zmm}, {"avx512fp16", leaf7_edx, 23, zmm},
    {"sse4a", extended_ecx, 6},          {"fma4", extended_ecx, 16, ymm},    {"xop", extended_ecx, 11, ymm},
    {"tbm", extended_ecx, 21},
};
// clang-format on

struct cpuid_result {
    unsigned eax, ebx, ecx, edx;
};

WEFT_DETAIL_BASELINE inline cpuid_result cpuid(unsigned leaf, unsigned subleaf = 0) {
    cpuid_result out{};
    __asm__("cpuid" : "=a"(out.eax), "=b"(out.ebx), "=c"(out.ecx), "=d"(out.edx) : "a"(leaf), "c"(subleaf));
    return out;
}

#elif defined(__aarch64__)

enum : unsigned { hwcap, hwcap2 };

/// The extensions that weft uses, or that a compiler may use unasked, by their names in -march.
inline constexpr feature features[] = {
    {"lse", hwcap, 8},  {"fp16", hwcap, 10}, {"rdma", hwcap, 12},  {"dotprod", hwcap, 20},
    {"sve", hwcap, 22}, {"sve2", hwcap2, 1}, {"i8mm", hwcap2, 13},
};

#endif

#if defined(__x86_64__) || (defined(__aarch64__) && defined(__linux__))
#define WEFT_DETAIL_CPU_FEATURES 1

/// The features that this CPU has and the system lets a program use.
WEFT_DETAIL_BASELINE inline feature_set available_features() {
    unsigned saved_registers = 0;
#if defined(__x86_64__)
    const unsigned basic = cpuid(1).ecx;
    const cpuid_result leaf7 = cpuid(0).eax >= 7 ? cpuid(7) : cpuid_result{};
    const unsigned words[] = {
        basic, leaf7.ebx, leaf7.ecx, leaf7.edx, leaf7.eax >= 1 ? cpuid(7, 1).eax : 0, cpuid(0x80000001).ecx};
    constexpr unsigned has_xgetbv = 1U << 27;
    if (basic & has_xgetbv) __asm__ volatile("xgetbv" : "=a"(saved_registers) : "c"(0) : "edx");
#else
    const unsigned long words[] = {getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
#endif
    feature_set found = 0;
    for (const feature& each : features)
        if ((words[each.word] >> each.bit & 1) && (each.registers & ~saved_registers) == 0)
            found |= feature_set{1} << (&each - features);
    return found;
}

/// The set of the named features. A name that is not in the table does not compile.
template <class... Names>
consteval feature_set named(std::string_view first, Names... rest) {
    std::size_t index = 0;
    while (features[index].name != first) ++index;
    return ((feature_set{1} << index) | ... | named(rest));
}

#endif

/// One of weft's instruction sets.
struct kernel_set {
    const char* name;
    feature_set needs;
};

// Best first. For x86-64, cmake/weft_portable.cmake has the flags that match.
#if defined(__x86_64__)
inline constexpr feature_set avx2_features = named("avx2", "fma", "f16c", "bmi", "bmi2");
inline constexpr feature_set avx512_features =
    avx2_features | named("avx512f", "avx512dq", "avx512cd", "avx512bw", "avx512vl");
inline constexpr kernel_set kernel_sets[] = {{"avx512_vnni", avx512_features | named("avx512vnni")},
                                             {"avx512", avx512_features},
                                             {"avx2_vnni", avx2_features | named("avxvnni")},
                                             {"avx2", avx2_features},
                                             {"portable", 0}};
#elif defined(WEFT_DETAIL_CPU_FEATURES)
inline constexpr kernel_set kernel_sets[] = {{"neon_dotprod", named("dotprod")}, {"neon", 0}};
#endif

}  // namespace weft::detail::host_cpu

namespace weft {

/// Whether this CPU could run the kernels of a value of `instruction_set`, whatever the program was compiled for.
[[nodiscard]] inline bool cpu_can_run(std::string_view set) {
#ifdef WEFT_DETAIL_CPU_FEATURES
    for (const auto& [name, needs] : detail::host_cpu::kernel_sets)
        if (name == set) return (needs & ~detail::host_cpu::available_features()) == 0;
#elif defined(__aarch64__)
    if (set == "neon") return true;
#endif
    return set == "portable";
}

/// The best kernels that this CPU could run, whatever the program was compiled for: a value of `instruction_set`.
[[nodiscard]] inline std::string_view best_instruction_set() {
#ifdef WEFT_DETAIL_CPU_FEATURES
    const detail::host_cpu::feature_set available = detail::host_cpu::available_features();
    for (const auto& [name, needs] : detail::host_cpu::kernel_sets)
        if ((needs & ~available) == 0) return name;
#endif
#ifdef __aarch64__
    return "neon";
#else
    return "portable";
#endif
}

}  // namespace weft
