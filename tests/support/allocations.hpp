// Counts heap allocations, to prove that a path makes none.
#pragma once

#include <cstddef>

namespace weft::test {

/// Calls of operator new so far, on all threads.
std::size_t allocations();

struct heap_use {
    std::size_t blocks, bytes;
};

/// What operator new has given and operator delete has not yet taken back, on all threads.
heap_use live_allocations();

}  // namespace weft::test
