// A program that tests the CPU itself before it calls a file that was compiled for AVX2.
#include <weft/cpu/startup_check.hpp>

void run_avx2();

int main() {
    if (weft::best_instruction_set() == "portable") {
        std::puts("fallback");
    } else {
        run_avx2();
    }
}
