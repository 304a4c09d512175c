// Every dtype that comes with weft.
#pragma once

#include <weft/dtype/bf16.hpp>
#include <weft/dtype/boolean.hpp>
#include <weft/dtype/f16.hpp>
#include <weft/dtype/f32.hpp>
#include <weft/dtype/f8_e4m3.hpp>
#include <weft/dtype/grouped_int.hpp>
#include <weft/dtype/i_quants/iq1.hpp>
#include <weft/dtype/i_quants/iq2.hpp>
#include <weft/dtype/i_quants/iq3.hpp>
#include <weft/dtype/i_quants/iq4_nl.hpp>
#include <weft/dtype/i_quants/iq4_xs.hpp>
#include <weft/dtype/integer.hpp>
#include <weft/dtype/k_quants/q2_k.hpp>
#include <weft/dtype/k_quants/q3_k.hpp>
#include <weft/dtype/k_quants/q4_k.hpp>
#include <weft/dtype/k_quants/q5_k.hpp>
#include <weft/dtype/k_quants/q6_k.hpp>
#include <weft/dtype/low_bit/q1_0.hpp>
#include <weft/dtype/low_bit/q2_0.hpp>
#include <weft/dtype/low_bit/tq1_0.hpp>
#include <weft/dtype/low_bit/tq2_0.hpp>
#include <weft/dtype/q4_0.hpp>
#include <weft/dtype/q4_1.hpp>
#include <weft/dtype/q5_0.hpp>
#include <weft/dtype/q5_1.hpp>
#include <weft/dtype/q8_0.hpp>
#include <weft/dtype/small_floats/mxfp4.hpp>
#include <weft/dtype/small_floats/nvfp4.hpp>
#include <weft/dtype/small_floats/scaled_fp8.hpp>

namespace weft {

/// The dtypes that a model's weights may have, unless a loader is given another list.
using default_dtypes =
    dtype_list<f32, f16, bf16, q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs, int4_g32,
               int4_g128, int8_g32, int8_g128, mxfp4, nvfp4, nvfp4_scaled, f8_e4m3, fp8_scaled, fp8_g32, fp8_g128,
               iq1_s, iq1_m, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s, tq1_0, tq2_0, q1_0, q2_0>;

}  // namespace weft
