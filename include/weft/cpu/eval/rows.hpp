// A row operation as a source, and the scratch that a row or scan kernel may ask for.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/expr/kernel.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Calls Op's kernel, with a last argument of `scratch_floats(op, width)` floats if it has that function.
template <class Op>
class kernel_call {
    using how = kernel<Op, host_memory>;
    static constexpr bool wants_scratch = requires(const Op& op) { how::scratch_floats(op, std::size_t{}); };

public:
    kernel_call([[maybe_unused]] statement& pass, const Op& op, [[maybe_unused]] std::size_t width) : op_(op) {
        if constexpr (wants_scratch) {
            floats_ = how::scratch_floats(op, width);
            offset_ = pass.reserve(floats_);
        }
    }

    template <class... Arguments>
    WEFT_INLINE void operator()([[maybe_unused]] const workspace& work, Arguments... arguments) const {
        if constexpr (wants_scratch)
            how::run(op_, arguments..., std::span(work.floats + offset_, floats_));
        else
            how::run(op_, arguments...);
    }

private:
    const Op& op_;
    std::size_t offset_ = 0, floats_ = 0;
};

/// An input that is read a whole row at a time.
struct row_input {
    reader from;
    std::size_t columns;

    [[nodiscard]] std::span<const float> read(std::size_t row, const workspace& work) const {
        return {from.read({row, 0, columns}, work), columns};
    }
};

template <class Op, std::size_t Inputs>
class row_source final : public source {
public:
    row_source(frame& in, const Op& op, const std::array<row_input, Inputs>& inputs)
        : call_(in.pass, op, inputs[0].columns), inputs_(inputs) {}

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        std::apply([&](const auto&... input) { call_(work, std::span(out, run.count), input.read(run.row, work)...); },
                   inputs_);
        return out;
    }

private:
    kernel_call<Op> call_;
    std::array<row_input, Inputs> inputs_;
};

}  // namespace weft::detail::inline WEFT_ISA
