// Compiles open_model once, for all the programs here that call it.
#include "models.hpp"

#include "pack_matrix.hpp"

template weft::any_model weft::open_model<weft::default_dtypes>(const std::filesystem::path& path,
                                                                const weft::load_options& options);
template weft::any_model weft::open_model<weft::default_dtypes>(const std::filesystem::path& path,
                                                                const weft::accelerator& device,
                                                                const weft::load_options& options);
template weft::any_weights pack_matrix<weft::default_dtypes>(weft::cpu_executor& cpu, std::string_view dtype,
                                                             const float_matrix& matrix);
