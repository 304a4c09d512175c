// Whether weft's heavy functions are defined in every file that includes them, or once, in `weft::compiled`.
#pragma once

// A function that is marked WEFT_API is declared in a front header, and defined in the header of the same name in the
// `definitions` folder beside it. The front header includes that one unless WEFT_COMPILED is defined, as linking
// weft::compiled does; then one of that library's files includes it.
#ifdef WEFT_COMPILED
#define WEFT_API
#else
#define WEFT_API inline
#endif
