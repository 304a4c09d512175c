// Compiled for Haswell, with WEFT_NO_STARTUP_CHECK.
#include <weft/cpu/startup_check.hpp>

void run_avx2() { std::puts("avx2"); }
