// Makes weights in a dtype that is named at run time.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/dtype/builtin.hpp>

#include <string>
#include <string_view>

using float_matrix = weft::view<const weft::f32, weft::dyn, weft::dyn>;

/// Throws value_error for a dtype that is not listed or a value that it cannot hold, and shape_error unless a row is
/// whole blocks.
template <class Dtypes = weft::default_dtypes>
weft::any_weights pack_matrix(weft::cpu_executor& cpu, std::string_view dtype, const float_matrix& matrix) {
    weft::any_weights packed;
    std::string names;
    const auto try_dtype = [&]<class T>() {
        names.append(names.empty() ? "" : ", ").append(weft::dtype_name<T>);
        if (weft::dtype_name<T> != dtype) return;
        weft::tensor<T, weft::dyn, weft::dyn> blocks(matrix.shape());
        blocks.as_view().on(cpu) = matrix;
        packed = weft::weights<T, weft::dyn, weft::dyn>(blocks);
    };
    [&]<class... Ts>(weft::dtype_list<Ts...> /*list*/) { (try_dtype.template operator()<Ts>(), ...); }(Dtypes{});
    if (packed.has_values()) return packed;
    throw weft::value_error("there is no dtype \"" + std::string(dtype) + "\" for weights; choose from " + names);
}
