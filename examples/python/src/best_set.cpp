// Tells the build which instruction set `native` stands for.
#include <weft/cpu/cpu_features.hpp>

#include <cstdio>

int main() { std::fwrite(weft::best_instruction_set().data(), 1, weft::best_instruction_set().size(), stdout); }
