// The dtypes whose matmul kernels are in `weft::compiled`.
#pragma once

#include <weft/dtype/builtin.hpp>

// A dtype that is not listed has its kernels compiled where it is used, as a user's own dtype does.
// clang-format off
#define WEFT_DETAIL_COMPILED_DTYPES(EACH)                               \
    EACH(f32) EACH(f16) EACH(bf16)                                      \
    EACH(q4_0) EACH(q4_1) EACH(q5_0) EACH(q5_1) EACH(q8_0) EACH(iq4_nl) \
    EACH(q2_k) EACH(q3_k) EACH(q4_k) EACH(q5_k) EACH(q6_k) EACH(iq4_xs) \
    EACH(int4_g32) EACH(int4_g128) EACH(int8_g32) EACH(int8_g128)
// clang-format on
