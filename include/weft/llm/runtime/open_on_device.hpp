// Opens any checkpoint that weft can run, onto an accelerator. This side needs no CUDA, and any compiler builds it.
#pragma once

#include <weft/llm/runtime/accelerator.hpp>
#include <weft/llm/runtime/open_model.hpp>

namespace weft {
namespace detail::inline WEFT_ISA {

/// A template, so that it is compiled only for a program that calls it.
template <class = void>
any_model open_on_device(const std::filesystem::path& path, const accelerator& device, const load_options& options,
                         dtype_table dtypes);

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// As the other `open_model`, but the weights go to `device` one matrix at a time, and the model and its states live
/// there. Sessions, generators and state files take the result as they take any model; observers and calibration do
/// not. It also throws what the device does, such as cuda_error for too little memory.
template <class Dtypes = default_dtypes>
any_model open_model(const std::filesystem::path& path, const accelerator& device, const load_options& options = {}) {
    return detail::open_on_device(path, device, options, detail::dtype_table_of<false>(Dtypes{}));
}

}  // namespace WEFT_ISA
}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/llm/runtime/definitions/open_on_device.hpp>
#endif
