// Counts heap allocations, to prove that a path makes none.
#pragma once

#include <cstddef>

namespace weft::test {

/// Calls of operator new so far, on all threads.
std::size_t allocations();

}  // namespace weft::test
