// Turns exceptions into the C interface's error codes.
#pragma once

#include <weft/core/error.hpp>

#include <cstdio>
#include <new>
#include <string>

#include "rwkv.h"

namespace librwkv {

/// A failure whose code is known.
struct coded_error : std::runtime_error {
    coded_error(int flags, const std::string& text) : std::runtime_error(text), code(flags) {}
    int code;
};

template <class... Parts>
[[noreturn]] void fail(int code, const Parts&... parts) {
    throw coded_error(code, weft::detail::message(parts...));
}

inline void require(const void* argument, const char* name) {
    if (argument == nullptr) fail(RWKV_ERROR_ARGS, name, " is NULL");
}

/// Runs `step`, giving `code` to any weft::error from it.
auto with_code(int code, const auto& step) {
    try {
        return step();
    } catch (const weft::error& failure) {
        throw coded_error(code, failure.what());
    }
}

/// Where failures go: each context has one, and so has each thread.
struct error_channel {
    int last = RWKV_ERROR_NONE;
    bool print = true;

    /// Runs `call`, and says whether it succeeded. A failure that has no code gets `kind`.
    bool guard(int kind, const auto& call) noexcept {
        last = RWKV_ERROR_NONE;
        try {
            call();
            return true;
        } catch (const coded_error& failure) {
            report(failure.code, failure.what());
        } catch (const weft::memory_error& failure) {
            report(kind | RWKV_ERROR_ALLOC, failure.what());
        } catch (const std::bad_alloc&) {
            report(kind | RWKV_ERROR_ALLOC, "out of memory");
        } catch (const std::exception& failure) {
            report(kind, failure.what());
        }
        return false;
    }

    void report(int code, const char* text) noexcept {
        last = code;
        if (print) std::fprintf(stderr, "librwkv: %s\n", text);
    }
};

}  // namespace librwkv
