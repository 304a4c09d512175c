#include <cuda/device.hpp>
#include <support/delta_reference.hpp>

using namespace weft;
using namespace weft::test;

TEST_CASE("gated_delta_rule matches float64 in its results and state, on both sides of 128 keys") {
    for (const shape<2>& size : {shape<2>{1, 1}, {19, 10}, {128, 8}, {130, 3}}) {
        CAPTURE(size[0]);
        const delta_case x(3, 2, size[0], 4, size[1]);
        auto state = to_device(x.start);
        numbers right = read(state);
        const auto q = to_device(x.q), k = to_device(x.k), v = to_device(x.v);
        const auto decay = to_device(x.decay), rate = to_device(x.rate);
        CHECK(max_error(read(gated_delta_rule(q, k, v, decay, rate, state)), x.plain(right)) < 1e-5);
        CHECK(max_error(read(state), right) < 1e-5);
    }
}
