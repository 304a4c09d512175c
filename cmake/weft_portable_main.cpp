// The main of a portable executable: picks an instruction set, then runs that set's initialisers and its main.
#include <weft/cpu/startup_check.hpp>

#include <string>

#ifdef __AVX__
#error "weft: a portable executable must not link weft::native, or be compiled with a -march or -m option that has AVX"
#endif

using main_function = int(int, char**, char**);
using initialiser = void (*)(int, char**, char**);
using finaliser = void (*)();

// Weak, so that those of a set that was not built are null.
#define WEFT_DETAIL_DECLARE(set)                                  \
    extern "C" [[gnu::weak]] main_function weft_main_##set;       \
    extern "C" [[gnu::weak]] const initialiser weft_init_##set[]; \
    extern "C" [[gnu::weak]] const finaliser weft_fini_##set[];   \
    constexpr build set##_build { #set, weft_main_##set, weft_init_##set, weft_fini_##set }

/// The program as compiled for one instruction set. Each list ends in a null pointer.
struct build {
    std::string_view name;
    main_function* main;
    const initialiser* initialisers;
    const finaliser* finalisers;
};

WEFT_DETAIL_DECLARE(portable);
WEFT_DETAIL_DECLARE(avx2);
WEFT_DETAIL_DECLARE(avx2_vnni);
WEFT_DETAIL_DECLARE(avx512);
WEFT_DETAIL_DECLARE(avx512_vnni);

namespace {

namespace host_cpu = weft::detail::host_cpu;

const build* find_build(std::string_view name) {
    for (const build* each : {&portable_build, &avx2_build, &avx2_vnni_build, &avx512_build, &avx512_vnni_build})
        if (each->name == name && each->main != nullptr) return each;
    return nullptr;
}

/// The set that the environment asks for, or else the best that the CPU runs, or else the least demanding one.
/// Null, after a message, if the environment asks for one that was not built.
const host_cpu::kernel_set* choose_set() {
    const char* asked = std::getenv("WEFT_INSTRUCTION_SET");
    const bool automatic = asked == nullptr || *asked == '\0';
    const host_cpu::feature_set available = host_cpu::available_features();
    const host_cpu::kernel_set* last = nullptr;
    std::string built;
    for (const host_cpu::kernel_set& set : host_cpu::kernel_sets) {
        if (find_build(set.name) == nullptr) continue;
        if (automatic ? (set.needs & ~available) == 0 : std::string_view(set.name) == asked) return &set;
        built.append(" ").append(set.name);
        last = &set;
    }
    if (automatic) return last;
    std::fprintf(stderr, "weft: WEFT_INSTRUCTION_SET is %s, but this program has only:%s\n", asked, built.c_str());
    return nullptr;
}

}  // namespace

int main(int argc, char** argv, char** environment) {
    const host_cpu::kernel_set* set = choose_set();
    if (set == nullptr) return EXIT_FAILURE;
    host_cpu::require_features(set->needs);

    // Registered first and in order, finalisers run as the loader would run them: backwards, after static destructors.
    const build& chosen = *find_build(set->name);
    for (const finaliser* each = chosen.finalisers; *each != nullptr; ++each) std::atexit(*each);
    for (const initialiser* each = chosen.initialisers; *each != nullptr; ++each) (*each)(argc, argv, environment);
    return chosen.main(argc, argv, environment);
}
