// Prints this machine's limits as JSON:  bench-limits [THREADS]
#include "limits.hpp"

#include <weft/cpu/cores.hpp>

#include <cstdio>
#include <string>

int main(int argc, char** argv) {
    const auto limit =
        weft::bench::measure_limits(argc > 1 ? std::max(1UL, std::stoul(argv[1])) : weft::usable_cores());
    std::printf("{\"instruction_set\": \"%s\", \"bytes\": %.4g, \"f32\": %.4g, \"int8\": %.4g}\n",
                std::string(weft::instruction_set).c_str(), limit.bytes, limit.float_multiply_adds,
                limit.int8_multiply_adds);
}
