// The earliest initialiser that a program may have, in a file that does not include weft.
#include "lifetime.hpp"

#include <stdexcept>

[[gnu::constructor(101)]] static void initialise() { report("early"); }

void throw_from_other_file() { throw std::runtime_error("caught"); }
