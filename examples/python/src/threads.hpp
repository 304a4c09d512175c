// Letting other Python threads run, and keeping them from an object that is in use.
#pragma once

#include "errors.hpp"

#include <nanobind/nanobind.h>

#include <chrono>
#include <string_view>
#include <thread>

namespace py {

namespace nb = nanobind;

/// Before 3.14, Python ends a daemon thread that wants the GIL during shutdown by unwinding it, which aborts the
/// process at the first destructor. This lets such a thread sleep until the process is gone, as later versions do.
template <class Call>
auto unless_finalizing(const Call& call_into_python) noexcept {
    try {
        return call_into_python();
    } catch (...) {
        for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
}

/// function(arguments...), with the GIL held.
template <class... Arguments>
void call(nb::handle function, Arguments&&... arguments) {
    const nb::tuple packed = nb::make_tuple(std::forward<Arguments>(arguments)...);
    const nb::object result =
        nb::steal(unless_finalizing([&] { return PyObject_CallObject(function.ptr(), packed.ptr()); }));
    if (!result.is_valid()) throw nb::python_error();
}

/// Releases the GIL while it lives.
class without_gil {
public:
    without_gil() : saved_(PyEval_SaveThread()) {}
    without_gil(const without_gil&) = delete;
    without_gil& operator=(const without_gil&) = delete;
    ~without_gil() { take(); }

    /// Runs `work` with the GIL, on the thread that released it.
    template <class Work>
    void with_gil(const Work& work) {
        take();
        try {
            work();
        } catch (...) {
            saved_ = PyEval_SaveThread();
            throw;
        }
        saved_ = PyEval_SaveThread();
    }

    /// Runs Python's signal handlers now and then, and throws what they raise, such as KeyboardInterrupt.
    void check_signals() {
        constexpr std::chrono::milliseconds interval(50);  // a busy thread keeps the GIL for 5 ms each time
        if (clock::now() - checked_ < interval) return;
        with_gil([] {
            if (PyErr_CheckSignals() != 0) throw nb::python_error();
        });
        checked_ = clock::now();
    }

private:
    using clock = std::chrono::steady_clock;

    void take() noexcept {
        unless_finalizing([this] { PyEval_RestoreThread(saved_); });
    }

    PyThreadState* saved_;
    clock::time_point checked_ = clock::now();
};

/// Who is using an object. The GIL guards it.
struct usage {
    std::string_view object;
    bool reentrant = false;  ///< whether a callback may use the object from within its own call
    std::size_t depth = 0;
    std::thread::id thread{};
};

/// Marks an object as in use while it lives. A second user gets an error, as from a Python generator: waiting for a
/// turn could deadlock in a callback or after a fork.
class claim {
public:
    explicit claim(usage& of) : of_(of) {
        if (of.depth > 0 && !(of.reentrant && of.thread == std::this_thread::get_id()))
            fail<weft::error>("this ", of.object, " is in use by another call, and serves one at a time");
        of.thread = std::this_thread::get_id();
        ++of.depth;
    }
    claim(const claim&) = delete;
    claim& operator=(const claim&) = delete;
    ~claim() { --of_.depth; }

private:
    usage& of_;
};

}  // namespace py
