// The dtypes whose matmul kernels are in `weft::compiled`, in one list for each of its files that holds some.
#pragma once

#include <weft/dtype/builtin.hpp>

// A dtype that is in neither list has its kernels compiled where it is used, as a user's own dtype does.
#define WEFT_DETAIL_SMALL_BLOCK_DTYPES(EACH)                                                                \
    EACH(f32)                                                                                               \
    EACH(f16) EACH(bf16) EACH(q4_0) EACH(q4_1) EACH(q5_0) EACH(q5_1) EACH(q8_0) EACH(iq4_nl) EACH(int4_g32) \
        EACH(int8_g32)
#define WEFT_DETAIL_LARGE_BLOCK_DTYPES(EACH) \
    EACH(q2_k) EACH(q3_k) EACH(q4_k) EACH(q5_k) EACH(q6_k) EACH(iq4_xs) EACH(int4_g128) EACH(int8_g128)
