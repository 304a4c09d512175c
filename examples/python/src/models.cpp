// Every model and every dtype's kernels, for one instruction set. This is most of the package's compile time.
#include "../../models/pack_matrix.hpp"

#include <weft/llm/open_model.hpp>

template weft::any_model weft::open_model<weft::default_dtypes>(const std::filesystem::path& path,
                                                                const weft::load_options& options);
template weft::any_weights pack_matrix<weft::default_dtypes>(weft::cpu_executor& cpu, std::string_view dtype,
                                                             const float_matrix& matrix);
