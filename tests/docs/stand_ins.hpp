// What the manual's snippets leave to the reader.
#pragma once

#include <weft/weft.hpp>

namespace weft::test {

struct users_net {
    conv_weights<f32> conv1;

    void visit(auto&& f) { f("conv1", conv1, split::none); }
    void forward(cpu_executor& cpu, view<const f32, dyn, 3, 32, 32> images) const;
};

}  // namespace weft::test
