// What a weft.Calibrator holds.
#pragma once

#include "threads.hpp"

#include <weft/quant/calibrator.hpp>

namespace py {

struct calibrator {
    weft::calibrator inner;
    weft::observer_method method;
    usage use{.object = "Calibrator", .reentrant = true};  // a batch's forward pass calls observe
};

}  // namespace py
