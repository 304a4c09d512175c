// The part of an assignment that does not depend on the expression's type, and so is compiled once.
#pragma once

#include <weft/cpu/eval/source.hpp>

namespace weft::detail::inline WEFT_ISA {

/// An expression with its type forgotten, and how it wants its destination cut up.
struct unbound {
    const void* node;
    const source& (*bind)(const void* node, frame& in);
    frame::cut cut;
    bool exact = false;  // whether its source gives the destination's own dtype, and not floats
};

struct assignment {
    strided to;
    unbound from;
};

/// Runs assignments of the same number of rows as one statement. Those with products go first, together.
[[gnu::noinline]] inline void store_all(engine& cpu, std::span<const assignment> all) {
    statement pass(cpu);
    const std::span outputs(cpu.scratch.take<const output*>(all.size()), all.size());
    std::size_t with_products = 0;
    std::size_t plain = all.size();
    for (const auto& [to, from] : all) {
        frame in(pass, to.sizes(), to.block_values > 1 ? frame::cut::rows : from.cut);  // a run must not cut a block
        const output& out = in.make<output>(to, from.bind(from.node, in), in, from.exact);
        outputs[out.products != nullptr ? with_products++ : --plain] = &out;
    }
    if (with_products > 0) pass.store_products(pass, outputs.first(with_products));
    for (const output* out : outputs.subspan(plain)) out->store_all(pass);
}

/// Room for a part of an expression that cannot be fused.
[[gnu::noinline]] inline strided take_dense(engine& cpu, std::span<const std::size_t> sizes) {
    ++cpu.counters.temporaries;
    return {cpu.scratch.take<float>(element_count(sizes)), sizes};
}

/// to = from, by way of floats. The two must not overlap.
[[gnu::noinline]] inline void convert(engine& cpu, const strided& to, const strided& from) {
    const auto bind = [](const void* node, frame& in) -> const source& {
        return in.stored(*static_cast<const strided*>(node));
    };
    store_all(cpu, std::array{assignment{to, {&from, bind, frame::cut::runs}}});
}

/// to = from, bit for bit, for one dtype. The two may overlap.
[[gnu::noinline]] inline void copy_through_scratch(engine& cpu, const strided& to, const strided& from) {
    if (from.same_elements(to)) return;
    copy_blocks(to, from.overlaps(to) ? dense_copy(from, cpu.scratch, &cpu.pool) : from, &cpu.pool);
}

}  // namespace weft::detail::inline WEFT_ISA
