// Compiled for any CPU: tensors are made here and freed in a file for this CPU, and the other way round.
#include "exchange.hpp"

#include <cstdio>

int main() {
    exchange::rows x(1);
    x(0, 2) = 1;
    for (int i = 0; i < 10; ++i) x = exchange::grow_natively(exchange::rows(x));
    std::puts(x(10, 2) == 1024 && exchange::native_layout() == exchange::layout_here ? "the same" : "different");
}
