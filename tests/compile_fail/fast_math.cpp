// expect: weft: -ffast-math
#if CASE == 1
// flags: -ffast-math
#elif CASE == 2
// flags: -Ofast
#elif CASE == 3
// flags: -ffinite-math-only
#endif
#include <weft/core/error.hpp>
