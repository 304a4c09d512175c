// Ways to compare results on the CPU.
#pragma once

#include <weft/weft.hpp>

#include <support/values.hpp>

#include <cstring>

namespace weft::test {

template <expression X>
std::vector<double> values(const X& x) {
    if constexpr (requires { x.bytes(); })
        return dense_values(x);
    else
        return dense_values(eval(x));
}

template <expression X>
double max_error(const X& got, const std::vector<double>& right) {
    return max_error(values(got), right);
}

template <class Tensor>
bool same_bits(const Tensor& a, const Tensor& b) {
    return a.shape() == b.shape() && std::memcmp(a.data(), b.data(), a.bytes()) == 0;
}

}  // namespace weft::test
