// Opens any checkpoint that weft can run, finding its format, architecture, dtypes and tokenizer.
#pragma once

#include <weft/llm/runtime/loading/load.hpp>
#include <weft/llm/runtime/opening.hpp>
#include <weft/models/families.hpp>
#include <weft/text/open_tokenizer.hpp>

#include <filesystem>
#include <vector>

namespace weft {

namespace detail::inline WEFT_ISA {

template <class... Families>
std::vector<model_passes> passes_of_each(family_list<Families...> /*list*/) {
    return {passes_of<opened_model<Families>>()...};
}

#ifdef WEFT_COMPILED
extern template std::vector<model_passes> passes_of_each(default_families);
#endif

struct hold_on_cpu {
    model_passes passes;

    template <class Model>
    std::shared_ptr<erased_model> operator()(Model model, model_info& /*info*/) const {
        return erase_model(std::move(model), passes);
    }
};

template <class... Families>
any_model open_on_cpu(family_list<Families...> list, const std::filesystem::path& path, const load_options& options,
                      dtype_table dtypes) {
    const std::vector<model_passes> passes = passes_of_each(list);
    std::vector<model_opener> openers;
    (openers.push_back(opener_of<opened_model<Families>>(dtypes, {}, hold_on_cpu{passes[openers.size()]})), ...);
    return open_with(openers, path, options);
}

#ifdef WEFT_COMPILED
extern template any_model open_on_cpu(default_families, const std::filesystem::path&, const load_options&, dtype_table);
#endif

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Opens a Hugging Face folder or a model's file of one of `Families`, with kernels for each of `Dtypes` compiled in.
/// A model whose own tokenizer is missing or unreadable opens without one. Throws as `load` does.
template <class Dtypes = default_dtypes, class Families = default_families>
any_model open_model(const std::filesystem::path& path, const load_options& options = {}) {
    return detail::open_on_cpu(Families{}, path, options, detail::dtype_table_of<true>(Dtypes{}));
}

}  // namespace WEFT_ISA

}  // namespace weft
