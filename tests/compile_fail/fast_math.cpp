// flags: -ffast-math
// expect: weft: -ffast-math
#include <weft/core/error.hpp>
