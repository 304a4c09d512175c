// Says that open_model is compiled elsewhere. It holds every model and kernel, and is most of a program's compile time.
#pragma once

#include <weft/llm/open_on_device.hpp>

extern template weft::any_model weft::open_model<weft::default_dtypes>(const std::filesystem::path& path,
                                                                       const weft::load_options& options);
extern template weft::any_model weft::open_model<weft::default_dtypes>(const std::filesystem::path& path,
                                                                       const weft::accelerator& device,
                                                                       const weft::load_options& options);
