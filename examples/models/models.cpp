// Compiles open_model once, for all the programs here that call it.
#include "models.hpp"

template weft::any_model weft::open_model<weft::default_dtypes>(const std::filesystem::path& path,
                                                                const weft::load_options& options);
template weft::any_model weft::open_model<weft::default_dtypes>(const std::filesystem::path& path,
                                                                const weft::accelerator& device,
                                                                const weft::load_options& options);
