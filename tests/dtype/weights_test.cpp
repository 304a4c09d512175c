#include <support/weight_checks.hpp>

using namespace weft;

namespace {

template <class... Ts>
void check_all_weights(dtype_list<Ts...> /*all*/) {
    (test::check_dtype<Ts>(19, 260), ...);
}

/// The memory of 16 rows of 4096 weights, for each 256 of them, rounded down.
template <class T>
std::size_t bytes_for_256() {
    return any_weights(tensor<T, dyn, dyn>(16, 4096)).bytes() / 256;
}

}  // namespace

TEST_CASE("every built-in dtype's lookups and products match float64") { check_all_weights(default_dtypes{}); }

TEST_CASE_TEMPLATE("weights take the memory that their blocks take in a file", T, mxfp4, nvfp4, f8_e4m3, fp8_g128,
                   iq1_s, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s, tq1_0, tq2_0, q1_0, q2_0) {
    CHECK(bytes_for_256<T>() == sizeof(block_t<T>) * 256 / block_size<T>);
}

TEST_CASE("weights keep a row's scale once, and iq1_m's scale apart") {
    CHECK(bytes_for_256<nvfp4_scaled>() == bytes_for_256<nvfp4>());
    CHECK(bytes_for_256<fp8_scaled>() == 256);
    CHECK(bytes_for_256<iq1_m>() == sizeof(block_t<iq1_m>) + 2);
}

TEST_CASE("blocks that disagree on their row's scale are refused") {
    tensor<fp8_scaled, dyn, dyn> blocks(1, 64);
    blocks.data()[0].scale = 2;
    CHECK_THROWS_WITH_AS(any_weights{blocks}, "fp8_scaled has one scale for a row, but a row's blocks have 2 and 0",
                         value_error);
}
