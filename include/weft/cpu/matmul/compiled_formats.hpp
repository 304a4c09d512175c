// The dtypes whose matmul kernels are in `weft::compiled`.
#pragma once

#include <weft/dtype/builtin.hpp>

// A dtype that is not listed has its kernels compiled where it is used, as a user's own dtype does.
// clang-format off
#define WEFT_DETAIL_COMPILED_DTYPES(EACH)                                                       \
    EACH(f32) EACH(f16) EACH(bf16)                                                              \
    EACH(q4_0) EACH(q4_1) EACH(q5_0) EACH(q5_1) EACH(q8_0) EACH(iq4_nl)                         \
    EACH(q2_k) EACH(q3_k) EACH(q4_k) EACH(q5_k) EACH(q6_k) EACH(iq4_xs)                         \
    EACH(int4_g32) EACH(int4_g128) EACH(int8_g32) EACH(int8_g128)                               \
    EACH(mxfp4) EACH(nvfp4) EACH(nvfp4_scaled)                                                  \
    EACH(f8_e4m3) EACH(fp8_scaled) EACH(fp8_g32) EACH(fp8_g128)                                 \
    EACH(iq1_s) EACH(iq1_m) EACH(iq2_xxs) EACH(iq2_xs) EACH(iq2_s) EACH(iq3_xxs) EACH(iq3_s)    \
    EACH(tq1_0) EACH(tq2_0) EACH(q1_0) EACH(q2_0)
// clang-format on
