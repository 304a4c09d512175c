// Blocks and models with seeded parameters.
#pragma once

#include <weft/nn/spec.hpp>

#include <support/values.hpp>

namespace weft::test {

/// The same random parameters in any memory space.
template <class T, class Module>
Module randomised(Module module) {
    module.visit([seed = 0U](std::string_view /*name*/, auto& member, split /*axis*/) mutable {
        using memory = typename std::remove_cvref_t<decltype(member)>::memory;
        std::vector<float> values(detail::element_count(member.shape()));
        if constexpr (requires { member.rows(); }) {
            fill_normal(values, ++seed, 1 / std::sqrt(static_cast<float>(member.columns())));
            basic_tensor<f32, memory, dyn, dyn> plain(member.shape());
            memory::upload(plain.data(), values.data(), plain.bytes());
            member = basic_weights<T, memory, dyn, dyn>(plain);
        } else {
            fill_normal(values, ++seed);
            memory::upload(member.data(), values.data(), member.bytes());
        }
    });
    return module;
}

}  // namespace weft::test
