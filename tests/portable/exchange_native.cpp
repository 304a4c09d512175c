// Compiled for this CPU.
#include "exchange.hpp"

exchange::layout exchange::native_layout() { return layout_here; }

exchange::rows exchange::grow_natively(rows&& given) {
    const rows taken = std::move(given);
    rows grown(taken.extent(0) + 1);
    grown(taken.extent(0), 2) = 2 * taken(taken.extent(0) - 1, 2);
    return grown;
}
