// Reports each step from the first initialiser to the last finaliser.
#include "lifetime.hpp"

#include <weft/cpu/startup_check.hpp>

#include <stdexcept>

namespace {

struct global {
    global() { report("global"); }
    ~global() { report("destructor"); }
} const instance;

[[gnu::destructor]] void finalise() { report("finaliser"); }

}  // namespace

int main() {
    try {
        throw_from_other_file();
    } catch (const std::runtime_error& problem) {
        report(problem.what());
    }
#if defined(LIBRARY_SETTING) && defined(TARGET_SETTING)
    report("settings");
#endif
}
