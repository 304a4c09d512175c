// zeros, arange, rand and their kin, as terms of whatever kernel reads them.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/creation/random.hpp>

namespace weft::detail::cuda {

template <class Rule>
WEFT_DEVICE typename Rule::value_type make_element(const Rule& rule, std::size_t index) {
    return rule(index);
}

WEFT_DEVICE float make_element(const ramp_rule& rule, std::size_t index) {
    return static_cast<float>(index == rule.stop_index ? rule.stop
                                                       : rule.start + __dmul_rn(static_cast<double>(index), rule.step));
}

WEFT_DEVICE float make_element(const normal_rule& rule, std::size_t index) {
    const auto words = rule.blocks.block_of(index);
    const bool back = index % 4 >= 2;
    const float fraction = (static_cast<float>((back ? words[2] : words[0]) >> 1) + 0.5F) * 0x1p-31F;
    float sine = 0;
    float cosine = 0;
    sincospif(static_cast<float>(static_cast<i32>(back ? words[3] : words[1])) * 0x1p-31F, &sine, &cosine);
    return __fmul_rn(sqrtf(fabsf(2 * logf(fraction))), index % 2 == 0 ? cosine : sine);
}

template <class Rule, std::size_t Rank>
struct generator_term {
    packed_op<Rule> rule;
    shape<Rank> strides;  // row-major, but 0 along each axis that is broadcast

    WEFT_DEVICE typename Rule::value_type operator()(const shape<Rank>& at) const {
        std::size_t index = 0;
        WEFT_DEVICE_UNROLL
        for (std::size_t axis = 0; axis < Rank; ++axis) index += at[axis] * strides[axis];
        return cuda::make_element(rule.get(), index);
    }
};

template <class Rule>
struct generator_terms {
    /// It gives the rule's value_type.
    template <std::size_t Rank, class X>
    static generator_term<Rule, Rank> exact_term(const X& x) {
        const shape<Rank> sizes = padded<Rank>(x.shape());
        shape<Rank> strides = dense_strides<f32>(sizes);
        for (std::size_t axis = 0; axis < Rank; ++axis)
            if (sizes[axis] == 1) strides[axis] = 0;
        return {packed_op<Rule>(x.op.rule), strides};
    }
};

template <class Rule>
struct float_generator_launch : generator_terms<Rule> {
    static constexpr bool is_term = true;

    template <std::size_t Rank, class X>
    static auto term(statement& /*pass*/, const X& x) {
        return generator_terms<Rule>::template exact_term<Rank>(x);
    }
};

template <class Rule>
struct integer_generator_launch : generator_terms<Rule> {
    template <class X>
    static void compute(statement& pass, const X& x, i32* out) {
        const dynamic_view<i32, 1> all(out, element_count(x.shape()));
        launch_elementwise(pass.gpu.work, stored_term<i32, 1>(all), all.shape(),
                           generator_term<Rule, 1>{packed_op<Rule>(x.op.rule), {1}});
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <class Rule>
struct kernel<detail::generator_op<Rule>, device_memory>
    : std::conditional_t<std::same_as<typename Rule::value_type, i32>, detail::cuda::integer_generator_launch<Rule>,
                         detail::cuda::float_generator_launch<Rule>> {};

}  // namespace weft
